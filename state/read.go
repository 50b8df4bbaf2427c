package state

import (
	"bytes"
	"cmp"

	"github.com/millrace-io/millrace/internal/bytemap"
)

// A Stored is a [Map]'s entry as it is encoded.
type Stored struct {
	Key, Value []byte
	Time       int64
}

// storedFrom copies what it keeps.
func storedFrom(key, row []byte) (Stored, error) {
	h, rest, err := parseRow(row)
	f := Fields{Rest: rest}
	return Stored{bytes.Clone(key), bytes.Clone(f.Bytes()), h.time}, cmp.Or(err, f.Err)
}

// Read returns a key's entry, if it has one. Call it within View.
func (s *Store) Read(space Space, key []byte) (entry Stored, ok bool, err error) {
	err = s.get(append([]byte{byte(space)}, key...), func(row []byte) (err error) {
		entry, err = storedFrom(key, row)
		ok = true
		return err
	})
	return entry, ok, err
}

// Each visits, in order, the entries whose keys start with prefix and are not before from, while visit returns true.
// Call it within View.
func (s *Store) Each(space Space, prefix, from []byte, visit func(Stored) bool) (err error) {
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	}
	prefix, from = append([]byte{byte(space)}, prefix...), append([]byte{byte(space)}, from...)
	s.mu.RLock()
	tails, onDisk := s.tails(), s.onDisk
	s.mu.RUnlock()

	more := true
	offer := func(key, row []byte) {
		if row != nil {
			var entry Stored
			entry, err = storedFrom(key[1:], row)
			more = err == nil && visit(entry)
		}
	}
	memory := newTailCursor(tails, prefix, from)
	var diskErr error
	if start := len(s.prefix.row(nil, nil)); onDisk {
		diskErr = s.db.disk.scan(s.prefix.row(nil, prefix), s.prefix.row(nil, from), func(key, row []byte) bool {
			hidden := false
			for key = key[start:]; more && memory.key != nil && bytes.Compare(memory.key, key) <= 0; memory.next() {
				hidden = bytes.Equal(memory.key, key)
				offer(memory.key, memory.row)
			}
			if more && !hidden {
				offer(key, row)
			}
			return more
		})
	}
	for ; more && diskErr == nil && memory.key != nil; memory.next() {
		offer(memory.key, memory.row)
	}
	return cmp.Or(diskErr, err)
}

// A tailCursor walks the keys with a prefix in several tails, the newest first, which has the row that counts.
type tailCursor struct {
	key, row []byte // key is nil at the end, and row for a delete
	prefix   []byte
	tails    []*tail
	orders   [][]bytemap.ID
}

func newTailCursor(tails []*tail, prefix, from []byte) *tailCursor {
	c := &tailCursor{prefix: prefix, tails: tails}
	for _, t := range tails {
		order := t.sorted()
		c.orders = append(c.orders, order[t.search(order, from):])
	}
	c.next()
	return c
}

func (c *tailCursor) next() {
	last := c.key
	c.key = nil
	for i, t := range c.tails {
		if order := c.orders[i]; len(order) > 0 && bytes.Equal(t.rows.Key(order[0]), last) {
			c.orders[i] = order[1:]
		}
		if len(c.orders[i]) == 0 {
			continue
		}
		id := c.orders[i][0]
		if key := t.rows.Key(id); bytes.HasPrefix(key, c.prefix) && (c.key == nil || bytes.Compare(key, c.key) < 0) {
			c.key, c.row = key, t.row(t.rows.At(id))
		}
	}
}
