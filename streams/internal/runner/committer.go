package runner

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/task"
)

const (
	// Without a backlog, the committer rests half as long as a transaction took, up to maxRest. That keeps latency at a
	// few round trips without flooding a cluster. Go's timers cannot sleep for less than shortestSleep.
	maxRest, shortestSleep = 50 * time.Millisecond, time.Millisecond
	// backlogBytes in one transaction mean a backlog.
	backlogBytes = 256 << 10
	markPeriod   = time.Second
)

// A committer puts all the epochs that are ready into one transaction, while tasks fill their next ones.
type committer struct {
	s      *session
	wake   signal
	period atomic.Int64 // between the last transaction's start and the earliest next

	mu    sync.Mutex
	queue []sealed

	// inFlight is held for each transaction, and guards the rest.
	inFlight  sync.Mutex
	last      map[plan.TaskID]*task.Epoch // without its writes
	marks     *task.Marks
	markedAt  time.Time
	repeating atomic.Bool
}

type sealed struct {
	*task.Epoch
	by *worker
}

// A receipt says that a worker's oldest epochs were committed.
type receipt struct {
	epochs []*task.Epoch
	ends   map[partition]int64
}

func (c *committer) submit(by *worker, e *task.Epoch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, sealed{e, by})
	c.wake.raise()
}

// release makes sure that no transaction names a task any more. Its epochs must all be committed.
func (c *committer) release(id plan.TaskID) {
	c.inFlight.Lock()
	defer c.inFlight.Unlock()
	if e := c.last[id]; e != nil {
		c.marks.Forget(e)
		delete(c.last, id)
	}
}

// repeatMarks has the marks sent again, for copies that have started since.
func (c *committer) repeatMarks() {
	c.repeating.Store(true)
	c.wake.raise()
}

// idle reports whether the committer has nothing to do.
func (c *committer) idle() bool {
	c.inFlight.Lock()
	defer c.inFlight.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.queue) == 0 && !c.marks.Due()
}

func (c *committer) run(ctx context.Context) error {
	marksDue := time.NewTimer(markPeriod)
	defer marksDue.Stop()
	for {
		select {
		case <-c.wake:
		case <-marksDue.C:
		case <-ctx.Done():
			return nil
		}
		started := time.Now()
		bytes, err := c.commit(ctx, marksDue)
		if err != nil {
			return err
		}
		if bytes < 0 {
			continue
		}
		took := time.Since(started)
		period := took + min(took/2, maxRest)
		if c.period.Store(int64(period)); bytes < backlogBytes && period-took >= shortestSleep {
			_ = kafka.Sleep(ctx, period-took) // the next round sees the end of ctx
		}
	}
}

// commit returns the transaction's bytes, or -1 if there was no need for one.
func (c *committer) commit(ctx context.Context, marksDue *time.Timer) (bytes int, err error) {
	c.inFlight.Lock()
	defer c.inFlight.Unlock()
	defer func() {
		if err != nil { // before anyone can take last for committed
			c.s.fail(err)
		}
	}()
	c.mu.Lock()
	epochs := c.queue
	c.queue = nil
	c.mu.Unlock()

	writes, offsets := map[partition][]batch.Batch{}, map[partition]task.Offset{}
	add := func(more []task.Write, positions []task.Offset) {
		for _, w := range more {
			writes[partition{w.Topic, w.Partition}] = append(writes[partition{w.Topic, w.Partition}], w.Batches...)
		}
		for _, o := range positions {
			offsets[partition{o.Topic, o.Partition}] = o
		}
	}
	urgent := c.s.Drain
	if c.repeating.Swap(false) {
		c.marks.Repeat()
		urgent = true
	}
	for _, e := range epochs {
		add(e.Writes, e.Offsets)
		urgent, bytes = c.marks.Note(e.Epoch) || urgent, bytes+e.Bytes
		c.last[e.Task] = &task.Epoch{Task: e.Task, Offsets: e.Offsets, Reports: e.Reports}
	}
	add(c.marks.Trail(time.Now().UnixMilli(), c.s.fetcher.knownEnd), nil)
	if wait := markPeriod - time.Since(c.markedAt); c.marks.Due() && wait > 0 && !urgent {
		marksDue.Reset(wait)
	} else if c.marks.Due() {
		c.markedAt = time.Now()
		add(c.marks.Take(c.markedAt.UnixMilli()), nil)
		for _, e := range c.last {
			if len(offsets) == 0 { // any task's offsets fence the transaction
				add(nil, e.Offsets)
			}
		}
	}
	if len(offsets) == 0 {
		return -1, nil
	}

	for at, batches := range writes {
		if writes[at], err = flow.Coalesce(batches, c.s.catalog.get(at.topic).maxBatchBytes); err != nil {
			return 0, err
		}
	}
	started := time.Now()
	ends, err := c.s.producer.commit(ctx, writes, offsets)
	if c.s.pace(bytes, time.Since(started)); err != nil {
		return 0, err
	}
	c.s.purger.committed(offsets)
	c.s.tally.committed(c.s.Logger, epochs, time.Since(started))
	byWorker := map[*worker][]*task.Epoch{}
	for _, e := range epochs {
		byWorker[e.by] = append(byWorker[e.by], e.Epoch)
	}
	for w, own := range byWorker {
		w.acknowledge(receipt{own, ends})
	}
	return bytes, nil
}
