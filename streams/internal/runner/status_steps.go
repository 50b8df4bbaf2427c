package runner

import (
	"slices"
	"time"

	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

// A StepStatus describes one step of the topology, across this process's tasks.
type StepStatus struct {
	ID, Piece int
	// Kind is the call that made the step, and Name the user's for it, if any. Label has both.
	Kind, Name, Label, Where string
	// Topic is what a source reads or a sink writes.
	Topic            string
	Source, Stateful bool
	Inputs           []int
	Records          int64
	// Lag is how many offsets a source has yet to read.
	Lag int64
	// Time is the least event time among the tasks, once there is one.
	Time time.Time
	// Waiting is set while the step holds windows, joins or timers that only a later event time releases.
	Waiting *Waiting
}

// Waiting says what a step's event time waits for.
type Waiting struct {
	// Until is when all that the step holds is due.
	Until time.Time
	// Input is the partition that is furthest behind. If it is idle, they all are, and any newer record moves time.
	// It is a repartition topic's where the cause may lie with another process.
	Input InputStatus
}

func eventTime(millis int64) time.Time {
	const lastYear = 253402300799999 // of those that JSON can hold
	if millis <= 0 || millis > lastYear {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}

func (r *Runner) stepStatus(n *plan.Node, tasks []TaskStatus) StepStatus {
	step := StepStatus{ID: n.ID, Piece: r.plan.PieceOf(n).Index, Kind: n.Kind, Name: n.Name, Label: n.Label(), Where: n.Where, Source: n.Source != nil}
	for _, from := range n.Feeds() {
		step.Inputs = append(step.Inputs, from.ID)
	}
	if step.Stateful = n.Store != nil && n.Store.Layout != nil; n.Source != nil {
		step.Topic = plan.TopicName(r.App, n.Source.Topic)
	} else if n.Sink != nil {
		step.Topic = plan.TopicName(r.App, n.Sink)
	}
	slowest, _, found := r.slowestInput(n, tasks, false)
	step.Time = slowest.Time
	least, horizon := int64(flow.Never), int64(flow.NoTime)
	for _, own := range tasks {
		for _, in := range own.Inputs {
			if n.Source != nil && in.Topic == step.Topic {
				step.Lag += in.Lag
			}
		}
		if clock, ok := own.clocks[n.ID]; ok {
			if least = min(least, clock.Time); clock.Horizon > clock.Time {
				horizon = max(horizon, clock.Horizon)
			}
		}
	}
	if n.Timed {
		step.Time = eventTime(least)
	}
	if found && horizon > flow.NoTime {
		step.Waiting = &Waiting{Until: eventTime(horizon)}
		step.Waiting.Input, _, _ = r.slowestInput(n, tasks, true)
	}
	return step
}

// slowestInput returns the partition that decides n's time, and its source. With trace it looks through repartition
// topics whose writers all run here.
func (r *Runner) slowestInput(n *plan.Node, tasks []TaskStatus, trace bool) (slowest InputStatus, source *plan.Node, found bool) {
	for _, candidate := range r.timeSources(n, nil) {
		topic := plan.TopicName(r.App, candidate.Source.Topic)
		for _, own := range tasks {
			for _, in := range own.Inputs {
				if in.Topic == topic && (!found || in.decidesBefore(slowest)) {
					slowest, source, found = in, candidate, true
				}
			}
		}
	}
	if trace && found && source.Source.From != nil && r.runsAll(r.plan.PieceOf(source.Source.From), tasks) {
		return r.slowestInput(source.Source.From, tasks, true)
	}
	return slowest, source, found
}

// decidesBefore follows [progress.Reading.Meet].
func (in InputStatus) decidesBefore(other InputStatus) bool {
	if in.Idle != other.Idle {
		return other.Idle
	}
	return !in.Time.Equal(other.Time) && in.Time.Before(other.Time) != in.Idle
}

func (r *Runner) timeSources(n *plan.Node, found []*plan.Node) []*plan.Node {
	if n.Source != nil {
		return append(found, n)
	}
	for _, from := range r.plan.Clocks(n) {
		if slices.ContainsFunc(r.plan.Feeders(from), func(source *plan.Node) bool { return !slices.Contains(found, source) }) {
			found = r.timeSources(from, found)
		}
	}
	return found
}

func (r *Runner) runsAll(piece *plan.Piece, tasks []TaskStatus) bool {
	var running int32
	for _, own := range tasks {
		if int(own.Piece) == piece.Index && own.Phase == "running" {
			running++
		}
	}
	s := r.session.Load()
	return s != nil && running == s.env.Widths[piece.Index]
}
