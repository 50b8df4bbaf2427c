package state

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/internal/bytemap"
)

// A tail's blocks grow with it, between these sizes.
const minBlockBytes, maxBlockBytes = 1 << 10, 256 << 10

// tail holds the last row of each key that changed since the last checkpoint. The rows lie in a few blocks, which
// leaves the collector nothing to trace.
type tail struct {
	rows             bytemap.Map[tailRow]
	blocks           [][]byte
	blockBytes, live int
	applied          int // records, which a restart would have to replay

	// From the first call of sorted on, every row stays and is in one of these.
	sorting       sync.Mutex
	order, recent []bytemap.ID
}

type tailRow struct {
	block, at    uint32
	length, room uint32 // the length of a delete is 0
	notOnDisk    bool   // so a delete can drop it without trace
}

func (t *tail) bytes() int { return t.rows.Bytes() + t.blockBytes }

// row returns a row's bytes, or nil for a delete.
func (t *tail) row(r *tailRow) []byte {
	if r.length == 0 {
		return nil
	}
	return t.blocks[r.block][r.at : r.at+r.length : r.at+r.length]
}

// reach reads the start of an item's row, to warm it.
func (t *tail) reach(item unsafe.Pointer) int64 {
	if row := t.row((*tailRow)(item)); len(row) > 0 {
		return int64(row[0])
	}
	return 0
}

func (t *tail) putAll(records *batch.Reader, from int64, trustFirst bool) error {
	var ahead Lookahead
	for ahead.Fill(records) {
		t.rows.Warm(ahead.Hashes(), t.reach)
		for r := ahead.Next(); r != nil; r = ahead.Next() {
			if len(r.Key) == 0 || len(r.Key) > MaxKeyBytes+1 || r.Value != nil && len(r.Value) == 0 {
				return fmt.Errorf("changelog offset %d: %w", r.Offset, errBadRow)
			}
			if r.Offset >= from {
				t.put(r.Key, r.Value, trustFirst && r.Value != nil && r.Value[0]&rowFirst != 0)
			}
		}
	}
	return records.Err()
}

func (t *tail) put(key, row []byte, first bool) {
	r, id, found := t.rows.Upsert(key)
	if t.applied++; !found && t.order != nil {
		t.recent = append(t.recent, id)
	}
	r.notOnDisk = r.notOnDisk || first && !found
	if row == nil || len(row) > int(r.room) {
		t.live, r.length, r.room = t.live-int(r.room), 0, 0
	}
	switch {
	case row != nil:
		t.write(r, row)
	case r.notOnDisk && t.order == nil:
		t.rows.Delete(id)
	}
	if t.blockBytes > t.live*9/4+4*maxBlockBytes { // a fresh layout takes twice its rows at most
		t.compact()
	}
}

func (t *tail) write(r *tailRow, row []byte) {
	if r.room == 0 {
		room, last := len(row)+len(row)/16+2, len(t.blocks)-1 // counters grow by a digit now and then
		if last < 0 || room > cap(t.blocks[last])-len(t.blocks[last]) {
			size := max(room, min(max(t.blockBytes, minBlockBytes), maxBlockBytes))
			t.blocks, t.blockBytes, last = append(t.blocks, make([]byte, 0, size)), t.blockBytes+size, last+1
		}
		at := len(t.blocks[last])
		t.blocks[last], t.live = t.blocks[last][:at+room], t.live+room
		r.block, r.at, r.room = uint32(last), uint32(at), uint32(room)
	}
	r.length = uint32(copy(t.blocks[r.block][r.at:], row))
}

// compact frees the room of rows that were deleted or outgrew it.
func (t *tail) compact() {
	old := tail{blocks: t.blocks}
	t.blocks, t.blockBytes, t.live = nil, 0, 0
	for _, r := range t.rows.All() {
		if row := old.row(r); row != nil {
			r.room = 0
			t.write(r, row)
		}
	}
}

// sorted returns the rows in order of key. Several readers may call it at once.
func (t *tail) sorted() []bytemap.ID {
	t.sorting.Lock()
	defer t.sorting.Unlock()
	if t.order == nil {
		t.order = make([]bytemap.ID, 0, t.rows.Len())
		for id := range t.rows.All() {
			t.order = append(t.order, id)
		}
		t.sort(t.order)
	}
	if len(t.recent) == 0 {
		return t.order
	}
	t.sort(t.recent)
	end := len(t.order)
	t.order = append(t.order, t.recent...)
	for i, id := range slices.Backward(t.recent) {
		at := t.search(t.order[:end], t.rows.Key(id))
		copy(t.order[at+i+1:], t.order[at:end])
		t.order[at+i], end = id, at
	}
	t.recent = nil
	return t.order
}

// search returns the place of the first key that is not before key.
func (t *tail) search(order []bytemap.ID, key []byte) int {
	at, _ := slices.BinarySearchFunc(order, key, func(id bytemap.ID, key []byte) int { return bytes.Compare(t.rows.Key(id), key) })
	return at
}

func (t *tail) sort(ids []bytemap.ID) {
	type item struct {
		start, next uint64 // the key's first bytes, which settle most comparisons without a cache miss
		id          bytemap.ID
	}
	items := make([]item, len(ids))
	for i, id := range ids {
		var start [16]byte
		copy(start[:], t.rows.Key(id))
		items[i] = item{binary.BigEndian.Uint64(start[:]), binary.BigEndian.Uint64(start[8:]), id}
	}
	slices.SortFunc(items, func(a, b item) int {
		switch {
		case a.start < b.start, a.start == b.start && a.next < b.next:
			return -1
		case a.start > b.start, a.next > b.next:
			return 1
		}
		return bytes.Compare(t.rows.Key(a.id), t.rows.Key(b.id))
	})
	for i, it := range items {
		ids[i] = it.id
	}
}
