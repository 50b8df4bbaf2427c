package task

import (
	"encoding/binary"
	"slices"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/progress"
)

const (
	// distrust is how many milliseconds a task waits to hear anew from upstream tasks that were idle before it started.
	distrust = 30_000
	// clockSpace is where a step's store keeps its clock.
	clockSpace = 255
)

// A step is a node that has a clock, or work besides its records, or progress to report through a repartition topic.
type step struct {
	node    *plan.Node
	work    flow.Step // may be nil
	clock   flow.Clock
	saved   flow.Clock
	clocks  *state.Map[struct{}, flow.Clock] // nil if the clock is not stored
	sources []*progress.Reading
	readers []*progress.Reading // of streams that read its past; unless idle, they hold its clock back
	passed  progress.Reading
	feeders []*input
	keepers []*input // those that its time comes from

	reported progress.Report
}

var clockCodec = serde.New(func(dst []byte, k flow.Clock) ([]byte, error) {
	return binary.AppendVarint(binary.AppendVarint(dst, k.Time), k.Horizon), nil
}, func(data []byte) (flow.Clock, error) {
	f := state.Fields{Rest: data}
	k := flow.Clock{Time: f.Int(), Horizon: f.Int()}
	return k, f.Err
}).Codec(serde.Site{})

func (s *step) open(b *flow.Builder) error {
	s.work, s.clock, s.passed = b.Step, flow.Clock{Time: flow.NoTime, Horizon: flow.NoTime}, progress.Reading{Time: flow.NoTime}
	s.reported.Time = flow.Never // unlike any report, so the first is sent
	if s.node.Timed && b.Cache != nil {
		s.clocks = state.NewMap(b.Cache, clockSpace, state.Keys[struct{}]{}, clockCodec)
		e, err := s.clocks.Get(struct{}{})
		if err != nil {
			return err
		}
		if e != nil {
			s.clock = e.Value
		}
	}
	s.saved = s.clock
	return nil
}

func (s *step) saveClock() error {
	if s.clocks == nil || s.clock == s.saved {
		return nil
	}
	e, _, err := s.clocks.Edit(struct{}{})
	if err == nil {
		e.Value, s.saved = s.clock, s.clock
	}
	return err
}

// wire orders the steps, and links each to the inputs and steps that give it time.
func (t *Task) wire(steps map[*plan.Node]*step) {
	readings := map[*plan.Node][]*progress.Reading{}
	for _, in := range t.inputs {
		readings[in.Node] = append(readings[in.Node], &in.reading)
		for _, other := range t.inputs {
			if in.Node != other.Node && t.env.Waits(in.Node, other.Node) {
				in.waits = append(in.waits, other)
			}
		}
	}
	for _, n := range t.piece.Nodes {
		for _, from := range t.env.Clocks(n) {
			for _, reading := range readings[from] {
				if !slices.Contains(readings[n], reading) {
					readings[n] = append(readings[n], reading)
				}
			}
		}
		if n.AsOf {
			table := steps[n.Inputs[1]]
			table.readers = append(table.readers, readings[n]...)
		}
		if s := steps[n]; s != nil {
			s.sources, readings[n] = readings[n], []*progress.Reading{&s.passed}
			s.feeders, s.keepers = t.inputsAmong(t.env.Feeders(n)), t.inputsAmong(t.env.Timekeepers(n))
			t.steps = append(t.steps, s)
		}
	}
}

func (t *Task) inputsAmong(nodes []*plan.Node) []*input {
	return slices.DeleteFunc(slices.Clone(t.inputs), func(in *input) bool { return !slices.Contains(nodes, in.Node) })
}

// senders describes the tasks of a step that writes a repartition topic.
func (e *Env) senders(sink *plan.Node) progress.Senders {
	keepers := e.Timekeepers(sink)
	return progress.Senders{
		Count:          e.Widths[e.PieceOf(sink).Index],
		Abreast:        !slices.ContainsFunc(keepers, func(n *plan.Node) bool { return n.Source != nil && !n.Source.Topic.Internal }),
		ClosesWhenIdle: slices.ContainsFunc(keepers, func(n *plan.Node) bool { return n.CloseWhenIdle > 0 }),
	}
}

// advance moves each step's clock and has it do what is due, upstream first.
func (t *Task) advance() error {
	c := &t.c
	t.moved, t.wantsPaces, c.Unfinished, c.WakeAt = false, false, false, flow.Never
	for _, s := range t.steps {
		reading := progress.Silent
		for _, source := range s.sources {
			reading = reading.Meet(*source)
		}
		for _, reader := range s.readers {
			if !reader.Idle {
				reading.Time = min(reading.Time, reader.Time)
			}
		}
		s.clock.Time = max(s.clock.Time, reading.Time)
		if s.node.CloseWhenIdle > 0 {
			t.followWallClock(s)
		}
		reading.Time = s.clock.Time
		if s.work != nil {
			c.Origin, c.Step = nil, s.node.ID
			if err := s.work.Advance(c); err != nil || c.Unfinished {
				return err
			}
			reading.Time = max(s.work.Passes(reading.Time), flow.NoTime)
		}
		if reading.Idle {
			// Results that will come without more input must not find that time has gone on without them.
			paced, err := t.followPacers(s)
			if err != nil {
				return err
			}
			reading.Idle = !paced && (s.clock.Time >= s.clock.Horizon || s.node.CloseWhenIdle == 0 && !t.env.Closing())
		}
		s.passed = reading
	}
	return nil
}

