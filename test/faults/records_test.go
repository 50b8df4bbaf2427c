package faults

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/test/internal/proxy"
)

var numbers = streams.NewTopic("in", serde.String(), serde.Int64())

func copyingNumbers() *streams.Topology {
	t := streams.NewTopology()
	numbers.Stream(t).To(counts)
	return t
}

func TestBadAndNullRecordsGoToTheDeadLetters(t *testing.T) {
	s := newSite(t)
	s.send("in", "a=1", "b=one", "c", "=4", "a=5")
	top := streams.NewTopology()
	numbers.Stream(top).Count("count").Changes().To(counts)
	require.NoError(t, s.drain(top))
	require.Equal(t, []string{"a=1", "a=2"}, s.read("counts"))
	letters := s.letters()
	require.Len(t, letters, 3)
	for i, cause := range []string{"decode the value", "null", "has no key"} {
		require.EqualValues(t, i+1, letters[i].Offset)
		require.Contains(t, letters[i].Cause, cause)
	}
}

func TestALeftJoinPassesANullKeyOnAndANullValueDeletesARow(t *testing.T) {
	s := newSite(t)
	s.send("side", "a=1", "b=1", "b")
	s.send("in", "a=?", "=?", "b=?")
	require.NoError(t, s.drain(lookingUp()))
	require.Equal(t, []string{"a=1", "=none", "b=none"}, s.read("out"))
}

func TestAHundredBadRecordsInARowStopAcrossRestarts(t *testing.T) {
	s := newSite(t)
	s.send("in", keys(60, "bad")...)
	require.NoError(t, s.drain(copyingNumbers()))
	s.send("in", keys(60, "bad")...)
	err := s.drain(copyingNumbers())
	require.ErrorContains(t, err, "wrong serde")
	require.ErrorContains(t, err, "offset 99")
}

func TestABadTableRecordStopsUntilItIsSkipped(t *testing.T) {
	s := newSite(t)
	table := func() *streams.Topology {
		t := streams.NewTopology()
		numbers.Table(t).Changes().To(counts)
		return t
	}
	s.send("in", "a=1", "a=two", "a=3")
	s.skip(s.drain(table()))
	require.NoError(t, s.drain(table()))
	require.Equal(t, []string{"a=1", "a=3"}, s.read("counts"))
}

func TestARecordThatOthersWroteToARepartitionTopicStops(t *testing.T) {
	s := newSite(t)
	s.send("app-moved-repartition", "a=stray")
	top := streams.NewTopology()
	in.Stream(top).Repartition("moved", 0).To(out)
	require.ErrorContains(t, s.drain(top), "topic app-moved-repartition, partition 0, offset 0")
}

func TestAStepsError(t *testing.T) {
	t.Parallel()
	failure := errors.New("no good")
	var attempts atomic.Int32
	for name, tc := range map[string]struct {
		step    func() (string, error)
		stops   string
		letters int
	}{
		"stops":             {func() (string, error) { return "", failure }, "no good", 1},
		"stops as a panic":  {func() (string, error) { panic("no good") }, "panic: no good", 1},
		"stops if too big":  {func() (string, error) { return strings.Repeat("x", 2<<20), nil }, "over the limit", 1},
		"can reject":        {func() (string, error) { return "", streams.Reject(failure) }, "", 1},
		"can ask for again": {func() (string, error) { return "2", streams.Retry(map[bool]error{true: failure}[attempts.Add(1) < 3]) }, "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			s, top := newSite(t), streams.NewTopology()
			streams.TryMap(in.Stream(top), func(v string) (string, error) {
				if v == "2" {
					return tc.step()
				}
				return v, nil
			}).To(out)
			s.send("in", "a=1", "b=2", "c=3")
			if tc.stops != "" {
				err := s.drain(top)
				require.ErrorAs(t, err, new(*streams.Failure))
				require.ErrorContains(t, err, `topic in, partition 0, offset 1, key "b"`)
				require.ErrorContains(t, err, tc.stops)
				s.skip(err)
			}
			require.NoError(t, s.drain(top))
			require.Equal(t, slices.Delete([]string{"a=1", "b=2", "c=3"}, 1, 1+tc.letters), s.read("out"))
			require.Len(t, s.letters(), tc.letters)
		})
	}
}

type rejecter struct{}

func (rejecter) OnRecord(*streams.Keyed[string, int, string], string) error {
	return streams.Reject(errors.New("no good"))
}
func (rejecter) OnTimer(*streams.Keyed[string, int, string], streams.Timer) error { return nil }

func TestAStepThatChangesStateCannotReject(t *testing.T) {
	s, top := newSite(t), streams.NewTopology()
	streams.Process(in.Stream(top), "rules", rejecter{}).To(out)
	s.send("in", "a=1")
	require.ErrorContains(t, s.drain(top), "cannot Reject")
}

