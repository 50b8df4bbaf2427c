package state

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math/bits"
	"slices"
	"sort"

	"github.com/cespare/xxhash/v2"
)

// A table is rows in order of key, with a hash index, so that a lookup reads one slot and one small block. Its numbers
// are little-endian, of 32 bits:
//
//	blocks    each rows, then their CRC-32C
//	offsets   where each block starts, and where the last ends
//	slots     open addressing; 0, or a key's hash with the number of its block, from 1, in the low bits
//	footer    the counts of blocks and slots, and the CRC-32C of all from the offsets on
//
// A row is three uvarints and two byte strings: how much of the block's previous key it shares, the length of the rest,
// the value's length + 1 or 0 for a delete, the rest of the key, and the value.
type table struct {
	data, offsets, slots []byte
}

const (
	blockBytes  = 384
	footerBytes = 12
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errBadTable = errors.New("it fails its checksum")
)

func word(words []byte, i int) uint32 { return binary.LittleEndian.Uint32(words[4*i:]) }

func appendSum(dst []byte, from int) []byte {
	return binary.LittleEndian.AppendUint32(dst, crc32.Checksum(dst[from:], castagnoli))
}

// cutSum returns what appendSum was given.
func cutSum(data []byte) ([]byte, error) {
	if end := len(data) - 4; end >= 0 && crc32.Checksum(data[:end], castagnoli) == word(data[end:], 0) {
		return data[:end], nil
	}
	return nil, errBadTable
}

// parseTable checks the index. A block is checked each time it is read.
func parseTable(data []byte) (table, error) {
	if len(data) < footerBytes {
		return table{}, errBadTable
	}
	footer := data[len(data)-footerBytes:]
	blocks, slots := int64(word(footer, 0)), int64(word(footer, 1))
	start := int64(len(data)) - footerBytes - 4*(blocks+1+slots)
	if start < 0 || blocks == 0 || slots == 0 {
		return table{}, errBadTable
	}
	index, err := cutSum(data[start:])
	if err != nil {
		return table{}, err
	}
	return table{data[:start], index[:4*(blocks+1)], index[4*(blocks+1):][:4*slots]}, nil
}

func (t *table) blocks() int { return len(t.offsets)/4 - 1 }

func (t *table) block(i int) ([]byte, error) {
	if i >= 0 && i < t.blocks() {
		if from, to := word(t.offsets, i), word(t.offsets, i+1); from <= to && int64(to) <= int64(len(t.data)) {
			return cutSum(t.data[from:to])
		}
	}
	return nil, errBadTable
}

// A tableRow's key is the start of the one before it, and a suffix. Its value is nil for a delete.
type tableRow struct {
	shared        int
	suffix, value []byte
}

// cut reads the first of some rows, whose predecessor's key has a length, and returns the others.
func (r *tableRow) cut(rows []byte, previous int) ([]byte, error) {
	var lengths [3]uint64
	for i := range lengths {
		n, width := binary.Uvarint(rows)
		if width <= 0 {
			return nil, errBadTable
		}
		lengths[i], rows = n, rows[width:]
	}
	shared, suffix, value := lengths[0], lengths[1], max(lengths[2], 1)-1
	if shared > uint64(previous) || suffix > uint64(len(rows)) || value > uint64(len(rows))-suffix {
		return nil, errBadTable
	}
	r.shared, r.suffix, r.value = int(shared), rows[:suffix], rows[suffix:suffix+value]
	if lengths[2] == 0 {
		r.value = nil
	}
	return rows[suffix+value:], nil
}

func sharedLength(a, b []byte) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

func keyHash(key []byte) uint64 { return xxhash.Sum64(key) }

func firstSlot(hash uint64, slots int) int { return int((hash >> 32) * uint64(slots) >> 32) }

// blockMask covers the bits of a slot that number its block.
func blockMask(blocks int) uint32 { return 1<<bits.Len(uint(blocks)) - 1 }

// get returns a key's value, which is nil for a delete.
func (t *table) get(key []byte, hash uint64) (value []byte, found bool, err error) {
	slots, mask := len(t.slots)/4, blockMask(t.blocks())
	for at, left := firstSlot(hash, slots), slots; left > 0 && word(t.slots, at) != 0; left-- {
		if slot := word(t.slots, at); slot&^mask == uint32(hash)&^mask {
			if value, found, err = t.getInBlock(int(slot&mask)-1, key); found || err != nil {
				return value, found, err
			}
		}
		if at++; at == slots {
			at = 0
		}
	}
	return nil, false, nil
}

