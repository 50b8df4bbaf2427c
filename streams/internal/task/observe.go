package task

import (
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/progress"
)

// Times is how far event time has come in a task, for people to see.
type Times struct {
	Inputs []progress.Reading
	Clocks map[int]flow.Clock // by node
}

// Observe brings times up to date, in the memory that they have.
func (t *Task) Observe(times *Times) {
	if times.Inputs = times.Inputs[:0]; times.Clocks == nil {
		times.Clocks = map[int]flow.Clock{}
	}
	for _, in := range t.inputs {
		times.Inputs = append(times.Inputs, in.reading)
	}
	for _, s := range t.steps {
		if s.node.Timed {
			times.Clocks[s.node.ID] = s.clock
		}
	}
}
