package operator

import (
	"fmt"
	"time"

	"github.com/millrace-io/millrace/internal/bytemap"
	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/window"
)

// The lanes of a windowed aggregate.
const (
	FinalLane = iota
	UpdateLane
	LateLane
)

// windowed is what all kinds of windowed aggregate share.
type windowed[K comparable, A any] struct {
	id      int
	spec    window.Spec
	clock   *flow.Clock
	merge   func(A, A) A
	unshare typeinfo.Copy[A]
	final   flow.Emit[K, A]              // nil without a consumer
	updates flow.Emit[K, flow.Change[A]] // likewise
}

// Windowed returns the emits that fold values, and partial aggregates, into windows.
func Windowed[K comparable, V, A any](b *flow.Builder, s Storage[K, A], spec window.Spec, fold Fold[V, A]) (flow.Emit[K, V], flow.Emit[K, A]) {
	w := windowed[K, A]{id: b.ID, spec: spec, clock: b.Clock, merge: fold.Merge, unshare: typeinfo.Unshare[A]()}
	if b.Connected(FinalLane) {
		w.final = flow.Outlet[K, A](b, FinalLane)
	}
	if b.Connected(UpdateLane) {
		w.updates = flow.Outlet[K, flow.Change[A]](b, UpdateLane)
	}
	var late flow.Emit[K, V]
	if b.Connected(LateLane) {
		late = flow.Outlet[K, V](b, LateLane)
	}
	values := s.Values.Codec(b.StoreSite())
	if spec.Kind == window.Session {
		step := &sessions[K, A]{windowed: w, rows: state.NewSeries(b.Cache, 1, s.Keys, pairs(varints, values))}
		b.Step = step
		return addToSession(step, fold, late), addToSession(step, fold.Merging(), nil)
	}
	step := &sliced[K, A]{
		windowed: w, keys: s.Keys, rows: state.NewSeries(b.Cache, 1, s.Keys, values),
		shared: Sliced(spec, fold.Commutes), values: values, every: b.Every, held: flow.Never, memos: map[string]*memo[A]{},
	}
	b.Step = step
	return addToSlices(step, fold, late), addToSlices(step, fold.Merging(), nil)
}

// Sliced reports whether windows share rows, each for a slice of time. Otherwise each window has a row of its own.
func Sliced(spec window.Spec, commutes bool) bool {
	return commutes || spec.Kind != window.Fixed || spec.Size == spec.Hop
}

// refuse deals with a record that has no key or is late.
func refuse[K comparable, V, A any](w *windowed[K, A], c *flow.Context, key K, value V, late flow.Emit[K, V]) error {
	switch {
	case c.NullKey:
		return flow.GiveUp(c, key, value, flow.ErrNullKey)
	case late != nil:
		return late(c, key, value)
	}
	return flow.GiveUp(c, key, value, lateError(c.Time, w.clock.Time, "a longer Grace would have let it in"))
}

func lateError(at, now int64, remedy string) error {
	format := func(t int64) string { return time.UnixMilli(t).UTC().Format(time.RFC3339Nano) }
	return fmt.Errorf("%w: its time is %s, and the step had reached %s; %s", flow.ErrLate, format(at), format(now), remedy)
}

func (w *windowed[K, A]) emitFinal(c *flow.Context, key K, win flow.Window, aggregate A) error {
	c.Meta = flow.Meta{Time: w.spec.Latest(win), Window: win, Windowed: true}
	err := w.final(c, key, aggregate)
	c.Step = w.id
	return err
}

func (w *windowed[K, A]) emitUpdate(c *flow.Context, key K, win flow.Window, at int64, change flow.Change[A]) error {
	c.Meta = flow.Meta{Time: min(max(at, win.Start), w.spec.Latest(win)), Window: win, Windowed: true}
	err := w.updates(c, key, change)
	c.Step = w.id
	return err
}

// sliced keeps fixed and sliding windows. A key wakes when its first window closes.
type sliced[K comparable, A any] struct {
	windowed[K, A]
	keys   state.Keys[K]
	rows   *state.Series[K, A]
	shared bool
	values serde.Codec[A]

	every   bool
	touched bytemap.Map[flow.Window] // by key, the first and last time among records whose updates are held back
	held    int64
	sweeper sweeper[A]
	memos   map[string]*memo[A] // by key
	scratch []byte
}

