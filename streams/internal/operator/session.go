package operator

import (
	"cmp"

	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// sessions keeps a row for each session, at the time of its last record, holding its start and its aggregate.
type sessions[K comparable, A any] struct {
	windowed[K, A]
	rows   *state.Series[K, pair[int64, A]]
	joined []state.Row[pair[int64, A]] // scratch
}

func windowOf[A any](row *state.Row[pair[int64, A]]) flow.Window {
	return flow.Window{Start: row.Value.First, End: row.Time}
}

func addToSession[K comparable, V, A any](s *sessions[K, A], fold Fold[V, A], late flow.Emit[K, V]) flow.Emit[K, V] {
	f := newFolder(fold)
	return func(c *flow.Context, key K, value V) error {
		c.Enter(s.id)
		t := c.Time
		if c.NullKey || s.spec.Late(t, s.clock.Time) {
			return refuse(&s.windowed, c, key, value, late)
		}
		rows, err := s.rows.Edit(key)
		if err != nil {
			return err
		}
		session, existed, err := s.join(&rows, t)
		if err != nil {
			return err
		}
		f.into(&session.Value.Second, existed, value)
		win := windowOf(session)
		rows.WakeBy(s.spec.Closes(win))
		s.clock.Cover(c, s.spec.Closes(win))
		if s.updates == nil {
			return nil
		}
		for i := range s.joined {
			if old := windowOf(&s.joined[i]); old != win {
				if err := s.emitUpdate(c, key, old, t, flow.Change[A]{Deleted: true}); err != nil {
					return err
				}
			}
		}
		return s.emitUpdate(c, key, win, win.End, flow.Change[A]{Value: s.unshare.Of(session.Value.Second)})
	}
}

// join returns the session of a record at t, grown to hold it, and lists what that was made of in s.joined.
// A record can reach two sessions, as they are more than a gap apart: the later row then takes in the earlier.
func (s *sessions[K, A]) join(rows *state.Rows[K, pair[int64, A]], t int64) (*state.Row[pair[int64, A]], bool, error) {
	var last *state.Row[pair[int64, A]]
	s.joined = s.joined[:0]
	end, gap := t, s.spec.Size
	err := rows.Scan(t-gap, flow.Never, func(row *state.Row[pair[int64, A]]) state.Action {
		if row.Value.First > t+gap {
			return state.Stop
		}
		s.joined, last = append(s.joined, *row), row
		end = max(t, row.Time)
		row.Time, row.Value.First = end, min(t, row.Value.First)
		return state.Changed
	})
	switch {
	case err != nil:
		return nil, false, err
	case len(s.joined) == 1:
		return last, true, nil
	case len(s.joined) == 0:
		var session *pair[int64, A]
		if session, err = rows.Insert(t, 24); err == nil {
			session.First = t
		}
	default:
		earlier := s.joined[0].Value
		last.Value = pair[int64, A]{earlier.First, s.merge(earlier.Second, last.Value.Second)}
		err = rows.Scan(t-gap, flow.Never, func(*state.Row[pair[int64, A]]) state.Action { return state.Remove | state.Stop })
	}
	if err != nil {
		return nil, false, err
	}
	last, err = rows.Floor(end)
	return last, len(s.joined) > 0, err
}

// Advance closes sessions.
func (s *sessions[K, A]) Advance(c *flow.Context) error {
	for !c.Yield() {
		rows, at, err := s.rows.Due(s.clock.Time)
		if err != nil || rows.Empty() {
			return err
		}
		key, err := rows.Key()
		if err != nil {
			return err
		}
		var emitErr error
		next := int64(flow.Never)
		err = rows.Scan(-flow.Never, flow.Never, func(row *state.Row[pair[int64, A]]) state.Action {
			if closes := s.spec.Closes(windowOf(row)); closes > at || emitErr != nil {
				next = closes
				return state.Stop
			}
			if s.final != nil {
				emitErr = s.emitFinal(c, key, windowOf(row), row.Value.Second)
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

func (s *sessions[K, A]) Flush(*flow.Context) error { return nil }
func (s *sessions[K, A]) Passes(t int64) int64      { return t - s.spec.Delay() }
