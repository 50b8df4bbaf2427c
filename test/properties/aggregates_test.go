package properties

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams"
)

func (w *world) aggregator() streams.Aggregator[event, bag] {
	if w.coin() {
		return streams.Fold(bag.add)
	}
	return streams.Fold(bag.add).Merging(bag.merge)
}

func TestAggregate(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(50, false)
		s := w.stream(false)
		aggregate := streams.Aggregate(s, "bags", w.aggregator())
		aggregate.Latest().Peek(scribble)
		aggregate.To(bags)
		streams.Aggregate(s, "again", w.aggregator()).To(latest)
		s.Count("count").Changes().To(counts)
		w.finish()
		require.Equal(w, mapValues(w.byKey(), bagOf), table(w, bags))
		require.Equal(w, mapValues(w.byKey(), bagOf), table(w, latest))
		require.Equal(w, mapValues(w.byKey(), func(events []event) []int64 { return oneTo(len(events)) }), history(w, counts))
	})
}

func TestSumMinMaxAndTop(t *testing.T) {
	id := func(e event) int { return e.ID }
	forEachSeed(t, func(w *world) {
		w.generate(50, false)
		s := w.stream(false)
		sum, least, most := streams.Aggregate(s, "sum", streams.Sum(id)), streams.Aggregate(s, "min", streams.Min(id)), streams.Aggregate(s, "max", streams.Max(id))
		top := streams.Aggregate(streams.Map(s, id), "top", streams.Top(3, cmp.Compare[int]))
		first := streams.JoinTables(sum, least, "first", func(a, b int) string { return fmt.Sprint(a, b) })
		second := streams.JoinTables(most, top, "second", func(a int, b []int) string { return fmt.Sprint(a, b) })
		streams.JoinTables(first, second, "all", func(a, b string) string { return a + " " + b }).To(texts)
		w.finish()
		require.Equal(w, mapValues(w.byKey(), func(events []event) string {
			ids, sum := bagOf(events).IDs, 0
			for _, id := range ids {
				sum += id
			}
			slices.Reverse(ids)
			return fmt.Sprint(sum, slices.Min(ids), slices.Max(ids), ids[:min(3, len(ids))])
		}), table(w, texts))
	})
}

func TestReduceKeepsOrder(t *testing.T) {
	forEachSeed(t, func(w *world) {
		ids := streams.Map(w.inOrder(50), func(e event) string { return strconv.Itoa(e.ID) })
		if w.coin() {
			ids = streams.Rekey(ids, func(key, id string) (string, string) { return key, id })
		}
		streams.Aggregate(ids, "ids", streams.Reduce(func(a, b string) string { return a + " " + b })).Changes().To(texts)
		w.finish()
		require.Equal(w, mapValues(w.byKey(), func(events []event) (changes []string) {
			for i := range events {
				ids := fmt.Sprint(bagOf(events[:i+1]).IDs)
				changes = append(changes, ids[1:len(ids)-1])
			}
			return changes
		}), history(w, texts))
	})
}

func TestCogroup(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(50, true)
		streams.Cogroup("both", streams.Into(w.stream(false), bag.add), streams.Into(w.stream(true), bag.add)).To(bags)
		w.finish()
		require.Equal(w, mapValues(w.byKey(), bagOf), table(w, bags))
	})
}

func TestMergeAndBranch(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(50, true)
		parts := w.stream(false).Merge(w.stream(true)).Branch(func(e event) bool { return e.ID%3 == 0 }, func(e event) bool { return e.ID%2 == 0 })
		streams.Aggregate(parts[2].Merge(parts[1], parts[0].Repartition("thirds", 0)), "bags", w.aggregator()).To(bags)
		w.finish()
		require.Equal(w, mapValues(w.byKey(), bagOf), table(w, bags))
	})
}

func TestDedupe(t *testing.T) {
	forEachSeed(t, func(w *world) {
		within, s := 1+w.Int64N(30), w.inOrder(0)
		if w.coin() {
			s = s.Repartition("moved", 0)
		}
		odd := func(e event) bool { return e.ID%2 == 1 }
		streams.Map(streams.DedupeBy(s, "seen", odd, ms(within)), func(e event) int64 { return int64(e.ID) }).To(counts)
		w.finish()
		require.Equal(w, mapValues(w.byKey(), func(events []event) (passed []int64) {
			next := map[bool]int64{}
			for _, e := range events {
				if e.At >= next[odd(e)] {
					next[odd(e)], passed = e.At+within, append(passed, int64(e.ID))
				}
			}
			return passed
		}), history(w, counts))
	})
}

