package operator

import (
	"encoding/binary"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A Fold turns values into an aggregate. Its functions may change their first argument, and keep their second.
type Fold[V, A any] struct {
	First func(V) A
	Add   func(A, V) A
	Merge func(A, A) A // may be nil
	// Commutes means that the order of values does not matter, so they can be combined ahead and merged later.
	Commutes bool
}

// folder applies a Fold in one task.
type folder[V, A any] struct {
	Fold[V, A]
	detach typeinfo.Copy[V] // nil unless the aggregate could keep part of a value
}

func newFolder[V, A any](f Fold[V, A]) *folder[V, A] {
	if typeinfo.HoldsReferences[A]() {
		return &folder[V, A]{f, typeinfo.Detach[V]()}
	}
	return &folder[V, A]{Fold: f}
}

// Merging returns the fold of partial aggregates.
func (f Fold[V, A]) Merging() Fold[A, A] {
	return Fold[A, A]{First: func(a A) A { return a }, Add: f.Merge, Merge: f.Merge, Commutes: f.Commutes}
}

func (f *folder[V, A]) into(aggregate *A, existed bool, value V) {
	if f.detach != nil {
		value = f.detach(value)
	}
	if existed {
		*aggregate = f.Add(*aggregate, value)
	} else {
		*aggregate = f.First(value)
	}
}

// Aggregate returns the emit that folds values into a table.
func Aggregate[K comparable, V, A any](t *Table[K, A], fold Fold[V, A]) flow.Emit[K, V] {
	f, grows := newFolder(fold), typeinfo.HoldsReferences[A]()
	return func(c *flow.Context, key K, value V) error {
		c.Enter(t.id)
		if c.NullKey {
			return flow.GiveUp(c, key, value, flow.ErrNullKey)
		}
		e, existed, err := t.edit(c, key)
		if err != nil {
			return err
		}
		if f.into(&e.Value, existed, value); !existed || c.Time > e.Time {
			e.Time = c.Time
		}
		if grows { // most aggregates keep little of a record, and the next seal corrects the guess
			t.rows.Grew(e, recordBytes(c)/8)
		}
		c.Windowed, c.Partial = false, false
		return t.changed(c, key, e)
	}
}

// A Retraction takes a row's old value out of a group and puts its new one in, as one change.
type Retraction[V any] struct {
	Old, New       V
	HasOld, HasNew bool
}

// Retractions is their serde.
func Retractions[V any](values serde.Serde[V]) serde.Serde[Retraction[V]] {
	return compound[Retraction[V]](func(site serde.Site) codec[Retraction[V]] {
		inner := values.Codec(site)
		return codec[Retraction[V]]{
			func(dst []byte, r Retraction[V]) (_ []byte, err error) {
				dst = binary.AppendVarint(dst, number(r.HasOld)|number(r.HasNew)<<1)
				if r.HasOld {
					dst, err = state.AppendField(dst, inner, r.Old)
				}
				if r.HasNew && err == nil {
					dst, err = state.AppendField(dst, inner, r.New)
				}
				return dst, err
			},
			func(data []byte) (r Retraction[V], err error) {
				f := state.Fields{Rest: data}
				has := f.Int()
				if r.HasOld = has&1 != 0; r.HasOld {
					r.Old = state.ReadField(&f, inner)
				}
				if r.HasNew = has&2 != 0; r.HasNew {
					r.New = state.ReadField(&f, inner)
				}
				return r, f.Err
			},
		}
	})
}

// Regroup turns a table's changes into retractions by group. It stores each row as it last sent it, with the group it
// went to, so that a retraction finds its way even after the program's grouping has changed.
func Regroup[K, G comparable, V any](b *flow.Builder, s Storage[K, V], groups state.Keys[G], groupOf func(K, V) G) flow.Emit[K, flow.Change[V]] {
	sent := state.NewMap(b.Cache, 1, s.Keys, pairs(groups, s.Values.Codec(b.StoreSite())))
	id, out, detach := b.ID, flow.Outlet[G, Retraction[V]](b, 0), typeinfo.Detach[pair[G, V]]()
	return func(c *flow.Context, key K, change flow.Change[V]) error {
		c.Enter(id)
		e, existed, err := sent.Edit(key)
		if err != nil {
			return err
		}
		old, group, meta := e.Value, e.Value.First, c.Meta
		if change.Deleted {
			sent.Delete(e)
		} else {
			group = groupOf(key, change.Value)
			e.Value = detach.Of(pair[G, V]{group, change.Value})
		}
		if existed && group != old.First {
			if err := out(c, old.First, Retraction[V]{Old: old.Second, HasOld: true}); err != nil {
				return err
			}
			c.Meta, existed = meta, false
		}
		if !existed && change.Deleted {
			return nil
		}
		return out(c, group, Retraction[V]{old.Second, change.Value, existed, !change.Deleted})
	}
}

type pair[A, B any] struct {
	First  A
	Second B
}

func pairs[A, B any](first serde.Codec[A], second serde.Codec[B]) serde.Codec[pair[A, B]] {
	return codec[pair[A, B]]{
		func(dst []byte, p pair[A, B]) (_ []byte, err error) {
			if dst, err = state.AppendField(dst, first, p.First); err != nil {
				return dst, err
			}
			return state.AppendField(dst, second, p.Second)
		},
		func(data []byte) (pair[A, B], error) {
			f := state.Fields{Rest: data}
			p := pair[A, B]{state.ReadField(&f, first), state.ReadField(&f, second)}
			return p, f.Err
		},
	}
}

// varints encodes a number in a pair.
var varints serde.Codec[int64] = codec[int64]{
	func(dst []byte, n int64) ([]byte, error) { return binary.AppendVarint(dst, n), nil },
	func(data []byte) (int64, error) {
		f := state.Fields{Rest: data}
		n := f.Int()
		return n, f.Err
	},
}
