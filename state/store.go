package state

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/batch"
)

// maxBatchBytes bounds what one changelog batch may unpack to.
const maxBatchBytes = 256 << 20

// A Store is the committed state of one partition of one step. One goroutine applies rows; any may read.
type Store struct {
	db     *DB
	name   string
	prefix storePrefix

	// views is held by readers that need several rows of one epoch, and before mu by whoever applies rows.
	views sync.RWMutex

	mu       sync.RWMutex
	tail     *tail // rows that the disk lacks
	frozen   *tail // older ones, on their way there; or nil
	position Position
	onDisk   bool       // a checkpoint was begun
	filter   *keyFilter // of the keys on disk; nil if they are not known
	saved    time.Time

	misses    atomic.Int64    // on disk, for want of a filter
	wakesFrom map[Space]int64 // no entry of the index is earlier
	scanned   int64           // keys, to make the last filter
}

// A Position says how much of its changelog a store holds.
type Position struct {
	Topic  [16]byte // the changelog's topic id
	Offset int64    // of the next record
	// AsOf is the last time at which the store held the whole changelog. Deletes since then may have been compacted away.
	AsOf time.Time
}

// Position returns how much of its changelog the store holds.
func (s *Store) Position() Position {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.position
}

// Empty reports whether the store surely has no rows.
func (s *Store) Empty() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return !s.onDisk && s.tail.rows.Len() == 0
}

// Commit takes the batches of an epoch that this process has just committed. They end the changelog at to.
func (s *Store) Commit(batches []batch.Batch, to Position) error {
	return s.apply(batches, 0, to, true)
}

// Replay takes committed batches read from the changelog, from the store's position up to to.
func (s *Store) Replay(batches []batch.Batch, to Position) error {
	return s.apply(batches, s.Position().Offset, to, false)
}

func (s *Store) apply(batches []batch.Batch, from int64, to Position, live bool) error {
	s.views.Lock()
	defer s.views.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.tail.bytes()
	defer func() { s.db.tailGrew(s.tail.bytes() - before) }()
	scratch := unpackBuffers.Get().(*[]byte)
	defer unpackBuffers.Put(scratch)
	for _, b := range batches {
		records, err := b.Records(*scratch, maxBatchBytes)
		if err != nil {
			return err
		}
		if b.Codec() != batch.None {
			*scratch = records.Body()
		}
		// Compaction may have taken the delete before a replayed row, which then only seems to be its key's first.
		if err := s.tail.putAll(&records, from, live || !s.onDisk); err != nil {
			return err
		}
	}
	s.position = to
	return s.db.Err()
}

var unpackBuffers = sync.Pool{New: func() any { return new([]byte) }}

// View runs read while the store takes no rows, so that it sees whole epochs.
func (s *Store) View(read func() error) error {
	s.views.RLock()
	defer s.views.RUnlock()
	return read()
}

// tails returns the rows in memory, newest first. The caller holds mu.
func (s *Store) tails() []*tail {
	if s.frozen == nil {
		return []*tail{s.tail}
	}
	return []*tail{s.tail, s.frozen}
}

// locate returns a key's row if that is in memory, and otherwise whether the disk may have it.
func (s *Store) locate(key []byte) (row []byte, onDisk, filtered bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, t := range [...]*tail{s.tail, s.frozen} {
		if t == nil {
			break
		}
		if r, _ := t.rows.Find(key); r != nil {
			return t.row(r), false, true // only apply changes it, which this cache's own goroutine calls, or View holds off
		}
	}
	return nil, s.onDisk && s.filter.mayHave(key), s.filter != nil
}

// mayHave is a quick test, which is false for most keys without a row.
func (s *Store) mayHave(key []byte) bool {
	row, onDisk, _ := s.locate(key)
	return row != nil || onDisk
}

// get calls use with the row under key, if there is one. use must not keep it.
func (s *Store) get(key []byte, use func(row []byte) error) error {
	row, onDisk, filtered := s.locate(key)
	switch {
	case row != nil:
		return use(row)
	case !onDisk:
		return nil
	}
	row, err := s.db.disk.get(s.prefix.row(nil, key))
	if row != nil {
		return use(row)
	}
	if !filtered {
		s.misses.Add(1)
	}
	return err
}

// due returns the first wake times of a space in order, starting at from, and where to go on. Some may be stale.
func (s *Store) due(space Space, from dueKey) (keys []dueKey, next dueKey, err error) {
	limit := readAhead
	compare := func(a, b dueKey) int { return cmp.Or(cmp.Compare(a.wake, b.wake), strings.Compare(a.key, b.key)) }
	next = dueKey{wake: Never}
	trim := func() {
		slices.SortFunc(keys, compare)
		if keys = slices.Compact(keys); len(keys) > limit {
			keys, next = keys[:limit], keys[limit]
		}
	}
	add := func(wake int64, key []byte) {
		if wake < from.wake || wake > next.wake {
			return
		}
		if k := (dueKey{wake, string(key)}); compare(k, from) >= 0 && compare(k, next) < 0 {
			if keys = append(keys, k); len(keys) > 2*limit {
				trim()
			}
		}
	}

	// Memory is read first: a checkpoint moves rows from there to the disk.
	s.mu.RLock()
	for _, t := range s.tails() { // enough to repay reading them all
		limit += t.rows.Len() / 8
	}
	for _, t := range s.tails() {
		for id, r := range t.rows.All() {
			if key := t.rows.Key(id); r.length > 0 && Space(key[0]) == space {
				if h, _, err := parseRow(t.row(r)); err == nil {
					add(h.wake, key[1:])
				}
			}
		}
	}
	onDisk := s.onDisk
	s.mu.RUnlock()
	if onDisk {
		index, read := s.prefix.wakeIndex(nil, space), 0
		err = s.db.disk.scan(index, s.prefix.wake(nil, space, from.wake, []byte(from.key)), func(key, _ []byte) bool {
			rest := key[len(index):]
			add(int64(binary.BigEndian.Uint64(rest)^1<<63), rest[8:])
			read++
			return read <= limit
		})
	}
	trim()
	return keys, next, err
}
