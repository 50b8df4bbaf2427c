package runner

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/progress"
	"github.com/millrace-io/millrace/streams/internal/task"
)

// takeOver finds where a task stands and restores its stores. Offsets come first: once they are stable, the former
// owner can commit no more, and the changelogs hold all that it did commit.
func (w *worker) takeOver(ctx context.Context) (start task.Start, err error) {
	s, inputs := w.s, w.s.inputs(w.id)
	start = task.Start{ID: w.id, Stores: s.stores(w.id), Notify: w.wake.raise}
	committed := map[partition]task.Offset{}
	if w.global {
		for _, store := range start.Stores {
			err = cmp.Or(err, store.Wipe())
		}
	} else if committed, err = s.stableOffsets(ctx, inputs); err == nil {
		err = w.restore(ctx)
	}
	if err != nil {
		return start, err
	}
	if len(committed) == 0 && slices.ContainsFunc(start.Stores, func(store *state.Store) bool { return !store.Empty() }) {
		return start, stop("the group %s has state but no offset for %v, so reading it would count records twice. Either the topic is new or was made "+
			"again, or the offsets expired while nothing ran. Set the group's offsets to say where to go on, or start over under a new application id", s.App, inputs[0])
	}
	starts, err := s.catalog.list(ctx, logStart, slices.DeleteFunc(slices.Clone(inputs), func(p partition) bool { _, ok := committed[p]; return ok })...)
	if err != nil {
		return start, err
	}
	for _, at := range inputs {
		o, ok := committed[at]
		if !ok {
			o = task.Offset{Next: starts[at], LeaderEpoch: -1}
		}
		o.Topic, o.Partition, o.TopicID, o.End = at.topic, at.index, s.catalog.get(at.topic).ID, flow.Never
		if read := progress.ParseMetadata(o.Metadata).Topic; read != nil && !bytes.Equal(read, o.TopicID[:]) {
			return start, recreated(at.topic)
		}
		if end, ok := s.drainEnds[at]; ok {
			o.End = end
		}
		start.Offsets = append(start.Offsets, o)
	}
	if !w.global {
		err = s.awaitGlobals(ctx)
	}
	start.Now = time.Now().UnixMilli()
	return start, err
}

// patience is how long a takeover waits for a former owner's transaction: its timeout, and two of the sweeps in which
// Kafka aborts those. After that the session ends, which says what it was waiting for and starts afresh.
func (s *session) patience() time.Duration { return s.SessionTimeout + 20*time.Second }

func (s *session) stableOffsets(ctx context.Context, inputs []partition) (map[partition]task.Offset, error) {
	ctx, cancel := context.WithTimeout(ctx, s.patience())
	defer cancel()
	return s.catalog.committed(ctx, s.App, inputs...)
}

func (w *worker) restore(ctx context.Context) error {
	replicas := w.s.replicas(w.id)
	w.mu.Lock()
	w.replicas, w.restoreStarted = replicas, time.Now()
	w.mu.Unlock()
	return followAll(ctx, replicas, nil)
}

// startGlobals starts the tasks that every copy runs. They commit nothing, and read their topics from the start.
func (s *session) startGlobals() {
	for _, piece := range s.env.Pieces {
		if piece.Global {
			s.globals = append(s.globals, s.startWorker(plan.TaskID{Piece: int32(piece.Index)}))
		}
	}
}

func (s *session) awaitGlobals(ctx context.Context) error {
	for _, w := range s.globals {
		select {
		case <-w.caughtUp:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
