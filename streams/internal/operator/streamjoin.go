package operator

import (
	"cmp"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A Joiner makes a join's results. Where Left or Right is nil, that side alone gives none.
type Joiner[L, R, O any] struct {
	Both  func(L, R) O
	Left  func(L) O
	Right func(R) O
}

// Bounds say which records of two streams pair: a right one from Before a left one to After it.
type Bounds struct{ Before, After, Grace int64 }

// joinSide buffers one stream's records, each with whether it has found a partner.
type joinSide[K comparable, V, O any] struct {
	rows    *state.Series[K, pair[int64, V]]
	reach   int64 // how much later a partner can be
	alone   func(V) O
	detach  typeinfo.Copy[V]
	unshare typeinfo.Copy[V]
}

type streamJoin[K comparable, L, R, O any] struct {
	passive
	joinOutput[K, O]
	left  *joinSide[K, L, O]
	right *joinSide[K, R, O]
}

type joinOutput[K comparable, O any] struct {
	id    int
	clock *flow.Clock
	grace int64
	out   flow.Emit[K, O]
}

// JoinStreams returns the emits for the two sides of a stream-stream join.
func JoinStreams[K comparable, L, R, O any](b *flow.Builder, keys state.Keys[K], left serde.Serde[L], right serde.Serde[R], bounds Bounds, join Joiner[L, R, O]) (flow.Emit[K, L], flow.Emit[K, R]) {
	rightSite := b.StoreSite()
	rightSite.Topic += "-right" // a subject of its own in a schema registry
	j := &streamJoin[K, L, R, O]{
		joinOutput: joinOutput[K, O]{id: b.ID, clock: b.Clock, grace: bounds.Grace, out: flow.Outlet[K, O](b, 0)},
		left:       newJoinSide(b.Cache, 1, keys, left.Codec(b.StoreSite()), bounds.After, join.Left),
		right:      newJoinSide(b.Cache, 3, keys, right.Codec(rightSite), bounds.Before, join.Right),
	}
	b.Step = j
	return joinInto(&j.joinOutput, j.left, j.right, join.Both),
		joinInto(&j.joinOutput, j.right, j.left, func(r R, l L) O { return join.Both(l, r) })
}

func newJoinSide[K comparable, V, O any](cache *state.Cache, space state.Space, keys state.Keys[K], values serde.Codec[V], reach int64, alone func(V) O) *joinSide[K, V, O] {
	return &joinSide[K, V, O]{state.NewSeries(cache, space, keys, pairs(varints, values)), reach, alone, typeinfo.Detach[V](), typeinfo.Unshare[V]()}
}

func joinInto[K comparable, V, W, O any](j *joinOutput[K, O], own *joinSide[K, V, O], other *joinSide[K, W, O], both func(V, W) O) flow.Emit[K, V] {
	return func(c *flow.Context, key K, value V) error {
		c.Enter(j.id)
		meta := c.Meta
		switch {
		case c.NullKey && own.alone != nil:
			return j.out(c, key, own.alone(value))
		case c.NullKey:
			return flow.GiveUp(c, key, value, flow.ErrNullKey)
		case meta.Time+j.grace < j.clock.Time:
			return flow.GiveUp(c, key, value, lateError(meta.Time, j.clock.Time, "a longer Grace would have let it in"))
		}
		partners, err := other.rows.Get(key)
		if err != nil {
			return err
		}
		var emitErr error
		matched := false
		err = partners.Scan(meta.Time-other.reach, meta.Time+own.reach, func(row *state.Row[pair[int64, W]]) (action state.Action) {
			matched, c.Meta, c.Step = true, meta, j.id
			c.Time = max(meta.Time, row.Time)
			if emitErr = j.out(c, key, both(own.unshare.Of(value), other.unshare.Of(row.Value.Second))); emitErr != nil {
				action = state.Stop
			}
			if other.alone != nil && row.Value.First == 0 {
				row.Value.First, action = 1, action|state.Changed
			}
			return action
		})
		if err = cmp.Or(emitErr, err); err != nil {
			return err
		}
		c.Meta, c.Step = meta, j.id
		rows, err := own.rows.Edit(key)
		if err != nil {
			return err
		}
		kept, err := rows.Insert(meta.Time, recordBytes(c))
		if err != nil {
			return err
		}
		*kept = pair[int64, V]{number(matched), own.detach.Of(value)}
		rows.WakeBy(own.expires(meta.Time, j.grace))
		j.clock.Cover(c, own.expires(meta.Time, j.grace))
		return nil
	}
}

// expires returns the time at which no partner can come any more for a record at t.
func (s *joinSide[K, V, O]) expires(t, grace int64) int64 { return t + s.reach + grace + 1 }

func (s *joinSide[K, V, O]) expire(c *flow.Context, j *joinOutput[K, O]) error {
	for !c.Yield() {
		rows, at, err := s.rows.Due(j.clock.Time)
		if err != nil || rows.Empty() {
			return err
		}
		var key K
		if s.alone != nil {
			if key, err = rows.Key(); err != nil {
				return err
			}
		}
		var emitErr error
		next := int64(flow.Never)
		err = rows.Scan(-flow.Never, flow.Never, func(row *state.Row[pair[int64, V]]) state.Action {
			if expires := s.expires(row.Time, j.grace); expires > at || emitErr != nil {
				next = expires
				return state.Stop
			}
			if s.alone != nil && row.Value.First == 0 {
				c.Meta, c.Step = flow.Meta{Time: row.Time}, j.id
				emitErr = j.out(c, key, s.alone(row.Value.Second))
			}
			return state.Remove
		})
		if err = cmp.Or(emitErr, err); err != nil {
			return err
		}
		rows.WakeBy(next)
	}
	return nil
}

// Advance drops the records that can find no more partners, and emits those that found none.
func (j *streamJoin[K, L, R, O]) Advance(c *flow.Context) error {
	if err := j.left.expire(c, &j.joinOutput); err != nil {
		return err
	}
	return j.right.expire(c, &j.joinOutput)
}

func (j *streamJoin[K, L, R, O]) Passes(t int64) int64 {
	return t - j.grace - max(j.left.reach*number(j.left.alone != nil), j.right.reach*number(j.right.alone != nil))
}
