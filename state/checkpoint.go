package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"
)

// A storePrefix starts every disk key of one store. A tag follows it:
//
//	'c'                          the checkpoint: format version, topic id, offset, time
//	'r' space key                a row
//	'w' space wake-time key      the index of wake times, which may name rows that have moved on
type storePrefix [8]byte

const (
	checkpointVersion = 1
	maxPrefixBytes    = len(storePrefix{}) + 1 + 8
)

func prefixOf(name string, partition int32) storePrefix {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", name, partition))
	return storePrefix(sum[:])
}

func (p storePrefix) checkpoint() []byte { return append(p[:], 'c') }

func (p storePrefix) row(dst, key []byte) []byte {
	return append(append(append(slices.Grow(dst, len(p)+1+len(key)), p[:]...), 'r'), key...)
}

func (p storePrefix) wakeIndex(dst []byte, space Space) []byte {
	return append(append(dst, p[:]...), 'w', byte(space))
}

func (p storePrefix) wake(dst []byte, space Space, wake int64, key []byte) []byte {
	return append(binary.BigEndian.AppendUint64(p.wakeIndex(dst, space), uint64(wake)^1<<63), key...)
}

func (p Position) encode() []byte {
	out := append([]byte{checkpointVersion}, p.Topic[:]...)
	return binary.AppendVarint(binary.AppendVarint(out, p.Offset), p.AsOf.UnixMilli())
}

func parsePosition(data []byte) (p Position, ok bool) {
	if len(data) < 1+len(p.Topic) || data[0] != checkpointVersion {
		return p, false
	}
	f := Fields{Rest: data[1+len(p.Topic):]}
	p = Position{Topic: [16]byte(data[1:]), Offset: f.Int(), AsOf: time.UnixMilli(f.Int())}
	return p, f.Err == nil
}

// checkpoint writes the stores' tails to disk, and then their positions: the disk may be ahead of a position, which
// replay mends, but never behind it. The caller holds db.writing.
func (db *DB) checkpoint(stores []*Store) error {
	if len(stores) == 0 {
		return nil
	}
	if err := db.disk.open(); err != nil {
		return err
	}
	positions := make([]Position, len(stores))
	filterBytes := db.filterBytes()
	for i, s := range stores {
		s.mu.Lock()
		if !s.onDisk {
			s.filter = &keyFilter{}
		}
		for id, r := range s.tail.rows.All() {
			if r.length > 0 {
				s.filter = s.filter.add(s.tail.rows.Key(id), 2*s.tail.rows.Len(), filterBytes)
			}
		}
		s.frozen, s.tail, s.onDisk, positions[i] = s.tail, &tail{}, true, s.position
		s.mu.Unlock()
	}
	err := db.disk.write(func(w *diskWriter) error {
		for _, s := range stores {
			if err := s.writeFrozen(w); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = db.disk.write(func(w *diskWriter) error {
		for i, s := range stores {
			w.set(s.prefix.checkpoint(), positions[i].encode())
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, s := range stores {
		s.mu.Lock()
		db.tailGrew(-s.frozen.bytes())
		s.frozen, s.saved = nil, time.Now()
		s.mu.Unlock()
	}
	return nil
}

func (s *Store) writeFrozen(w *diskWriter) error {
	rows := &s.frozen.rows
	for _, id := range s.frozen.sorted() { // in order, so that the disk's tables do not overlap; earliestSpace is first
		key, row := rows.Key(id), s.frozen.row(rows.At(id))
		if row == nil {
			w.delete(s.prefix.row(w.room(key), key))
			continue
		}
		w.set(s.prefix.row(w.room(key), key), row)
		h, _, err := parseRow(row)
		switch space := Space(key[0]); {
		case err != nil:
		case space == earliestSpace && len(key) == 2:
			err = s.dropWakesBefore(w, Space(key[1]), h.time)
		case h.wake != Never:
			w.set(s.prefix.wake(w.room(key), space, h.wake, key[1:]), nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// dropWakesBefore deletes the index entries that time has passed.
func (s *Store) dropWakesBefore(w *diskWriter, space Space, earliest int64) error {
	index, end := s.prefix.wakeIndex(nil, space), s.prefix.wake(nil, space, earliest, nil)
	return s.db.disk.scan(index, index, func(key []byte) bool {
		stale := bytes.Compare(key, end) < 0
		if stale {
			w.delete(bytes.Clone(key))
		}
		return stale
	})
}
