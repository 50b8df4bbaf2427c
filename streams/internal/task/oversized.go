package task

import (
	"bytes"
	"slices"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

// Oversized is the error for a record that its topic does not take.
type Oversized struct {
	Topic string
	Key   []byte
	State bool // the topic is a changelog
	Err   error
}

func (o *Oversized) Error() string { return o.Err.Error() }
func (o *Oversized) Unwrap() error { return o.Err }

func (h host) Oversized(topic string, key, value []byte, cause error) error {
	t := h.t
	isState := slices.ContainsFunc(t.piece.Stores, func(n *plan.Node) bool { return plan.Changelog(t.env.App, n) == topic })
	if t.env.SkipsOversized == nil || !t.env.SkipsOversized(topic, key) || topic == deadletter.Topic(t.env.App).Name {
		return &Oversized{topic, bytes.Clone(key), isState, cause}
	}
	origin := &flow.Origin{Topic: topic, Partition: t.id.Partition}
	origin.Offset, origin.Time, origin.Key, origin.Value = -1, t.c.Now, key, value
	if isState {
		origin.Key = key[1:] // without its space
	}
	if err := h.DeadLetter(origin, cause); err != nil || !isState {
		return err
	}
	return state.ErrDiscard
}
