// Package bytemap is a hash table keyed by bytes, for state on a record's path.
//
// Unlike a Go map it keeps short keys beside their items, so a hit costs two cache misses and the collector has nothing
// to trace; it knows its size; and an item keeps its address and its id until it is deleted.
package bytemap

import (
	"hash/maphash"
	"iter"
	"unsafe"
)

const (
	chunkBits = 6
	chunkSize = 1 << chunkBits
	inlineMax = 23
	// Values of slot.length above inlineMax+1.
	longKey = 0xff

	// WarmBatch is the most keys that Warm takes. A map with fewer than warmFrom items stays in the cache anyway.
	WarmBatch, warmFrom = 32, 2048
)

var seed = maphash.MakeSeed()

// An ID names an item. Ids are small, and one is used again after its item is deleted.
type ID = uint32

// A Table holds items of one type, which it knows only by their layout, so that its code is compiled once.
// It is not safe for concurrent writes.
type Table struct {
	layout    Layout
	index     []uint64 // open addressing with linear probing: hash<<32 | id+1, or 0
	chunks    []unsafe.Pointer
	long      []string // by id, for keys over inlineMax
	longBytes int
	free      []ID
	issued    ID
	count     int
	warmed    uint64 // keeps the compiler from dropping the reads of Warm
}

// A slot comes before each item.
type slot struct {
	length uint8 // 0 if free, the key's length + 1, or longKey
	key    [inlineMax]byte
}

func (s *slot) item() unsafe.Pointer { return unsafe.Add(unsafe.Pointer(s), unsafe.Sizeof(*s)) }

// NewTable returns an empty table.
func NewTable(layout Layout) Table { return Table{layout: layout} }

// Len returns the number of items.
func (m *Table) Len() int { return m.count }

// Limit returns a number above every id in use.
func (m *Table) Limit() ID { return m.issued }

// Bytes returns the memory that the items and keys in use take, apart from what items point to.
func (m *Table) Bytes() int {
	return m.count*int(m.layout.stride) + 8*len(m.index) + 16*len(m.long) + m.longBytes
}

func (m *Table) slot(id ID) *slot {
	return (*slot)(unsafe.Add(m.chunks[id>>chunkBits], uintptr(id&(chunkSize-1))*m.layout.stride))
}

// At returns the item with an id below Limit, or nil if there is none.
func (m *Table) At(id ID) unsafe.Pointer {
	if s := m.slot(id); s.length != 0 {
		return s.item()
	}
	return nil
}

// Key returns an item's key, which is valid until the item is deleted and must not be changed.
func (m *Table) Key(id ID) []byte { return m.keyOf(m.slot(id), id) }

func (m *Table) keyOf(s *slot, id ID) []byte {
	if s.length == longKey {
		return unsafe.Slice(unsafe.StringData(m.long[id]), len(m.long[id]))
	}
	return s.key[: s.length-1 : s.length-1]
}

// Hash returns a key's hash, which is the same in every map of a process.
func Hash(key []byte) uint32 { return uint32(maphash.Bytes(seed, key)) }

// Warm brings the items with some hashes into the processor's cache, and shows each to reach, which may be nil.
// A lookup waits for two cache misses in a row; here those of all the keys overlap.
func (m *Table) Warm(hashes []uint32, reach func(unsafe.Pointer) int64) {
	if m.count < warmFrom {
		return
	}
	var ids [WarmBatch]ID
	var sum uint64
	mask, n := uint32(len(m.index)-1), 0
	for _, hash := range hashes {
		sum += m.index[hash&mask]
	}
	for _, hash := range hashes {
		at := hash & mask
		for m.index[at] != 0 && uint32(m.index[at]>>32) != hash {
			at = (at + 1) & mask
		}
		if word := m.index[at]; word != 0 {
			ids[n], n = ID(word)-1, n+1
		}
	}
	m.warmed = sum + m.WarmItems(ids[:n], reach)
}

// WarmItems is Warm for items whose ids are known. It returns a number of no meaning.
func (m *Table) WarmItems(ids []ID, reach func(unsafe.Pointer) int64) (sum uint64) {
	for _, id := range ids {
		s := m.slot(id)
		sum += uint64(s.length) + uint64(*(*byte)(unsafe.Add(unsafe.Pointer(s), m.layout.stride-1)))
	}
	for i := 0; reach != nil && i < len(ids); i++ {
		sum += uint64(reach(m.slot(ids[i]).item()))
	}
	return sum
}

