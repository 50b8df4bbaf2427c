package state

import (
	"fmt"
	"reflect"
	"unsafe"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
)

// A Map holds a value for each key, decoded while it is in use. An entry may have a wake time, which is stored with it.
type Map[K comparable, V any] struct {
	entries entries
	keys    Keys[K]
	scratch []byte
}

// NewMap returns the map in a space of a cache. Spaces count from 1.
func NewMap[K comparable, V any](cache *Cache, space Space, keys Keys[K], values serde.Codec[V]) *Map[K, V] {
	m := &Map[K, V]{keys: keys, scratch: newScratch()}
	m.entries.attach(cache, space, valuesOf(values), keys.describe)
	if typeinfo.HoldsReferences[V]() {
		m.entries.followReferences(reflect.TypeFor[V](), unsafe.Offsetof(Entry[V]{}.Value))
	}
	return m
}

// newScratch returns a buffer that shares no cache line with another task's.
func newScratch() []byte { return make([]byte, 0, 128) }

// followReferences counts the memory behind a value's strings, or estimates it if the value has slices or maps too.
// The value lies at an offset in its entry.
func (m *entries) followReferences(t reflect.Type, offset uintptr) {
	offsets, only := typeinfo.Strings(t)
	if !only {
		m.weigh = func(_ *header, encodedBytes int) int { return 2*encodedBytes + 16 }
		return
	}
	m.weigh = func(e *header, _ int) (bytes int) {
		for _, at := range offsets {
			bytes += len(*(*string)(unsafe.Add(unsafe.Pointer(e), offset+at)))
		}
		return bytes + bytes/8 + 8 // the allocator rounds up
	}
	m.reach = func(entry unsafe.Pointer) int64 { // the others follow the first
		if s := *(*string)(unsafe.Add(entry, offset+offsets[0])); s != "" {
			return int64(s[0])
		}
		return 0
	}
}

func (k Keys[K]) describe(encoded []byte) string {
	if key, err := k.Decode(encoded); err == nil {
		return Describe(key)
	}
	return Describe(encoded)
}

// Describe shows a key in a message: quoted, so that it stays text, and cut short.
func Describe(key any) string { return fmt.Sprintf("%.200q", fmt.Sprint(key)) }

// Get returns a key's entry for reading, or nil.
func (m *Map[K, V]) Get(key K) (*Entry[V], error) {
	e, err := m.entries.find(m.keys.Bytes(key, &m.scratch))
	return typed[V](e), err
}

// Peek returns a key's value if the cache alone can tell. It changes nothing, so several goroutines may call it at once.
func (m *Map[K, V]) Peek(key K, scratch *[]byte) (value V, ok, known bool) {
	item, _ := m.entries.table.Find(m.keys.Bytes(key, scratch))
	if e := (*Entry[V])(item); e != nil {
		return e.Value, !e.Deleted(), true
	}
	return value, false, m.entries.complete
}

// Edit returns a key's entry for changing, and whether it existed. A new one is zero.
func (m *Map[K, V]) Edit(key K) (*Entry[V], bool, error) {
	e, existed, err := m.entries.edit(m.keys.Bytes(key, &m.scratch))
	return typed[V](e), existed, err
}

// Replace is Edit for a caller that sets the value and the time, and has no use for a wake time.
func (m *Map[K, V]) Replace(key K) (*Entry[V], error) {
	e, err := m.entries.replace(m.keys.Bytes(key, &m.scratch))
	return typed[V](e), err
}

// Weigh says that an entry has a new value, of about so many bytes when encoded.
func (m *Map[K, V]) Weigh(e *Entry[V], bytes int) { m.entries.reweigh(&e.header, bytes) }

// Grew says that an entry took in about so many bytes. The estimate stands until the entry is next encoded.
func (m *Map[K, V]) Grew(e *Entry[V], bytes int) {
	if m.entries.weigh != nil {
		m.entries.setWeight(&e.header, min(int(e.weight)+bytes, 1<<30))
	}
}

// Delete removes an entry.
func (m *Map[K, V]) Delete(e *Entry[V]) { m.entries.delete(&e.header) }

// Key returns an entry's key.
func (m *Map[K, V]) Key(e *Entry[V]) (K, error) { return m.keys.Decode(m.entries.table.Key(e.id)) }

// WakeBy makes Due return an entry no later than at. An earlier wake time stands: the caller then finds nothing to do
// and asks again, which is cheaper than moving a stored time on every change.
func (m *Map[K, V]) WakeBy(e *Entry[V], at int64) {
	if m.entries.schedule(&e.header, at) {
		m.entries.touchWake(&e.header)
	}
}

// Due returns the entry with the earliest wake time up to now, and clears that time. Nil means none.
func (m *Map[K, V]) Due(now int64) (*Entry[V], int64, error) {
	e, at, err := m.entries.due(now)
	return typed[V](e), at, err
}

// ReportDeletes makes EachChange include entries that came and went within the epoch, which others may have read.
func (m *Map[K, V]) ReportDeletes() { m.entries.reportsDeletes = true }

// EachChange calls f for every entry that was changed or deleted in this epoch. f must not use the map.
func (m *Map[K, V]) EachChange(f func(K, *Entry[V]) error) error {
	for e := range m.entries.changed() {
		if e.flags&woken != 0 {
			continue
		}
		key, err := m.Key(typed[V](e))
		if err == nil {
			err = f(key, typed[V](e))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
