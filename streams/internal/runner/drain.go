package runner

import (
	"context"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

const drainPoll = 5 * time.Millisecond

// findDrainEnds notes where the inputs end now. The last stable offsets could hide committed records: Kafka
// acknowledges a commit before it writes the markers. Topics that the plan itself writes have no fixed end.
func (s *session) findDrainEnds(ctx context.Context) (err error) {
	written := map[string]bool{}
	for _, n := range s.env.Nodes {
		if n.Sink != nil {
			written[plan.TopicName(s.App, n.Sink)] = true
		}
	}
	inputs := slices.DeleteFunc(s.inputs(s.env.Tasks()...), func(p partition) bool { return written[p.topic] })
	ends, err := s.catalog.list(ctx, highWatermark, inputs...)
	if err == nil {
		s.drainEnds = ends
	}
	return err
}

// drain closes done once all input is processed. Steps are closed one at a time, upstream first, each when nothing is
// on its way to it any more.
func (s *session) drain(ctx context.Context, done chan<- struct{}) error {
	if err := s.settle(ctx); err != nil {
		return err
	}
	for _, n := range s.env.Nodes {
		if !s.CloseWindows || !n.Timed || n.Store == nil {
			continue
		}
		for _, w := range s.activeWorkers() {
			w.closeStep(n.ID)
		}
		if err := s.settle(ctx); err != nil {
			return err
		}
	}
	close(done)
	return nil
}

func (s *session) settle(ctx context.Context) error {
	for sharedSince := time.Now(); ; {
		if err := kafka.Sleep(ctx, drainPoll); err != nil {
			return err
		}
		commits, workers := s.tally.commits.Load(), s.activeWorkers()
		s.mu.Lock()
		g := s.grant
		s.mu.Unlock()
		switch whole := len(workers) == len(s.env.Tasks()); {
		case g == nil || whole || !s.CloseWindows:
			sharedSince = time.Now()
		case time.Since(sharedSince) > 3*s.SessionTimeout:
			return stop("a drain that closes windows needs all tasks, but %d copies of %s are running; stop the others", g.Members, s.App)
		default:
			continue
		}
		positions, quiet := s.positions(workers)
		if g == nil || !quiet || !s.committer.idle() {
			continue
		}
		read, err := s.allRead(ctx, positions)
		if err != nil {
			return err
		}
		if !read {
			continue
		}
		news, err := s.sharePaces(ctx, s.catalog.committed)
		if err != nil {
			return err
		}
		if _, quiet = s.positions(workers); quiet && !news && s.tally.commits.Load() == commits {
			return nil
		}
	}
}

// positions returns how far the workers have read, if they are all quiet.
func (s *session) positions(workers []*worker) (map[partition]int64, bool) {
	positions := map[partition]int64{}
	for _, w := range workers {
		w.mu.Lock()
		quiet := w.quiet
		for i, position := range w.positions {
			positions[w.cursors[i].partition] = position
		}
		if w.mu.Unlock(); !quiet {
			return nil, false
		}
	}
	return positions, true
}

// allRead reports whether every input is read to its end, here or by the copy that owns it.
func (s *session) allRead(ctx context.Context, positions map[partition]int64) (bool, error) {
	inputs := s.inputs(s.env.Tasks()...)
	others := slices.DeleteFunc(slices.Clone(inputs), func(p partition) bool { _, ours := positions[p]; return ours })
	if len(others) > 0 {
		starts, err := s.catalog.list(ctx, logStart, others...)
		if err != nil {
			return false, err
		}
		committed, err := s.catalog.committed(ctx, s.App, others...)
		if err != nil {
			return false, err
		}
		for _, p := range others {
			positions[p] = max(starts[p], committed[p].Next)
		}
	}
	ends, err := s.catalog.list(ctx, highWatermark, slices.DeleteFunc(slices.Clone(inputs), func(p partition) bool { _, fixed := s.drainEnds[p]; return fixed })...)
	return !slices.ContainsFunc(inputs, func(p partition) bool { return positions[p] < max(ends[p], s.drainEnds[p]) }), err
}
