package operator

import (
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// seen keeps the times of the records that were passed on, by id. The last alone would not do, as records come
// out of order.
type seen[ID comparable] struct {
	passive
	times  *state.Series[ID, struct{}]
	clock  *flow.Clock
	within int64
}

// Dedupe passes a record on unless one with the same id, less than within away in time, was passed on.
func Dedupe[K, ID comparable, V any](b *flow.Builder, keys state.Keys[ID], idOf func(K, V) ID, within int64) flow.Emit[K, V] {
	s := &seen[ID]{times: state.NewSeries(b.Cache, 1, keys, nothing), clock: b.Clock, within: within}
	id, out := b.ID, flow.Outlet[K, V](b, 0)
	b.Step = s
	return func(c *flow.Context, key K, value V) error {
		c.Enter(id)
		if c.NullKey {
			return flow.GiveUp(c, key, value, flow.ErrNullKey)
		}
		if first, err := s.note(idOf(key, value), c.Time); !first || err != nil {
			return err
		}
		return out(c, key, value)
	}
}

func (s *seen[ID]) note(id ID, at int64) (first bool, err error) {
	times, err := s.times.Get(id)
	if err != nil {
		return false, err
	}
	if near, err := times.Floor(at + s.within - 1); err != nil || near != nil && near.Time > at-s.within {
		return false, err
	}
	if times, err = s.times.Edit(id); err == nil {
		_, err = times.Insert(at, 2)
		times.WakeBy(at + s.within)
	}
	return true, err
}

// Advance forgets the records that time has left behind.
func (s *seen[ID]) Advance(c *flow.Context) error {
	for !c.Yield() {
		times, _, err := s.times.Due(s.clock.Time)
		if err != nil || times.Empty() {
			return err
		}
		if err := times.RemoveBefore(s.clock.Time - s.within + 1); err != nil {
			return err
		}
		next, err := times.Ceiling(flow.NoTime)
		if err != nil {
			return err
		}
		if next != flow.Never {
			times.WakeBy(next + s.within)
		}
	}
	return nil
}
