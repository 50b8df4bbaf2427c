package streamstest

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/task"
)

const epochBytes = 4 << 20

// A worker feeds one task, and commits its epochs.
type worker struct {
	c      *cluster
	id     plan.TaskID
	global bool
	task   *task.Task
	inputs []*cursor
	status task.Status
	paces  task.Paces
	sealed []*task.Epoch // not yet committed
	awake  atomic.Bool
}

// A cursor is how much of a partition a task has been given, and has been told of.
type cursor struct {
	log         *partitionLog
	next, known int64
	internal    bool
}

func (in *cursor) hasNews() bool {
	return in.known != in.log.end() || in.next < in.log.end() && !in.log.stalled
}

func (c *cluster) startWorker(ctx context.Context, env *task.Env, id plan.TaskID) (_ *worker, err error) {
	piece := c.deployment.Pieces[id.Piece]
	w := &worker{c: c, id: id, global: piece.Global}
	w.awake.Store(true)
	start := task.Start{ID: id, Now: c.now, Notify: w.notify}
	for i, in := range c.deployment.Inputs(id) {
		at := task.Offset{Topic: in.Topic, TopicID: [16]byte{1}, Partition: in.Partition, End: flow.Never}
		if committed := c.offsets[id]; committed != nil {
			at = committed[i]
		}
		start.Offsets = append(start.Offsets, at)
		w.inputs = append(w.inputs, &cursor{c.topic(in.Topic).partitions[in.Partition], at.Next, -1, in.Node.Source.Topic.Internal})
	}
	for _, n := range piece.Stores {
		store, err := w.restore(plan.Changelog(app, n))
		if err != nil {
			return nil, err
		}
		start.Stores = append(start.Stores, store)
	}
	w.task, err = task.New(ctx, env, start)
	return w, err
}

func (w *worker) restore(changelog string) (*state.Store, error) {
	store := w.c.db.Store(changelog, w.id.Partition)
	if w.global {
		return store, store.Wipe()
	}
	log := w.c.topic(changelog).partitions[w.id.Partition]
	return store, store.Replay(log.fetch(store.Position().Offset, log.end()), state.Position{Offset: log.end(), AsOf: time.UnixMilli(w.c.now)})
}

// notify is called by the goroutines of outside calls.
func (w *worker) notify() {
	w.awake.Store(true)
	select {
	case w.c.notified <- struct{}{}:
	default:
	}
}

func (w *worker) hasWork() bool {
	return w.awake.Load() || len(w.sealed) > 0 || slices.ContainsFunc(w.inputs, (*cursor).hasNews)
}

func (w *worker) turn() (err error) {
	c, maxBytes := w.c, epochBytes
	if c.sometimes(3) {
		maxBytes = 1 + c.random.IntN(100)
	}
	w.awake.Store(false)
	w.feed()
	if w.status, err = w.task.Run(c.now, maxBytes); err != nil {
		return err
	}
	dirty := w.task.Dirty()
	if dirty || w.status.More {
		w.awake.Store(true)
	}
	if dirty && (w.status.Full || !w.status.More) && !c.sometimes(2) {
		epoch, err := w.task.Seal()
		if err != nil {
			return err
		}
		w.sealed = append(w.sealed, epoch)
	}
	if len(w.sealed) > 0 && !c.sometimes(2) {
		if err := w.commit(); err != nil {
			return err
		}
	}
	if !c.sometimes(2) {
		w.task.Evict(1) // so that state is read back through its serde
	}
	return nil
}

func (w *worker) feed() {
	for i, in := range w.inputs {
		if !in.hasNews() || in.internal && w.c.sometimes(3) { // marks, not fetches, say what a repartition topic holds
			continue
		}
		from, end := in.next, in.log.end()
		switch in.known = end; {
		case in.log.stalled:
		case w.c.random != nil && !w.c.sometimes(8):
			in.next = min(end, from+w.c.random.Int64N(8))
		default:
			in.next = end
		}
		w.task.Feed(i, task.Chunk{Batches: in.log.fetch(from, in.next), Next: in.next, Behind: in.next < end})
	}
}

// commit is a transaction of the sealed epochs. Those of a global table go no further than its store.
func (w *worker) commit() error {
	c, epochs := w.c, w.sealed
	if w.sealed = nil; w.global {
		return w.task.Committed(epochs, func(string) (id [16]byte, next int64) { return id, 0 })
	}
	for _, e := range epochs {
		if err := c.write(e.Writes); err != nil {
			return err
		}
		c.offsets[w.id] = e.Offsets
		c.marks.Note(e)
		for i, o := range e.Offsets {
			w.inputs[i].log.metadata = o.Metadata
		}
	}
	if err := c.write(c.marks.Trail(c.markTime(), func(topic string, partition int32) int64 { return c.topic(topic).partitions[partition].end() })); err != nil {
		return err
	}
	return w.task.Committed(epochs, func(changelog string) (id [16]byte, next int64) {
		return id, c.topic(changelog).partitions[w.id.Partition].end()
	})
}
