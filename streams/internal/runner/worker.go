package runner

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/task"
)

// Under a backlog, epochs double in length from the first to the longest.
const firstEpoch, longestEpoch = 25 * time.Millisecond, time.Second

// A worker is the goroutine of one task: it feeds it, decides when its epochs end, and keeps it within the budget.
type worker struct {
	s        *session
	id       plan.TaskID
	global   bool
	wake     signal
	cancel   context.CancelFunc // ends a takeover
	caughtUp chan struct{}      // closed once it has been
	done     chan struct{}

	// These are for the goroutine.
	task       *task.Task
	cursors    []*cursor
	pending    int // epochs that await their commit
	cacheBytes int
	epochLimit time.Duration
	epochStart time.Time // zero while there is nothing to commit
	sealedAt   time.Time

	toldPaces task.Paces // guarded by the session's pacing

	mu             sync.Mutex
	receipts       []receipt
	closing        []int      // steps that a drain wants closed
	paces          task.Paces // yet to be taken
	wantsPaces     bool
	retiring       bool
	replicas       []*replica
	restoreStarted time.Time
	running, quiet bool
	loaded         bool // its stores have held all their rows, so queries may read them
	positions      []int64
	times          task.Times
	interrupt      func()
}

func (s *session) startWorker(id plan.TaskID) *worker {
	ctx, cancel := context.WithCancel(s.ctx)
	w := &worker{
		s: s, id: id, global: s.env.Pieces[id.Piece].Global, wake: newSignal(), cancel: cancel,
		caughtUp: make(chan struct{}), done: make(chan struct{}), epochLimit: firstEpoch, interrupt: func() {},
	}
	s.starting.Add(1)
	s.budget.tasks.Add(1)
	s.spawn(func(sessionCtx context.Context) error {
		defer close(w.done)
		defer s.budget.tasks.Add(-1)
		start, err := w.takeOver(ctx)
		if s.starting.Add(-1); ctx.Err() != nil {
			return nil
		}
		if err == nil {
			err = w.run(sessionCtx, start)
		}
		if err != nil {
			s.fail(err) // before done says that the task was given up in order
		}
		return nil
	})
	return w
}

// retire asks the worker to commit what it has done and stop.
func (w *worker) retire() {
	w.cancel()
	w.tell(func() { w.retiring = true; w.interrupt() })
}

func (w *worker) acknowledge(r receipt) { w.tell(func() { w.receipts = append(w.receipts, r) }) }

func (w *worker) closeStep(node int) { w.tell(func() { w.closing = append(w.closing, node) }) }

func (w *worker) tell(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	w.quiet = false
	w.wake.raise()
}

func (w *worker) run(ctx context.Context, start task.Start) (err error) {
	ctx, cancel := context.WithCancel(ctx) // which ends the task's outside calls
	defer cancel()
	if w.task, err = task.New(ctx, w.s.env, start); err != nil {
		return err
	}
	for _, o := range start.Offsets {
		w.cursors = append(w.cursors, &cursor{
			partition: partition{o.Topic, o.Partition}, wake: w.wake, next: o.Next, leaderEpoch: o.LeaderEpoch, end: o.End, shared: len(start.Offsets) > 1,
			feeds: w.s.env.Pieces[w.id.Piece].Repartitions(),
		})
	}
	w.s.fetcher.open(w.cursors...)
	defer w.s.fetcher.close(w.cursors...)
	defer func() { w.s.budget.cacheBytes.Add(-int64(w.cacheBytes)) }()
	w.mu.Lock()
	w.running, w.interrupt, w.positions = true, w.task.Interrupt, make([]int64, len(w.cursors))
	w.mu.Unlock()
	defer context.AfterFunc(ctx, w.task.Interrupt)()

	alarm := time.NewTimer(time.Hour)
	defer alarm.Stop()
	for ctx.Err() == nil {
		retiring, err := w.takeMessages(ctx)
		wait := time.Hour
		switch {
		case err != nil:
		case !retiring:
			wait, err = w.work(ctx)
		case w.task.Dirty():
			err = w.seal(ctx)
		case w.pending == 0:
			return nil
		}
		if err != nil {
			return err
		}
		if wait > 0 {
			alarm.Reset(wait)
			select {
			case <-w.wake:
			case <-alarm.C:
			case <-ctx.Done():
			}
		}
	}
	return nil
}

func (w *worker) takeMessages(ctx context.Context) (retiring bool, err error) {
	w.mu.Lock()
	receipts, closing, paces, retiring := w.receipts, w.closing, w.paces, w.retiring
	w.receipts, w.closing, w.paces = nil, nil, nil
	w.mu.Unlock()
	if paces != nil {
		w.task.Pace(paces)
	}
	for _, node := range closing {
		w.task.CloseStep(node)
	}
	for _, r := range receipts {
		err := w.s.turns.take(ctx, func() error {
			return w.task.Committed(r.epochs, func(changelog string) ([16]byte, int64) {
				return w.s.catalog.get(changelog).ID, r.ends[partition{changelog, w.id.Partition}]
			})
		})
		if err != nil {
			return false, err
		}
		for _, e := range r.epochs {
			w.s.budget.unsentBytes.Add(-int64(e.Bytes))
		}
		w.pending -= len(r.epochs)
	}
	return retiring, nil
}

