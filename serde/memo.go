package serde

import (
	"context"
	"sync"
	"time"
)

// A memo remembers answers, and never failures. The zero memo keeps them for good.
type memo[V any] struct {
	lifetime time.Duration
	mu       sync.Mutex
	entries  map[string]*entry[V]
}

type entry[V any] struct {
	done  chan struct{} // closed once the other fields are set
	value V
	at    time.Time // zero after a failure
}

// get calls ask unless the answer is known or on its way. If the caller that is asking fails, perhaps because its
// context ended, the next one asks for itself.
func (m *memo[V]) get(ctx context.Context, key string, ask func() (V, error)) (V, error) {
	for {
		e, mine := m.entry(key)
		if mine {
			defer close(e.done)
			value, err := ask()
			if err != nil {
				m.forget(key, e)
				return value, err
			}
			e.value, e.at = value, time.Now()
			return value, nil
		}
		select {
		case <-e.done: // what is known needs no context
		default:
			select {
			case <-e.done:
			case <-ctx.Done():
				var none V
				return none, gaveUp(ctx, nil)
			}
		}
		if !e.at.IsZero() && (m.lifetime == 0 || time.Since(e.at) < m.lifetime) {
			return e.value, nil
		}
		m.forget(key, e)
	}
}

func (m *memo[V]) entry(key string) (e *entry[V], created bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.entries[key]; e != nil {
		return e, false
	}
	if m.entries == nil {
		m.entries = map[string]*entry[V]{}
	}
	e = &entry[V]{done: make(chan struct{})}
	m.entries[key] = e
	return e, true
}

func (m *memo[V]) forget(key string, e *entry[V]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries[key] == e {
		delete(m.entries, key)
	}
}
