package task

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

// Letters sums up an epoch's dead letters, for the log and metrics.
type Letters struct {
	Count, Late int
	// First has no key, value or headers.
	First deadletter.Letter
}

// host is the task as its steps see it.
type host struct{ t *Task }

func (h host) Notify() { h.t.notify() }

func (h host) Skips(o *flow.Origin) bool {
	return h.t.env.Skips != nil && h.t.env.Skips(o.Topic, o.Partition, o.Offset)
}

func (h host) Output(topic string) (*flow.Output, error) {
	t := h.t
	if o := t.outputs[topic]; o != nil {
		return o, nil
	}
	partitions, maxBytes := int32(1), maxUnpackedBytes // what a global task writes stays in the process
	if !t.piece.Global {
		err := plan.CheckName(topic)
		if err == nil {
			partitions, maxBytes, err = t.env.Describe(t.c.Ctx, topic)
		}
		if err != nil {
			return nil, err
		}
	}
	t.outputs[topic] = flow.NewOutput(&t.c, topic, partitions, maxBytes)
	return t.outputs[topic], nil
}

func (h host) DeadLetter(o *flow.Origin, cause error) error {
	t := h.t
	letter := deadletter.Letter{
		Topic: o.Topic, Partition: o.Partition, Offset: o.Offset, Time: o.Time, Derived: o.Derived,
		Step: t.env.Nodes[t.c.Step].Label(), Cause: cause.Error(),
	}
	if t.letters.Count++; t.letters.Count == 1 {
		t.letters.First = letter
	}
	if errors.Is(cause, flow.ErrLate) {
		t.letters.Late++
	}
	letter.Key, letter.Value = o.Key, o.Value
	for name, value := range o.Headers.All() {
		letter.Headers = append(letter.Headers, kgo.RecordHeader{Key: string(name), Value: value})
	}
	record := letter.Record()
	var headers batch.Headers
	for _, header := range record.Headers {
		headers = headers.Add(header.Key, header.Value)
	}
	out, err := h.Output(deadletter.Topic(t.env.App).Name)
	if err != nil {
		return err
	}
	if err := out.Send(0, t.c.Now, record.Key, record.Value, headers); err != nil {
		return fmt.Errorf("write a dead letter for %q: %w", letter.Cause, err)
	}
	return nil
}

func (h host) Retry(attempt int, cause error) error {
	t := h.t
	if attempt&(attempt-1) == 0 { // ever more seldom
		f := t.failure(cause)
		t.env.Logger.Warn("a step failed, and is tried again", "step", f.Step, "topic", f.Topic, "partition", f.Partition,
			"offset", f.Offset, "attempt", attempt, "cause", cause)
	}
	return t.env.Sleep(t.c.Ctx, min(10*time.Millisecond<<min(attempt-1, 10), 5*time.Second))
}
