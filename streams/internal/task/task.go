// Package task runs one piece of a plan on one partition number. A task is fed committed batches and a reading of the
// wall clock, and gives up epochs for its owner to commit. It does no network I/O and is for one goroutine.
package task

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

// sliceWork is how many records and timers one Run takes at most: enough to repay a cold processor cache.
const sliceWork = 32768

// An Env is what the tasks of one process share.
type Env struct {
	*plan.Deployment
	Registry *serde.Registry
	Logger   *slog.Logger
	Globals  *flow.Globals
	// Describe returns a topic's partition count and its largest batch.
	Describe func(ctx context.Context, topic string) (partitions int32, maxBatchBytes int, err error)
	// Sleep passes wall time between the attempts of a step.
	Sleep func(context.Context, time.Duration) error
	// Started is the wall time at which the process began to run tasks, and Starting whether some are yet to run.
	Started  int64
	Starting func() bool
	// Closing reports whether CloseStep is going to be called for every step.
	Closing func() bool
	// Skips reports whether an operator has asked to get past a record. It may be nil.
	Skips func(topic string, partition int32, offset int64) bool
	// SkipsOversized is the same for what is too large for a topic under a key.
	SkipsOversized func(topic string, key []byte) bool
}

// A Start is what a task takes over.
type Start struct {
	ID      plan.TaskID
	Stores  []*state.Store // as in the piece's Stores, and up to date
	Offsets []Offset       // as in the deployment's Inputs
	Now     int64
	Notify  func() // asks for a Run; any goroutine may call it
}

// A Task is a running instance of a piece.
type Task struct {
	env     *Env
	id      plan.TaskID
	piece   *plan.Piece
	c       flow.Context
	notify  func()
	inputs  []*input
	steps   []*step
	caches  []*state.Cache
	outputs map[string]*flow.Output

	moved   bool  // some progress changed, so steps must advance
	trustAt int64 // wall time from which marks older than the process count
	letters Letters

	paces      Paces
	wantsPaces bool
}

// New builds a task's steps.
func New(ctx context.Context, env *Env, start Start) (*Task, error) {
	t := &Task{
		env: env, id: start.ID, piece: env.Pieces[start.ID.Piece], notify: start.Notify, outputs: map[string]*flow.Output{},
		trustAt: start.Now + distrust,
	}
	t.c.Host, t.c.Ctx, t.c.Partition, t.c.Now, t.c.Entered = host{t}, ctx, start.ID.Partition, start.Now, make([]int64, len(env.Nodes), len(env.Nodes)+16) // with room to keep its cache lines to itself
	for i, in := range env.Inputs(start.ID) {
		t.inputs = append(t.inputs, newInput(in, start.Offsets[i], start.Now))
	}
	for _, store := range start.Stores {
		t.caches = append(t.caches, state.NewCache(store))
	}
	return t, t.guarded(t.build)
}

func (t *Task) build() error {
	b := &flow.Builder{Context: &t.c, Registry: t.env.Registry, Globals: t.env.Globals}
	steps := map[*plan.Node]*step{}
	for _, n := range slices.Backward(t.piece.Nodes) {
		t.c.Step = n.ID
		s := &step{node: n}
		b.ID, b.Every, b.Stamped, b.Clock, b.Cache, b.Step = n.ID, n.Every, t.env.Stamped(n), &s.clock, nil, nil
		if n.Store != nil {
			b.Cache, b.Changelog = t.caches[slices.Index(t.piece.Stores, n)], plan.Changelog(t.env.App, n)
		}
		if n.Sink != nil {
			b.Topic = plan.TopicName(t.env.App, n.Sink)
		}
		if n.Source != nil {
			b.Topic = plan.TopicName(t.env.App, n.Source.Topic)
			b.Placed, b.Width = t.env.Placed(n), t.env.Partitions[b.Topic]
		}
		n.Build(b)
		if err := s.open(b); err != nil {
			return err
		}
		if s.work != nil || n.Timed || t.env.Marked(n) {
			steps[n] = s
		}
		for _, in := range t.inputs {
			if in.Node != n {
				continue
			}
			if err := in.open(t, b); err != nil {
				return err
			}
		}
	}
	t.wire(steps)
	return nil
}

