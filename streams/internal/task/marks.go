package task

import (
	"maps"
	"slices"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/progress"
)

// Marks turns the reports of one process's tasks into marks.
type Marks struct {
	topics []*marked
}

// marked is what a process has to say through one repartition topic.
type marked struct {
	name       string
	partitions int32
	reports    map[int32]progress.Report
	changed    bool // since every partition last got a mark

	// A sorted topic has these.
	feeders   []string           // the topics whose records reach it
	offsets   map[int32][]Offset // by task
	written   map[int32]bool     // since the last Trail
	waiting   map[int32]bool     // partitions that may hold records until they hear more
	untrailed bool               // a report has changed since the last Trail
}

// NewMarks returns the marks of a process that has committed nothing.
func NewMarks(d *plan.Deployment) *Marks {
	m := &Marks{}
	for _, n := range d.Nodes {
		if !d.Marked(n) {
			continue
		}
		name := plan.TopicName(d.App, n.Sink)
		topic := &marked{name: name, partitions: d.Partitions[name], reports: map[int32]progress.Report{}}
		if m.topics = append(m.topics, topic); d.Stamped(n) {
			topic.offsets, topic.written, topic.waiting = map[int32][]Offset{}, map[int32]bool{}, map[int32]bool{}
			for _, source := range d.Feeders(n) {
				topic.feeders = append(topic.feeders, plan.TopicName(d.App, source.Source.Topic))
			}
		}
	}
	return m
}

// Note takes an epoch's reports. It says whether one is urgent: a task's first, or that of a task no longer idle.
func (m *Marks) Note(e *Epoch) (urgent bool) {
	for _, topic := range m.topics {
		report, ok := e.Reports[topic.name]
		if !ok {
			continue
		}
		before, known := topic.reports[e.Task.Partition]
		if topic.reports[e.Task.Partition] = report; !known || before != report {
			topic.changed, topic.untrailed = true, true
		}
		if urgent = urgent || !known || before.Idle && !report.Idle; topic.feeders == nil {
			continue
		}
		topic.offsets[e.Task.Partition] = e.Offsets
		for _, w := range e.Writes {
			if w.Topic == topic.name {
				topic.written[w.Partition] = true
			}
		}
	}
	return urgent
}

// Forget drops the reports of a task's last epoch, once it is no longer this process's.
func (m *Marks) Forget(last *Epoch) {
	for _, topic := range m.topics {
		if _, ok := last.Reports[topic.name]; ok {
			delete(topic.reports, last.Task.Partition)
			delete(topic.offsets, last.Task.Partition)
		}
	}
}

// Repeat makes every mark due again.
func (m *Marks) Repeat() {
	for _, topic := range m.topics {
		topic.changed = true
	}
}

func (t *marked) due() bool { return t.changed && len(t.reports) > 0 }

// Due reports whether anything changed since the last Take.
func (m *Marks) Due() bool { return slices.ContainsFunc(m.topics, (*marked).due) }

// Take returns a mark for every partition of each topic whose reports changed. They go after the epochs' own writes.
func (m *Marks) Take(now int64) (writes []Write) {
	for _, topic := range m.topics {
		if topic.due() {
			mark := progress.Summarize(topic.reports, now).Append(flow.MarkEnvelope())
			for partition := range topic.partitions {
				writes = append(writes, topic.write(partition, mark, now))
			}
		}
		topic.changed = false
	}
	return writes
}

func (t *marked) write(partition int32, mark []byte, now int64) Write {
	var builder batch.Builder
	builder.Add(now, nil, mark, nil)
	return Write{t.name, partition, []batch.Batch{builder.Finish(nil, batch.None)}}
}

// Trail returns the marks that must follow the noted epochs in their transaction: a sorted topic's reader takes no
// record before it has heard whether an earlier one is on its way. end returns how far an input is known to go.
func (m *Marks) Trail(now int64, end func(topic string, partition int32) int64) (writes []Write) {
	for _, topic := range m.topics {
		if topic.untrailed {
			maps.Copy(topic.written, topic.waiting)
		}
		if topic.untrailed = false; len(topic.written) == 0 {
			continue
		}
		if len(topic.waiting) == 0 { // or under steady load some task would always be behind
			topic.noteArrivals(end)
		}
		behind := topic.behind()
		mark := progress.Summarize(topic.reports, now).Append(flow.MarkEnvelope())
		for _, partition := range slices.Sorted(maps.Keys(topic.written)) {
			writes = append(writes, topic.write(partition, mark, now))
			if topic.waiting[partition] = true; !behind {
				delete(topic.waiting, partition)
			}
		}
		clear(topic.written)
	}
	return writes
}

// noteArrivals takes back the word of tasks that had caught up and have had input since. Their next epochs say more.
func (t *marked) noteArrivals(end func(topic string, partition int32) int64) {
	for task, report := range t.reports {
		if slices.ContainsFunc(t.offsets[task], func(o Offset) bool {
			return slices.Contains(t.feeders, o.Topic) && o.Next < min(o.End, end(o.Topic, o.Partition))
		}) {
			report.Next = report.Time
			t.reports[task] = report
		}
	}
}

func (t *marked) behind() bool {
	for _, report := range t.reports {
		if report.Next != flow.Never {
			return true
		}
	}
	return false
}
