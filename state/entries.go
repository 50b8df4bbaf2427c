package state

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"unsafe"

	"github.com/millrace-io/millrace/internal/bytemap"
	"github.com/millrace-io/millrace/serde"
)

// An Entry is a key's state in a cache. A pointer to one is good until it is deleted or the task's step returns.
type Entry[V any] struct {
	header
	Value V
}

// typed returns the entry that a header starts, or nil for nil.
func typed[V any](e *header) *Entry[V] { return (*Entry[V])(unsafe.Pointer(e)) }

// A header is the part of an entry that does not depend on its type. Working on headers keeps this package from being
// compiled again for each type in a program.
type header struct {
	// Time is stored with the value: usually the event time of its last change.
	Time int64

	wake   int64
	id     bytemap.ID
	epoch  uint32 // the last that changed it
	weight uint32 // memory that Value points to
	flags  entryFlags
}

type entryFlags uint8

const (
	changed entryFlags = 1 << iota // in this epoch
	absent                         // deleted, or known not to exist
	logged                         // the changelog has a row for it
	hiding                         // its delete was sealed, and the store may still have the row
	woken                          // in this epoch, and changed in no other way
	used                           // since the eviction hand last passed
)

// Deleted reports whether the entry stands for a delete.
func (e *header) Deleted() bool { return e.flags&absent != 0 }

// entries is one space of a cache, keyed by bytes. It holds everything that is newer than the store, so a miss can ask
// the store, and an entry leaves only when the store has it.
type entries struct {
	cache  *Cache
	space  Space
	values values
	weigh  func(e *header, encodedBytes int) int // nil if values point to nothing
	reach  func(entry unsafe.Pointer) int64      // reads what a lookup will need behind the value; may be nil
	name   func(key []byte) string               // for errors
	unlink func(key []byte) error                // called before an entry is discarded; may be nil

	table          bytemap.Table
	weight         int
	changes        []bytemap.ID // may hold ids twice, and ids that are free
	deletes        []bytemap.ID // sealed, and still needed to hide the store's row
	complete       bool         // nothing is in the store alone, so a miss is an answer
	reportsDeletes bool
	hand           bytemap.ID
	wakes          wakes
}

// values is what entries need to know of their type.
type values struct {
	layout bytemap.Layout
	read   func(e *header, from *Fields)
	append func(dst []byte, e *header) ([]byte, error)
	clear  func(e *header)
}

func valuesOf[V any](codec serde.Codec[V]) values {
	return values{
		layout: bytemap.LayoutOf[Entry[V]](),
		read:   func(e *header, from *Fields) { typed[V](e).Value = ReadField(from, codec) },
		append: func(dst []byte, e *header) ([]byte, error) { return AppendField(dst, codec, typed[V](e).Value) },
		clear:  func(e *header) { typed[V](e).Value = *new(V) },
	}
}

func (m *entries) at(id bytemap.ID) *header { return (*header)(m.table.At(id)) }

func (m *entries) all(yield func(bytemap.ID, *header) bool) {
	for id := range m.table.Limit() {
		if e := m.at(id); e != nil && !yield(id, e) {
			return
		}
	}
}

func (m *entries) attach(cache *Cache, space Space, values values, name func(key []byte) string) {
	m.cache, m.space, m.values, m.name = cache, space, values, name
	m.table, m.complete = bytemap.NewTable(values.layout), cache.store.Empty()
	m.wakes = wakes{now: -Never, logged: Never, unread: dueKey{wake: Never}, unknown: !m.complete}
	cache.maps = append(cache.maps, m)
}

// find returns the entry under key, or nil.
func (m *entries) find(key []byte) (*header, error) {
	item, _ := m.table.Find(key)
	e := (*header)(item)
	if e == nil {
		if m.complete || len(key) > MaxKeyBytes || !m.cache.store.mayHave(m.storeKey(key)) {
			return nil, nil
		}
		var err error
		if e, err = m.slot(key); err != nil {
			return nil, err
		}
	}
	if e.flags |= used; e.flags&absent != 0 {
		return nil, nil
	}
	return e, nil
}

// edit returns the entry under key for changing, and whether it existed.
func (m *entries) edit(key []byte) (*header, bool, error) {
	e, err := m.slot(key)
	if err != nil {
		return nil, false, err
	}
	existed := e.flags&absent == 0
	e.flags &^= absent
	m.touch(e)
	return e, existed, nil
}

// replace is edit for a caller that sets the whole entry, which need not be read from the store.
func (m *entries) replace(key []byte) (*header, error) {
	if m.complete || len(key) > MaxKeyBytes {
		e, _, err := m.edit(key)
		return e, err
	}
	item, id, found := m.table.Upsert(key)
	e := (*header)(item)
	if !found {
		if e.id, e.wake = id, Never; m.cache.store.mayHave(m.storeKey(key)) {
			e.flags = logged
		}
	}
	e.flags &^= absent
	m.touch(e)
	return e, nil
}

// slot returns the cached entry under key, absent or not, after reading it from the store if need be.
func (m *entries) slot(key []byte) (*header, error) {
	if len(key) > MaxKeyBytes {
		return nil, fmt.Errorf("a key of %d bytes is over the limit of %d for state; key by something shorter, such as a hash", len(key), MaxKeyBytes)
	}
	item, id, found := m.table.Upsert(key)
	e := (*header)(item)
	if found {
		return e, nil
	}
	e.id, e.wake, e.flags = id, Never, absent
	if m.complete {
		return e, nil
	}
	err := m.cache.store.get(m.storeKey(key), func(row []byte) error {
		h, value, err := parseRow(row)
		if err != nil {
			return err
		}
		fields := Fields{Rest: value}
		m.values.read(e, &fields)
		e.Time, e.flags = h.time, logged
		m.reweigh(e, len(value))
		m.schedule(e, h.wake)
		return fields.Err
	})
	if err != nil {
		m.remove(e)
		return nil, fmt.Errorf("read the state of key %s: %w", m.name(key), err)
	}
	return e, nil
}

