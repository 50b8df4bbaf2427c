package operator

import (
	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// Storage is how a step keeps its keyed state.
type Storage[K comparable, V any] struct {
	Keys   state.Keys[K]
	Values serde.Serde[V]
	TTL    int64 // event time after its last change at which a key is deleted; 0 for never
}

// A Table is a store whose changes flow on: each as it happens if a consumer needs that, or else each key's last at the
// end of the epoch.
type Table[K comparable, V any] struct {
	id      int
	rows    *state.Map[K, V]
	clock   *flow.Clock
	ttl     int64
	out     flow.Emit[K, flow.Change[V]]
	every   bool
	latest  bool
	held    int64 // the earliest time among changes not yet emitted
	unshare typeinfo.Copy[V]
	detach  typeinfo.Copy[V]
}

// NewTable makes the step and its view.
func NewTable[K comparable, V any](b *flow.Builder, s Storage[K, V]) *Table[K, V] {
	t := &Table[K, V]{
		id: b.ID, rows: state.NewMap(b.Cache, 1, s.Keys, s.Values.Codec(b.StoreSite())), clock: b.Clock, ttl: s.TTL,
		out: flow.Outlet[K, flow.Change[V]](b, 0), every: b.Connected(0) && b.Every, latest: b.Connected(0) && !b.Every,
		held: flow.Never, unshare: typeinfo.Unshare[V](), detach: typeinfo.Detach[V](),
	}
	if t.latest {
		t.rows.ReportDeletes()
	}
	*flow.ViewOf[K, V](b, b.ID) = flow.View[K, V]{Get: t.get, Peek: t.rows.Peek}
	b.Step = t
	return t
}

func (t *Table[K, V]) get(_ *flow.Context, key K) (value V, time int64, ok bool, err error) {
	e, err := t.rows.Get(key)
	if e == nil {
		return value, 0, false, err
	}
	return e.Value, e.Time, true, nil
}

// Put applies a change.
func (t *Table[K, V]) Put(c *flow.Context, key K, change flow.Change[V]) error {
	c.Enter(t.id)
	if c.NullKey {
		return flow.GiveUp(c, key, change.Value, flow.ErrNullKey)
	}
	if change.Deleted {
		e, err := t.rows.Get(key)
		if e == nil {
			return err
		}
		return t.remove(c, key, e)
	}
	e, err := t.replace(c, key)
	if err != nil {
		return err
	}
	e.Value, e.Time = t.detach.Of(change.Value), c.Time
	t.rows.Weigh(e, recordBytes(c))
	return t.changed(c, key, e)
}

func (t *Table[K, V]) replace(c *flow.Context, key K) (*state.Entry[V], error) {
	if t.ttl == 0 {
		return t.rows.Replace(key)
	}
	e, _, err := t.edit(c, key)
	return e, err
}

// recordBytes estimates the size of the current record.
func recordBytes(c *flow.Context) int {
	if c.Origin == nil {
		return 64
	}
	return len(c.Origin.Value)
}

// edit returns a key's entry, which is new if the record comes after its time to live. That goes by the record's own
// time, so that the result does not depend on how far other partitions have come.
func (t *Table[K, V]) edit(c *flow.Context, key K) (*state.Entry[V], bool, error) {
	e, existed, err := t.rows.Edit(key)
	if t.ttl == 0 || !existed || e.Time+t.ttl > c.Time {
		return e, existed, err
	}
	meta := c.Meta
	c.Meta = flow.Meta{Time: e.Time + t.ttl}
	if err := t.remove(c, key, e); err != nil {
		return nil, false, err
	}
	c.Meta, c.Step = meta, t.id
	return t.rows.Edit(key)
}

func (t *Table[K, V]) changed(c *flow.Context, key K, e *state.Entry[V]) error {
	if t.ttl > 0 {
		t.rows.WakeBy(e, e.Time+t.ttl)
	}
	if t.every {
		c.Time = e.Time
		return t.out(c, key, flow.Change[V]{Value: t.unshare.Of(e.Value)})
	}
	if t.latest {
		t.held = min(t.held, e.Time)
	}
	return nil
}

func (t *Table[K, V]) remove(c *flow.Context, key K, e *state.Entry[V]) error {
	e.Time = c.Time
	t.rows.Delete(e)
	if t.every {
		return t.out(c, key, flow.Change[V]{Deleted: true})
	}
	if t.latest {
		t.held = min(t.held, c.Time)
	}
	return nil
}

// Advance deletes the keys whose time to live is over.
func (t *Table[K, V]) Advance(c *flow.Context) error {
	return expire(c, t.rows, t.clock, t.ttl, func(e *state.Entry[V]) error {
		key, err := t.rows.Key(e)
		if err != nil {
			return err
		}
		c.Meta = flow.Meta{Time: e.Time + t.ttl}
		return t.remove(c, key, e)
	})
}

// expire calls remove for each entry whose time lies ttl or more behind the clock.
func expire[K comparable, V any](c *flow.Context, rows *state.Map[K, V], clock *flow.Clock, ttl int64, remove func(*state.Entry[V]) error) error {
	for ttl > 0 && !c.Yield() {
		e, at, err := rows.Due(clock.Time)
		if e == nil {
			return err
		}
		if e.Time+ttl > at {
			rows.WakeBy(e, e.Time+ttl)
		} else if err := remove(e); err != nil {
			return err
		}
	}
	return nil
}

// Flush emits each key's last change.
func (t *Table[K, V]) Flush(c *flow.Context) error {
	if t.held == flow.Never {
		return nil
	}
	t.held = flow.Never
	return t.rows.EachChange(func(key K, e *state.Entry[V]) error {
		c.Meta = flow.Meta{Time: e.Time}
		return t.out(c, key, flow.Change[V]{Value: t.unshare.Of(e.Value), Deleted: e.Deleted()})
	})
}

// Passes implements flow.Step.
func (t *Table[K, V]) Passes(time int64) int64 { return min(time, t.held) }

// MapTable makes a table without a store, whose rows f derives from another's. Where f returns false there is no row.
func MapTable[K comparable, V, R any](b *flow.Builder, parent int, f func(K, V) (R, bool)) flow.Emit[K, flow.Change[V]] {
	id, view, out := b.ID, flow.ViewOf[K, V](b, parent), flow.Outlet[K, flow.Change[R]](b, 0)
	unshare := typeinfo.Unshare[V]()
	flow.ViewOf[K, R](b, id).Get = func(c *flow.Context, key K) (result R, time int64, ok bool, err error) {
		value, time, ok, err := view.Get(c, key)
		if ok {
			c.Step = id
			result, ok = f(key, unshare.Of(value))
		}
		return result, time, ok, err
	}
	if !b.Connected(0) {
		return nil
	}
	return func(c *flow.Context, key K, change flow.Change[V]) error {
		c.Enter(id)
		if !change.Deleted {
			if result, ok := f(key, change.Value); ok {
				return out(c, key, flow.Change[R]{Value: result})
			}
		}
		return out(c, key, flow.Change[R]{Deleted: true})
	}
}