func (t *table) getInBlock(block int, key []byte) (value []byte, found bool, err error) {
	rows, err := t.block(block)
	var r tableRow
	for matched, length := 0, 0; len(rows) > 0; { // of the row's key: how much agrees with key, and how long it is
		if rows, err = r.cut(rows, length); err != nil {
			break
		}
		if length = r.shared + len(r.suffix); r.shared <= matched {
			matched = r.shared + sharedLength(r.suffix, key[r.shared:])
		}
		if matched == len(key) && length == len(key) {
			return r.value, true, nil
		}
	}
	return nil, false, err
}

// A tableCursor walks a table's rows.
type tableCursor struct {
	key, value []byte // good until it moves
	table      *table
	rows       []byte // left in the block
	nextBlock  int
}

// seek goes to the first key that is not before from, and reports whether there is one.
func (c *tableCursor) seek(t *table, from []byte) (ok bool, err error) {
	c.table = t
	after := sort.Search(t.blocks(), func(i int) bool {
		if c.rows, c.nextBlock = nil, i; err == nil {
			_, err = c.next()
		}
		return bytes.Compare(c.key, from) > 0
	})
	for c.rows, c.nextBlock = nil, max(after-1, 0); err == nil; {
		if ok, err = c.next(); !ok || bytes.Compare(c.key, from) >= 0 {
			break
		}
	}
	return ok, err
}

func (c *tableCursor) next() (ok bool, err error) {
	if len(c.rows) == 0 {
		if c.nextBlock == c.table.blocks() {
			return false, nil
		}
		if c.rows, err = c.table.block(c.nextBlock); err != nil {
			return false, err
		}
		c.key, c.nextBlock = c.key[:0], c.nextBlock+1
	}
	var r tableRow
	if c.rows, err = r.cut(c.rows, len(c.key)); err != nil {
		return false, err
	}
	c.key, c.value = append(c.key[:r.shared], r.suffix...), r.value
	return true, nil
}

// lastKey returns the greatest key.
func (t *table) lastKey() ([]byte, error) {
	c := tableCursor{table: t, nextBlock: t.blocks() - 1}
	for {
		if ok, err := c.next(); !ok {
			return c.key, err
		}
	}
}

// A tableBuilder takes rows in order of key. The zero value is ready.
type tableBuilder struct {
	data, offsets, key []byte
	blockStart         int
	hashes             []uint64
	blockEnds          []int // in hashes
}

// add keeps neither slice. A nil value is a delete.
func (b *tableBuilder) add(key, value []byte) {
	shared, valueLength := sharedLength(b.key, key), 0
	if value != nil {
		valueLength = len(value) + 1
	}
	data := b.data
	for _, n := range [...]int{shared, len(key) - shared, valueLength} {
		data = binary.AppendUvarint(data, uint64(n))
	}
	b.data = append(append(data, key[shared:]...), value...)
	b.key, b.hashes = append(b.key[:shared], key[shared:]...), append(b.hashes, keyHash(key))
	if len(b.data)-b.blockStart >= blockBytes {
		b.endBlock()
	}
}

// bytes is about how large the table would be.
func (b *tableBuilder) bytes() int { return len(b.data) + 6*len(b.hashes) }

func (b *tableBuilder) endBlock() {
	if len(b.data) > b.blockStart {
		b.offsets = binary.LittleEndian.AppendUint32(b.offsets, uint32(b.blockStart))
		b.data = appendSum(b.data, b.blockStart)
		b.blockStart, b.key, b.blockEnds = len(b.data), b.key[:0], append(b.blockEnds, len(b.hashes))
	}
}

// finish returns the table, which is good until the next add, and starts another.
func (b *tableBuilder) finish() []byte {
	b.endBlock()
	start, count, mask := len(b.data), len(b.hashes)*3/2+1, blockMask(len(b.blockEnds))
	data := binary.LittleEndian.AppendUint32(append(b.data, b.offsets...), uint32(start))
	data = slices.Grow(data, 4*count+footerBytes)
	slots := data[len(data):][:4*count]
	clear(slots)
	block := 0
	for i, hash := range b.hashes {
		if i == b.blockEnds[block] {
			block++
		}
		at := firstSlot(hash, count)
		for word(slots, at) != 0 {
			if at++; at == count {
				at = 0
			}
		}
		binary.LittleEndian.PutUint32(slots[4*at:], uint32(hash)&^mask|uint32(block+1))
	}
	data = binary.LittleEndian.AppendUint32(data[:len(data)+len(slots)], uint32(len(b.blockEnds)))
	data = appendSum(binary.LittleEndian.AppendUint32(data, uint32(count)), start)
	*b = tableBuilder{data: data[:0], offsets: b.offsets[:0], key: b.key, hashes: b.hashes[:0], blockEnds: b.blockEnds[:0]}
	return data
}
