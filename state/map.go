package state

import (
	"fmt"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
)

// A Map holds a value for each key, decoded while it is in use. An entry may have a wake time, which is stored with it.
type Map[K comparable, V any] struct{ keyed[K, V] }

// keyed gives entries typed keys.
type keyed[K comparable, V any] struct {
	entries[V]
	keys    Keys[K]
	scratch []byte
}

// NewMap returns the map in a space of a cache. Spaces count from 1.
func NewMap[K comparable, V any](cache *Cache, space Space, keys Keys[K], values serde.Codec[V]) *Map[K, V] {
	m := &Map[K, V]{}
	m.init(cache, space, keys, values)
	if typeinfo.HoldsReferences[V]() {
		m.weigh = func(_ *V, encodedBytes int) int { return decodedBytes(encodedBytes) }
	}
	return m
}

// decodedBytes estimates the memory behind a value's strings, slices and maps.
func decodedBytes(encodedBytes int) int { return 2*encodedBytes + 16 }

func (m *keyed[K, V]) init(cache *Cache, space Space, keys Keys[K], codec serde.Codec[V]) {
	m.keys, m.space, m.codec, m.scratch = keys, space, codec, make([]byte, 0, 128)
	m.name = func(key []byte) string {
		if k, err := keys.Decode(key); err == nil {
			return Describe(k)
		}
		return Describe(key)
	}
	m.attach(cache)
}

// Describe shows a key in a message: quoted, so that it stays text, and cut short.
func Describe(key any) string { return fmt.Sprintf("%.200q", fmt.Sprint(key)) }

// NextWake returns a time at or before the first wake time, or [Never].
func (m *Map[K, V]) NextWake() (int64, error) { return m.nextWake() }

// Get returns a key's entry for reading, or nil.
func (m *Map[K, V]) Get(key K) (*Entry[V], error) { return m.find(m.keys.Bytes(key, &m.scratch)) }

// Edit returns a key's entry for changing, and whether it existed. A new one is zero.
func (m *Map[K, V]) Edit(key K) (*Entry[V], bool, error) {
	return m.edit(m.keys.Bytes(key, &m.scratch))
}

// Touch says that an entry from Get was changed.
func (m *Map[K, V]) Touch(e *Entry[V]) { m.touch(e) }

// Grew says that an entry took in about so many bytes. The estimate stands until the entry is next encoded.
func (m *Map[K, V]) Grew(e *Entry[V], bytes int) {
	if m.weigh != nil {
		m.setWeight(e, min(int(e.weight)+bytes, 1<<30))
	}
}

// Delete removes an entry.
func (m *Map[K, V]) Delete(e *Entry[V]) { m.delete(e) }

// Key returns an entry's key.
func (m *Map[K, V]) Key(e *Entry[V]) (K, error) { return m.keys.Decode(m.table.Key(e.id)) }

// WakeBy makes Due return an entry no later than at. An earlier wake time stands: the caller then finds nothing to do
// and asks again, which is cheaper than moving a stored time on every change.
func (m *Map[K, V]) WakeBy(e *Entry[V], at int64) {
	if m.schedule(e, at) {
		m.touchWake(e)
	}
}

// Due returns the entry with the earliest wake time up to now, and clears that time. Nil means none.
func (m *Map[K, V]) Due(now int64) (e *Entry[V], at int64, err error) { return m.due(now) }

// ReportDeletes makes EachChange include entries that came and went within the epoch, which others may have read.
func (m *Map[K, V]) ReportDeletes() { m.reportsDeletes = true }

// EachChange calls f for every entry that was changed or deleted in this epoch. f must not use the map.
func (m *Map[K, V]) EachChange(f func(K, *Entry[V]) error) error {
	for e := range m.changed() {
		if e.flags&woken != 0 {
			continue
		}
		key, err := m.Key(e)
		if err == nil {
			err = f(key, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
