package faults

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/streams"
)

// chained counts the windows of all keys.
func chained(source streams.Topic[string, string]) *streams.Topology {
	top, tenSeconds := streams.NewTopology(), streams.Tumbling(10*time.Second).Grace(0)
	each := source.Stream(top).Window(tenSeconds).Count("each").Final()
	streams.KeyBy(each, func(int64) string { return "all" }).Window(tenSeconds).Count("all").Final().To(counts)
	return top
}

// sendMinutes writes one key for each minute, so that each partition ends at another time, with a window open.
func (s *site) sendMinutes(from, to int) {
	for i := from; i < to; i++ {
		r := &kgo.Record{Topic: "in", Key: fmt.Append(nil, i), Value: []byte{}, Timestamp: time.Unix(int64(60*(i+1)), 0)}
		require.NoError(s, s.client.ProduceSync(s.Context(), r).FirstErr())
	}
}

func TestAClosingDrainMakesNoResultLateForTheNextWindow(t *testing.T) {
	s := newSite(t)
	s.config.Partitions = 2
	s.create("in", 2)
	s.sendMinutes(0, 20)
	require.NoError(t, s.drain(chained(in), func(c *streams.Config) { c.CloseWindows = true }))
	require.Empty(t, s.letters())
	require.Len(t, s.read("counts"), 20)
}

func TestADrainLeavesNoResultToBeLateInTheNext(t *testing.T) {
	s := newSite(t)
	s.config.Partitions = 4
	s.create("in", 4)
	for _, sent := range []int{20, 40} {
		s.sendMinutes(sent-20, sent)
		require.NoError(t, s.drain(chained(in)))
		require.Empty(t, s.letters())
		require.Len(t, s.read("counts"), sent-1)
	}
}

func TestASilentPartitionFollowsThoseOfAnotherCopy(t *testing.T) {
	s := newSite(t)
	s.config.Partitions = 4
	s.create("in", 4)
	top := chained(in.IdleAfter(time.Second))
	a, b := s.start(top), s.start(top, s.elsewhere)
	s.await("a share each", func() bool { return a.tasks("running") == 4 && b.tasks("running") == 4 })
	for minute := range 6 {
		s.sendMinutes(minute, minute+1)
		require.Len(t, s.awaitRecords("counts", minute), minute)
	}
	require.Empty(t, s.letters())
}
