package store

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker/internal/journal"
	"github.com/millrace-io/millrace/broker/internal/refusal"
)

const (
	maxQueuedBytes = 4 << 20
	// Records leave this much of the disk, or a sixteenth of a small one, to commits, deletions and checkpoints.
	maxReserveBytes = 256 << 20
	spaceCheckEvery = 100 * time.Millisecond
)

// space is what was last seen of the disk, less what has been admitted since.
type space struct {
	bytes    int64
	seen     time.Time
	refusing bool
}

// Admit is called, outside Update, before n bytes of records are added. It holds a producer back while a checkpoint is
// behind, and refuses it while the disk is full.
func (s *Store) Admit(n int) error {
	status := s.journal.Status()
	if status.Full != nil {
		s.journal.Probe()
		status = s.journal.Status()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err := status.Full
	if c := s.pending; err == nil && c != nil && status.Bytes > s.checkpointBytes*3/2 {
		s.mu.Unlock()
		<-c.attempted
		s.mu.Lock()
		err = c.err
	}
	if err == nil {
		err = s.takeSpace(int64(n))
	}
	if err != nil {
		return s.Refuse(err)
	}
	return nil
}

// UpdateInTurn is Update for records that were admitted. It first waits for a journal that is behind, and looks again
// under the lock, as a crowd of producers wakes from one sync.
func (s *Store) UpdateInTurn(change func()) journal.Ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		status := s.journal.Status()
		if status.QueuedBytes <= maxQueuedBytes || status.Full != nil || status.Err != nil {
			return s.update(change)
		}
		s.mu.Unlock()
		_ = s.Wait(status.Last) // the caller's own Wait fails likewise
		s.mu.Lock()
	}
}

func (s *Store) takeSpace(n int64) error {
	if s.space.bytes < n || time.Since(s.space.seen) > spaceCheckEvery {
		free, total, err := s.dir.Space()
		if err != nil || total == 0 { // a volume that does not say: a write will
			free = maxReserveBytes
		}
		s.space.bytes, s.space.seen = free-min(maxReserveBytes, total/16), time.Now()
		if s.space.bytes < n {
			return fmt.Errorf("the disk is full, with %d MiB left", free>>20)
		}
	}
	s.space.bytes -= n
	return nil
}

// Refuse is called inside Update when records cannot be stored. It returns what the producer is told.
func (s *Store) Refuse(cause error) error {
	if !s.space.refusing {
		s.space.refusing = true
		s.logger.Error("refusing writes; free some disk space, delete topics or lower their retention", "error", cause)
	}
	return refusal.New(kerr.KafkaStorageError, "the broker cannot write: %v; free some disk space, delete topics or lower their retention", cause)
}

// Accept is called inside Update when records have been stored.
func (s *Store) Accept() {
	if s.space.refusing {
		s.space.refusing = false
		s.logger.Info("taking writes again")
	}
}
