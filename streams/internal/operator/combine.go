package operator

import (
	"maps"
	"slices"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/millrace-io/millrace/internal/bytemap"
	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/window"
)

// A Parcel is what an aggregate gets through its repartition topic: a value, or if Meta.Partial says so, the aggregate
// of several.
type Parcel[V, A any] struct {
	Value   V
	Partial A
}

// Parcels is their serde. A value stays as its own serde writes it, so that a late one can be dead-lettered whole.
func Parcels[V, A any](values serde.Serde[V], aggregates serde.Serde[A]) serde.Serde[Parcel[V, A]] {
	return compound[Parcel[V, A]](func(site serde.Site) codec[Parcel[V, A]] {
		c, value := site.Headers.(*flow.Context), values.Codec(site)
		site.Topic += "-partial" // a subject of its own in a schema registry
		partial := aggregates.Codec(site)
		return codec[Parcel[V, A]]{
			func(dst []byte, p Parcel[V, A]) ([]byte, error) {
				if c.Partial {
					return partial.Append(dst, p.Partial)
				}
				return value.Append(dst, p.Value)
			},
			func(data []byte) (p Parcel[V, A], err error) {
				if c.Partial {
					p.Partial, err = partial.Decode(data)
				} else {
					p.Value, err = value.Decode(data)
				}
				return p, err
			},
		}
	})
}

// Unpack hands each parcel to the emit for its kind.
func Unpack[K, V, A any](values flow.Emit[K, V], partials flow.Emit[K, A]) flow.Emit[K, Parcel[V, A]] {
	return func(c *flow.Context, key K, p Parcel[V, A]) error {
		if c.Partial {
			return partials(c, key, p.Partial)
		}
		return values(c, key, p.Value)
	}
}

// combiner aggregates an epoch's records by key and window slice, ahead of a repartition topic. Each slice has a table
// of its own, so that those in use stay in the processor's cache.
type combiner[K comparable, V, A any] struct {
	passive
	id      int
	keys    state.Keys[K]
	fold    *folder[V, A]
	spec    window.Spec // zero without windows
	clock   *flow.Clock
	out     flow.Emit[K, Parcel[V, A]]
	slices  map[int64]*partials[A]
	last    *partials[A]
	grows   bool
	bytes   int
	held    int64
	scratch []byte
	_       cpu.CacheLinePad // or it could share a line with another task's, on another core
}

type partials[A any] struct {
	bytemap.Map[partial[A]]
	slice int64
}

type partial[A any] struct {
	value A
	time  int64
}

// Combine packs records into parcels. Unless enabled, each goes alone; so it does for sliding and session windows,
// whose slices are a millisecond.
func Combine[K comparable, V, A any](b *flow.Builder, keys state.Keys[K], fold Fold[V, A], spec window.Spec, enabled bool) flow.Emit[K, V] {
	m := &combiner[K, V, A]{
		id: b.ID, keys: keys, fold: newFolder(fold), spec: spec, clock: b.Clock, out: flow.Outlet[K, Parcel[V, A]](b, 0),
		slices: map[int64]*partials[A]{}, grows: typeinfo.HoldsReferences[A](), held: flow.Never, scratch: make([]byte, 0, 128),
	}
	if !enabled || spec.Kind == window.Sliding || spec.Kind == window.Session {
		return m.alone
	}
	b.Step = m
	return m.add
}

func (m *combiner[K, V, A]) alone(c *flow.Context, key K, value V) error {
	c.Enter(m.id)
	return m.out(c, key, Parcel[V, A]{Value: value})
}

func (m *combiner[K, V, A]) add(c *flow.Context, key K, value V) error {
	if c.NullKey || m.spec.Kind != 0 && m.spec.Late(c.Time, m.clock.Time) {
		return m.alone(c, key, value)
	}
	c.Enter(m.id)
	var slice int64
	if m.spec.Kind != 0 {
		slice = m.spec.Slice(c.Time)
	}
	if m.last == nil || m.last.slice != slice {
		m.turnTo(slice)
	}
	encoded := m.keys.Bytes(key, &m.scratch)
	p, _, existed := m.last.Upsert(encoded)
	if m.fold.into(&p.value, existed, value); !existed || c.Time > p.time {
		p.time = c.Time
	}
	m.held = min(m.held, c.Time)
	if m.grows {
		m.bytes += recordBytes(c) / 8
	}
	if !existed {
		m.bytes += len(encoded) + int(unsafe.Sizeof(*p)) + 32
	}
	if m.bytes < 2*c.MaxBytes {
		return nil
	}
	return m.Flush(c)
}

func (m *combiner[K, V, A]) turnTo(slice int64) {
	if m.last = m.slices[slice]; m.last == nil {
		m.last = &partials[A]{slice: slice}
		m.slices[slice] = m.last
		m.bytes += 4 << 10
	}
}

func (m *combiner[K, V, A]) Flush(c *flow.Context) error {
	for _, slice := range slices.Sorted(maps.Keys(m.slices)) {
		table := m.slices[slice]
		for id, p := range table.All() {
			key, err := m.keys.Decode(table.Key(id))
			if err != nil {
				return err
			}
			c.Meta = flow.Meta{Time: p.time, Partial: true}
			if err := m.out(c, key, Parcel[V, A]{Partial: p.value}); err != nil {
				return err
			}
		}
	}
	clear(m.slices)
	if m.bytes, m.held = 0, flow.Never; m.last != nil {
		m.last.Clear()
		m.slices[m.last.slice] = m.last
	}
	return nil
}

func (m *combiner[K, V, A]) Passes(t int64) int64 { return min(t, m.held) }
