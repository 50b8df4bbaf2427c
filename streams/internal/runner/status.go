package runner

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/task"
)

// A Status is a snapshot of a running pipeline, as far as this process runs it.
type Status struct {
	// Ready means that the process is in its group and all its active tasks have their state.
	Ready bool
	Tasks []TaskStatus
	Steps []StepStatus
	// Counts are since the pipeline started, of committed work.
	Commits, Recoveries, DeadLetters, Late int64
	// CommitTime is the time that those commits took together.
	CommitTime time.Duration
}

// A TaskStatus describes one piece of the topology on one partition.
type TaskStatus struct {
	Piece, Partition int32
	// Phase is "restoring", "running" or "standby".
	Phase  string
	Inputs []InputStatus
	// Restored and ToRestore count changelog records, and RestoreLeft estimates the time to go; 0 if unknown.
	Restored, ToRestore int64
	RestoreLeft         time.Duration

	clocks map[int]flow.Clock // by node
}

// An InputStatus says how far a task has read a partition.
type InputStatus struct {
	Topic       string
	Partition   int32
	Offset, Lag int64
	// Time is the partition's event time, once it has one. An Idle one does not hold steps back.
	Time time.Time
	Idle bool
}

// tally adds up committed epochs.
type tally struct {
	commits, recoveries atomic.Int64

	mu              sync.Mutex
	records         []int64
	letters, late   int64
	commitTime      time.Duration
	unlogged        task.Letters
	lettersLoggedAt time.Time
}

func newTally(p *plan.Plan) *tally {
	return &tally{records: make([]int64, len(p.Nodes))}
}

func (t *tally) committed(logger *slog.Logger, epochs []sealed, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.commits.Add(1)
	t.commitTime += took
	for _, e := range epochs {
		for node, n := range e.Entered {
			t.records[node] += n
		}
		t.letters, t.late = t.letters+int64(e.Letters.Count), t.late+int64(e.Letters.Late)
		if t.unlogged.Count == 0 {
			t.unlogged.First = e.Letters.First
		}
		t.unlogged.Count += e.Letters.Count
	}
	if time.Since(t.lettersLoggedAt) > 10*time.Second {
		t.logLetters(logger)
	}
}

// logLetters writes one line for all dead letters since the last. The caller holds mu.
func (t *tally) logLetters(logger *slog.Logger) {
	if l := t.unlogged.First; t.unlogged.Count > 0 {
		logger.Warn("records went to the dead letters", "count", t.unlogged.Count,
			slog.Group("first", "topic", l.Topic, "partition", l.Partition, "offset", l.Offset, "step", l.Step, "cause", l.Cause))
		t.unlogged, t.lettersLoggedAt = task.Letters{}, time.Now()
	}
}

// flushLog logs the dead letters that no later commit has.
func (t *tally) flushLog(logger *slog.Logger) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.logLetters(logger)
}

// Status returns a snapshot. Any goroutine may call it.
func (r *Runner) Status() Status {
	var status Status
	if s := r.session.Load(); s != nil {
		status = s.status()
	}
	t := r.tally
	t.mu.Lock()
	defer t.mu.Unlock()
	status.Commits, status.Recoveries, status.DeadLetters, status.Late, status.CommitTime = t.commits.Load(), t.recoveries.Load(), t.letters, t.late, t.commitTime
	for _, n := range r.plan.Nodes {
		step := r.stepStatus(n, status.Tasks)
		step.Records = t.records[n.ID]
		status.Steps = append(status.Steps, step)
	}
	return status
}

func (s *session) status() (status Status) {
	s.mu.Lock()
	status.Ready = s.grant != nil
	for id, follower := range s.standbys {
		own := TaskStatus{Piece: id.Piece, Partition: id.Partition, Phase: "standby"}
		own.Restored, own.ToRestore = restoreProgress(follower.replicas)
		status.Tasks = append(status.Tasks, own)
	}
	s.mu.Unlock()
	for _, w := range s.activeWorkers() {
		own := w.status()
		status.Tasks, status.Ready = append(status.Tasks, own), status.Ready && own.Phase == "running"
	}
	slices.SortFunc(status.Tasks, func(a, b TaskStatus) int { return int(cmp.Or(a.Piece-b.Piece, a.Partition-b.Partition)) })
	return status
}

func (w *worker) status() TaskStatus {
	w.mu.Lock()
	defer w.mu.Unlock()
	own := TaskStatus{Piece: w.id.Piece, Partition: w.id.Partition, Phase: "running"}
	if !w.running {
		own.Phase = "restoring"
		if own.Restored, own.ToRestore = restoreProgress(w.replicas); own.Restored > 0 {
			own.RestoreLeft = time.Duration(float64(time.Since(w.restoreStarted)) * float64(own.ToRestore-own.Restored) / float64(own.Restored))
		}
	}
	for i, position := range w.positions {
		c := w.cursors[i]
		in := InputStatus{Topic: c.topic, Partition: c.index, Offset: position, Lag: max(w.s.fetcher.stableOffset(c)-position, 0)}
		if i < len(w.times.Inputs) {
			in.Time, in.Idle = eventTime(w.times.Inputs[i].Time), w.times.Inputs[i].Idle
		}
		own.Inputs = append(own.Inputs, in)
	}
	own.clocks = maps.Clone(w.times.Clocks)
	return own
}

func restoreProgress(replicas []*replica) (done, all int64) {
	for _, r := range replicas {
		first, end := r.first.Load(), r.end.Load()
		done, all = done+max(min(r.next.Load(), end)-first, 0), all+max(end-first, 0)
	}
	return done, all
}
