package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/bytemap"
)

// A storePrefix starts every disk key of one store, until that is wiped. A tag follows it:
//
//	'r' space key                a row
//	'w' space wake-time key      the index of wake times, which may name rows that have moved on
type storePrefix uint64

func prefixOf(key []byte) storePrefix { return storePrefix(binary.BigEndian.Uint64(key)) }

func (p storePrefix) row(dst, key []byte) []byte {
	return append(append(binary.BigEndian.AppendUint64(slices.Grow(dst, 9+len(key)), uint64(p)), 'r'), key...)
}

func (p storePrefix) wakeIndex(dst []byte, space Space) []byte {
	return append(binary.BigEndian.AppendUint64(dst, uint64(p)), 'w', byte(space))
}

func (p storePrefix) wake(dst []byte, space Space, wake int64, key []byte) []byte {
	return append(binary.BigEndian.AppendUint64(p.wakeIndex(dst, space), uint64(wake)^1<<63), key...)
}

// checkpoint writes the stores' tails and positions to disk. The caller holds db.writing.
func (db *DB) checkpoint(stores []*Store) error {
	if len(stores) == 0 {
		return nil
	}
	slices.SortFunc(stores, func(a, b *Store) int { return cmp.Compare(a.prefix, b.prefix) })
	saved, filterBytes := map[string]savedStore{}, db.filterBytes()
	for _, s := range stores {
		s.mu.Lock()
		if !s.onDisk {
			s.filter = &keyFilter{}
		}
		for id, r := range s.tail.rows.All() {
			if r.length > 0 {
				s.filter = s.filter.add(s.tail.rows.Key(id), 2*s.tail.rows.Len(), filterBytes)
			}
		}
		s.frozen, s.tail, s.onDisk, saved[s.name] = s.tail, &tail{}, true, savedStore{s.prefix, s.position}
		s.mu.Unlock()
	}
	err := db.disk.write(saved, func(w *fileWriter) error {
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
	for _, s := range stores {
		s.mu.Lock()
		db.tailGrew(-s.frozen.bytes())
		s.frozen, s.saved = nil, time.Now()
		s.mu.Unlock()
	}
	return nil
}

// A wakeUpdate is what a checkpoint changes in a space's index.
type wakeUpdate struct {
	earliest int64 // entries before this are stale
	added    []wakeEntry
}

type wakeEntry struct {
	wake  int64
	place int // of its row, in order of key
}

func (s *Store) writeFrozen(w *fileWriter) error {
	rows, order := &s.frozen.rows, s.frozen.sorted()
	var updates [256]*wakeUpdate
	updateOf := func(space byte) *wakeUpdate {
		if updates[space] == nil {
			updates[space] = &wakeUpdate{earliest: -Never}
		}
		return updates[space]
	}
	var diskKey []byte
	for place, id := range order {
		if place%bytemap.WarmBatch == 0 {
			rows.WarmItems(order[place:min(place+bytemap.WarmBatch, len(order))], s.frozen.reach)
		}
		key, row := rows.Key(id), s.frozen.row(rows.At(id))
		diskKey = s.prefix.row(diskKey[:0], key)
		w.add(diskKey, row)
		switch h, _, err := parseRow(row); {
		case err != nil:
		case Space(key[0]) == earliestSpace && len(key) == 2:
			updateOf(key[1]).earliest = h.time
		case h.wake != Never:
			update := updateOf(key[0])
			update.added = append(update.added, wakeEntry{h.wake, place})
		}
	}
	for space, update := range updates {
		if update == nil {
			continue
		}
		slices.SortFunc(update.added, func(a, b wakeEntry) int { return cmp.Or(cmp.Compare(a.wake, b.wake), a.place-b.place) })
		if err := s.dropStaleWakes(w, Space(space), update); err != nil {
			return err
		}
		for _, e := range update.added {
			diskKey = s.prefix.wake(diskKey[:0], Space(space), e.wake, rows.Key(order[e.place])[1:])
			w.add(diskKey, []byte{})
		}
	}
	return nil
}

// dropStaleWakes deletes the index entries that time has passed. They come before all that are added.
func (s *Store) dropStaleWakes(w *fileWriter, space Space, update *wakeUpdate) error {
	from, known := s.wakesFrom[space]
	if !known {
		from = -Never
	}
	to, next := update.earliest, max(from, update.earliest)
	if len(update.added) > 0 {
		to, next = min(to, update.added[0].wake), min(next, update.added[0].wake)
	}
	s.wakesFrom[space] = next
	end := s.prefix.wake(nil, space, to, nil)
	return s.db.disk.scan(s.prefix.wakeIndex(nil, space), s.prefix.wake(nil, space, from, nil), func(key, _ []byte) bool {
		stale := bytes.Compare(key, end) < 0
		if stale {
			w.add(key, nil)
		}
		return stale
	})
}
