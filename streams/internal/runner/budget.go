package runner

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"
)

// A budget divides the process's memory. What it leaves over is for buffers and the collector's headroom.
type budget struct {
	caches, tails, fetched, unsent int64

	cacheBytes, unsentBytes atomic.Int64
	tasks                   atomic.Int64
	promptedAt              atomic.Int64
}

func newBudget(bytes int64) *budget {
	return &budget{caches: bytes * 25 / 100, tails: bytes * 24 / 100, fetched: bytes * 6 / 100, unsent: bytes * 8 / 100}
}

// leastUnsent is the least that a slow cluster is sent at a time, but for one small epoch of each task.
const leastUnsent = 8 << 10

// epochBytes bounds a task's epoch, so that all can fill one while another commits.
func (s *session) epochBytes() int {
	limit := s.unsentLimit.Load()
	return int(min(max(limit/2/max(s.budget.tasks.Load(), 1), min(64<<10, limit/8)), 16<<20))
}

// pace keeps transactions well within their timeout. Otherwise a backlog that a slow cluster cannot take in time would
// be sent again for ever.
func (s *session) pace(bytes int, took time.Duration) {
	switch limit := s.unsentLimit.Load(); {
	case took > s.SessionTimeout/2:
		s.unsentLimit.Store(min(max(int64(bytes)/4, leastUnsent), limit))
	case took < s.SessionTimeout/4 && int64(bytes) > limit/32: // a far smaller one proves nothing
		s.unsentLimit.Store(min(2*limit, s.budget.unsent))
	}
}

// mayPrompt spaces out the calls for all tasks to evict.
func (b *budget) mayPrompt() bool {
	last, now := b.promptedAt.Load(), time.Now().UnixMilli()
	return now-last >= 100 && b.promptedAt.CompareAndSwap(last, now)
}

// turnLength is how long one turn may keep others waiting.
const turnLength = 50 * time.Millisecond

// turns let only as many goroutines compute at once as there are cores. Without them a thousand busy tasks would stand
// in the scheduler's queue before every heartbeat and commit.
type turns chan struct{}

func newTurns() turns { return make(turns, runtime.GOMAXPROCS(0)) }

// take runs work in a turn. A long one gives the turn up, as it is probably waiting for something.
func (t turns) take(ctx context.Context, work func() error) error {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	overdue := time.AfterFunc(turnLength, func() { <-t })
	defer func() {
		if overdue.Stop() {
			<-t
		}
	}()
	return work()
}
