// Package runner runs a plan's tasks on a Kafka-protocol cluster: it joins the group, fetches, restores and commits.
//
// franz-go carries the requests, but record batches go to and from tasks as bytes, past its record-at-a-time producer
// and consumer. That halves the work for a record, and lets compression run on every core.
//
// A session is one membership of the group with one producer. Every fault but a fatal one ends it as a crash would,
// and the next starts from what the broker says was committed. Only the stores, which hold nothing else, live on.
package runner

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/task"
)

// Config is streams.Config with its defaults filled in.
type Config struct {
	App                 string
	Cluster             kafka.Cluster
	StateDir, Instance  string
	Registry            *serde.Registry
	Logger              *slog.Logger
	Partitions          int32
	Replicas            int16
	MemoryBytes         int64
	Standbys            int
	SessionTimeout      time.Duration
	Drain, CloseWindows bool
}

// Identity names a copy of a program by its host and its state folder's path, so that the name survives a lost disk.
func Identity(app, stateDir string) string {
	host, _ := os.Hostname() // an empty one still gives a stable name
	if abs, err := filepath.Abs(stateDir); err == nil {
		stateDir = abs
	}
	sum := sha256.Sum256([]byte(host + "\x00" + stateDir))
	return fmt.Sprintf("%s-%x", app, sum[:8])
}

// A Runner runs a plan once.
type Runner struct {
	Config
	plan    *plan.Plan
	stored  *manifest.Plan
	started time.Time
	db      *state.DB
	tally   *tally
	session atomic.Pointer[session]
	peers   atomic.Pointer[Peers]
	reading sync.RWMutex // held by queries, so that db stays open

	inputIDs  map[string][16]byte // as first seen
	drainEnds map[partition]int64
	// unsentLimit is the budget for unsent output, or less while transactions are slow.
	unsentLimit atomic.Int64
}

type partition struct {
	topic string
	index int32
}

func (p partition) String() string { return fmt.Sprintf("topic %s, partition %d", p.topic, p.index) }

// New returns a runner that has not started.
func New(p *plan.Plan, config Config) *Runner {
	return &Runner{Config: config, plan: p, stored: p.Stored(), inputIDs: map[string][16]byte{}, tally: newTally(p)}
}

// Run works until ctx ends, a drain is done or a fault is fatal. Only the last is an error.
func (r *Runner) Run(ctx context.Context) (err error) {
	r.started = time.Now()
	r.unsentLimit.Store(newBudget(r.MemoryBytes).unsent)
	defer r.tally.flushLog(r.Logger)
	dir := filepath.Join(r.StateDir, r.App)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("make the state folder: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return fmt.Errorf("lock the state folder: %w", err)
	} else if !locked {
		return fmt.Errorf("another process runs %s with the state folder %s; stop it, or give this one a folder of its own", r.App, r.StateDir)
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()

	for dir = filepath.Join(dir, "stores"); ; {
		if r.db, err = state.Open(dir, newBudget(r.MemoryBytes).tails, r.Logger); err != nil {
			return err
		}
		err = r.runSessions(ctx)
		if errors.Is(err, errStuck) {
			return err // its task may still use the stores
		}
		err = r.withWayOn(err)
		r.reading.Lock()
		closeErr := r.db.Close()
		r.reading.Unlock()
		if !errors.Is(err, state.ErrDamaged) {
			return cmp.Or(err, closeErr)
		}
		r.Logger.Warn("local state is damaged, and is rebuilt from the changelogs", "dir", dir, "cause", err)
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
}

func (r *Runner) runSessions(ctx context.Context) error {
	var backoff kafka.Backoff
	for {
		commits := r.tally.commits.Load()
		err := r.runSession(ctx)
		if err == nil || isFatal(err) {
			return err
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // what was not committed is done again by the next run
		}
		r.tally.recoveries.Add(1)
		r.Logger.Warn("work was interrupted, and goes on from the last commit", "brokers", r.Cluster.String(), "cause", err)
		if r.tally.commits.Load() > commits {
			backoff.Reset()
		}
		if backoff.Wait(ctx) != nil {
			return nil //nolint:nilerr // the caller asked to stop
		}
	}
}

// fatal marks an error that starting over would meet again.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

func stop(format string, args ...any) error { return fatal{fmt.Errorf(format, args...)} }

// errStuck means that user code did not return when its task had to stop.
var errStuck = errors.New("a step does not return")

// recoverable are the codes that Kafka calls final, but that a new session gets past. The fencing ones are also how a
// transaction's timeout shows, so none proves that there is a rival.
var recoverable = []error{
	kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.ProducerFenced, kerr.InvalidProducerEpoch,
	kerr.InvalidTxnState, kerr.TransactionAbortable, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID,
	kerr.InvalidProducerIDMapping, kerr.UnknownServerError, kerr.ConcurrentTransactions, kerr.TransactionCoordinatorFenced,
	kerr.GroupIDNotFound, kerr.RebootstrapRequired, kerr.DuplicateSequenceNumber, kerr.StaleMemberEpoch,
}

func isFatal(err error) bool {
	if errors.As(err, new(fatal)) || errors.As(err, new(*task.Failure)) || errors.Is(err, state.ErrDamaged) {
		return true
	}
	for _, code := range recoverable {
		if errors.Is(err, code) {
			return false
		}
	}
	var code *kerr.Error
	return errors.As(err, &code) && !code.Retriable
}

// passing reports whether the same request may succeed if it is sent again.
func passing(err error) bool {
	var code *kerr.Error
	if errors.As(err, &code) {
		return code.Retriable || errors.Is(code, kerr.ConcurrentTransactions)
	}
	return !isFatal(err)
}

// persist calls try until it succeeds, fails for good, or ctx ends.
func persist(ctx context.Context, try func() error) error {
	for pause := 500 * time.Microsecond; ; pause = min(pause+pause/4, 250*time.Millisecond) {
		err := try()
		if err == nil || !passing(err) {
			return err
		}
		if kafka.Sleep(ctx, pause) != nil {
			return err
		}
	}
}

// signal wakes the one goroutine that waits on it, or makes its next wait return.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
