package state

import (
	"hash/maphash"
	"math/bits"
)

// keysPerWord and four bits a key make each level wrong about one time in a hundred.
const keysPerWord = 5

var filterSeed = maphash.MakeSeed()

// A keyFilter tells in one cache miss a level that a key is not on disk, which takes Badger microseconds.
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

// with adds a tail's keys. It returns nil if the filter would outgrow maxBytes.
func (f *keyFilter) with(t *tail, maxBytes int) *keyFilter {
	if f == nil {
		return nil
	}
	for id, r := range t.rows.All() {
		key := t.rows.Key(id)
		if r.length == 0 || f.mayHave(key) {
			continue
		}
		if f.room--; f.room < 0 {
			words := max(f.bytes()/8, 2*t.rows.Len()/keysPerWord, 8)
			if f.bytes()+8*words > maxBytes {
				return nil
			}
			f.levels, f.room = append(f.levels, make([]uint64, words)), words*keysPerWord
		}
		word, mask := filterSpot(f.levels[len(f.levels)-1], maphash.Bytes(filterSeed, key))
		*word |= mask
	}
	return f
}
