package streams

import (
	"fmt"
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/window"
)

// Aggregate keeps an aggregate of each key's values. Its time is the largest among them.
func Aggregate[K comparable, V, A any](s Stream[K, V], name string, a Aggregator[V, A]) Table[K, A] {
	return aggregate(s.e, "Aggregate", name, a.folding(), serdeOf[A](s.e.values))
}

// serdeOf returns the default serde of aggregates, which is that of the values if they are of the same type.
func serdeOf[A, V any](values serde.Serde[V]) serde.Serde[A] {
	if same, ok := values.(serde.Serde[A]); ok {
		return same
	}
	return serde.For[A]()
}

func aggregate[K comparable, V, A any](from edge[K, V], kind, name string, fold operator.Fold[V, A], values serde.Serde[A]) Table[K, A] {
	s := newStorage[K](from.g, values)
	n := tableNode(kind, name, s)
	n.Ordered, n.Serial = !fold.Commutes, !fold.Commutes
	e := gather[K, V, A, flow.Change[A]](from, n, s, fold, window.Spec{}, func(b *flow.Builder) (flow.Emit[K, V], flow.Emit[K, A]) {
		table := operator.NewTable(b, *s)
		return operator.Aggregate(table, fold), operator.Aggregate(table, fold.Merging())
	})
	return storedTable(e, s)
}

// gather adds n, a step that takes values and partial aggregates. If the keys have to move first, and the order of
// values does not matter, each epoch's values are combined on their way.
func gather[K comparable, V, A, R any](from edge[K, V], n *plan.Node, s *operator.Storage[K, A], fold operator.Fold[V, A], spec window.Spec,
	build func(*flow.Builder) (flow.Emit[K, V], flow.Emit[K, A]),
) edge[K, R] {
	if fold.Add == nil {
		from.g.Mistake("%s: the aggregator is empty; make one with Fold, Reduce, Count, Sum, Mean, Min, Max, Greatest or Top", n.Kind)
	}
	if from.place != nil {
		return follow[K, V, R](from, n, func(b *flow.Builder) flow.Emit[K, V] {
			values, _ := build(b)
			return values
		})
	}
	pack := &plan.Node{Kind: "Combine", Timed: spec.Kind != 0, Ordered: !fold.Commutes}
	parcels := follow[K, V, operator.Parcel[V, A]](from, pack, func(b *flow.Builder) flow.Emit[K, V] {
		return operator.Combine(b, s.Keys, fold, spec, fold.Commutes && !b.Every)
	})
	aggregates := operator.Deferred(&s.Values)
	parcels.values = operator.Parcels(from.values, aggregates)
	moved := repartition(parcels, move[K, operator.Parcel[V, A]]{name: n.Name, table: spec.Kind == 0, carries: []stored{storedAs(from.values)}})
	return follow[K, operator.Parcel[V, A], R](moved, n, func(b *flow.Builder) flow.Emit[K, operator.Parcel[V, A]] {
		return operator.Unpack(build(b))
	})
}

// A Part is one stream's share in a [Cogroup].
type Part[K comparable, A any] struct {
	g     *plan.Graph
	place *placement[K]
	// attach moves the stream if need be, and returns its last step and how to connect that to the table.
	attach func(g *plan.Graph, name string, to *placement[K]) (*plan.Node, func(*flow.Builder, *operator.Table[K, A]))
}

// Into says how a stream's values add to a cogroup's aggregate.
func Into[K comparable, V, A any](s Stream[K, V], add func(A, V) A) Part[K, A] {
	return Part[K, A]{s.e.g, s.e.place, func(g *plan.Graph, name string, to *placement[K]) (*plan.Node, func(*flow.Builder, *operator.Table[K, A])) {
		e := placed(ours(g, s.e), name, to)
		return e.node, func(b *flow.Builder, t *operator.Table[K, A]) { connect(b, e, operator.Aggregate(t, Fold(add).fold)) }
	}}
}

