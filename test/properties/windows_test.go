package properties

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams"
)

type window struct {
	start, end int64
	events     []event
}

func between(events []event, first, last int64) []event {
	return slices.DeleteFunc(slices.Clone(events), func(e event) bool { return e.At < first || e.At > last })
}

func byTime(a, b event) int { return cmp.Compare(a.At, b.At) }

func fixedWindows(events []event, size, hop int64) (windows []window) {
	for start := (slices.MinFunc(events, byTime).At - size) / hop * hop; start <= slices.MaxFunc(events, byTime).At; start += hop {
		if inside := between(events, start, start+size-1); len(inside) > 0 {
			windows = append(windows, window{start, start + size, inside})
		}
	}
	return windows
}

func slidingWindows(events []event, size int64) (windows []window) {
	for _, e := range events {
		for _, start := range []int64{e.At - size, e.At + 1} {
			if inside := between(events, start, start+size); len(inside) > 0 {
				windows = append(windows, window{start, start + size, inside})
			}
		}
	}
	return windows
}

func sessions(events []event, gap int64) (windows []window) {
	for _, e := range slices.SortedFunc(slices.Values(events), byTime) {
		if len(windows) == 0 || e.At > windows[len(windows)-1].end+gap {
			windows = append(windows, window{start: e.At})
		}
		last := &windows[len(windows)-1]
		last.end, last.events = e.At, append(last.events, e)
	}
	return windows
}

func label(key string, start, end int64) string { return fmt.Sprintf("%s@%d-%d", key, start, end) }

func labelled[V any](key string, w streams.Window, value V) (string, V) {
	return label(key, w.Start.UnixMilli(), w.End.UnixMilli()), value
}

func (w *world) windows(model func([]event) []window) map[string]bag {
	all := map[string]bag{}
	for key, events := range w.byKey() {
		for _, win := range model(events) {
			all[label(key, win.start, win.end)] = bagOf(win.events)
		}
	}
	return all
}

func once(b bag) []bag { return []bag{b} }

// checkWindows also counts the final results again, in windows without grace behind a repartition topic.
func (w *world) checkWindows(shape streams.Shape, aggregator streams.Aggregator[event, bag], model func([]event) []window) {
	grace := w.Int64N(3) * w.Int64N(15)
	w.generate(grace, false)
	windows := streams.AggregateWindows(w.stream(false).Window(shape.Grace(ms(grace))), "bags", aggregator)
	windows.Final().Peek(scribble)
	streams.RekeyWindow(windows.Final(), labelled).To(bags)
	all := streams.KeyBy(windows.Final(), func(bag) string { return "all" })
	all.Window(streams.Tumbling(ms(7)).Grace(0)).Count("again").Final().To(counts)

	updates := w.IntN(3)
	switch updates {
	case 1:
		windows.Latest().Peek(scribble)
		streams.RekeyWindow(windows.Latest(), labelled).To(latest)
	case 2:
		streams.RekeyWindow(streams.ChangesAndDeletes(windows), func(key string, win streams.Window, c streams.Change[bag]) (string, bag) {
			return labelled(key, win, c.Value)
		}).To(latest)
	}
	w.finish()

	want := w.windows(model)
	require.Equal(w, mapValues(want, once), history(w, bags))
	total := 0
	for _, n := range history(w, counts)["all"] {
		total += int(n)
	}
	require.Equal(w, len(want), total)
	if updates == 0 {
		return
	}
	got := table(w, latest)
	for name, last := range got {
		if _, final := want[name]; !final && (last.IDs == nil || updates == 1 && shape == streams.Session(ms(w.gap))) {
			delete(got, name) // a session that grew
		}
	}
	require.Equal(w, want, got)
}

func TestTumblingWindows(t *testing.T) {
	forEachSeed(t, func(w *world) {
		size := 1 + w.Int64N(30)
		w.checkWindows(streams.Tumbling(ms(size)), w.aggregator(), func(events []event) []window { return fixedWindows(events, size, size) })
	})
}

func TestHoppingWindows(t *testing.T) {
	forEachSeed(t, func(w *world) {
		hop := 2 + w.Int64N(10)
		size := hop + w.Int64N(30)
		w.checkWindows(streams.Hopping(ms(size), ms(hop)), w.aggregator(), func(events []event) []window { return fixedWindows(events, size, hop) })
	})
}

func TestSlidingWindows(t *testing.T) {
	forEachSeed(t, func(w *world) {
		size := 1 + w.Int64N(30)
		w.checkWindows(streams.Sliding(ms(size)), streams.Fold(bag.add).Merging(bag.merge), func(events []event) []window { return slidingWindows(events, size) })
	})
}

func TestSessionWindows(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.gap = 1 + w.Int64N(15)
		w.checkWindows(streams.Session(ms(w.gap)), streams.Fold(bag.add).Merging(bag.merge), func(events []event) []window { return sessions(events, w.gap) })
	})
}

func TestEveryChangeOfAWindow(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(10, false)
		streams.RekeyWindow(w.stream(false).Window(streams.Hopping(ms(20), ms(8)).Grace(ms(10))).Count("count").Changes(), labelled).To(counts)
		w.finish()
		want := w.windows(func(events []event) []window { return fixedWindows(events, 20, 8) })
		require.Equal(w, mapValues(want, func(b bag) []int64 { return oneTo(len(b.IDs)) }), history(w, counts))
	})
}

// Totals of so many rows are remembered from one window to the next, also while records come that some have missed.
func TestLongWindowsOfABusyKey(t *testing.T) {
	forEachSeed(t, func(w *world) {
		const size, hop = 400, 2
		for id := range 700 {
			e := event{ID: id + 1, Key: "k", At: 1_000_000 + int64(id)}
			if id > 0 && id%150 == 0 {
				e.At -= w.Int64N(size / 2)
			}
			w.events = append(w.events, e)
		}
		w.partitions = 1
		events, shape := lefts.Stream(w.top), streams.Hopping(ms(size), ms(hop)).Grace(0)
		windows := events.Window(shape)
		streams.RekeyWindow(streams.AggregateWindows(windows, "sums", streams.Sum(func(e event) int64 { return int64(e.ID) })).Final(), labelled).To(counts)
		greatest := streams.AggregateWindows(streams.Map(events, func(e event) int64 { return int64(e.ID) }).Window(shape), "greatest", streams.Top(3, cmp.Compare[int64]))
		sum := func(ids []int64) (n int64) {
			for _, id := range ids {
				n += id
			}
			return n
		}
		streams.RekeyWindow(streams.Map(greatest.Final(), sum), func(key string, win streams.Window, n int64) (string, int64) { return labelled("top "+key, win, n) }).To(counts)
		w.finish()
		want, ids := map[string]int64{}, map[string][]int64{}
		for i, e := range w.events {
			now := max(e.At, 1_000_000+int64(i)-1)
			for start := e.At / hop * hop; start+size > now; start -= hop {
				name := label("k", start, start+size)
				ids[name] = append(ids[name], int64(e.ID))
			}
		}
		for name, all := range ids {
			want[name], want["top "+name] = sum(all), sum(all[max(len(all)-3, 0):])
		}
		require.Equal(w, want, table(w, counts))
	})
}
