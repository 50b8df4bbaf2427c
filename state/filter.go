package state

import (
	"hash/maphash"
	"math/bits"
)

// keysPerWord and four bits a key make each level wrong about one time in a hundred.
const keysPerWord = 5

var filterSeed = maphash.MakeSeed()

// A keyFilter tells in one cache miss a level that a key is not on disk, which takes a probe of each run.
// It is a Bloom filter of single words, with a larger level added whenever the last is full.
type keyFilter struct {
	levels [][]uint64
	room   int // for more keys in the last level
}

func filterSpot(level []uint64, hash uint64) (word *uint64, mask uint64) {
	i, _ := bits.Mul64(hash, uint64(len(level)))
	return &level[i], 1<<(hash&63) | 1<<(hash>>6&63) | 1<<(hash>>12&63) | 1<<(hash>>18&63)
}

// mayHave is true for every key that was added, and for every key if f is nil.
func (f *keyFilter) mayHave(key []byte) bool {
	if f == nil {
		return true
	}
	hash := maphash.Bytes(filterSeed, key)
	for _, level := range f.levels {
		if word, mask := filterSpot(level, hash); *word&mask == mask {
			return true
		}
	}
	return false
}

func (f *keyFilter) bytes() (n int) {
	for _, level := range f.levels {
		n += 8 * len(level)
	}
	return n
}

// add returns nil if the filter would outgrow maxBytes. A new level has room for at least so many more keys.
func (f *keyFilter) add(key []byte, more, maxBytes int) *keyFilter {
	if f.mayHave(key) {
		return f
	}
	if f.room--; f.room < 0 {
		words := max(f.bytes()/8, more/keysPerWord, 8)
		if f.bytes()+8*words > maxBytes {
			return nil
		}
		f.levels, f.room = append(f.levels, make([]uint64, words)), words*keysPerWord
	}
	word, mask := filterSpot(f.levels[len(f.levels)-1], maphash.Bytes(filterSeed, key))
	*word |= mask
	return f
}

// filterBytes bounds each store's filter.
func (db *DB) filterBytes() int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return int(db.tailLimit) / 4 / len(db.stores)
}

// A store without a filter gets one from a scan of its keys, once its misses have cost about as much as the last scan.
const leastMisses, keysPerMiss = 2000, 4

// refilter is for a store that was opened with rows on disk, or whose filter filled up with keys since deleted.
func (s *Store) refilter() error {
	if s.misses.Load() < leastMisses+s.scanned/keysPerMiss {
		return nil
	}
	s.db.writing.Lock()
	defer s.db.writing.Unlock()
	filter, rows, maxBytes := &keyFilter{}, s.prefix.row(nil, nil), s.db.filterBytes()
	s.scanned = 0
	err := s.db.disk.scan(rows, rows, func(key, _ []byte) bool {
		filter, s.scanned = filter.add(key[len(rows):], max(3*int(s.scanned), 10_000), maxBytes), s.scanned+1
		return filter != nil
	})
	if s.misses.Store(0); filter == nil {
		s.scanned *= 10 * keysPerMiss // it will hardly fit soon
	}
	if s.mu.Lock(); err == nil {
		s.filter = filter
	}
	s.mu.Unlock()
	return err
}