// storeKey is good until the next call.
func (m *entries) storeKey(key []byte) []byte {
	m.cache.key = append(append(m.cache.key[:0], byte(m.space)), key...)
	return m.cache.key
}

func (m *entries) touch(e *header) {
	if e.flags&changed == 0 {
		e.epoch = m.cache.epoch
		m.changes = append(m.changes, e.id)
	}
	e.flags = e.flags&^woken | changed | used
}

// touchWake is touch for a change to the wake time alone.
func (m *entries) touchWake(e *header) {
	if e.flags&changed == 0 {
		m.touch(e)
		e.flags |= woken
	}
}

func (m *entries) reweigh(e *header, encodedBytes int) {
	if m.weigh != nil {
		m.setWeight(e, m.weigh(e, encodedBytes))
	}
}

func (m *entries) setWeight(e *header, weight int) {
	m.weight += weight - int(e.weight)
	e.weight = uint32(weight)
}

func (m *entries) delete(e *header) {
	if e.flags&(logged|hiding) == 0 && !m.reportsDeletes { // it came and went within the epoch
		m.remove(e)
		return
	}
	m.setWeight(e, 0)
	m.values.clear(e)
	e.wake = Never
	e.flags |= absent
	m.touch(e)
}

func (m *entries) remove(e *header) {
	m.weight -= int(e.weight)
	m.table.Delete(e.id)
}

// changed yields the entries that changed in this epoch, each once.
func (m *entries) changed() iter.Seq[*header] {
	return func(yield func(*header) bool) {
		if len(m.changes) > int(m.table.Limit()/8) { // in memory order, which is faster for so many
			m.changes = m.changes[:0]
			for id, e := range m.all {
				if e.flags&changed != 0 {
					m.changes = append(m.changes, id)
				}
			}
		} else {
			slices.Sort(m.changes)
			m.changes = slices.Compact(m.changes)
		}
		for _, id := range m.changes {
			if e := m.at(id); e != nil && e.flags&changed != 0 && !yield(e) {
				return
			}
		}
	}
}

func (m *entries) dirty() bool { return len(m.changes) > 0 }

func (m *entries) seal(put Put) error {
	if !m.dirty() {
		return nil
	}
	if err := m.sealEarliest(put); err != nil {
		return err
	}
	var refused []*header
	for e := range m.changed() {
		if err := m.sealEntry(e, put); err != nil {
			if errors.Is(err, ErrDiscard) {
				refused = append(refused, e)
				continue
			}
			return fmt.Errorf("store the state of key %s: %w", m.name(m.table.Key(e.id)), err)
		}
	}
	m.changes = m.changes[:0]
	return m.discard(refused)
}

func (m *entries) sealEntry(e *header, put Put) (err error) {
	c, was, key := m.cache, e.flags, m.storeKey(m.table.Key(e.id))
	if was&absent != 0 {
		e.flags = absent | hiding
		m.deletes = append(m.deletes, e.id)
		if was&logged == 0 {
			return nil
		}
		return put(key, nil)
	}
	e.flags = was&used | logged
	c.row = rowHeader{time: e.Time, wake: e.wake, first: was&logged == 0}.append(c.row[:0])
	if c.row, err = m.values.append(c.row, e); err != nil {
		return err
	}
	m.reweigh(e, len(c.row))
	return put(key, c.row)
}

func (m *entries) forgetDeleted() {
	waiting := m.deletes[:0]
	for _, id := range m.deletes {
		switch e := m.at(id); {
		case e == nil || e.flags&(absent|changed) != absent:
		case e.epoch <= m.cache.committed:
			m.remove(e)
		default:
			waiting = append(waiting, id)
		}
	}
	if m.deletes = waiting; m.table.Sparse() {
		m.compact()
	}
}

// compact gives back the memory of deleted entries, which gives the others new ids.
func (m *entries) compact() {
	m.table.Compact()
	m.changes, m.deletes, m.hand = nil, nil, 0
	for id, e := range m.all {
		e.id = id
		if e.flags&changed != 0 {
			m.changes = append(m.changes, id)
		} else if e.flags&hiding != 0 {
			m.deletes = append(m.deletes, id)
		}
	}
	m.rescheduleAll()
}

func (m *entries) warm(hashes []uint32) { m.table.Warm(hashes, m.reach) }

func (m *entries) bytes() int { return m.table.Bytes() + m.weight + m.wakes.bytes() }

// sweep moves a clock's hand over a part of the entries. One that was used since its last pass gets another round.
func (m *entries) sweep(parts int) {
	for steps := (int(m.table.Limit()) + parts - 1) / parts; steps > 0; steps-- {
		if m.hand++; m.hand >= m.table.Limit() {
			m.hand = 0
		}
		switch e := m.at(m.hand); {
		case e == nil || e.epoch > m.cache.committed || e.wake <= m.wakes.now:
		case e.flags&used != 0:
			e.flags &^= used
		default:
			m.wakes.evicted(e.wake, m.table.Key(e.id))
			m.remove(e)
			m.complete = false
		}
	}
}