// WarmIDs is Warm for items that are about to be used and perhaps deleted. Some ids may be free.
func (m *Table) WarmIDs(ids []ID, reach func(unsafe.Pointer) int64) {
	if m.count < warmFrom {
		return
	}
	var hashes [WarmBatch]uint32
	m.warmed = m.WarmItems(ids, reach)
	for i, id := range ids {
		if s := m.slot(id); s.length != 0 {
			hashes[i] = Hash(m.keyOf(s, id))
		}
	}
	for _, hash := range hashes[:len(ids)] {
		m.warmed += m.index[hash&uint32(len(m.index)-1)]
	}
}

// Find returns the item under key, or nil.
func (m *Table) Find(key []byte) (unsafe.Pointer, ID) {
	if m.count == 0 {
		return nil, 0
	}
	return m.find(key, Hash(key))
}

func (m *Table) find(key []byte, hash uint32) (unsafe.Pointer, ID) {
	mask := uint32(len(m.index) - 1)
	for at := hash & mask; m.index[at] != 0; at = (at + 1) & mask {
		if word := m.index[at]; uint32(word>>32) == hash {
			id := ID(word) - 1
			if s := m.slot(id); string(m.keyOf(s, id)) == string(key) {
				return s.item(), id
			}
		}
	}
	return nil, 0
}

// Upsert returns the item under key, adding a zero one if there is none. It copies the key.
func (m *Table) Upsert(key []byte) (item unsafe.Pointer, id ID, found bool) {
	if m.count*8 >= len(m.index)*5 {
		m.grow()
	}
	hash := Hash(key)
	if item, id = m.find(key, hash); item != nil {
		return item, id, true
	}
	if n := len(m.free); n > 0 {
		id, m.free = m.free[n-1], m.free[:n-1]
	} else {
		id = m.issued
		if m.issued++; int(id>>chunkBits) == len(m.chunks) {
			m.chunks = append(m.chunks, m.layout.newChunk())
		}
	}
	s := m.slot(id)
	if len(key) <= inlineMax {
		s.length = uint8(copy(s.key[:], key) + 1)
	} else {
		m.long = append(m.long, make([]string, max(int(id)+1-len(m.long), 0))...)
		s.length, m.long[id] = longKey, string(key)
		m.longBytes += len(key) + 8
	}
	m.place(uint64(hash)<<32 | uint64(id+1))
	m.count++
	return s.item(), id, false
}

func (m *Table) place(word uint64) {
	mask := uint32(len(m.index) - 1)
	at := uint32(word>>32) & mask
	for m.index[at] != 0 {
		at = (at + 1) & mask
	}
	m.index[at] = word
}

func (m *Table) grow() {
	old := m.index
	m.index = make([]uint64, max(2*len(old), 16))
	for _, word := range old {
		if word != 0 {
			m.place(word)
		}
	}
}

// Delete removes the item with an id.
func (m *Table) Delete(id ID) {
	s, mask := m.slot(id), uint32(len(m.index)-1)
	hole := Hash(m.keyOf(s, id)) & mask
	for ID(m.index[hole]) != id+1 {
		hole = (hole + 1) & mask
	}
	// Later words of the run move back, unless that would put one before its home.
	for at := (hole + 1) & mask; m.index[at] != 0; at = (at + 1) & mask {
		if home := uint32(m.index[at]>>32) & mask; (at-home)&mask >= (at-hole)&mask {
			m.index[hole], hole = m.index[at], at
		}
	}
	m.index[hole] = 0
	if s.length == longKey {
		m.longBytes -= len(m.long[id]) + 8
		m.long[id] = ""
	}
	s.length = 0
	m.layout.assign(s.item(), nil)
	m.free = append(m.free, id)
	m.count--
}

// All yields the items in order of id. The loop's body may delete them.
func (m *Table) All() iter.Seq2[ID, unsafe.Pointer] {
	return func(yield func(ID, unsafe.Pointer) bool) {
		for id := range m.issued {
			if item := m.At(id); item != nil && !yield(id, item) {
				return
			}
		}
	}
}

// Clear deletes every item. It keeps the memory for the next ones, unless most of it went unused.
func (m *Table) Clear() {
	used := int(m.issued+chunkSize-1) >> chunkBits
	if len(m.chunks) > 4*used+1 {
		*m = NewTable(m.layout)
		return
	}
	for id, item := range m.All() {
		m.slot(id).length = 0
		m.layout.assign(item, nil)
	}
	clear(m.index)
	*m = Table{layout: m.layout, index: m.index, chunks: m.chunks}
}

// Sparse reports whether most of the map's memory is left over from deleted items.
func (m *Table) Sparse() bool { return len(m.free) > 3*m.count+16*chunkSize }

// Compact gives back the memory of deleted items, which moves the others and gives them new ids.
func (m *Table) Compact() {
	old := *m
	*m = NewTable(m.layout)
	for id, item := range old.All() {
		moved, _, _ := m.Upsert(old.Key(id))
		m.layout.assign(moved, item)
	}
}
