package runner

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/assign"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

// A roster is the tasks that a session runs and follows.
type roster struct {
	// changing is held while tasks start and stop, and mu while the fields are used.
	changing sync.Mutex
	mu       sync.Mutex
	workers  map[plan.TaskID]*worker
	standbys map[plan.TaskID]*standby
	grant    *grant // the last one applied
	granted  int32  // its generation
	stopping bool
	adopted  bool // the stored plan is this one; under changing
}

func newRoster() roster {
	return roster{workers: map[plan.TaskID]*worker{}, standbys: map[plan.TaskID]*standby{}}
}

func (s *session) activeWorkers() []*worker {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.workers))
}

// describe returns this member's part in a rebalance.
func (s *session) describe() assign.Member {
	m := assign.Member{Instance: s.Instance, Plan: s.planID, Started: s.started.UnixMilli(), Standbys: s.Standbys}
	for _, piece := range s.env.Pieces {
		if piece.Global {
			m.Pieces = append(m.Pieces, assign.Piece{})
		} else {
			m.Pieces = append(m.Pieces, assign.Piece{Tasks: s.env.Widths[piece.Index], Stateful: len(piece.Stores) > 0})
		}
	}
	for _, id := range s.env.Tasks() {
		if slices.ContainsFunc(s.stores(id), func(store *state.Store) bool { return !store.Empty() }) {
			m.Stored = append(m.Stored, id)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m.Generation, m.Active = s.granted, slices.Collect(maps.Keys(s.workers))
	for id, follower := range s.standbys {
		if follower.reported = follower.warm(); follower.reported {
			m.Warm = append(m.Warm, id)
		}
	}
	return m
}

// apply stops and starts tasks, and reports whether it gave any up: the leader then waits to hear that.
func (s *session) apply(ctx context.Context, g grant) (gaveUp bool) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.stopping {
		return false
	}
	if g.Plan != s.planID {
		if g.Share, s.adopted = (assign.Share{}), false; g.Members > 1 {
			s.Logger.Info("a copy that started later runs another topology, so this one waits", "group", s.App)
		}
	}
	timeout := s.allowToStop()
	gaveUp = s.retire(g.Share)
	if timeout.Stop(); !s.adopted && len(g.Active) > 0 {
		if err := s.adopt(ctx); err != nil {
			s.fail(err)
		}
		s.adopted = true
	}
	if ctx.Err() != nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range g.Active {
		if s.workers[id] == nil {
			s.workers[id] = s.startWorker(id)
		}
	}
	for _, id := range g.Standby {
		if s.standbys[id] == nil {
			s.standbys[id] = s.startStandby(id)
		}
	}
	s.grant = &g
	_, s.granted = s.group.identity()
	s.committer.repeatMarks()
	s.Logger.Debug("tasks are assigned", "active", g.Active, "standby", g.Standby, "members", g.Members)
	return gaveUp || s.warmedUp()
}

// retire stops the tasks that are not in a share. Active ones commit first.
func (s *session) retire(keep assign.Share) (gaveUp bool) {
	var workers []*worker
	var standbys []*standby
	active, followed := assign.Set(keep.Active), assign.Set(keep.Standby)
	s.mu.Lock()
	for id, w := range s.workers {
		if !active[id] {
			workers = append(workers, w)
			w.retire()
		}
	}
	for id, follower := range s.standbys {
		if !followed[id] {
			standbys = append(standbys, follower)
			delete(s.standbys, id)
			follower.stop()
		}
	}
	s.mu.Unlock()
	for _, follower := range standbys {
		<-follower.done
	}
	for _, w := range workers {
		select {
		case <-w.done:
		case <-s.ctx.Done():
			return false
		}
		s.committer.release(w.id)
		s.mu.Lock()
		delete(s.workers, w.id)
		s.mu.Unlock()
	}
	return len(workers) > 0
}

func (s *session) retireAll() {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.stopping = true
	s.retire(assign.Share{})
}

// warmedUp reports whether the tasks that are to move here are ready, and the leader has yet to hear of it.
// The caller holds mu.
func (s *session) warmedUp() (news bool) {
	if s.grant == nil {
		return false
	}
	for _, id := range s.grant.Warming {
		follower := s.standbys[id]
		if follower == nil || !follower.warm() {
			return false
		}
		news = news || !follower.reported
	}
	return news
}