func addToSlices[K comparable, V, A any](w *sliced[K, A], fold Fold[V, A], late flow.Emit[K, V]) flow.Emit[K, V] {
	f := newFolder(fold)
	add := func(c *flow.Context, rows *state.Rows[K, A], at int64, value V) (existed bool, err error) {
		aggregate, existed, err := rows.Upsert(at, 16)
		if err == nil {
			f.into(aggregate, existed, value)
		}
		return existed, err
	}
	return func(c *flow.Context, key K, value V) error {
		c.Enter(w.id)
		if c.NullKey || w.spec.Late(c.Time, w.clock.Time) {
			return refuse(&w.windowed, c, key, value, late)
		}
		rows, err := w.rows.Edit(key)
		if err != nil {
			return err
		}
		existed := false
		if w.shared {
			slice := w.spec.Slice(c.Time)
			if existed, err = add(c, &rows, slice, value); slice <= w.clock.Time-w.spec.Grace { // a window that holds it may have closed
				w.forget(key, slice)
			}
		} else {
			for start := w.spec.FirstOpen(c.Time, w.clock.Time).Start; start <= c.Time && err == nil; start += w.spec.Hop {
				_, err = add(c, &rows, start, value)
			}
		}
		if err != nil {
			return err
		}
		if !existed {
			rows.WakeBy(w.firstClose(c.Time))
			w.clock.Cover(c, w.spec.Closes(w.spec.Last(c.Time)))
		}
		if w.updates == nil {
			return nil
		}
		return w.updated(c, key, &rows)
	}
}

// firstClose returns when the first open window of a record at t closes.
func (w *sliced[K, A]) firstClose(t int64) int64 {
	if w.spec.Kind == window.Sliding {
		return w.spec.Closes(w.spec.Starting(t - w.spec.Size))
	}
	return w.spec.Closes(w.spec.FirstOpen(t, w.clock.Time))
}

// rowsOf returns the times of a window's first and last possible row.
func (w *sliced[K, A]) rowsOf(win flow.Window) (from, to int64) {
	if w.shared {
		return win.Start, w.spec.Latest(win)
	}
	return win.Start, win.Start
}

// Advance closes windows.
func (w *sliced[K, A]) Advance(c *flow.Context) error {
	for !c.Yield() {
		rows, at, err := w.rows.Due(w.clock.Time)
		if err != nil || rows.Empty() {
			return err
		}
		if err := w.close(c, &rows, at); err != nil {
			return err
		}
	}
	return nil
}

func (w *sliced[K, A]) close(c *flow.Context, rows *state.Rows[K, A], at int64) error {
	key, err := rows.Key()
	if err != nil {
		return err
	}
	if span, id := w.touched.Find(w.keys.Bytes(key, &w.scratch)); span != nil {
		if err := w.emitUpdates(c, key, rows, *span, at-1); err != nil {
			return err
		}
		w.touched.Delete(id)
	}
	win := w.spec.ClosingAt(at)
	if w.final != nil {
		from, to := w.rowsOf(win)
		total, err := w.total(w.keys.Bytes(key, &w.scratch), rows, from, to)
		if total.found && err == nil {
			err = w.emitFinal(c, key, win, total.value)
		}
		if err != nil {
			return err
		}
	}
	if err = w.moveOn(rows, win); rows.Empty() {
		w.forget(key, -flow.Never)
	}
	return err
}

// moveOn drops the rows that only a closed window needed, and wakes the key for its next window.
func (w *sliced[K, A]) moveOn(rows *state.Rows[K, A], closed flow.Window) error {
	keep := closed.Start + w.spec.Hop
	if w.spec.Kind == window.Sliding {
		keep = closed.Start // a row makes the window that starts just after it
	}
	if err := rows.RemoveBefore(keep); err != nil || rows.Empty() {
		return err
	}
	first, err := rows.Ceiling(keep)
	if err != nil {
		return err
	}
	next := w.spec.Starting(first)
	switch {
	case w.spec.Kind == window.Sliding:
		next = w.spec.Last(first)
		end, err := rows.Ceiling(closed.End + 1)
		if err != nil {
			return err
		}
		if end < next.End {
			next = w.spec.Starting(end - w.spec.Size)
		}
	case w.shared:
		next = w.spec.FirstOpen(first, w.spec.Closes(closed))
	}
	rows.WakeBy(w.spec.Closes(next))
	return nil
}

func (w *sliced[K, A]) Passes(t int64) int64 { return min(t-w.spec.Delay(), w.held) }