// guarded runs f, turns a panic into an error, and says where an error arose.
func (t *Task) guarded(f func() error) (err error) {
	if t.piece.Global {
		t.env.Globals.Lock()
		defer t.env.Globals.Unlock()
	}
	defer func() {
		if recovered := recover(); recovered != nil {
			err = flow.Panicked(recovered)
		}
		if err != nil {
			err = t.failure(err)
		}
	}()
	return f()
}

// A Status says why a Run returned.
type Status struct {
	More   bool  // it paused with work at hand
	Full   bool  // the epoch has reached its size
	Behind bool  // some input is unread
	Quiet  bool  // it has nothing to do but wait for records or the wall clock
	Calls  int   // records that wait for outside calls
	WakeAt int64 // the wall time at which it next has work
	// WantsPaces means that it holds later steps back until Pace has taken it further.
	WantsPaces bool
}

// Run works for a slice of time, or until the epoch holds maxBytes of output.
func (t *Task) Run(now int64, maxBytes int) (Status, error) {
	c := &t.c
	c.Now, c.MaxBytes, c.Work = now, maxBytes, sliceWork
	var status Status
	err := t.guarded(func() (err error) {
		status.More, err = t.run()
		return err
	})
	c.Interrupted.Store(false)
	status.Full, status.Calls, status.WakeAt, status.WantsPaces = c.Bytes >= maxBytes, c.Calls, c.WakeAt, t.wantsPaces
	status.Behind = slices.ContainsFunc(t.inputs, (*input).unread)
	status.Quiet = !status.More && !status.Behind && c.Calls == 0 && !slices.ContainsFunc(t.inputs, (*input).holds)
	return status, err
}

func (t *Task) run() (more bool, err error) {
	c := &t.c
	for t.moved = true; ; {
		if t.moved || c.Unfinished {
			if err := t.advance(); err != nil {
				return false, err
			}
		}
		if c.Spend() {
			return true, nil
		}
		if c.Unfinished {
			continue
		}
		in, err := t.choose()
		switch {
		case err != nil:
			return false, err
		case t.moved: // by a mark
		case in == nil || c.Blocked > 0:
			if t.settle(); !t.moved {
				return false, nil
			}
		case in.observe(c.Now): // what is due by the record's time comes before it
			t.moved = true
		default:
			if err := t.process(in); err != nil {
				return false, err
			}
		}
	}
}

// Interrupt makes the current or next Run return after the record at hand. Any goroutine may call it.
func (t *Task) Interrupt() { t.c.Interrupted.Store(true) }

// Bytes estimates the memory of the task's caches.
func (t *Task) Bytes() (n int) {
	_ = t.guarded(func() error { // nothing in it fails
		n = state.Bytes(t.caches...)
		return nil
	})
	return n
}

// Evict frees about a share of the caches' memory, as far as their entries are committed.
func (t *Task) Evict(share float64) {
	_ = t.guarded(func() error { // nothing in it fails
		state.Evict(share, t.caches...)
		return nil
	})
}

// A Failure is why a task cannot go on.
type Failure struct {
	// Step is the step's kind and name, and Where the line that declares it.
	Step, Where string
	// Topic, Partition and Offset are the position of the record at fault. Topic is empty if time or the end of an
	// epoch caused the work.
	Topic     string
	Partition int32
	Offset    int64
	// Key is the record's or the timer's, quoted and cut short. It may be empty.
	Key string
	Err error
}

func (f *Failure) Error() string {
	text := fmt.Sprintf("%s (%s) stopped on partition %d", f.Step, f.Where, f.Partition)
	if f.Topic != "" {
		text = fmt.Sprintf("%s (%s) stopped at topic %s, partition %d, offset %d", f.Step, f.Where, f.Topic, f.Partition, f.Offset)
	}
	if f.Key != "" {
		text += ", key " + f.Key
	}
	return text + ": " + f.Err.Error()
}

func (f *Failure) Unwrap() error { return f.Err }

func (t *Task) failure(err error) *Failure {
	n := t.env.Nodes[t.c.Step]
	f := &Failure{Step: n.Label(), Where: n.Where, Partition: t.id.Partition, Err: err}
	if o := t.c.Origin; o != nil {
		f.Topic, f.Partition, f.Offset = o.Topic, o.Partition, o.Offset
		if o.Key != nil {
			f.Key = state.Describe(string(o.Key))
		}
	} else if t.c.Subject != nil {
		f.Key = t.c.Subject.String()
	}
	return f
}
