package operators

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams"
)

type stream = streams.Stream[string, string]

func countAll[V any](s streams.Stream[string, V]) {
	showWindows(streams.KeyBy(s, func(V) string { return "all" }).Window(tenSeconds()).Count("all").Final())
}

// thrice emits three times for a record, ten seconds apart.
type thrice struct{}

func (thrice) OnRecord(k *streams.Keyed[string, int, string], _ string) error {
	k.SetTimer("next", k.Time().Add(time.Second))
	return nil
}

func (thrice) OnTimer(k *streams.Keyed[string, int, string], timer streams.Timer) error {
	k.Emit("")
	if *k.State()++; *k.State() < 3 {
		k.SetTimer("next", timer.At.Add(10*time.Second))
	}
	return nil
}

func TestASilentPartitionsResultsAreOnTimeForTheNextStep(t *testing.T) {
	for name, c := range map[string]struct {
		build func(topology)
		want  []string
	}{
		"window": {func(top topology) {
			countAll(lefts.Stream(top).Window(tenSeconds()).Count("each").Final())
		}, []string{"all=0-10:1"}},
		"timers": {func(top topology) {
			countAll(streams.Process(lefts.Stream(top), "thrice", thrice{}).Stream)
		}, []string{"all=0-10:1", "all=10-20:1", "all=20-30:1"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, 2, c.build)
			r.left.Partition(0).At(second(1)).Send("a", "")
			r.Advance(20 * time.Second)
			r.left.Partition(1).At(second(100)).Send("b", "")
			require.Empty(t, r.results())
			r.Advance(10 * time.Second)
			require.Equal(t, c.want, r.results())
			r.left.Partition(0).At(second(200)).Send("a", "")
			require.Empty(t, r.DeadLetters())
		})
	}
}

func TestASilentTopicsResultsAreOnTimeForAStepThatAnotherTopicDrives(t *testing.T) {
	for name, first := range map[string]func(stream) stream{
		"a window": func(s stream) stream {
			return streams.Map(s.Window(tenSeconds()).Count("each").Final(), text[int64])
		},
		"a window behind a repartition": func(s stream) stream {
			return streams.Map(streams.KeyBy(s, same).Window(tenSeconds()).Count("each").Final(), text[int64])
		},
		"a left join": func(s stream) stream {
			none := s.Filter(func(string) bool { return false })
			return streams.LeftJoinStreams(s, none, "alone", streams.Within(time.Second).Grace(0), leftOrBoth)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, 1, func(top topology) { countAll(first(lefts.Stream(top)).Merge(rights.Stream(top))) })
			r.left.At(second(1)).Send("a", "a")
			r.Advance(20 * time.Second)
			r.right.At(second(100)).Send("b", "")
			r.Advance(10 * time.Second)
			require.Equal(t, []string{"all=0-10:1"}, r.results())
			r.left.At(second(200)).Send("a", "a")
			require.Empty(t, r.DeadLetters())
		})
	}
}

func TestASilentPartitionFollowsTheSlowestOfTheOthers(t *testing.T) {
	r := start(t, 3, func(top topology) { countAll(lefts.Stream(top).Window(tenSeconds()).Count("each").Final()) })
	r.left.Partition(0).At(second(1)).Send("a", "")
	r.Advance(20 * time.Second)
	r.left.Partition(1).At(second(5)).Send("b", "")
	r.left.Partition(2).At(second(100)).Send("c", "")
	r.Advance(10 * time.Second)
	r.left.Partition(0).At(second(2)).Send("a", "")
	require.Empty(t, r.DeadLetters())
}

func TestASilentPartitionKeepsItsWindowsWhereNoLaterStepWaits(t *testing.T) {
	r := start(t, 2, func(top topology) { showWindows(lefts.Stream(top).Window(tenSeconds()).Count("each").Final()) })
	r.left.Partition(0).At(second(1)).Send("a", "")
	r.left.Partition(1).At(second(100)).Send("b", "")
	r.Advance(time.Minute)
	r.left.Partition(0).At(second(2)).Send("a", "")
	r.left.Partition(0).At(second(10)).Send("a", "")
	require.Equal(t, []string{"a=0-10:2"}, r.results())
}

func TestASlowTopicHoldsUpNoStepThatItDoesNotFeed(t *testing.T) {
	r := start(t, 2, func(top topology) {
		each := streams.Map(lefts.Stream(top).Window(tenSeconds()).Count("each").Final(), text[int64])
		countAll(each)
		each.Merge(rights.Stream(top)).Window(tenSeconds()).Count("beside")
	})
	r.left.Partition(0).At(second(1)).Send("a", "")
	r.Advance(20 * time.Second)
	r.left.Partition(1).At(second(100)).Send("b", "")
	r.right.Partition(1).At(second(2)).Send("b", "")
	r.Advance(10 * time.Second)
	require.Equal(t, []string{"all=0-10:1"}, r.results())
}
