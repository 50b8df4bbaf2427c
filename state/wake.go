package state

import (
	"github.com/millrace-io/millrace/internal/bytemap"
	"github.com/millrace-io/millrace/internal/minheap"
)

// readAhead is the least number of wake times that are read from the store at once.
const readAhead = 8192

// wakes orders a space's wake times. Those of cached entries are in hot. Those of the others are in cold, or in the
// store at unread or later. Both heaps may hold times that no longer apply: the entry decides.
type wakes struct {
	hot     minheap.Heap[bytemap.ID]
	popped  uint // from hot
	cold    minheap.Heap[string]
	unread  dueKey
	read    int   // how many were last read from there
	unknown bool  // unread has yet to be read from the store
	logged  int64 // the time in this space's row of earliestSpace
	now     int64 // the latest time asked for; entries due by then are not worth evicting
}

// A dueKey is a place in a store's index of wake times.
type dueKey struct {
	wake int64
	key  string
}

func (w *wakes) bytes() int { return 16*w.hot.Len() + 48*w.cold.Len() }

func (w *wakes) earliest() int64 { return min(w.hot.Min(), w.cold.Min(), w.unread.wake) }

func (w *wakes) evicted(wake int64, key []byte) {
	if wake == Never || wake > w.unread.wake {
		return
	}
	if w.cold.Push(wake, string(key)); w.cold.Len() > w.read+2*readAhead {
		w.unread, w.cold = dueKey{wake: min(w.cold.Min(), w.unread.wake)}, minheap.Heap[string]{}
	}
}

// schedule makes e wake no later than at.
func (m *entries) schedule(e *header, at int64) bool {
	if at >= e.wake {
		return false
	}
	e.wake = at
	if m.wakes.hot.Push(at, e.id); m.wakes.hot.Len() > 2*int(m.table.Limit())+64 {
		m.rescheduleAll()
	}
	return true
}

func (m *entries) rescheduleAll() {
	m.wakes.hot = minheap.Heap[bytemap.ID]{}
	for id, e := range m.all {
		if e.wake != Never {
			m.wakes.hot.Push(e.wake, id)
		}
	}
}

func (m *entries) earliestKey() []byte { return []byte{byte(earliestSpace), byte(m.space)} }

// nextWake returns a time at or before the first wake.
func (m *entries) nextWake() (int64, error) {
	w := &m.wakes
	if w.unknown {
		err := m.cache.store.get(m.earliestKey(), func(row []byte) error {
			h, _, err := parseRow(row)
			w.logged, w.unread = h.time, dueKey{wake: min(h.time, w.unread.wake)}
			return err
		})
		if err != nil {
			return 0, err
		}
		w.unknown = false
	}
	return w.earliest(), nil
}

// sealEarliest comes before the epoch's other rows, so that no prefix of the changelog has a wake before it.
func (m *entries) sealEarliest(put Put) error {
	earliest, err := m.nextWake()
	if err != nil || earliest == m.wakes.logged {
		return err
	}
	m.wakes.logged = earliest
	return put(m.earliestKey(), rowHeader{time: earliest, wake: Never}.append(nil))
}

// due returns the entry with the earliest wake time up to now, which it clears, or nil.
func (m *entries) due(now int64) (e *header, at int64, err error) {
	w := &m.wakes
	w.now = now
	for {
		if at, err = m.nextWake(); err != nil || at > now || at == Never {
			return nil, 0, err
		}
		switch at {
		case w.hot.Min():
			if w.popped++; w.popped%bytemap.WarmBatch == 0 {
				var ids [bytemap.WarmBatch]bytemap.ID
				m.table.WarmIDs(w.hot.Upcoming(ids[:]), m.reach)
			}
			_, id := w.hot.Pop()
			if e = m.at(id); e != nil && e.wake == at {
				e.wake = Never
				m.touchWake(e)
				return e, at, nil
			}
		case w.cold.Min():
			_, key := w.cold.Pop()
			_, err = m.find([]byte(key)) // which puts it in hot, if it still has a wake time
		default:
			var keys []dueKey
			keys, w.unread, err = m.cache.store.due(m.space, w.unread)
			w.read = len(keys)
			for _, k := range keys {
				w.cold.Push(k.wake, k.key)
			}
		}
		if err != nil {
			return nil, 0, err
		}
	}
}
