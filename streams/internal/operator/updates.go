package operator

import (
	"cmp"
	"slices"

	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/window"
)

// updated emits the windows that the current record changed, now or at the end of the epoch.
func (w *sliced[K, A]) updated(c *flow.Context, key K, rows *state.Rows[K, A]) error {
	if w.every {
		return w.emitUpdates(c, key, rows, flow.Window{Start: c.Time, End: c.Time}, w.clock.Time)
	}
	span, _, found := w.touched.Upsert(w.keys.Bytes(key, &w.scratch))
	if !found {
		*span = flow.Window{Start: c.Time, End: c.Time}
	}
	span.Start, span.End, w.held = min(span.Start, c.Time), max(span.End, c.Time), min(w.held, c.Time)
	if !found && w.touched.Bytes() > 2*c.MaxBytes {
		return w.Flush(c)
	}
	return nil
}

// Flush emits the windows that changed in the epoch.
func (w *sliced[K, A]) Flush(c *flow.Context) error {
	for id, span := range w.touched.All() {
		key, err := w.keys.Decode(w.touched.Key(id))
		if err != nil {
			return err
		}
		rows, err := w.rows.Get(key)
		if err != nil {
			return err
		}
		// The key was flushed when its last window closed, so all that hold these records are open.
		if err := w.emitUpdates(c, key, &rows, *span, rows.Wake()-1); err != nil {
			return err
		}
	}
	w.touched.Clear()
	w.held = flow.Never
	return nil
}

// emitUpdates emits the windows, open at now, that records within a span are in or make.
func (w *sliced[K, A]) emitUpdates(c *flow.Context, key K, rows *state.Rows[K, A], span flow.Window, now int64) error {
	s := &w.sweeper
	s.rows, s.windows = s.rows[:0], s.windows[:0]
	err := rows.Scan(span.Start-w.spec.Size-1, span.End+w.spec.Size+1, func(row *state.Row[A]) state.Action {
		s.rows = append(s.rows, *row)
		return state.Keep
	})
	if err != nil {
		return err
	}
	if w.spec.Kind == window.Sliding {
		w.listSliding(span, now)
	} else {
		w.listFixed(span, now)
	}
	s.reset(w.merge, w.unshare.Of)
	for _, win := range s.windows {
		if total, ok := s.total(w.rowsOf(win)); ok {
			if err := w.emitUpdate(c, key, win, span.End, flow.Change[A]{Value: total}); err != nil {
				return err
			}
		}
	}
	clear(s.rows)
	return nil
}

// listFixed goes by the rows, since a span may be far longer than the windows that hold anything.
func (w *sliced[K, A]) listFixed(span flow.Window, now int64) {
	s, next := &w.sweeper, w.spec.FirstOpen(span.Start, now).Start
	for _, row := range s.rows {
		for next = max(next, w.spec.FirstOpen(row.Time, now).Start); next <= min(row.Time, span.End); next += w.spec.Hop {
			s.windows = append(s.windows, w.spec.Starting(next))
		}
	}
}

func (w *sliced[K, A]) listSliding(span flow.Window, now int64) {
	s := &w.sweeper
	for _, row := range s.rows {
		for _, win := range [...]flow.Window{w.spec.Starting(row.Time - w.spec.Size), w.spec.Last(row.Time)} {
			if win.End >= span.Start && win.Start <= span.End+1 && w.spec.Closes(win) > now {
				s.windows = append(s.windows, win)
			}
		}
	}
	slices.SortFunc(s.windows, func(a, b flow.Window) int { return cmp.Compare(a.Start, b.Start) })
	s.windows = slices.Compact(s.windows)
}

// A sweeper totals overlapping ranges of rows, taken in order, with a few merges for each instead of one for each row.
// The range is rows[low:high]: suffixes has the totals from each row up to middle, and back the total of the rest.
type sweeper[A any] struct {
	rows    []state.Row[A]
	windows []flow.Window

	merge             func(A, A) A
	unshare           func(A) A
	low, middle, high int
	suffixes          []A
	back              A
}

func (s *sweeper[A]) reset(merge func(A, A) A, unshare func(A) A) {
	s.merge, s.unshare, s.low, s.middle, s.high = merge, unshare, 0, 0, 0
	s.suffixes = append(s.suffixes[:0], make([]A, len(s.rows))...)
}

func (s *sweeper[A]) total(from, to int64) (total A, ok bool) {
	for s.low < len(s.rows) && s.rows[s.low].Time < from {
		s.low++
	}
	if s.low >= s.high {
		s.middle, s.high = s.low, s.low
	} else if s.low > s.middle {
		s.middle = s.high
		for i := s.high - 1; i >= s.low; i-- {
			if s.suffixes[i] = s.unshare(s.rows[i].Value); i+1 < s.high {
				s.suffixes[i] = s.merge(s.suffixes[i], s.unshare(s.suffixes[i+1]))
			}
		}
	}
	for ; s.high < len(s.rows) && s.rows[s.high].Time <= to; s.high++ {
		if value := s.unshare(s.rows[s.high].Value); s.high > s.middle {
			s.back = s.merge(s.back, value)
		} else {
			s.back = value
		}
	}
	switch {
	case s.low == s.high:
		return total, false
	case s.low == s.middle:
		return s.unshare(s.back), true
	case s.middle == s.high:
		return s.unshare(s.suffixes[s.low]), true
	}
	return s.merge(s.unshare(s.suffixes[s.low]), s.unshare(s.back)), true
}
