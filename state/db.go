package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// checkpointAge bounds how long a change waits in memory.
	checkpointAge = 30 * time.Second
	// Writing a row costs about thirty times as much as replaying one. So stores are written out when that is cheap, at
	// replayRatio records for each row and minReplay in all, or when a restart would replay maxReplay: half a second.
	replayRatio, minReplay, maxReplay = 64, 500_000, 6_000_000
)

// A DB holds the stores of a process, and checkpoints them in the background.
type DB struct {
	disk      disk
	tailLimit int64
	tailBytes atomic.Int64
	failure   atomic.Pointer[error]

	writing sync.Mutex // held for every change to the disk
	mu      sync.Mutex
	stores  map[storePrefix]*Store

	poke chan struct{}
	stop context.CancelFunc
	done chan struct{}
}

// Open returns the DB in dir, which the caller must have locked against other processes. Rows that are not on disk yet
// take about tailBytes at most. With an empty dir everything stays in memory.
func Open(dir string, tailBytes int64, logger *slog.Logger) (*DB, error) {
	ctx, stop := context.WithCancel(context.Background())
	db := &DB{
		disk: disk{dir: dir, logger: logger}, tailLimit: tailBytes, stores: map[storePrefix]*Store{},
		poke: make(chan struct{}, 1), stop: stop, done: make(chan struct{}),
	}
	if err := db.disk.openExisting(); err != nil {
		stop()
		return nil, err
	}
	go db.tend(ctx)
	return db, nil
}

// Store returns a partition's store, as far as the disk has it.
func (db *DB) Store(name string, partition int32) (*Store, error) {
	prefix := prefixOf(name, partition)
	db.mu.Lock()
	s := db.stores[prefix]
	db.mu.Unlock()
	if s != nil {
		return s, nil
	}
	s = &Store{db: db, prefix: prefix, tail: &tail{}, saved: time.Now()}
	valid := false
	err := errors.Join(
		db.disk.get(prefix.checkpoint(), func(data []byte) error { s.position, valid = parsePosition(data); return nil }),
		db.disk.scan(prefix[:], prefix[:], func([]byte) bool { s.onDisk = true; return false }),
	)
	if err == nil && !valid {
		err = s.Wipe()
	}
	if err != nil {
		return nil, fmt.Errorf("open store %s of partition %d: %w", name, partition, err)
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.stores[prefix] == nil {
		db.stores[prefix] = s
	}
	return db.stores[prefix], nil
}

// Wipe empties the store. It must have no cache in use.
func (s *Store) Wipe() error {
	if s.Empty() { // without waiting for a checkpoint
		s.mu.Lock()
		defer s.mu.Unlock()
		s.position = Position{}
		return nil
	}
	s.db.writing.Lock()
	defer s.db.writing.Unlock()
	s.views.Lock()
	defer s.views.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.onDisk {
		// The checkpoint goes first: rows without one are wiped when next opened.
		err := s.db.disk.write(func(w *diskWriter) error { w.delete(s.prefix.checkpoint()); return nil })
		if err == nil {
			err = s.db.disk.drop(s.prefix[:])
		}
		if err != nil {
			return err
		}
	}
	s.db.tailGrew(-s.tail.bytes())
	s.tail, s.position, s.onDisk = &tail{}, Position{}, false
	return nil
}

// Err returns why checkpoints have stopped, if they have.
func (db *DB) Err() error {
	if err := db.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Crowded reports whether checkpoints are behind, so that stores should take no more rows for now.
func (db *DB) Crowded() bool {
	return db.disk.dir != "" && db.tailBytes.Load() > db.tailLimit && db.Err() == nil
}

func (db *DB) tailGrew(bytes int) {
	if db.tailBytes.Add(int64(bytes)); db.pressed() {
		select {
		case db.poke <- struct{}{}:
		default:
		}
	}
}

// pressed starts checkpoints early enough that work can go on during them.
func (db *DB) pressed() bool { return db.tailBytes.Load() > db.tailLimit*3/4 }

func (db *DB) tend(ctx context.Context) {
	defer close(db.done)
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for db.disk.dir != "" && db.Err() == nil {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-db.poke:
		}
		for _, s := range db.all() {
			_ = s.refilter() // whoever reads the rows meets the same damage
		}
		_ = db.save(db.overdue) // Err keeps the failure
		for db.pressed() && ctx.Err() == nil && db.save(db.largest) == nil {
		}
	}
}

func (db *DB) all() []*Store {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Collect(maps.Values(db.stores))
}

// save checkpoints the stores that choose picks from those with changes.
func (db *DB) save(choose func([]*Store) []*Store) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	if db.disk.dir == "" || db.Err() != nil {
		return db.Err()
	}
	stores := slices.DeleteFunc(db.all(), func(s *Store) bool { return s.backlog().applied == 0 })
	if err := db.checkpoint(choose(stores)); err != nil {
		err = fmt.Errorf("checkpoint state in %s: %w; nothing committed is lost: make room or mend the disk, and start again", db.disk.dir, err)
		db.failure.Store(&err)
	}
	return db.Err()
}

type backlog struct {
	applied, rows, bytes int
	age                  time.Duration
}

func (s *Store) backlog() backlog {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return backlog{s.tail.applied, s.tail.rows.Len(), s.tail.bytes(), time.Since(s.saved)}
}

func (db *DB) overdue(stores []*Store) []*Store {
	n := max(len(stores), 1)
	return slices.DeleteFunc(stores, func(s *Store) bool {
		b := s.backlog()
		return b.age < checkpointAge && b.applied < min(max(replayRatio*b.rows, minReplay/n), maxReplay/n)
	})
}

// largest picks a quarter of the limit's worth, so that memory comes back in steps.
func (db *DB) largest(stores []*Store) []*Store {
	sizes := map[*Store]int{}
	for _, s := range stores {
		sizes[s] = s.backlog().bytes
	}
	slices.SortFunc(stores, func(a, b *Store) int { return sizes[b] - sizes[a] })
	total := 0
	for i, s := range stores {
		if total += sizes[s]; int64(total) >= db.tailLimit/4 {
			return stores[:i+1]
		}
	}
	return stores
}

// Checkpoint writes every store to disk now.
func (db *DB) Checkpoint() error {
	return db.save(func(stores []*Store) []*Store { return stores })
}

// Close checkpoints every store and closes the DB.
func (db *DB) Close() error {
	db.stop()
	<-db.done
	return errors.Join(db.Checkpoint(), db.disk.close())
}