func TestAKeysStateOutgrowsTheLimit(t *testing.T) {
	t.Parallel()
	concat := func(a, b string) string { return a + b }
	for name, build := range map[string]func(streams.Stream[string, string]) streams.Stream[string, string]{
		"in a table": func(s streams.Stream[string, string]) streams.Stream[string, string] {
			return streams.Aggregate(s, "all", streams.Reduce(concat)).Changes()
		},
		"in a window": func(s streams.Stream[string, string]) streams.Stream[string, string] {
			return streams.AggregateWindows(s.Window(streams.Tumbling(1e6*time.Hour).Grace(0)), "all", streams.Reduce(concat)).Changes()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, top := newSite(t), streams.NewTopology()
			streams.Map(build(in.Stream(top)), func(all string) int64 { return int64(len(all)) }).To(counts)
			s.create("app-all-changelog", 1, "cleanup.policy", "compact", "max.message.bytes", "10000")
			s.send("in", "small=x", "big="+strings.Repeat("x", 6000))
			require.NoError(t, s.drain(top))
			s.send("in", "big="+strings.Repeat("x", 6000))
			err := s.drain(top)
			require.Regexp(t, `(?s)"all".*key "big".* 120\d\d bytes is over the limit`, err)
			s.skip(err)
			require.NoError(t, s.drain(top))
			s.send("in", "small=x", "big=x")
			require.NoError(t, s.drain(top, s.elsewhere))
			require.Equal(t, []string{"small=1", "big=6000", "big=12000", "small=2", "big=1"}, s.read("counts"))
			require.Equal(t, "big", string(s.letters()[0].Key))
		})
	}
}

func TestATablesRowOutgrowsItsOutputTopic(t *testing.T) {
	s, top := newSite(t), streams.NewTopology()
	streams.Aggregate(in.Stream(top), "all", streams.Reduce(func(a, b string) string { return a + b })).To(out)
	s.create("out", 1, "max.message.bytes", "1000")
	s.send("in", "small=x", "big="+strings.Repeat("x", 2000))
	s.skip(s.drain(top))
	require.NoError(t, s.drain(top))
	require.Equal(t, []string{"small=x"}, s.read("out"))
	require.Len(t, s.letters(), 1)
}

func TestBrokersOutOfReachAreWaitedFor(t *testing.T) {
	s := newSite(t)
	var up atomic.Bool
	s.send("in", "k=v")
	s.start(counting(), s.through(func(r *proxy.Request) ([]byte, error) {
		if !up.Load() {
			return nil, proxy.ErrCut
		}
		return r.Send()
	}))
	s.await("a warning", func() bool { return strings.Contains(s.logs.String(), "level=WARN") })
	up.Store(true)
	s.awaitCounts(1, 1)
	require.Empty(t, s.letters())
}

func TestWhatHappensToTopicsStops(t *testing.T) {
	t.Parallel()
	recreate := func(s *site) { s.remove("in"); s.send("in", "a=1", "a=1", "a=1") }
	fromStart := func(s *site) { s.setOffset("in", 0) }
	for name, tc := range map[string]struct {
		topology    func() *streams.Topology
		spoil, mend func(*site)
		says        string
	}{
		"retention":            {counting, func(s *site) { s.send("in", "a=1", "a=1"); s.trim("in", 2) }, func(s *site) { s.setOffset("in", 2) }, "deleted before they were read"},
		"made again":           {counting, recreate, fromStart, "deleted and made again"},
		"made again, no state": {copyingNumbers, recreate, fromStart, "deleted and made again"},
		"a changelog deleted":  {counting, func(s *site) { s.remove(changelog) }, fromStart, "was deleted, and the state"},
		"more partitions": {counting, func(s *site) {
			_, err := s.admin.CreatePartitions(s.Context(), 1, "in")
			require.NoError(s, err)
		}, nil, "would part keys from their state"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.send("in", "a=1")
			require.NoError(t, s.drain(tc.topology()))
			tc.spoil(s)
			require.ErrorContains(t, s.drain(tc.topology()), tc.says)
			require.Len(t, s.read("counts"), 1)
			if tc.mend != nil {
				tc.mend(s)
				require.NoError(t, s.drain(tc.topology()))
				require.Greater(t, len(s.read("counts")), 1)
			}
		})
	}
}

func TestAnInputMadeAgainUnderARunningCopyStopsIt(t *testing.T) {
	s := newSite(t)
	s.send("in", "a=1")
	a := s.start(copyingNumbers())
	s.awaitRecords("counts", 1)
	s.remove("in")
	s.send("in", "a=1", "a=1")
	s.await("the stop", a.ended)
	require.ErrorContains(t, a.err, "made again")
}

// misplace writes a key to the wrong one of two partitions.
func (s *site) misplace(topic, key, value string) {
	s.create(topic, 2)
	client, err := s.config.Cluster.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(s, err)
	defer client.Close()
	r := &kgo.Record{Topic: topic, Partition: 1 - in.PartitionOf(key, []byte(key), 2), Key: []byte(key), Value: []byte(value)}
	require.NoError(s, client.ProduceSync(s.Context(), r).FirstErr())
}

func TestAJoinInputUnderAnotherHashStops(t *testing.T) {
	s := newSite(t)
	s.misplace("in", "a", "?")
	err := s.drain(lookingUp())
	require.ErrorContains(t, err, "call Repartition")
	require.NotContains(t, err.Error(), "app skip")
}
