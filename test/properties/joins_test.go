package properties

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams"
)

func outer(l, r *event) string {
	show := func(e *event) string {
		if e == nil {
			return "-"
		}
		return fmt.Sprint(e.ID, e.Tags)
	}
	return show(l) + "|" + show(r)
}

func left(l event, r *event) string { return outer(&l, r) }
func inner(l, r event) string       { return outer(&l, &r) }

const (
	innerJoin = iota
	leftJoin
	outerJoin
)

func yields(kind int, l, r *event) bool {
	return l != nil && (r != nil || kind >= leftJoin) || r != nil && kind == outerJoin
}

func sorted(values []string) []string { return slices.Sorted(slices.Values(values)) }

// rows returns a side's table after some events.
func rows(events []event, right bool) map[string]*event {
	table := map[string]*event{}
	for _, e := range events {
		if e.Right != right {
			continue
		}
		if table[e.Key] = &e; e.Delete {
			delete(table, e.Key)
		}
	}
	return table
}

// table reads a side, by chance through a copy.
func (w *world) table(right bool) streams.Table[string, event] {
	w.deleteSome(right)
	if w.coin() {
		return topicOf(right).Table(w.top).Repartition(fmt.Sprint("copy-", right), 0)
	}
	return topicOf(right).Table(w.top)
}

func TestStreamStreamJoins(t *testing.T) {
	forEachSeed(t, func(w *world) {
		before, after, grace, kind := w.Int64N(15), w.Int64N(15), w.Int64N(15), w.IntN(3)
		w.generate(grace, true)
		l, r, spec := w.stream(false), w.stream(true), streams.Between(ms(before), ms(after)).Grace(ms(grace))
		var joined streams.Stream[string, string]
		switch kind {
		case innerJoin:
			joined = streams.JoinStreams(l, r, "join", spec, inner)
		case leftJoin:
			joined = streams.LeftJoinStreams(l, r, "join", spec, left)
		default:
			joined = streams.OuterJoinStreams(l, r, "join", spec, outer)
		}
		joined.To(texts)
		joined.Window(streams.Tumbling(ms(5)).Grace(0)).Count("nothing-is-late")
		w.finish()

		want := map[string][]string{}
		for key, events := range w.byKey() {
			matched := map[int]bool{}
			for _, l := range events {
				for _, r := range between(events, l.At-before, l.At+after) {
					if !l.Right && r.Right {
						want[key], matched[l.ID], matched[r.ID] = append(want[key], inner(l, r)), true, true
					}
				}
			}
			for _, e := range events {
				l, r := &e, (*event)(nil)
				if e.Right {
					l, r = r, l
				}
				if !matched[e.ID] && yields(kind, l, r) {
					want[key] = append(want[key], outer(l, r))
				}
			}
		}
		require.Equal(w, mapValues(want, sorted), mapValues(history(w, texts), sorted))
	})
}

func (w *world) checkLookups(s streams.Stream[string, event], table streams.Joinable[string, event]) {
	kind := w.IntN(2)
	if kind == innerJoin {
		streams.Join(s, table, "join", inner).To(texts)
	} else {
		streams.LeftJoin(s, table, "join", left).To(texts)
	}
	w.finish()
	want := map[string][]string{}
	for i, e := range w.events {
		if row := rows(w.events[:i], true)[e.Key]; !e.Right && yields(kind, &e, row) {
			want[e.Key] = append(want[e.Key], left(e, row))
		}
	}
	require.Equal(w, mapValues(want, sorted), mapValues(history(w, texts), sorted))
}

func TestStreamTableJoins(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(-1, true)
		w.deleteSome(true)
		w.checkLookups(lefts.Stream(w.top), rights.Table(w.top))
	})
}

func TestStreamJoinsATableBehindARepartition(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(-1, true)
		w.deleteSome(true)
		w.backlog = true
		w.checkLookups(lefts.Stream(w.top), rights.Table(w.top).Repartition("copy", 0))
	})
}

func TestAJoinBehindRepartitions(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(-1, true)
		w.backlog = true
		w.checkLookups(w.stream(false), streams.ToTable(w.stream(true), "rows"))
	})
}

