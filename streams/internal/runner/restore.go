package runner

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/task"
)

// crowdedPause is how often those who wait for checkpoints look again.
const crowdedPause = 5 * time.Millisecond

func (s *session) stores(id plan.TaskID) (stores []*state.Store) {
	for _, n := range s.env.Pieces[id.Piece].Stores {
		stores = append(stores, s.db.Store(n.Name, id.Partition))
	}
	return stores
}

// A replica brings one store up to date with its changelog.
type replica struct {
	s     *session
	at    partition
	store *state.Store
	// first, next and end are offsets, for showing progress.
	first, next, end atomic.Int64
	warm             atomic.Bool
}

func (s *session) replicas(id plan.TaskID) []*replica {
	stores := s.stores(id)
	replicas := make([]*replica, len(stores))
	for i, store := range stores {
		replicas[i] = &replica{s: s, store: store, at: partition{plan.Changelog(s.App, s.env.Pieces[id.Piece].Stores[i]), id.Partition}}
	}
	return replicas
}

// followAll replays changelogs up to their high watermarks of the moment; the last stable offset would not do, as a
// dead writer's open transaction holds it below committed records. With onWarm it calls that then, and goes on.
func followAll(ctx context.Context, replicas []*replica, onWarm func()) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var all sync.WaitGroup
	for _, r := range replicas {
		all.Go(func() {
			err := r.follow(ctx, onWarm)
			for errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, errDiverged) || errors.Is(err, errExpired) {
				if err = r.wipe(err.Error()); err == nil {
					err = r.follow(ctx, onWarm)
				}
			}
			if err != nil {
				fail(fmt.Errorf("restore from %v: %w", r.at, err))
			}
		})
	}
	all.Wait()
	return context.Cause(ctx)
}

var errExpired = errors.New("deletes since its checkpoint may have been compacted away")

func (r *replica) wipe(reason string) error {
	if !r.store.Empty() {
		r.s.Logger.Info("local state is rebuilt from its changelog", "topic", r.at.topic, "partition", r.at.index, "because", reason)
	}
	r.warm.Store(false)
	return r.store.Wipe()
}

// begin returns where to replay from, after wiping a store that the changelog cannot mend.
func (r *replica) begin(ctx context.Context) (from state.Position, err error) {
	starts, err := r.s.catalog.list(ctx, logStart, r.at)
	if err != nil {
		return from, err
	}
	ends, err := r.s.catalog.list(ctx, highWatermark, r.at)
	if err != nil {
		return from, err
	}
	info, reason := r.s.catalog.get(r.at.topic), ""
	switch from = r.store.Position(); {
	case from.Topic != info.ID:
		reason = "the changelog was made again"
	case from.Offset < starts[r.at] || from.Offset > ends[r.at]:
		reason = "the changelog no longer has its checkpoint's offset"
	case from.Offset+1 >= ends[r.at]: // only a marker follows
		from.AsOf = time.Now()
	case time.Since(from.AsOf) > info.deleteRetention:
		reason = errExpired.Error()
	}
	if reason != "" {
		from, err = state.Position{Topic: info.ID, Offset: starts[r.at], AsOf: time.Now()}, r.wipe(reason)
	}
	r.first.Store(from.Offset)
	r.next.Store(from.Offset)
	r.end.Store(ends[r.at])
	return from, err
}

func (r *replica) follow(ctx context.Context, onWarm func()) error {
	fromScratch := r.store.Empty()
	at, err := r.begin(ctx)
	if err != nil || at.Offset >= r.end.Load() && onWarm == nil {
		return err
	}
	fromScratch = fromScratch || r.store.Empty()
	cursors := []*cursor{{partition: r.at, wake: newSignal(), next: at.Offset, leaderEpoch: -1, end: flow.Never}}
	r.s.fetcher.open(cursors[0])
	defer r.s.fetcher.close(cursors...)
	for {
		if at.Offset >= r.end.Load() && !r.warm.Load() {
			if !fromScratch && time.Since(at.AsOf) > r.s.catalog.get(r.at.topic).deleteRetention {
				return errExpired
			}
			if r.warm.Store(true); onWarm == nil {
				return nil
			}
			onWarm()
		}
		chunk, err := r.await(ctx, cursors)
		if err != nil {
			return err
		}
		to := state.Position{Topic: at.Topic, Offset: chunk.Next, AsOf: at.AsOf}
		if !chunk.Behind && r.warm.Load() {
			to.AsOf = time.Now()
		}
		if err := r.s.turns.take(ctx, func() error { return r.store.Replay(chunk.Batches, to) }); err != nil {
			return unlessEnded(ctx, err)
		}
		at = to
		r.next.Store(at.Offset)
		r.s.fetcher.release(cursors, func(int) (int, bool) { return 0, false })
	}
}

// unlessEnded makes an error fatal, unless it is only the end of ctx.
func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fatal{err}
}

// await returns the next chunk, once there is room for its rows.
func (r *replica) await(ctx context.Context, cursors []*cursor) (chunk task.Chunk, err error) {
	for fresh := false; !fresh && err == nil; {
		var overdue <-chan time.Time
		if !r.warm.Load() {
			overdue = time.After(r.s.patience())
		}
		select {
		case <-overdue:
			if r.s.fetcher.stableOffset(cursors[0]) == r.next.Load() { // and not just waiting for its turn to fetch
				return chunk, fmt.Errorf("offset %d of %d is in a transaction that stays open; Kafka's kafka-transactions.sh find-hanging shows whose", r.next.Load(), r.end.Load())
			}
		case <-cursors[0].wake:
		case <-ctx.Done():
			return chunk, context.Cause(ctx)
		}
		for r.s.db.Crowded() && ctx.Err() == nil {
			time.Sleep(crowdedPause)
		}
		err = r.s.fetcher.take(cursors, func(_ int, c task.Chunk) { chunk, fresh = c, true })
	}
	return chunk, err
}

// A standby keeps warm copies of another member's task's stores.
type standby struct {
	replicas []*replica
	stop     context.CancelFunc
	done     chan struct{}
	reported bool // as warm, at the last join; under the roster's lock
}

func (s *session) startStandby(id plan.TaskID) *standby {
	ctx, stop := context.WithCancel(s.ctx)
	replicas := s.replicas(id)
	follower := &standby{replicas: replicas, stop: stop, done: make(chan struct{})}
	s.spawn(func(context.Context) error {
		defer close(follower.done)
		err := followAll(ctx, replicas, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.warmedUp() {
				s.group.rejoin.raise()
			}
		})
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
	return follower
}

func (f *standby) warm() bool {
	for _, r := range f.replicas {
		if !r.warm.Load() {
			return false
		}
	}
	return true
}