// work runs the task for a slice, and returns how long it may sleep if nothing wakes it.
func (w *worker) work(ctx context.Context) (wait time.Duration, err error) {
	b := w.s.budget
	if w.pending > 0 && (b.unsentBytes.Load() > w.s.unsentLimit.Load() || w.overBudget()) {
		return time.Hour, nil
	}
	if w.s.db.Crowded() {
		return crowdedPause, nil
	}
	var status task.Status
	if err := w.s.turns.take(ctx, func() (err error) { status, err = w.runSlice(); return err }); err != nil {
		return 0, err
	}
	w.s.fetcher.release(w.cursors, func(i int) (int, bool) {
		bytes, empty := w.task.Buffered(i)
		return bytes, empty && !status.More && len(w.cursors) > 1 && w.holdsInput()
	})
	w.fitCaches()

	now, dirty := time.Now(), w.task.Dirty()
	w.publish(status, dirty)
	wait = min(time.Hour, time.Duration(min(status.WakeAt, now.UnixMilli()+3_600_000)-now.UnixMilli())*time.Millisecond)
	if dirty {
		if w.epochStart.IsZero() {
			w.epochStart = now
		}
		sealIn := w.epochLimit - now.Sub(w.epochStart)
		if !status.More && !status.Behind { // while a commit is in flight, more epochs would only wait for it
			sealIn = min(sealIn, time.Duration(min(w.pending, 1))*time.Duration(w.s.committer.period.Load())/2-now.Sub(w.sealedAt))
		}
		if sealIn < shortestSleep || status.Full || w.overBudget() {
			return 0, w.seal(ctx)
		}
		wait = min(wait, sealIn)
	}
	if status.More {
		return 0, nil
	}
	return wait, nil
}

func (w *worker) runSlice() (task.Status, error) {
	err := w.s.fetcher.take(w.cursors, w.task.Feed)
	if errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, errDiverged) {
		err = stop("%w; records were deleted before they were read, or the topic was made again. "+
			"To go on without them, set the offsets of group %s", err, w.s.App)
	}
	if err != nil {
		return task.Status{}, err
	}
	slow := time.AfterFunc(firstEpoch, w.task.Interrupt) // so that slow steps do not hold up commits
	defer slow.Stop()
	return w.task.Run(time.Now().UnixMilli(), w.s.epochBytes())
}

func (w *worker) holdsInput() bool {
	for i := range w.cursors {
		if _, empty := w.task.Buffered(i); !empty {
			return true
		}
	}
	return false
}

func (w *worker) publish(status task.Status, dirty bool) {
	if !status.Behind {
		select {
		case <-w.caughtUp:
		default:
			close(w.caughtUp)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.quiet = status.Quiet && !dirty && w.pending == 0 && len(w.closing) == 0 && w.paces == nil
	w.wantsPaces = status.WantsPaces
	w.task.Observe(&w.times)
	for i := range w.positions {
		w.positions[i] = w.task.Position(i)
	}
}

func (w *worker) seal(ctx context.Context) error {
	var e *task.Epoch
	if err := w.s.turns.take(ctx, func() (err error) { e, err = w.task.Seal(); return err }); err != nil {
		return err
	}
	w.pending++
	w.epochStart, w.sealedAt, w.epochLimit = time.Time{}, time.Now(), min(2*w.epochLimit, longestEpoch)
	if w.s.budget.unsentBytes.Add(int64(e.Bytes)); w.global {
		w.acknowledge(receipt{epochs: []*task.Epoch{e}})
	} else {
		w.s.committer.submit(w, e)
	}
	return nil
}

// overBudget reports whether the caches are over their budget, and this task's are among the larger.
func (w *worker) overBudget() bool {
	b := w.s.budget
	return b.cacheBytes.Load() > b.caches && int64(w.cacheBytes) > b.caches/2/b.tasks.Load()
}

// fitCaches evicts what it can. If that is not enough, the rest is waiting to be committed.
func (w *worker) fitCaches() {
	b := w.s.budget
	measure := func() {
		bytes := w.task.Bytes()
		b.cacheBytes.Add(int64(bytes - w.cacheBytes))
		w.cacheBytes = bytes
	}
	if measure(); w.overBudget() {
		w.task.Evict(1 - 0.9*float64(b.caches)/float64(b.cacheBytes.Load()))
		measure()
	}
	if b.cacheBytes.Load() > b.caches && b.mayPrompt() {
		for _, other := range w.s.activeWorkers() { // idle ones would not notice
			other.wake.raise()
		}
	}
}