// followWallClock takes a step that has had no input for a while towards the present, but no further than closes what
// it holds: records that come later still have the best chance to be on time.
func (t *Task) followWallClock(s *step) {
	c, delay := &t.c, s.node.CloseWhenIdle.Milliseconds()
	if s.clock.Time >= s.clock.Horizon || t.behind(s) {
		return
	}
	if c.Now >= s.lastActive()+delay {
		s.clock.Time = max(s.clock.Time, min(c.Now-delay, s.clock.Horizon))
	}
}

func (s *step) lastActive() (at int64) {
	for _, in := range s.keepers {
		at = max(at, in.lastActive)
	}
	return at
}

// behind reports whether records that will reach a step are known to exist.
func (t *Task) behind(s *step) bool {
	return t.c.Calls > 0 || slices.ContainsFunc(s.feeders, func(in *input) bool { return in.unread() || in.promised != flow.Never })
}

// settle is called when no record can be taken. It notes what silence means, and when to look again.
func (t *Task) settle() {
	c := &t.c
	for _, in := range t.inputs {
		if in.Node.Source.Topic.Internal || in.unread() {
			continue
		}
		idleAt := in.lastActive + in.Node.Source.IdleAfter.Milliseconds()
		if in.stored.CaughtUp() {
			in.changed = true
		}
		if reading := (progress.Reading{Time: in.stored.Time, Idle: in.finished() || c.Now >= idleAt}); reading != in.reading {
			in.reading, t.moved = reading, true
		}
		if !in.reading.Idle {
			c.WakeAt = min(c.WakeAt, idleAt)
		}
	}
	for _, s := range t.steps {
		if delay := s.node.CloseWhenIdle.Milliseconds(); delay > 0 && s.clock.Time < s.clock.Horizon {
			c.WakeAt = min(c.WakeAt, max(s.lastActive()+delay, c.Now+min(delay, 250)))
		}
	}
	t.reviewTrust()
}

// reviewTrust starts to count old marks once every task of the process has run for a while.
func (t *Task) reviewTrust() {
	c := &t.c
	if t.trustAt == flow.NoTime {
		return
	}
	if t.env.Starting() {
		t.trustAt = c.Now + distrust
	}
	if c.Now < t.trustAt {
		c.WakeAt = min(c.WakeAt, t.trustAt)
		return
	}
	t.trustAt = flow.NoTime
	for _, in := range t.inputs {
		if in.marks != nil {
			t.review(in)
		}
	}
}

// readMarks takes up what was heard before a restart.
func (t *Task) readMarks(in *input) error {
	e, err := in.marks.Get(struct{}{})
	if e != nil {
		in.upstream = e.Value
	}
	t.review(in)
	return err
}

func (t *Task) hear(in *input, data []byte) error {
	if in.marks == nil { // an earlier version of the program needed them
		return nil
	}
	mark, err := progress.ParseMark(data)
	if err != nil {
		return err
	}
	e, _, err := in.marks.Edit(struct{}{})
	if err != nil {
		return err
	}
	in.upstream.Hear(mark, in.senders.Count)
	e.Value = in.upstream
	before := in.heard.Time
	if t.review(in); in.heard.Time > before {
		in.lastActive = t.c.Now
	}
	return nil
}

func (t *Task) review(in *input) {
	in.heard, t.moved = in.upstream.Report(in.senders, min(t.env.Started, t.trustAt)), true
	t.follow(in)
}

// follow takes an input's progress from its marks, but no further than the records that wait for their turn.
func (t *Task) follow(in *input) {
	report := in.heard
	if in.holds() {
		report = progress.Report{Reading: progress.Reading{Time: min(report.Time, in.sorter.clock())}, Next: min(report.Next, in.sorter.first().turn)}
	}
	t.moved = t.moved || report.Reading != in.reading
	in.reading, in.promised = report.Reading, report.Next
}

// CloseStep makes all that a step holds due. The caller knows that no more input will reach it.
func (t *Task) CloseStep(node int) {
	for _, s := range t.steps {
		if s.node.ID == node {
			s.clock.Time = max(s.clock.Time, s.clock.Horizon)
		}
	}
}

// Reach moves the progress of the task's source partitions to a time, as records would.
func (t *Task) Reach(at int64) {
	for _, in := range t.inputs {
		if !in.Node.Source.Topic.Internal && at > in.stored.Time {
			in.stored.Time, in.reading.Time, in.changed = at, at, true
		}
	}
}

func (t *Task) report(s *step) progress.Report {
	if t.behind(s) || t.c.Unfinished {
		return progress.Report{Reading: s.passed, Next: s.passed.Time}
	}
	return progress.Report{Reading: s.passed, Next: flow.Never}
}
