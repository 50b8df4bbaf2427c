package streams

import (
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

// JoinTables returns a table with a row for each key that both tables have. It stores nothing: join is also called
// when a later join reads the result, so it must depend on the rows alone. name is for the copy of the right table
// that is needed if the two place their keys differently.
func JoinTables[K comparable, L, R, O any](left Table[K, L], right Table[K, R], name string, join func(L, R) O) Table[K, O] {
	return joinTables(left, right, "JoinTables", name, inner(join))
}

// LeftJoinTables is [JoinTables] with a row for each key of the left table.
func LeftJoinTables[K comparable, L, R, O any](left Table[K, L], right Table[K, R], name string, join func(L, *R) O) Table[K, O] {
	return joinTables(left, right, "LeftJoinTables", name, leftOuter(join))
}

// OuterJoinTables is [JoinTables] with a row for each key of either table.
func OuterJoinTables[K comparable, L, R, O any](left Table[K, L], right Table[K, R], name string, join func(*L, *R) O) Table[K, O] {
	return joinTables(left, right, "OuterJoinTables", name, fullOuter(join))
}

func joinTables[K comparable, L, R, O any](left Table[K, L], right Table[K, R], kind, name string, join operator.Joiner[L, R, O]) Table[K, O] {
	if right.e = ours(left.e.g, right.e); !left.e.place.agrees(right.e.place) {
		right = right.moved(name, left.e.place, 0)
	}
	n := &plan.Node{Kind: kind, Name: name, Joins: true, Ordered: true, Relays: true}
	e := meet[K, flow.Change[L], flow.Change[R], flow.Change[O]](left.e, right.e, n, func(b *flow.Builder) (flow.Emit[K, flow.Change[L]], flow.Emit[K, flow.Change[R]]) {
		return operator.JoinTables[K](b, left.e.node.ID, right.e.node.ID, join)
	})
	return derivedTable(e, serde.For[O]())
}

// JoinForeign returns a table with a row for each left row whose foreign key is in the right table. refersTo gives a
// row's foreign key, or false if it has none. The result follows changes on both sides, after a trip through two
// internal topics; while a row's foreign key changes faster than that, only its last join appears.
func JoinForeign[K, F comparable, L, R, O any](left Table[K, L], right Table[F, R], name string, refersTo func(L) (F, bool), join func(L, R) O) Table[K, O] {
	return joinForeign(left, right, "JoinForeign", name, refersTo, inner(join))
}

// LeftJoinForeign is [JoinForeign] with a row for each left row.
func LeftJoinForeign[K, F comparable, L, R, O any](left Table[K, L], right Table[F, R], name string, refersTo func(L) (F, bool), join func(L, *R) O) Table[K, O] {
	return joinForeign(left, right, "LeftJoinForeign", name, refersTo, leftOuter(join))
}

func joinForeign[K, F comparable, L, R, O any](left Table[K, L], right Table[F, R], kind, name string, refersTo func(L) (F, bool), join operator.Joiner[L, R, O]) Table[K, O] {
	g := left.e.g
	right.e = ours(g, right.e)
	s, foreign := newStorage[K](g, serde.For[O]()), keysOf[F](g)
	left.e.node.Every = true // an answer is joined with the row as it is now, which must be the one subscribed

	subscribe := stateful[K]("Subscribe", name+"-references", "", storedAs(serde.Serde[F](foreign)))
	unreferenced := follow[K, flow.Change[L], flow.Change[L]](left.e, subscribe, func(b *flow.Builder) flow.Emit[K, flow.Change[L]] {
		return operator.Subscribe(b, s.Keys, foreign, refersTo)
	})
	unreferenced.lane = operator.UnreferencedLane
	subscriptions := repartition(edge[F, operator.Subscription]{g: g, node: subscribe, values: operator.Subscriptions()},
		move[F, operator.Subscription]{name: name + "-subscriptions", to: right.e.place, table: true, anyOrder: true})

	answer := stateful[F]("Answer", name+"-subscribers", "", storedAs(serde.Serde[K](s.Keys)))
	answer.Joins, answer.Relays = true, true
	meet[F, operator.Subscription, flow.Change[R], R](subscriptions, right.e, answer, func(b *flow.Builder) (flow.Emit[F, operator.Subscription], flow.Emit[F, flow.Change[R]]) {
		return operator.AnswerWith[K, F, R](b, s.Keys, foreign, right.e.node.ID)
	})
	answers := repartition(edge[K, operator.Answer[F, R]]{g: g, node: answer, values: operator.Answers(foreign, right.values)},
		move[K, operator.Answer[F, R]]{
			name: name + "-answers", table: true, anyOrder: true, carries: []stored{storedAs(right.values)},
			route: func(_ K, a operator.Answer[F, R], _ int32) int32 { return a.Partition },
		})

	e := meet[K, flow.Change[L], operator.Answer[F, R], flow.Change[O]](unreferenced, answers, tableNode(kind, name, s),
		func(b *flow.Builder) (flow.Emit[K, flow.Change[L]], flow.Emit[K, operator.Answer[F, R]]) {
			onAnswer, onUnreferenced := operator.ResolveInto(b, operator.NewTable(b, *s), left.e.node.ID, refersTo, join)
			return onUnreferenced, onAnswer
		})
	return storedTable(e, s)
}
