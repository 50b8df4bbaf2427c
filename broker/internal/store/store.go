// Package store keeps the broker's state durable: a snapshot, and the journal of changes since.
//
// Every change happens inside [Store.Update], one at a time, through a function made by [Define], which both applies an
// entry and journals it; recovery applies the same entries again. Memory is therefore ahead of the disk, and a reply
// must wait for its ticket.
package store

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/broker/internal/disk"
	"github.com/millrace-io/millrace/broker/internal/journal"
)

// A Kind tells entries apart. The numbers are part of the file format.
type Kind int8

const (
	PutTopic Kind = iota + 1
	DeleteTopic
	AppendBatch
	CloseSegment
	TrimLog
	ReplaceSegments
	PutMembership
	CommitOffsets
	SettleOffsets
	DeleteOffsets
	DeleteGroup
	TakeProducerID
	PutTransaction
	Enrol
	DeleteTransaction
)

// A Store's parts are added before Open.
type Store struct {
	dir     disk.FS
	logger  *slog.Logger
	journal *journal.Journal
	id      identity
	parts   []func(*codec.Coder)
	replays map[Kind]func(*codec.Coder)
	unsaved func() (save func() error)
	fail    func(error)

	checkpointBytes int64

	mu      sync.Mutex
	entries codec.Coder
	change  journal.Change
	closed  bool
	pending *checkpoint
	space   space

	due, closing, stopped chan struct{} // of the goroutine that takes checkpoints
}

// New returns a store that takes a checkpoint after so many bytes of journal, and calls fail when the disk can no longer
// be trusted.
func New(dir disk.FS, checkpointBytes int64, logger *slog.Logger, fail func(error)) *Store {
	return &Store{
		dir: dir, logger: logger, fail: fail, checkpointBytes: checkpointBytes,
		replays: map[Kind]func(*codec.Coder){},
		due:     make(chan struct{}, 1), closing: make(chan struct{}), stopped: make(chan struct{}),
	}
}

// AddPart adds state to the snapshot. Parts are coded in the order of these calls.
func (s *Store) AddPart(code func(*codec.Coder)) { s.parts = append(s.parts, code) }

// OnCheckpoint sets what is called as a snapshot is taken. The function that it returns runs outside Update, again if
// it fails, and makes durable the files that the snapshot describes.
func (s *Store) OnCheckpoint(unsaved func() (save func() error)) { s.unsaved = unsaved }

// Define returns a function, to be called inside Update, that journals an entry and applies it.
func Define[E any](s *Store, kind Kind, code func(*E, *codec.Coder), apply func(*E)) func(*E) {
	s.replays[kind] = func(c *codec.Coder) {
		var entry E
		if code(&entry, c); c.Err() == nil {
			apply(&entry)
		}
	}
	return func(entry *E) {
		codec.Int(&s.entries, &kind)
		code(entry, &s.entries)
		apply(entry)
	}
}

// Open loads the snapshot and replays the journal, or sets up an empty folder.
func (s *Store) Open() error {
	generation, err := s.loadSnapshot()
	if err != nil {
		return err
	}
	s.journal, err = journal.Open(s.dir, generation, s.id.salt(), s.replay, func() { s.pending = s.capture(generation+1, 0) })
	if err != nil {
		return err
	}
	go s.checkpoints()
	return nil
}

func (s *Store) replay(entries []byte) error {
	c := codec.Reader(entries)
	for len(c.Data) > 0 {
		var kind Kind
		if codec.Int(c, &kind); s.replays[kind] == nil {
			return fmt.Errorf("entry of unknown kind %d", kind)
		}
		s.replays[kind](c)
	}
	return c.Err()
}

// Replaying reports whether entries come from recovery, which touches no file.
func (s *Store) Replaying() bool { return s.journal == nil }

// ClusterID never changes for a folder.
func (s *Store) ClusterID() [16]byte { return s.id.cluster }

// Update runs change alone; its entries become durable together. The caller must Wait for the ticket, which also
// covers all that change has read. Once the store is closed, change is not run and the ticket is never honoured.
func (s *Store) Update(change func()) journal.Ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.update(change)
}

func (s *Store) update(change func()) journal.Ticket {
	if s.closed {
		return 1<<63 - 1
	}
	change()
	s.change.Entries = s.entries.Data
	ticket := s.journal.Append(s.change)
	if len(s.entries.Data) > 0 && s.journal.Status().Bytes >= s.checkpointBytes {
		s.Checkpoint()
	}
	clear(s.change.Before)
	clear(s.change.After)
	s.entries.Data, s.change.Before, s.change.After = s.entries.Data[:0], s.change.Before[:0], s.change.After[:0]
	return ticket
}

// Wait returns once the ticket is durable. An error means that the broker is stopping.
func (s *Store) Wait(ticket journal.Ticket) error {
	err := s.journal.Wait(ticket)
	if err != nil && !errors.Is(err, journal.ErrClosed) {
		s.fail(err)
	}
	return err
}

// Commit is Update, then Wait.
func (s *Store) Commit(change func()) error { return s.Wait(s.Update(change)) }

// Before has sync run before this update's entries are written.
func (s *Store) Before(sync func() error) { s.change.Before = append(s.change.Before, sync) }

// After has publish run once this update is durable: at once during recovery.
func (s *Store) After(publish func()) {
	if s.Replaying() {
		publish()
	} else {
		s.change.After = append(s.change.After, publish)
	}
}

// AwaitUnlessFull waits for work to be done. If it is held up by a disk that has no room, the journal is stopped, which
// fails that work and loses nothing acknowledged.
func (s *Store) AwaitUnlessFull(done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(checkpointRetryDelay):
			if s.journal.Status().Full != nil {
				s.journal.Stop(journal.ErrClosed)
			}
		}
	}
}

// Close leaves a last snapshot if it can. The journal has everything if it cannot.
func (s *Store) Close() error {
	close(s.closing)
	s.AwaitUnlessFull(s.stopped)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return s.journal.Close()
}
