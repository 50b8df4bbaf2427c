package operator

import (
	"cmp"
	"encoding/binary"
	"strings"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A Timer is a named time of one key.
type Timer struct {
	Name string
	At   int64
}

// A key with over fewTimers finds them by name in an index. Its series' cursor then says indexed.
const fewTimers, indexed = 16, 1

// timers holds the timers of one clock, as a series of names for each key. Keys are as stores encode them.
type timers struct {
	byTime  *state.Series[string, string]
	byName  *state.Map[string, int64]
	scratch []byte
}

var encodedKeys, _ = state.KeysOf[string]() // a string is a key

// newTimers takes three spaces.
func newTimers(cache *state.Cache, space state.Space) *timers {
	return &timers{
		byTime: state.NewSeries(cache, space, encodedKeys, serde.String().Codec(serde.Site{})),
		byName: state.NewMap(cache, space+2, encodedKeys, varints),
	}
}

// indexKey is good until the next call.
func (s *timers) indexKey(key, name string) string {
	s.scratch = append(append(binary.AppendUvarint(s.scratch[:0], uint64(len(key))), key...), name...)
	return borrowed(s.scratch)
}

// find returns the timer of a name, whose time is flow.Never if there is none, and how many others it passed.
func (s *timers) find(rows *state.Rows[string, string], key, name string) (found Timer, others int, err error) {
	if found.At = flow.Never; !rows.Empty() && rows.Cursor() == indexed {
		e, err := s.byName.Get(s.indexKey(key, name))
		if e != nil {
			found.At = e.Value
		}
		return found, 0, err
	}
	err = rows.Scan(-flow.Never, flow.Never, func(row *state.Row[string]) state.Action {
		if row.Value == name {
			found = Timer{row.Value, row.Time}
			return state.Stop
		}
		others++
		return state.Keep
	})
	return found, others, err
}

func (s *timers) set(key string, t Timer) error {
	rows, err := s.byTime.Edit(key)
	if err != nil {
		return err
	}
	old, others, err := s.find(&rows, key, t.Name)
	if err != nil || old.At == t.At {
		return err
	}
	name, err := rows.Insert(t.At, len(t.Name)+4) // before the old one goes, which could empty the series
	if err != nil {
		return err
	}
	if *name = old.Name; old.Name != t.Name {
		*name = strings.Clone(t.Name)
	}
	if rows.WakeBy(t.At); old.At != flow.Never {
		err = removeTimer(&rows, Timer{t.Name, old.At})
	}
	switch {
	case err != nil || rows.Cursor() == indexed:
		return cmp.Or(err, s.index(key, t))
	case others < fewTimers:
		return nil
	}
	rows.SetCursor(indexed)
	var indexErr error
	err = rows.Scan(-flow.Never, flow.Never, func(row *state.Row[string]) state.Action {
		indexErr = cmp.Or(indexErr, s.index(key, Timer{row.Value, row.Time}))
		return state.Keep
	})
	return cmp.Or(indexErr, err)
}

func (s *timers) index(key string, t Timer) error {
	e, err := s.byName.Replace(s.indexKey(key, t.Name))
	if err == nil {
		e.Value = t.At
	}
	return err
}

func removeTimer(rows *state.Rows[string, string], t Timer) error {
	return rows.Scan(t.At, t.At, func(row *state.Row[string]) state.Action {
		if row.Value == t.Name {
			return state.Remove | state.Stop
		}
		return state.Keep
	})
}

func (s *timers) remove(rows *state.Rows[string, string], key string, t Timer) error {
	if rows.Cursor() == indexed {
		e, err := s.byName.Replace(s.indexKey(key, t.Name)) // which, unlike Get, does not read the disk
		if err != nil {
			return err
		}
		s.byName.Delete(e)
	}
	return removeTimer(rows, t)
}

func (s *timers) cancel(key, name string) error {
	rows, err := s.byTime.Get(key)
	if err != nil {
		return err
	}
	t, _, err := s.find(&rows, key, name)
	if err != nil || t.At == flow.Never {
		return err
	}
	return s.remove(&rows, key, Timer{name, t.At})
}

// due removes and returns the earliest timer up to now. Its time is flow.Never if there is none.
func (s *timers) due(now int64) (key string, t Timer, err error) {
	for {
		rows, at, err := s.byTime.Due(now)
		if err != nil || rows.Empty() {
			return "", Timer{At: flow.Never}, err
		}
		err = rows.Scan(-flow.Never, flow.Never, func(row *state.Row[string]) state.Action {
			t = Timer{row.Value, row.Time}
			return state.Stop
		})
		if err == nil && t.At > at {
			rows.WakeBy(t.At)
			continue
		}
		key, _ = rows.Key() // any bytes are a string
		if err = cmp.Or(err, s.remove(&rows, key, t)); err != nil {
			return "", t, err
		}
		next, err := rows.Ceiling(t.At)
		rows.WakeBy(next)
		return key, t, err
	}
}