// Each stream is joined with a table that the other feeds, so that each could wait for the other.
func TestJoinsThatFeedEachOther(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(-1, true)
		l, r := lefts.Stream(w.top), rights.Stream(w.top)
		streams.LeftJoin(l, streams.ToTable(streams.KeyBy(r, event.key), "rights"), "left", left).To(texts)
		streams.LeftJoin(r, streams.ToTable(streams.KeyBy(l, event.key), "lefts"), "right", left).To(texts)
		w.finish()
		require.Equal(w, mapValues(w.byKey(), func(events []event) int { return len(events) }), mapValues(history(w, texts), func(all []string) int { return len(all) }))
	})
}

func TestVersionedJoins(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(-1, true)
		w.deleteSome(true)
		w.checkLookups(w.stream(false), streams.Versioned(rights, w.top, time.Hour))
	})
}

// However short the history, a record that was on time in its own partition finds its version.
func TestVersionedJoinsWithAShortHistory(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(-1, true)
		w.deleteSome(true)
		w.checkLookups(w.stream(false), streams.Versioned(rights, w.top, ms(1+w.Int64N(20))))
	})
}

func TestGlobalJoins(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(50, true)
		w.deleteSome(true)
		w.backlog = true
		streams.LeftJoinGlobal(lefts.Stream(w.top), streams.Global(rights, w.top), func(e event) string { return fmt.Sprint("k", e.ID%9) }, left).To(texts)
		w.finish()
		want, table := map[string][]string{}, rows(w.events, true)
		for _, e := range w.events {
			if !e.Right {
				want[e.Key] = append(want[e.Key], left(e, table[fmt.Sprint("k", e.ID%9)]))
			}
		}
		require.Equal(w, want, history(w, texts))
	})
}

func TestTableTableJoins(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(50, true)
		keep, kind := func(e event) bool { return e.ID%4 != 0 }, w.IntN(3)
		l, r := w.table(false).Filter(keep), streams.MapTable(w.table(true), func(_ string, e event) event { e.Tags["mapped"]++; return e })
		switch kind {
		case innerJoin:
			streams.JoinTables(l, r, "join", inner).To(texts)
		case leftJoin:
			streams.LeftJoinTables(l, r, "join", left).To(texts)
		default:
			streams.OuterJoinTables(l, r, "join", outer).To(texts)
		}
		w.finish()
		want := map[string]string{}
		for key := range w.byKey() {
			l, r := rows(w.events, false)[key], rows(w.events, true)[key]
			if l != nil && !keep(*l) {
				l = nil
			}
			if r != nil {
				r.Tags["mapped"] = 1
			}
			if yields(kind, l, r) {
				want[key] = outer(l, r)
			}
		}
		require.Equal(w, want, table(w, texts))
	})
}

func refersTo(e event) (string, bool) {
	if e.Refers == nil {
		return "", false
	}
	return e.Refers[0], true
}

func TestForeignKeyJoins(t *testing.T) {
	forEachSeed(t, func(w *world) {
		kind, twoTables := w.IntN(2), w.IntN(4) > 0
		w.generate(50, twoTables)
		l := w.table(false)
		r := l
		if twoTables {
			r = w.table(true)
		}
		if kind == innerJoin {
			streams.JoinForeign(l, r, "join", refersTo, inner).To(texts)
		} else {
			streams.LeftJoinForeign(l, r, "join", refersTo, left).To(texts)
		}
		w.finish()
		want := map[string]string{}
		for key, l := range rows(w.events, false) {
			foreign, _ := refersTo(*l)
			if r := rows(w.events, twoTables)[foreign]; yields(kind, l, r) {
				want[key] = outer(l, r)
			}
		}
		require.Equal(w, want, table(w, texts))
	})
}

func TestRegroup(t *testing.T) {
	forEachSeed(t, func(w *world) {
		w.generate(50, false)
		group := func(_ string, e event) string { return fmt.Sprint("g", e.ID%11) }
		add, subtract := func(n int64, e event) int64 { return n + int64(e.ID) }, func(n int64, e event) int64 { return n - int64(e.ID) }
		streams.Regroup(w.table(false), "sums", group, add, subtract).To(counts)
		w.finish()
		want := map[string]int64{}
		for _, e := range w.events {
			if !e.Delete {
				want[group("", e)] = 0
			}
		}
		for _, e := range rows(w.events, false) {
			want[group("", *e)] += int64(e.ID)
		}
		require.Equal(w, want, table(w, counts))
	})
}
