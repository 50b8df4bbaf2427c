package properties

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams"
)

// pad puts records before and after the events in each partition: a partition's first record moves time only once the
// next confirms it, and its last holds time back.
func (w *world) pad() {
	first, last := make([]event, 40), make([]event, 40)
	for i := range first {
		first[i], last[i] = event{ID: 1000 + i, Key: "pad", At: 999_000}, event{ID: 2000 + i, Key: "pad", At: w.events[len(w.events)-1].At + 100}
	}
	w.events, w.backlog, w.scrambled[false] = slices.Concat(first, w.events, last), true, true
}

// diary puts out each record, and a timer some time after it.
type diary struct{ delay int64 }

func (d diary) OnRecord(k *streams.Keyed[string, int, string], e event) error {
	k.Emit(strconv.Itoa(e.ID))
	k.SetTimer("quiet", time.UnixMilli(e.At+d.delay))
	return nil
}

func (diary) OnTimer(k *streams.Keyed[string, int, string], timer streams.Timer) error {
	k.Emit(timer.Name)
	return nil
}

// A backlog's senders are merged by the latest time that each has reached, with ties going to the first.
func TestSendersAreMergedByTime(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(30, false)
		w.pad()
		senders := map[int]int32{}
		placed := streams.MapRecord(lefts.Stream(w.top), func(r streams.Record[string, event]) event {
			_, senders[r.Value.ID], _, _ = r.Position()
			return r.Value
		})
		kept := func(e event) bool { return e.ID%5 != 0 }
		ids := streams.Rekey(placed.Filter(kept), func(_ string, e event) (string, string) { return fmt.Sprint(e.ID % 2), strconv.Itoa(e.ID) })
		streams.Aggregate(ids, "ids", streams.Reduce(func(a, b string) string { return a + " " + b })).To(texts)
		w.finish()

		reached, turns := map[int32]int64{}, map[int]int64{}
		for _, e := range w.events {
			reached[senders[e.ID]] = max(reached[senders[e.ID]], e.At)
			turns[e.ID] = reached[senders[e.ID]]
		}
		want := map[string]string{}
		for _, e := range slices.SortedStableFunc(slices.Values(w.events), func(a, b event) int {
			return cmp.Or(cmp.Compare(turns[a.ID], turns[b.ID]), cmp.Compare(senders[a.ID], senders[b.ID]))
		}) {
			if key := fmt.Sprint(e.ID % 2); kept(e) {
				want[key] += " " + strconv.Itoa(e.ID)
			}
		}
		require.Equal(w, mapValues(want, func(ids string) string { return ids[1:] }), table(w, texts))
	})
}

func TestTimersFireBetweenTheSameRecords(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(-1, false)
		w.pad()
		d := diary{1 + w.Int64N(20)}
		streams.Process(streams.KeyBy(lefts.Stream(w.top), event.key), "diary", d).To(texts)
		w.finish()
		got, want := history(w, texts), mapValues(w.byKey(), func(events []event) (entries []string) {
			for i, e := range events {
				if entries = append(entries, strconv.Itoa(e.ID)); i+1 == len(events) || events[i+1].At >= e.At+d.delay {
					entries = append(entries, "quiet")
				}
			}
			return entries
		})
		delete(got, "pad")
		delete(want, "pad")
		require.Equal(w, want, got)
	})
}

// alarms sets, moves and cancels timers of many names.
type alarms struct{}

func alarmOf(e event) (name string, at int64, cancelled bool) {
	return fmt.Sprint(e.ID * e.ID % 67), 1_500_000 + int64(e.ID*7919%50), e.ID%6 == 0
}

func (alarms) OnRecord(k *streams.Keyed[string, int, string], e event) error {
	if name, at, cancelled := alarmOf(e); cancelled {
		k.CancelTimer(name)
	} else {
		k.SetTimer(name, time.UnixMilli(at))
	}
	return nil
}

func (alarms) OnTimer(k *streams.Keyed[string, int, string], timer streams.Timer) error {
	k.Emit(fmt.Sprint(timer.At.UnixMilli(), " ", timer.Name))
	return nil
}

func TestManyTimersOfOneKey(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.keys = 1 + w.IntN(2)
		streams.Process(w.inOrder(10), "alarms", alarms{}).To(texts)
		w.finish()
		got := history(w, texts)
		for key, events := range w.byKey() {
			set := map[string]string{}
			for _, e := range events {
				name, at, cancelled := alarmOf(e)
				if set[name] = fmt.Sprint(at, " ", name); cancelled {
					delete(set, name)
				}
			}
			require.Equal(w, slices.Sorted(maps.Values(set)), sorted(got[key]))
			require.True(w, slices.IsSortedFunc(got[key], func(a, b string) int { return cmp.Compare(a[:7], b[:7]) }))
		}
	})
}
