package streams

import (
	"time"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

// A Table holds a value for each key, and changes over time.
type Table[K comparable, V any] struct {
	e       edge[K, flow.Change[V]]
	values  serde.Serde[V]
	storage *operator.Storage[K, V]             // nil if its rows are derived from other tables' on demand
	source  *operator.Source[K, flow.Change[V]] // if it comes straight from a topic
}

// newStorage returns a store's settings, which later calls may change.
func newStorage[K comparable, V any](g *plan.Graph, values serde.Serde[V]) *operator.Storage[K, V] {
	return &operator.Storage[K, V]{Keys: keysOf[K](g), Values: values}
}

// tableNode returns the node of a table with a store.
func tableNode[K comparable, V any](kind, name string, s *operator.Storage[K, V]) *plan.Node {
	n := stateful[K](kind, name, "", storedAs(operator.Deferred(&s.Values)))
	n.Relays = true
	return n
}

func storedTable[K comparable, V any](e edge[K, flow.Change[V]], s *operator.Storage[K, V]) Table[K, V] {
	t := derivedTable(e, operator.Deferred(&s.Values))
	t.storage = s
	allowQueries(e.node, s, e.place)
	return t
}

func derivedTable[K comparable, V any](e edge[K, flow.Change[V]], values serde.Serde[V]) Table[K, V] {
	e.values = operator.Changes(values)
	return Table[K, V]{e: e, values: values}
}

// materialize keeps changes in a store.
func materialize[K comparable, V any](e edge[K, flow.Change[V]], kind, name string, values serde.Serde[V]) Table[K, V] {
	s := newStorage[K](e.g, values)
	return storedTable(follow[K, flow.Change[V], flow.Change[V]](e, tableNode(kind, name, s), func(b *flow.Builder) flow.Emit[K, flow.Change[V]] {
		return operator.NewTable(b, *s).Put
	}), s)
}

// ToTable keeps each key's last value. A nil pointer, slice or map is a delete.
func ToTable[K comparable, V any](s Stream[K, V], name string) Table[K, V] {
	e := mapValues(s.e, "Upsert", func(_ int, out flow.Emit[K, flow.Change[V]]) flow.Emit[K, V] {
		isNil := typeinfo.IsNil[V]()
		return func(c *flow.Context, key K, value V) error {
			return out(c, key, flow.Change[V]{Value: value, Deleted: isNil(value)})
		}
	})
	if e.values = operator.Changes(s.e.values); e.place == nil {
		e = repartition(e, move[K, flow.Change[V]]{name: name, table: true, carries: []stored{storedAs(s.e.values)}})
	}
	t := materialize(e, "ToTable", name, s.e.values)
	t.e.node.Ordered, t.e.node.Serial = true, true
	return t
}

// EventTime takes each change's time from its value. It comes straight after the topic's Table.
// A delete keeps its Kafka timestamp.
func (t Table[K, V]) EventTime(of func(V) time.Time) Table[K, V] {
	if t.source == nil {
		t.e.g.Mistake("EventTime must come straight after a topic's Table, as it orders that topic's records")
		return t
	}
	t.source.EventTime = changeTime(of)
	return t
}

// WithSerde names the serde for the table's values, in its own store and wherever later steps keep them.
// The default is the topic's own for a table read from one, and [serde.For] for others.
func (t Table[K, V]) WithSerde(values serde.Serde[V]) Table[K, V] {
	if t.storage == nil {
		return derivedTable(t.e, values)
	}
	t.storage.Values = values
	return t
}

// TTL deletes a key once event time is ttl past its last change. The delete reaches the changelog and all later steps.
func (t Table[K, V]) TTL(ttl time.Duration) Table[K, V] {
	if t.storage == nil {
		t.e.g.Mistake("TTL needs a table with a store, and this one is derived from others; set it on those")
		return t
	}
	setTTL(t.e.g, t.e.node, &t.storage.TTL, ttl)
	return t
}

func setTTL(g *plan.Graph, n *plan.Node, to *int64, ttl time.Duration) {
	if *to = ttl.Milliseconds(); *to <= 0 {
		g.Mistake("TTL must be at least a millisecond, not %v", ttl)
	}
	n.Timed, n.Exact = true, true // combined records would hide a gap between them
}

// Filter keeps the rows for which keep is true. A row that stops passing is deleted downstream.
// keep is also called when a join reads the table, so it must depend on the row alone.
func (t Table[K, V]) Filter(keep func(V) bool) Table[K, V] {
	return derivedTable(mapRows(t.e, "Filter", func(_ K, value V) (V, bool) { return value, keep(value) }), t.values)
}

// MapTable replaces each row's value. f is also called when a join reads the table, so it must depend on the row alone.
func MapTable[K comparable, V, R any](t Table[K, V], f func(K, V) R) Table[K, R] {
	return derivedTable(mapRows(t.e, "MapTable", func(key K, value V) (R, bool) { return f(key, value), true }), serde.For[R]())
}

func mapRows[K comparable, V, R any](e edge[K, flow.Change[V]], kind string, f func(K, V) (R, bool)) edge[K, flow.Change[R]] {
	return follow[K, flow.Change[V], flow.Change[R]](e, &plan.Node{Kind: kind, Relays: true}, func(b *flow.Builder) flow.Emit[K, flow.Change[V]] {
		return operator.MapTable(b, e.node.ID, f)
	})
}

// Repartition copies the table through an internal topic, placed by key, to mend an input whose partition count or
// hash does not fit a join. With 0 partitions the copy gets as many as the join needs.
func (t Table[K, V]) Repartition(name string, partitions int32) Table[K, V] {
	if partitions < 0 {
		t.e.g.Mistake("Repartition: partitions cannot be negative")
	}
	return t.moved(name, rehash(t.e.place), partitions)
}

func (t Table[K, V]) moved(name string, to *placement[K], partitions int32) Table[K, V] {
	e := repartition(t.e, move[K, flow.Change[V]]{name: name, to: to, partitions: partitions, table: true})
	return materialize(e, "Table", name, t.values)
}

// To writes each key's latest value in an epoch to a topic, and a null for a delete.
func (t Table[K, V]) To(topic Topic[K, V]) { write(t.e, topic, operator.Changes(topic.values), true) }

// Latest returns a stream of each key's latest value in an epoch. Values in between may be left out, which makes it
// far cheaper than [Table.Changes] under load. Deletes are left out.
func (t Table[K, V]) Latest() Stream[K, V] { return valuesOf(t.e, "Latest", t.values) }

// Changes returns a stream of every value that each key takes, as an alert on count == 5 needs. Deletes are left out.
func (t Table[K, V]) Changes() Stream[K, V] {
	t.e.node.Every = true
	return valuesOf(t.e, "Changes", t.values)
}

func valuesOf[K comparable, V any](from edge[K, flow.Change[V]], kind string, values serde.Serde[V]) Stream[K, V] {
	e := mapValues(from, kind, func(id int, out flow.Emit[K, V]) flow.Emit[K, flow.Change[V]] {
		return func(c *flow.Context, key K, change flow.Change[V]) error {
			if c.Enter(id); change.Deleted {
				return nil
			}
			return out(c, key, change.Value)
		}
	})
	e.values = values
	return Stream[K, V]{e: e}
}

// A Change is a key's new value, or its delete.
type Change[V any] struct {
	Value   V
	Deleted bool
}

// Changeable is a [Table] or [Windows].
type Changeable[K comparable, V any] interface {
	changes() edge[K, flow.Change[V]]
}

func (t Table[K, V]) changes() edge[K, flow.Change[V]] { return t.e }

// ChangesAndDeletes returns a stream of every change to a table or to windows, deletes included.
func ChangesAndDeletes[K comparable, V any](of Changeable[K, V]) Stream[K, Change[V]] {
	from := of.changes()
	from.node.Every = true
	return Stream[K, Change[V]]{e: mapValues(from, "Changes", func(id int, out flow.Emit[K, Change[V]]) flow.Emit[K, flow.Change[V]] {
		return func(c *flow.Context, key K, change flow.Change[V]) error {
			c.Enter(id)
			return out(c, key, Change[V](change))
		}
	})}
}
