package properties

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/streamstest"
)

// The tasks of one windowed step close at different moments. However they come to, none of their results is late for
// the next windowed step.
const chainedHop, chainedHops = 10, 5

func chainedWindows() streams.WindowSpec {
	return streams.Hopping(chainedHops*chainedHop*time.Millisecond, chainedHop*time.Millisecond).Grace(0)
}

// chain counts each key in windows, and then adds up the counts of all keys.
func (w *world) chain(s streams.Stream[string, event], spec streams.WindowSpec) {
	w.keys, w.partitions = 8, 4
	all := streams.KeyBy(s.Window(spec).Count("each").Final(), func(int64) string { return "all" })
	second := all.Window(streams.Tumbling(chainedHop * time.Millisecond).Grace(0))
	totals := streams.AggregateWindows(second, "all", streams.Sum(func(n int64) int64 { return n }))
	streams.MapWindow(totals.Final(), func(_ string, win streams.Window, n int64) string { return fmt.Sprint(win.End.UnixMilli(), n) }).To(texts)
	w.generate(0, false)
}

func (w *world) requireChained() {
	w.d.CloseWindows()
	require.Empty(w, w.d.DeadLetters())
	totals := map[int64]int{}
	for _, e := range w.events {
		for i := range int64(chainedHops) {
			totals[(e.At/chainedHop+1+i)*chainedHop]++
		}
	}
	var want []string
	for end, n := range totals {
		want = append(want, fmt.Sprint(end, n))
	}
	require.ElementsMatch(w, want, streamstest.Open(w.d, texts).Values())
}

func TestChainedWindowsCloseAfterSilence(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.chain(w.stream(false), chainedWindows())
		w.run()
		w.d.AdvanceEventTime(time.UnixMilli(w.events[len(w.events)-1].At))
		w.d.Advance(2 * time.Minute)
		w.requireChained()
	})
}

func TestChainedWindowsCloseWhenIdle(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.chain(w.stream(false), chainedWindows().CloseWhenIdle(time.Minute))
		w.run()
		w.d.Advance(5 * time.Minute)
		w.requireChained()
	})
}

func TestChainedWindowsGoOnAfterSilence(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.chain(streams.KeyBy(lefts.Stream(w.top), event.key), chainedWindows())
		w.d = streamstest.NewWith(w.T, w.top, streamstest.Options{Partitions: w.partitions, Chaos: w.seed})
		for burst := range slices.Chunk(w.events, 15) {
			w.d.Together(func() {
				for _, e := range burst {
					streamstest.Open(w.d, lefts).Partition(0).At(time.UnixMilli(e.At)).Send("", e)
				}
			})
			w.d.Advance(2 * time.Minute)
		}
		w.requireChained()
	})
}

// Keys come and go, so partitions fall silent with windows open while the others go on, and wake again.
func TestChainedWindowsGoOnPastSilentPartitions(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.chain(lefts.Stream(w.top), chainedWindows())
		w.d = streamstest.NewWith(w.T, w.top, streamstest.Options{Partitions: w.partitions, Chaos: w.seed})
		for burst := range slices.Chunk(w.events, 5) {
			w.d.Together(func() {
				key := w.anyKey()
				for _, e := range burst {
					streamstest.Open(w.d, lefts).At(time.UnixMilli(e.At)).Send(key, e)
				}
			})
			w.d.Advance(2 * time.Minute)
		}
		w.requireChained()
	})
}
