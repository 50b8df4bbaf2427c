package runner

import (
	"errors"
	"fmt"

	"github.com/millrace-io/millrace/internal/manifest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/operator"
	"github.com/millrace-io/millrace/streams/internal/task"
)

// allowSkips tells the tasks what an operator has asked them to get past. Without any, records pay nothing.
func (s *session) allowSkips(m *manifest.Manifest) {
	records, oversized := map[int64][]manifest.Skip{}, map[[2]string]bool{}
	for _, skip := range m.Skips {
		if skip.Oversized != "" {
			oversized[[2]string{skip.Topic, skip.Oversized}] = true
		} else if skip.TopicID == s.catalog.hexID(skip.Topic) {
			records[skip.Offset] = append(records[skip.Offset], skip)
		}
	}
	s.env.SkipsOversized = func(topic string, key []byte) bool { return oversized[[2]string{topic, manifest.Digest(key)}] }
	if len(records) == 0 {
		return
	}
	s.env.Skips = func(topic string, partition int32, offset int64) bool {
		for _, skip := range records[offset] {
			if skip.Partition == partition && skip.Topic == topic {
				return true
			}
		}
		return false
	}
}

// withWayOn adds the command that gets past a step's failure, where one can.
func (r *Runner) withWayOn(err error) error {
	var failure *task.Failure
	var large *task.Oversized
	switch {
	case !errors.As(err, &failure), errors.Is(err, serde.ErrSetup), errors.Is(err, operator.ErrMisplaced), errors.Is(err, state.ErrDamaged), r.db.Err() != nil:
		return err
	case failure.Topic != "" && failure.Offset >= 0:
		skip := manifest.Skip{Topic: failure.Topic, Partition: failure.Partition, Offset: failure.Offset}
		return fmt.Errorf("%w\nMend the program, or send this record to the dead letters with:\n  %s", err, skip.Command(r.App))
	case errors.As(err, &large):
		what, skip := "this key's records that are too large", manifest.Skip{Topic: large.Topic, Oversized: manifest.Digest(large.Key)}
		if large.State {
			what = "this key's state, so that it starts over,"
		}
		return fmt.Errorf("%w\nOr send %s to the dead letters with:\n  %s", err, what, skip.Command(r.App))
	}
	return err
}
