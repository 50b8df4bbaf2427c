package streams

import (
	"time"

	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

func inner[L, R, O any](join func(L, R) O) operator.Joiner[L, R, O] {
	return operator.Joiner[L, R, O]{Both: join}
}

func leftOuter[L, R, O any](join func(L, *R) O) operator.Joiner[L, R, O] {
	return operator.Joiner[L, R, O]{Both: func(l L, r R) O { return join(l, &r) }, Left: func(l L) O { return join(l, nil) }}
}

func fullOuter[L, R, O any](join func(*L, *R) O) operator.Joiner[L, R, O] {
	return operator.Joiner[L, R, O]{
		Both:  func(l L, r R) O { return join(&l, &r) },
		Left:  func(l L) O { return join(&l, nil) },
		Right: func(r R) O { return join(nil, &r) },
	}
}

// Joinable is a [Table] or a [VersionedTable].
type Joinable[K comparable, V any] interface {
	rows() edge[K, flow.Change[V]]
}

func (t Table[K, V]) rows() edge[K, flow.Change[V]]          { return t.e }
func (t VersionedTable[K, V]) rows() edge[K, flow.Change[V]] { return t.e }

// Join joins each record with the table's row for its key, and drops it if there is none. Records and the table's
// changes are taken in order of time, the change first on a tie. name is for the topic that moves the stream's records,
// if their keys have changed.
func Join[K comparable, V, T, O any](s Stream[K, V], table Joinable[K, T], name string, join func(V, T) O) Stream[K, O] {
	return lookUp(s, table, "Join", name, inner(join))
}

// LeftJoin is [Join], but a record without a row, or without a key, is joined with nil.
func LeftJoin[K comparable, V, T, O any](s Stream[K, V], table Joinable[K, T], name string, join func(V, *T) O) Stream[K, O] {
	return lookUp(s, table, "LeftJoin", name, leftOuter(join))
}

func lookUp[K comparable, V, T, O any](s Stream[K, V], table Joinable[K, T], kind, name string, join operator.Joiner[V, T, O]) Stream[K, O] {
	rows := ours(s.e.g, table.rows())
	rows.node.Exact = true
	from := placed(s.e, name, rows.place)
	n := &plan.Node{Kind: kind, Name: name, Joins: true, Ordered: true, TimeFrom: []*plan.Node{from.node}}
	_, n.AsOf = table.(VersionedTable[K, T])
	n.Serial = !n.AsOf
	return Stream[K, O]{e: meet[K, V, flow.Change[T], O](from, rows, n, func(b *flow.Builder) (flow.Emit[K, V], flow.Emit[K, flow.Change[T]]) {
		return operator.Lookup(b, operator.ByKey[K, V, T](b, rows.node.ID), join), nil
	})}
}

// JoinGlobal joins each record with the global table's row for the key that keyOf gives, and drops it if there is none.
func JoinGlobal[K, G comparable, V, T, O any](s Stream[K, V], table GlobalTable[G, T], keyOf func(V) G, join func(V, T) O) Stream[K, O] {
	return lookUpGlobally(s, table, "JoinGlobal", keyOf, inner(join))
}

// LeftJoinGlobal is [JoinGlobal], but a record without a row is joined with nil.
func LeftJoinGlobal[K, G comparable, V, T, O any](s Stream[K, V], table GlobalTable[G, T], keyOf func(V) G, join func(V, *T) O) Stream[K, O] {
	return lookUpGlobally(s, table, "LeftJoinGlobal", keyOf, leftOuter(join))
}

func lookUpGlobally[K, G comparable, V, T, O any](s Stream[K, V], table GlobalTable[G, T], kind string, keyOf func(V) G, join operator.Joiner[V, T, O]) Stream[K, O] {
	node := ours(s.e.g, edge[G, T]{g: table.g, node: table.node}).node
	return Stream[K, O]{e: follow[K, V, O](s.e, &plan.Node{Kind: kind, Reads: node}, func(b *flow.Builder) flow.Emit[K, V] {
		return operator.Lookup(b, operator.Globally[K, G, V, T](b, node.ID, keyOf), join)
	})}
}

// A Reach says which records of two streams pair up. It needs a grace period to become a [JoinSpec].
type Reach struct{ before, after time.Duration }

// Within pairs records at most d apart.
func Within(d time.Duration) Reach { return Reach{d, d} }

// Between pairs a left record with the right ones from before it to after it, both ends included.
func Between(before, after time.Duration) Reach { return Reach{before, after} }

// Grace sets how far out of order records may come. One that is further behind is late, and goes to the dead letters.
func (r Reach) Grace(grace time.Duration) JoinSpec { return JoinSpec{reach: r, grace: grace} }

// A JoinSpec is a [Reach] with a grace period.
type JoinSpec struct {
	reach                Reach
	grace, closeWhenIdle time.Duration
}

// CloseWhenIdle is [WindowSpec.CloseWhenIdle] for the unmatched records of left and outer joins.
func (j JoinSpec) CloseWhenIdle(d time.Duration) JoinSpec {
	j.closeWhenIdle = d
	return j
}

// JoinStreams joins each pair of records with the same key that are within reach of each other.
// A result has the later of the two times.
func JoinStreams[K comparable, L, R, O any](left Stream[K, L], right Stream[K, R], name string, spec JoinSpec, join func(L, R) O) Stream[K, O] {
	return joinStreams(left, right, "JoinStreams", name, spec, inner(join))
}

// LeftJoinStreams is [JoinStreams], and also joins a left record with nil once no partner can come any more.
func LeftJoinStreams[K comparable, L, R, O any](left Stream[K, L], right Stream[K, R], name string, spec JoinSpec, join func(L, *R) O) Stream[K, O] {
	return joinStreams(left, right, "LeftJoinStreams", name, spec, leftOuter(join))
}

// OuterJoinStreams is [LeftJoinStreams] for both sides.
func OuterJoinStreams[K comparable, L, R, O any](left Stream[K, L], right Stream[K, R], name string, spec JoinSpec, join func(*L, *R) O) Stream[K, O] {
	return joinStreams(left, right, "OuterJoinStreams", name, spec, fullOuter(join))
}

func joinStreams[K comparable, L, R, O any](left Stream[K, L], right Stream[K, R], kind, name string, spec JoinSpec, join operator.Joiner[L, R, O]) Stream[K, O] {
	g := left.e.g
	if min(spec.reach.before, spec.reach.after, spec.grace, spec.closeWhenIdle) < 0 {
		g.Mistake("%s %q: its bounds, Grace and CloseWhenIdle cannot be negative", kind, name)
	}
	r := ours(g, right.e)
	l := left.e
	if l.place == nil {
		l = placed(l, name+"-left", r.place)
	}
	r = placed(r, name+"-right", l.place)
	keys, bounds := keysOf[K](g), operator.Bounds{Before: spec.reach.before.Milliseconds(), After: spec.reach.after.Milliseconds(), Grace: spec.grace.Milliseconds()}
	n := stateful[K](kind, name, "", storedAs(l.values), storedAs(r.values))
	n.Joins, n.Ordered, n.Timed, n.CloseWhenIdle = true, true, true, spec.closeWhenIdle
	n.Defers = join.Left != nil || join.Right != nil
	return Stream[K, O]{e: meet[K, L, R, O](l, r, n, func(b *flow.Builder) (flow.Emit[K, L], flow.Emit[K, R]) {
		return operator.JoinStreams(b, keys, l.values, r.values, bounds, join)
	})}
}
