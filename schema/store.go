package schema

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/encoding/json"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/millrace-io/millrace/internal/kafka"
)

const (
	// maxRecordBytes keeps a record below the size that a broker takes by default.
	maxRecordBytes = 1_000_000
	// staleAfter is how long a read waits for the broker before it answers from memory.
	staleAfter = 2 * time.Second
)

var (
	errClosed    = errors.New("the registry is closed")
	errOvertaken = errors.New("another registry wrote first")
)

// A log holds the registry's records.
type log interface {
	// fetch returns some of the committed records from an offset on, the offset to go on from, and the offset below
	// which all is committed or aborted. With wait it may wait a moment for records.
	fetch(ctx context.Context, from int64, wait bool) (records []*kgo.Record, next, stable int64, err error)
	// append adds all of the records or none, and sets their offsets. It commits only if confirm, called once the
	// offsets are known, agrees. After any other error the records may or may not have been added.
	append(ctx context.Context, records []*kgo.Record, confirm func() error) error
	close()
}

// A store keeps a state in step with a log.
//
// A writer plans on what it has read, appends in a transaction, and then reads up to its own records. If anyone else's
// come first it aborts and plans again. So every committed write was planned on all that precedes it in the log.
type store struct {
	log    log
	logger *slog.Logger
	closed context.Context
	stop   context.CancelCauseFunc

	writing  *semaphore.Weighted
	fetching *semaphore.Weighted // guards next
	next     int64
	started  atomic.Int64 // how many catch-ups have begun
	finished int64        // the number of the last one to succeed; guarded by fetching
	stale    atomic.Bool  // reads are being answered from memory

	mu       sync.RWMutex
	state    *state
	revision int64 // how many records the state holds the fold of
}

// A plan gives the reply to a write, and the changes that make it true. It may be called more than once.
type plan func(*state) (any, []change, error)

// A draft is a plan's outcome on one revision of the state.
type draft struct {
	store    *store
	plan     plan
	revision int64
	reply    any
	changes  []change
	err      error
}

// update is a query that plans again if the state has changed.
func (d *draft) update(st *state) (any, error) {
	if d.revision != d.store.revision {
		d.revision = d.store.revision
		d.reply, d.changes, d.err = d.plan(st)
	}
	return d.reply, d.err
}

func newStore(log log, logger *slog.Logger) *store {
	s := &store{log: log, logger: logger, state: newState(), writing: semaphore.NewWeighted(1), fetching: semaphore.NewWeighted(1)}
	s.closed, s.stop = context.WithCancelCause(context.Background())
	return s
}

func (s *store) close() {
	s.stop(errClosed)
	_ = s.writing.Acquire(context.Background(), 1) // which has no end to fail by
	defer s.writing.Release(1)
	s.log.close()
}

// untilClosed returns a context that also ends when the store is closed.
func (s *store) untilClosed(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	if s.closed.Err() != nil {
		cancel(errClosed)
	}
	unhook := context.AfterFunc(s.closed, func() { cancel(errClosed) })
	return ctx, func() { unhook(); cancel(nil) }
}

// peek queries the state as it is.
func (s *store) peek(query func(*state) (any, error)) (any, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return query(s.state)
}

// read queries the state after catching up. Without the broker it still gives what it has, but never says that
// something does not exist: a consumer would take its record for a bad one.
func (s *store) read(ctx context.Context, query func(*state) (any, error)) (any, error) {
	ctx, done := s.untilClosed(ctx)
	defer done()
	brief, cancel := context.WithTimeout(ctx, staleAfter)
	defer cancel()
	behind := s.catchUp(brief)
	if ctx.Err() == nil && !s.stale.Swap(behind != nil) && behind != nil {
		s.logger.Warn("the schema registry cannot read its topic, and answers from memory", "error", behind)
	}
	reply, err := s.peek(query)
	if err != nil && behind != nil {
		return nil, behind
	}
	return reply, err
}

// catchUp reads all that was committed before it was called. Callers that wait together share a fetch.
func (s *store) catchUp(ctx context.Context) error {
	before := s.started.Load()
	if err := s.fetching.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.fetching.Release(1)
	if s.finished > before {
		return nil
	}
	number := s.started.Add(1)
	stable, err := s.fetch(ctx, false)
	if err == nil {
		err = s.fetchTo(ctx, stable)
	}
	if err == nil {
		s.finished = number
	}
	return err
}

