package task

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/progress"
)

// An Epoch is what a task did between two seals. It must be committed whole, and after all the task's earlier ones.
type Epoch struct {
	Task plan.TaskID
	// Writes holds output, dead letters and changelog rows.
	Writes []Write
	// Offsets names every input, moved or not: they are what fences a task's former owner.
	Offsets []Offset
	// Reports are for marks, by repartition topic. They hold once the epoch is committed.
	Reports map[string]progress.Report
	Letters Letters
	// Entered counts each step's records in this epoch, by node.
	Entered []int64
	Bytes   int
}

// A Write is batches for one partition.
type Write struct {
	Topic     string
	Partition int32
	Batches   []batch.Batch
}

// Dirty reports whether there is anything to commit.
func (t *Task) Dirty() (dirty bool) {
	_ = t.guarded(func() error { // nothing in it fails
		dirty = t.c.Bytes > 0 ||
			slices.ContainsFunc(t.inputs, func(in *input) bool { return in.changed || in.stored.Idle != in.idleToOthers() }) ||
			slices.ContainsFunc(t.caches, (*state.Cache).Dirty) ||
			slices.ContainsFunc(t.steps, func(s *step) bool { return t.env.Marked(s.node) && t.report(s) != s.reported })
		return nil
	})
	return dirty
}

// Seal ends the epoch. The task should be run again afterwards, as flushing may let time move on.
func (t *Task) Seal() (*Epoch, error) {
	e := &Epoch{Task: t.id, Reports: map[string]progress.Report{}}
	if err := t.guarded(func() error { return t.flush(e) }); err != nil {
		return nil, err
	}
	for _, topic := range slices.Sorted(maps.Keys(t.outputs)) {
		t.outputs[topic].Drain(func(partition int32, batches []batch.Batch) {
			e.Writes = append(e.Writes, Write{topic, partition, batches})
			for _, b := range batches {
				e.Bytes += len(b)
			}
		})
	}
	for _, in := range t.inputs {
		in.stored.Idle = in.idleToOthers()
		in.at.Metadata, in.changed = in.stored.String(), false
		e.Offsets = append(e.Offsets, in.at)
	}
	e.Letters, e.Entered = t.letters, slices.Clone(t.c.Entered)
	t.letters, t.c.Bytes = Letters{}, 0
	clear(t.c.Entered)
	return e, nil
}

func (t *Task) flush(e *Epoch) error {
	c := &t.c
	for _, s := range t.steps {
		if c.Origin, c.Step = nil, s.node.ID; s.work != nil {
			if err := s.work.Flush(c); err != nil {
				return err
			}
		}
		if err := s.saveClock(); err != nil {
			return err
		}
		if t.env.Marked(s.node) {
			s.reported = t.report(s)
			e.Reports[plan.TopicName(t.env.App, s.node.Sink)] = s.reported
		}
	}
	for _, in := range t.inputs {
		c.Origin, c.Step, in.stored.Holding = nil, in.Node.ID, in.holds()
		if err := in.sorter.flush(); err != nil {
			return err
		}
	}
	for i, cache := range t.caches {
		c.Origin, c.Step = nil, t.piece.Stores[i].ID
		changelog, err := c.Output(t.changelog(i))
		if err != nil {
			return err
		}
		err = cache.Seal(func(key, row []byte) error { return changelog.Send(t.id.Partition, c.Now, key, row, nil) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *Task) changelog(i int) string { return plan.Changelog(t.env.App, t.piece.Stores[i]) }

// Committed gives the task's stores its oldest epochs, which were committed together. end returns where that left a
// changelog.
func (t *Task) Committed(epochs []*Epoch, end func(changelog string) (topicID [16]byte, next int64)) error {
	return t.guarded(func() error {
		for i, cache := range t.caches {
			t.c.Origin, t.c.Step = nil, t.piece.Stores[i].ID
			var batches []batch.Batch
			changelog := t.changelog(i)
			for _, e := range epochs {
				for _, w := range e.Writes {
					if w.Topic == changelog {
						batches = append(batches, w.Batches...)
					}
				}
			}
			if len(batches) > 0 {
				to := state.Position{AsOf: time.UnixMilli(t.c.Now)}
				to.Topic, to.Offset = end(changelog)
				if err := cache.Store().Commit(batches, to); err != nil {
					return err
				}
			}
			for range epochs {
				cache.Committed()
			}
		}
		return nil
	})
}
