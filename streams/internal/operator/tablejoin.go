package operator

import (
	"errors"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// Lookup joins each record with the row of a table that find returns.
func Lookup[K comparable, V, T, O any](b *flow.Builder, find func(*flow.Context, K, V) (T, bool, error), join Joiner[V, T, O]) flow.Emit[K, V] {
	id, out, unshare := b.ID, flow.Outlet[K, O](b, 0), typeinfo.Unshare[O]() // a result may hold part of the row
	return func(c *flow.Context, key K, value V) error {
		c.Enter(id)
		row, ok, err := find(c, key, value)
		c.Step = id
		switch {
		case ok:
			return out(c, key, unshare.Of(join.Both(value, row)))
		case join.Left != nil && (err == nil || errors.Is(err, flow.ErrNullKey)):
			return out(c, key, join.Left(value))
		case err != nil && (errors.Is(err, flow.ErrNullKey) || errors.Is(err, flow.ErrLate)):
			return flow.GiveUp(c, key, value, err)
		}
		return err
	}
}

// ByKey finds the row under a record's own key.
func ByKey[K comparable, V, T any](b *flow.Builder, table int) func(*flow.Context, K, V) (T, bool, error) {
	view := flow.ViewOf[K, T](b, table)
	return func(c *flow.Context, key K, _ V) (row T, ok bool, err error) {
		if c.NullKey {
			return row, false, flow.ErrNullKey
		}
		row, _, ok, err = view.Get(c, key)
		return row, ok, err
	}
}

// Globally finds a row of a global table. Its rows are replaced and never changed, so they can be read without the lock.
func Globally[K, G comparable, V, T any](b *flow.Builder, table int, keyOf func(V) G) func(*flow.Context, K, V) (T, bool, error) {
	globals, reading, scratch := b.Globals, b.Globals.Reader(b.Context.Partition), make([]byte, 0, 128)
	var view *flow.View[G, T]
	return func(c *flow.Context, _ K, value V) (T, bool, error) {
		key := keyOf(value)
		if reading.Lock(); view == nil {
			view = globals.Views[table].(*flow.View[G, T])
		}
		row, ok, known := view.Peek(key, &scratch)
		if reading.Unlock(); known {
			return row, ok, nil
		}
		globals.Lock()
		defer globals.Unlock()
		row, _, ok, err := view.Get(c, key)
		return row, ok, err
	}
}

// JoinTables returns the emits for the two sides of a table-table join. They are nil if only its view is used.
func JoinTables[K comparable, L, R, O any](b *flow.Builder, leftTable, rightTable int, join Joiner[L, R, O]) (flow.Emit[K, flow.Change[L]], flow.Emit[K, flow.Change[R]]) {
	id, left, right, unshare := b.ID, flow.ViewOf[K, L](b, leftTable), flow.ViewOf[K, R](b, rightTable), typeinfo.Unshare[O]()
	get := func(c *flow.Context, key K) (result O, time int64, ok bool, err error) {
		l, leftTime, hasLeft, err := left.Get(c, key)
		if err != nil {
			return result, 0, false, err
		}
		r, rightTime, hasRight, err := right.Get(c, key)
		c.Step = id
		switch {
		case err != nil:
		case hasLeft && hasRight:
			return join.Both(l, r), max(leftTime, rightTime), true, nil
		case hasLeft && join.Left != nil:
			return join.Left(l), leftTime, true, nil
		case hasRight && join.Right != nil:
			return join.Right(r), rightTime, true, nil
		}
		return result, 0, false, err
	}
	flow.ViewOf[K, O](b, id).Get = get
	if !b.Connected(0) {
		return nil, nil
	}
	out := flow.Outlet[K, flow.Change[O]](b, 0)
	changed := func(c *flow.Context, key K, removesRow bool) error {
		c.Enter(id)
		result, time, ok, err := get(c, key)
		switch {
		case ok:
			c.Time = max(c.Time, time)
			return out(c, key, flow.Change[O]{Value: unshare.Of(result)})
		case err == nil && removesRow:
			return out(c, key, flow.Change[O]{Deleted: true})
		}
		return err
	}
	// A missing result after a new value is the other side's doing, and that side says so.
	return func(c *flow.Context, key K, change flow.Change[L]) error { return changed(c, key, change.Deleted) },
		func(c *flow.Context, key K, change flow.Change[R]) error {
			return changed(c, key, change.Deleted && (join.Left == nil || join.Right != nil))
		}
}

// versions keeps a table's changes by time, back to a length of history.
type versions[K comparable, V any] struct {
	passive
	rows    *state.Series[K, flow.Change[V]]
	clock   *flow.Clock
	history int64
}

// Versioned makes a table whose view answers as of the current record's time.
func Versioned[K comparable, V any](b *flow.Builder, s Storage[K, flow.Change[V]], history int64) flow.Emit[K, flow.Change[V]] {
	t := &versions[K, V]{rows: state.NewSeries(b.Cache, 1, s.Keys, s.Values.Codec(b.StoreSite())), clock: b.Clock, history: history}
	id, detach := b.ID, typeinfo.Detach[flow.Change[V]]()
	b.Step, flow.ViewOf[K, V](b, id).Get = t, t.get
	return func(c *flow.Context, key K, change flow.Change[V]) error {
		c.Enter(id)
		if c.NullKey {
			return flow.GiveUp(c, key, change.Value, flow.ErrNullKey)
		}
		rows, err := t.rows.Edit(key)
		if err != nil {
			return err
		}
		version, _, err := rows.Upsert(c.Time, recordBytes(c))
		if err == nil {
			*version = detach.Of(change)
			rows.WakeBy(c.Time + history)
		}
		return err
	}
}

func (t *versions[K, V]) get(c *flow.Context, key K) (value V, time int64, ok bool, err error) {
	if c.Time < t.clock.Time-t.history {
		return value, 0, false, lateError(c.Time, t.clock.Time, "a longer history of the table would have had its version")
	}
	rows, err := t.rows.Get(key)
	if err != nil {
		return value, 0, false, err
	}
	row, err := rows.Floor(c.Time)
	if row == nil {
		return value, 0, false, err
	}
	return row.Value.Value, row.Time, !row.Value.Deleted, nil
}

// Advance drops the versions that were replaced before the history begins.
func (t *versions[K, V]) Advance(c *flow.Context) error {
	for !c.Yield() {
		rows, _, err := t.rows.Due(t.clock.Time)
		if err != nil || rows.Empty() {
			return err
		}
		begins := t.clock.Time - t.history
		current, err := rows.Floor(begins)
		if current != nil {
			err = rows.RemoveBefore(current.Time + number(current.Value.Deleted))
		}
		if err != nil {
			return err
		}
		next, err := rows.Ceiling(begins + 1)
		if err != nil {
			return err
		}
		if next != flow.Never {
			rows.WakeBy(next + t.history)
		}
	}
	return nil
}