// readTo reads all that precedes an offset.
func (s *store) readTo(ctx context.Context, offset int64) error {
	if err := s.fetching.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.fetching.Release(1)
	return s.fetchTo(ctx, offset)
}

func (s *store) fetchTo(ctx context.Context, offset int64) error {
	for s.next < offset {
		if _, err := s.fetch(ctx, true); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) fetch(ctx context.Context, wait bool) (stable int64, err error) {
	records, next, stable, err := s.log.fetch(ctx, s.next, wait)
	if err != nil || len(records) == 0 {
		s.next = max(s.next, next)
		return stable, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range records {
		if err := s.state.apply(r.Key, r.Value); errors.Is(err, errNewerFormat) {
			s.next = r.Offset
			return 0, err
		} else if err != nil { // a stray record must not take every schema out of service
			s.logger.Error("the schema registry passes over a record of its topic", "offset", r.Offset, "error", err)
		}
		s.revision++
	}
	s.next = next
	return stable, nil
}

func (s *store) write(ctx context.Context, p plan) (any, error) {
	ctx, done := s.untilClosed(ctx)
	defer done()
	// Producers register the same schema at each start. That takes no turn at writing, and works without the broker.
	d := &draft{store: s, plan: p, revision: -1}
	reply, err := s.read(ctx, d.update)
	if err != nil || len(d.changes) == 0 {
		return reply, err
	}
	if err := s.writing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.writing.Release(1)
	var backoff kafka.Backoff
	for {
		reply, err := s.attempt(ctx, d)
		if _, refused := errors.AsType[*apiError](err); err == nil || refused {
			return reply, err
		}
		if hopeless(err) || backoff.Wait(ctx) != nil {
			s.logger.Warn("the schema registry cannot write to its topic", "error", err)
			return nil, errors.Join(err, ctx.Err())
		}
	}
}

func hopeless(err error) bool {
	return errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.TransactionalIDAuthorizationFailed) ||
		errors.Is(err, kerr.ClusterAuthorizationFailed)
}

func (s *store) attempt(ctx context.Context, d *draft) (any, error) {
	if err := s.catchUp(ctx); err != nil {
		return nil, err
	}
	reply, err := s.peek(d.update)
	if err != nil || len(d.changes) == 0 {
		return reply, err
	}
	records, err := encode(d.changes)
	if err != nil {
		return nil, err
	}
	err = s.log.append(ctx, records, func() error {
		if err := s.readTo(ctx, records[0].Offset); err != nil {
			return err
		}
		s.mu.RLock()
		defer s.mu.RUnlock()
		if s.revision != d.revision {
			return errOvertaken
		}
		return nil
	})
	if errors.Is(err, kerr.MessageTooLarge) {
		return nil, refuse(codeTooLarge, "The schema is too large for the broker; split it with references.")
	} else if err != nil {
		return nil, err
	}
	return reply, s.readTo(ctx, records[len(records)-1].Offset+1)
}

func encode(changes []change) ([]*kgo.Record, error) {
	records := make([]*kgo.Record, len(changes))
	for i, c := range changes {
		r := &kgo.Record{}
		var err error
		if r.Key, err = json.Append(nil, c.key, 0); err == nil && c.value != nil {
			r.Value, err = json.Append(nil, c.value, json.SortMapKeys)
		}
		if err != nil {
			return nil, fmt.Errorf("encode a record: %w", err)
		}
		if len(r.Key)+len(r.Value) > maxRecordBytes {
			return nil, refuse(codeTooLarge, "The schema takes more than %d bytes; split it with references.", maxRecordBytes)
		}
		records[i] = r
	}
	return records, nil
}

// A memoryLog is the log of a registry with no broker.
type memoryLog struct {
	mu      sync.Mutex
	records []*kgo.Record
}

func (l *memoryLog) fetch(_ context.Context, from int64, _ bool) ([]*kgo.Record, int64, int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	end := int64(len(l.records))
	return l.records[from:], end, end, nil
}

// append needs no confirmation, as there is no other writer.
func (l *memoryLog) append(_ context.Context, records []*kgo.Record, _ func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range records {
		r.Offset = int64(len(l.records))
		l.records = append(l.records, r)
	}
	return nil
}

func (*memoryLog) close() {}
