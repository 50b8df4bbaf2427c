package log

import "hash/maphash"

// maxKeySlots makes a key map of 32 MiB at most. A log with more keys is compacted in several passes.
const maxKeySlots = 1 << 21

// A keyMap holds the last offset of each key, known by 96 bits of a hash whose seeds no client can learn.
type keyMap struct {
	seeds    [2]maphash.Seed
	base     int64
	slots    []keySlot
	used     int
	maxSlots int
}

type keySlot struct {
	high  uint64
	low   uint32
	after uint32 // 1 + the offset's distance from base; 0 in a free slot
}

func newKeyMap(base int64, maxSlots int) *keyMap {
	return &keyMap{
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		base:  base, slots: make([]keySlot, min(1024, maxSlots)), maxSlots: maxSlots,
	}
}

func (m *keyMap) hash(key []byte) keySlot {
	return keySlot{high: maphash.Bytes(m.seeds[0], key), low: uint32(maphash.Bytes(m.seeds[1], key))}
}

// slot returns where a key is, or belongs.
func (m *keyMap) slot(key keySlot) *keySlot {
	for i := key.high; ; i++ {
		if s := &m.slots[i&uint64(len(m.slots)-1)]; s.after == 0 || s.high == key.high && s.low == key.low {
			return s
		}
	}
}

// put reports whether there was room.
func (m *keyMap) put(key []byte, offset int64) bool {
	if m.used >= len(m.slots)/4*3 && !m.grow() || offset-m.base >= 1<<32-1 {
		return false
	}
	entry := m.hash(key)
	s := m.slot(entry)
	if s.after == 0 {
		m.used++
	}
	entry.after = uint32(offset - m.base + 1)
	*s = entry
	return true
}

func (m *keyMap) grow() bool {
	if len(m.slots) >= m.maxSlots {
		return false
	}
	old := m.slots
	m.slots = make([]keySlot, 2*len(old))
	for _, s := range old {
		if s.after != 0 {
			*m.slot(s) = s
		}
	}
	return true
}

// replaced reports whether the key has a record after offset.
func (m *keyMap) replaced(key []byte, offset int64) bool {
	s := m.slot(m.hash(key))
	return s.after != 0 && offset < m.base+int64(s.after)-1
}