func TestTTL(t *testing.T) {
	forEachSeed(t, func(w *world) {
		ttl, s := 1+w.Int64N(30), w.inOrder(0)
		if w.coin() {
			s = streams.KeyBy(s, event.key)
		}
		count := s.Count("count").TTL(ms(ttl))
		streams.Map(streams.ChangesAndDeletes(count), func(c streams.Change[int64]) int64 { return c.Value }).To(counts)
		streams.Aggregate(s, "bags", w.aggregator()).TTL(ms(ttl)).To(bags)
		w.run()
		end := w.events[len(w.events)-1].At
		w.d.AdvanceEventTime(time.UnixMilli(end))

		changes, alive := map[string][]int64{}, map[string]bag{}
		for key, events := range w.byKey() {
			from := 0
			for i, e := range events {
				changes[key] = append(changes[key], int64(i+1-from))
				if i+1 < len(events) && events[i+1].At >= e.At+ttl || i+1 == len(events) && end >= e.At+ttl {
					changes[key], from = append(changes[key], 0), i+1
				}
			}
			if from < len(events) {
				alive[key] = bagOf(events[from:])
			}
		}
		require.Equal(w, changes, history(w, counts))
		require.Equal(w, alive, table(w, bags))
	})
}

// batcher is a tumbling window made of state and timers. It also sets a timer that must never fire.
type batcher struct{ size, grace int64 }

func (b batcher) OnRecord(k *streams.Keyed[string, map[string]bag, bag], e event) error {
	if *k.State() == nil {
		*k.State() = map[string]bag{}
	}
	name := strconv.FormatInt(e.At/b.size, 10)
	(*k.State())[name] = (*k.State())[name].add(e)
	closes := (e.At/b.size+1)*b.size + b.grace
	k.SetTimer(name, time.UnixMilli(closes))
	k.SetTimer(name+"-cancelled", time.UnixMilli(closes+1))
	return nil
}

func (batcher) OnTimer(k *streams.Keyed[string, map[string]bag, bag], timer streams.Timer) error {
	k.Emit((*k.State())[timer.Name])
	k.CancelTimer(timer.Name + "-cancelled")
	if delete(*k.State(), timer.Name); len(*k.State()) == 0 {
		k.ClearState()
	}
	return nil
}

func TestProcess(t *testing.T) {
	forEachSeed(t, func(w *world) {
		b := batcher{1 + w.Int64N(30), w.Int64N(20)}
		w.generate(b.grace, false)
		streams.Process(w.stream(false), "batches", b).To(bags)
		w.finish()
		require.Equal(w, mapValues(w.byKey(), func(events []event) (batches []bag) {
			for _, win := range fixedWindows(events, b.size, b.size) {
				batches = append(batches, bagOf(win.events))
			}
			return batches
		}), history(w, bags))
	})
}

func TestMapAsync(t *testing.T) {
	forEachSeed(t, func(w *world) {
		grace := w.Int64N(20)
		w.generate(grace, false)
		called := streams.MapAsync(lefts.Stream(w.top), "call", func(_ context.Context, e event) (event, error) {
			for range e.ID % 7 {
				runtime.Gosched()
			}
			e.Tags["calls"]++
			return e, nil
		}, streams.Async{InFlight: 1 + w.IntN(4)})
		streams.Map(called, func(e event) int64 { return int64(e.ID) }).To(counts)
		windows := streams.KeyBy(called, event.key).Window(streams.Tumbling(ms(10)).Grace(ms(grace)))
		streams.RekeyWindow(streams.AggregateWindows(windows, "bags", w.aggregator()).Final(), labelled).To(bags)
		w.finish()

		require.Equal(w, mapValues(w.byKey(), func(events []event) (ids []int64) {
			for _, e := range events {
				e.Tags["calls"], ids = 1, append(ids, int64(e.ID))
			}
			return ids
		}), history(w, counts))
		want := w.windows(func(events []event) []window { return fixedWindows(events, 10, 10) })
		require.Equal(w, mapValues(want, once), history(w, bags))
	})
}
