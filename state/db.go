package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// checkpointAge bounds how long a change waits in memory.
	checkpointAge = 30 * time.Second
	// Writing a row costs many times as much as replaying one. So stores are written out when that is cheap, at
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
	stores  map[string]*Store

	poke chan struct{}
	stop context.CancelFunc
	done chan struct{}
}

// Open returns the DB in dir, which the caller must have locked against other processes. Rows that are not on disk yet
// take about tailBytes at most. With an empty dir everything stays in memory.
func Open(dir string, tailBytes int64, logger *slog.Logger) (*DB, error) {
	ctx, stop := context.WithCancel(context.Background())
	db := &DB{
		tailLimit: tailBytes, stores: map[string]*Store{},
		poke: make(chan struct{}, 1), stop: stop, done: make(chan struct{}),
	}
	db.disk.dir, db.disk.merged, db.disk.failed = dir, sync.NewCond(&db.disk.changing), db.fail
	if err := db.openDisk(logger); err != nil {
		stop()
		return nil, err
	}
	go db.tend(ctx)
	return db, nil
}

func (db *DB) openDisk(logger *slog.Logger) error {
	if db.disk.dir == "" {
		return nil
	}
	err := db.disk.open()
	if err == nil {
		db.disk.changing.Lock()
		defer db.disk.changing.Unlock()
		db.disk.startMerges()
		return nil
	}
	logger.Warn("local state cannot be opened, and is rebuilt from the changelogs", "dir", db.disk.dir, "cause", err)
	return errors.Join(db.disk.release(), os.RemoveAll(db.disk.dir))
}

// Store returns a partition's store, as far as the disk has it.
func (db *DB) Store(name string, partition int32) *Store {
	name = fmt.Sprintf("%s/%d", name, partition)
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.stores[name] == nil {
		saved, onDisk := db.disk.saved(name)
		if !onDisk {
			saved.Prefix = storePrefix(db.disk.newID())
		}
		db.stores[name] = &Store{
			db: db, name: name, prefix: saved.Prefix, position: saved.Position, onDisk: onDisk,
			tail: &tail{}, saved: time.Now(), wakesFrom: map[Space]int64{},
		}
	}
	return db.stores[name]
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
		if err := s.db.disk.drop(s.name); err != nil {
			return err
		}
		s.prefix = storePrefix(s.db.disk.newID())
		clear(s.wakesFrom)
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
		db.fail(err)
	}
	return db.Err()
}

func (db *DB) fail(err error) {
	err = fmt.Errorf("checkpoint state in %s: %w; nothing committed is lost: make room or mend the disk, and start again", db.disk.dir, err)
	db.failure.CompareAndSwap(nil, &err)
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
	db.disk.stopMerging()
	return errors.Join(db.Checkpoint(), db.disk.release())
}