// Cogroup keeps one aggregate for each key from several streams, starting from A's zero value.
func Cogroup[K comparable, A any](name string, first Part[K, A], more ...Part[K, A]) Table[K, A] {
	g, parts, place := first.g, append([]Part[K, A]{first}, more...), defaultPlacement[K]()
	for i := len(parts) - 1; i >= 0; i-- {
		if parts[i].place != nil {
			place = parts[i].place
		}
	}
	s := newStorage[K](g, serde.For[A]())
	n := tableNode("Cogroup", name, s)
	n.Joins, n.Ordered, n.Serial = true, true, true
	var connections []func(*flow.Builder, *operator.Table[K, A])
	for i, part := range parts {
		input, connection := part.attach(g, fmt.Sprintf("%s-%d", name, i+1), place)
		n.Inputs, connections = append(n.Inputs, input), append(connections, connection)
	}
	n.Build = func(b *flow.Builder) {
		table := operator.NewTable(b, *s)
		for _, connection := range connections {
			connection(b, table)
		}
	}
	return storedTable(edge[K, flow.Change[A]]{g: g, node: g.Add(n), place: place}, s)
}

// Regroup aggregates a table's rows by group, starting from A's zero value. When a row changes, its old value is
// subtracted and its new one added; within one group that is a single change. A group whose rows are all gone stays.
func Regroup[K, G comparable, V, A any](t Table[K, V], name string, groupOf func(K, V) G, add, subtract func(A, V) A) Table[G, A] {
	g := t.e.g
	s, sent := newStorage[G](g, serde.For[A]()), operator.Storage[K, V]{Keys: keysOf[K](g), Values: t.values}
	n := stateful[K]("Retract", name+"-sent", "", storedAs(serde.Serde[G](s.Keys)), storedAs(t.values))
	t.e.node.Every = true // or which groups exist would depend on where epochs end
	follow[K, flow.Change[V], V](t.e, n, func(b *flow.Builder) flow.Emit[K, flow.Change[V]] {
		return operator.Regroup(b, sent, s.Keys, groupOf)
	})
	retractions := edge[G, operator.Retraction[V]]{g: g, node: n, values: operator.Retractions(t.values)}
	moved := repartition(retractions, move[G, operator.Retraction[V]]{name: name, table: true})
	fold := Fold(func(a A, r operator.Retraction[V]) A {
		if r.HasOld {
			a = subtract(a, r.Old)
		}
		if r.HasNew {
			a = add(a, r.New)
		}
		return a
	}).fold
	e := follow[G, operator.Retraction[V], flow.Change[A]](moved, tableNode("Regroup", name, s), func(b *flow.Builder) flow.Emit[G, operator.Retraction[V]] {
		return operator.Aggregate(operator.NewTable(b, *s), fold)
	})
	return storedTable(e, s)
}

// Dedupe drops a record if one with the same key, less than within away in event time, was passed on.
// That one is forgotten once event time is within past it.
func (s Stream[K, V]) Dedupe(name string, within time.Duration) Stream[K, V] {
	return dedupe(s, name, func(key K, _ V) K { return key }, within)
}

// DedupeBy is [Stream.Dedupe] for records with the same key and the same id.
func DedupeBy[K, ID comparable, V any](s Stream[K, V], name string, idOf func(V) ID, within time.Duration) Stream[K, V] {
	type keyAndID struct {
		Key K
		ID  ID
	}
	return dedupe(s, name, func(key K, value V) keyAndID { return keyAndID{key, idOf(value)} }, within)
}

func dedupe[K, ID comparable, V any](s Stream[K, V], name string, idOf func(K, V) ID, within time.Duration) Stream[K, V] {
	if within < time.Millisecond {
		s.e.g.Mistake("Dedupe: within must be at least a millisecond, not %v", within)
	}
	ids, n := keysOf[ID](s.e.g), stateful[ID]("Dedupe", name, "")
	n.Timed, n.Ordered, n.Serial = true, true, true
	e := follow[K, V, V](placed(s.e, name, nil), n, func(b *flow.Builder) flow.Emit[K, V] {
		return operator.Dedupe(b, ids, idOf, within.Milliseconds())
	})
	e.values = s.e.values
	return Stream[K, V]{e: e}
}
