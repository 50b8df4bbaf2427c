package streamstest

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/task"
)

const (
	// defaultBatchBytes is Kafka's default for max.message.bytes.
	defaultBatchBytes = 1<<20 + 12
	// maxRetries ends a step that would be retried for ever: with a manual clock, nothing else would.
	maxRetries = 10_000
)

// A cluster stands for the broker and for the one process that runs all tasks.
type cluster struct {
	deployment *plan.Deployment
	options    Options
	logger     *slog.Logger
	random     *rand.Rand // nil without chaos
	dir        string
	now        int64
	closing    bool
	notified   chan struct{}

	// These outlive a process.
	topics  map[string]*topicLog
	offsets map[plan.TaskID][]task.Offset
	starts  int64

	db               *state.DB
	stop             context.CancelFunc // nil while no process runs
	globals, workers []*worker
	marks            *task.Marks
	retries          int
}

func newCluster(d *plan.Deployment, o Options, logger *slog.Logger) *cluster {
	c := &cluster{
		deployment: d, options: o, logger: logger, now: o.Now.UnixMilli(), notified: make(chan struct{}, 1),
		topics: map[string]*topicLog{}, offsets: map[plan.TaskID][]task.Offset{},
	}
	if o.Chaos != 0 {
		c.random = rand.New(rand.NewPCG(o.Chaos, 0))
	}
	for _, spec := range d.Topics {
		limit, err := strconv.Atoi(spec.Settings["max.message.bytes"])
		if err != nil {
			limit = defaultBatchBytes
		}
		c.topics[spec.Name] = newTopicLog(spec.Partitions, limit)
	}
	return c
}

// topic creates one that is missing, as ToChosen needs.
func (c *cluster) topic(name string) *topicLog {
	if c.topics[name] == nil {
		c.topics[name] = newTopicLog(c.options.Partitions, defaultBatchBytes)
	}
	return c.topics[name]
}

// markTime is the wall clock for marks. It gains a millisecond at each start, by which tasks know those from before.
func (c *cluster) markTime() int64 { return c.now + c.starts }

func (c *cluster) start() (err error) {
	if c.db == nil {
		if c.db, err = state.Open(c.dir, math.MaxInt32, c.logger); err != nil {
			return err
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	c.stop, c.starts, c.globals, c.workers, c.marks = stop, c.starts+1, nil, nil, task.NewMarks(c.deployment)
	env := &task.Env{
		Deployment: c.deployment, Registry: c.options.Registry, Logger: c.logger, Globals: &flow.Globals{Views: map[int]any{}},
		Started: c.markTime(), Starting: func() bool { return false }, Sleep: c.sleep, Closing: func() bool { return c.closing },
		Describe: func(_ context.Context, name string) (int32, int, error) {
			return int32(len(c.topic(name).partitions)), c.topic(name).maxBatchBytes, nil
		},
	}
	for _, piece := range c.deployment.Pieces {
		if piece.Global {
			w, err := c.startWorker(ctx, env, plan.TaskID{Piece: int32(piece.Index)})
			if err != nil {
				return err
			}
			c.globals = append(c.globals, w)
		}
	}
	for _, id := range c.deployment.Tasks() {
		w, err := c.startWorker(ctx, env, id)
		if err != nil {
			return err
		}
		c.workers = append(c.workers, w)
	}
	return nil
}

func (c *cluster) sleep(context.Context, time.Duration) error {
	if c.retries++; c.retries > maxRetries {
		return errors.New("it asks for a Retry again and again, so the test would never end")
	}
	return nil
}

// crash drops the tasks, and all that they have not committed. The stores live on.
func (c *cluster) crash() {
	if c.stop != nil {
		c.stop()
		c.stop = nil
	}
}

func (c *cluster) shutDown() (err error) {
	if c.crash(); c.db != nil {
		err, c.db = c.db.Close(), nil
	}
	return err
}

// sometimes is true once in n times under chaos, and never without.
func (c *cluster) sometimes(n int) bool { return c.random != nil && c.random.IntN(n) == 0 }

// settle runs until nothing is left to do at the present wall time.
func (c *cluster) settle() error { return c.run(true) }

func (c *cluster) run(mayCrash bool) error {
	c.retries = 0
	for {
		if c.stop == nil {
			if err := c.start(); err != nil {
				return err
			}
		}
		busy, calling, err := c.round()
		switch {
		case err != nil:
			c.crash()
			return err
		case busy && mayCrash && c.sometimes(12):
			if c.crash(); c.dir == "" || c.sometimes(30) {
				err = c.shutDown()
			}
		case busy && c.dir != "" && c.sometimes(16):
			err = c.db.Checkpoint()
		case !busy && calling:
			<-c.notified
		case !busy && c.random == nil:
			return c.db.Checkpoint()
		case !busy:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// round gives each task a turn. It reports whether any had work, and whether any waits for outside calls.
func (c *cluster) round() (busy, calling bool, err error) {
	for _, w := range c.globals { // they are read to their end first
		for w.hasWork() {
			if err := w.turn(); err != nil {
				return false, false, err
			}
		}
	}
	if c.random != nil {
		c.random.Shuffle(len(c.workers), func(i, j int) { c.workers[i], c.workers[j] = c.workers[j], c.workers[i] })
	}
	for _, w := range c.workers {
		if w.hasWork() {
			if busy = true; c.sometimes(3) {
				continue
			}
			if err := w.turn(); err != nil {
				return false, false, err
			}
		}
		calling = calling || w.status.Calls > 0
	}
	if !busy || c.sometimes(2) {
		busy = c.sharePaces() || busy
	}
	if !c.marks.Due() || c.sometimes(2) {
		return busy || c.marks.Due(), calling, nil
	}
	return true, calling, c.write(c.marks.Take(c.markTime()))
}

// sharePaces reports whether any task got news.
func (c *cluster) sharePaces() (news bool) {
	if !slices.ContainsFunc(c.workers, func(w *worker) bool { return w.status.WantsPaces }) {
		return false
	}
	paces := task.ReadPaces(c.deployment, func(topic string, partition int32) string { return c.topic(topic).partitions[partition].metadata })
	for _, w := range c.workers {
		if w.status.WantsPaces && !maps.Equal(w.paces, paces) {
			w.paces, news = paces, true
			w.task.Pace(paces)
			w.awake.Store(true)
		}
	}
	return news
}

func (c *cluster) write(writes []task.Write) error {
	for _, w := range writes {
		if err := c.topic(w.Topic).write(w); err != nil {
			return err
		}
	}
	return nil
}

// command tells every task something once all is quiet. No crash follows, as that would lose the command.
func (c *cluster) command(tell func(*worker)) error {
	if err := c.settle(); err != nil {
		return err
	}
	for _, w := range c.workers {
		tell(w)
		w.awake.Store(true)
	}
	return c.run(false)
}

// passTime moves the wall clock from one wake time to the next. A crash would restart the wait for idleness, and so
// make the test's outcome depend on the seed.
func (c *cluster) passTime(to int64) error {
	err := c.settle()
	for err == nil && c.now < to {
		next := to
		for _, w := range c.workers {
			next = min(next, w.status.WakeAt)
		}
		c.now = max(next, c.now+1)
		for _, w := range c.workers {
			w.awake.Store(true)
		}
		err = c.run(false)
	}
	return err
}
