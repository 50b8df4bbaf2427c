package store

import (
	"cmp"
	"errors"
	"time"

	"github.com/millrace-io/millrace/broker/internal/disk"
	"github.com/millrace-io/millrace/broker/internal/journal"
)

const checkpointRetryDelay = 250 * time.Millisecond

// A checkpoint is the state at the start of a generation, on its way to the disk. Until it is there, the generation
// before is needed, so the journal cannot rotate again.
type checkpoint struct {
	snapshot  []byte
	ticket    journal.Ticket
	saveFiles func() error
	attempted chan struct{} // closed after the first attempt
	err       error         // of the last attempt; guarded by Store.mu
}

// Checkpoint asks for a checkpoint, and does not wait for it.
func (s *Store) Checkpoint() {
	select {
	case s.due <- struct{}{}:
	default:
	}
}

func (s *Store) checkpoints() {
	defer close(s.stopped)
	var retry <-chan time.Time
	if s.pending != nil {
		retry = time.After(0)
	}
	for failing := false; ; {
		select {
		case <-s.closing:
			for range 2 { // one may have been left half done
				if err := s.checkpoint(); err != nil {
					s.logger.Warn("closing without a checkpoint", "error", err)
					break
				}
			}
			return
		case <-s.due:
			if failing {
				continue
			}
		case <-retry:
		}
		err := s.checkpoint()
		if err != nil && !failing && s.journal.Status().Err == nil {
			s.logger.Error("cannot write a checkpoint; trying again", "error", err)
		}
		if failing = err != nil; failing {
			retry = time.After(checkpointRetryDelay)
		}
	}
}

func (s *Store) capture(generation int64, ticket journal.Ticket) *checkpoint {
	return &checkpoint{snapshot: s.encodeSnapshot(generation), ticket: ticket, saveFiles: s.unsaved(), attempted: make(chan struct{})}
}

func (s *Store) checkpoint() error {
	s.mu.Lock()
	status := s.journal.Status()
	if s.pending == nil && status.Bytes > 0 && status.Err == nil {
		s.pending = s.capture(s.journal.Rotate(), status.Last)
	}
	c := s.pending
	s.mu.Unlock()
	if c == nil {
		return nil
	}
	select {
	case <-s.due: // asked for by the generation that has just ended
	default:
	}

	err := cmp.Or(status.Err, s.Wait(c.ticket))
	if err == nil {
		err = c.saveFiles()
	}
	if err == nil {
		err = s.writeSnapshot(c.snapshot)
	}
	if errors.Is(err, disk.ErrSync) {
		s.journal.Stop(err)
		s.fail(err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if c.err == nil {
		close(c.attempted)
	}
	if c.err = err; err == nil {
		s.pending = nil
	}
	return err
}
