// Package streamstest runs a topology in a test: the real tasks on several partitions, with topics in memory in place
// of a broker, and a wall clock that the test moves.
//
// Each call returns once all that it caused is processed and committed, calls of MapAsync included. Every key, value
// and piece of state passes through its serde. A pipeline that stops fails the test, except within [Driver.Try].
package streamstest

import (
	"cmp"
	"log/slog"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

const (
	app               = "test"
	defaultPartitions = 3
)

// Options change how a [Driver] runs. A zero field has its default.
type Options struct {
	// Partitions is for topics that are declared without a count. The default is 3.
	Partitions int32
	// Registry is for serdes that need a schema registry. Package schematest has one in memory.
	Registry *serde.Registry
	// Now is where the wall clock starts. The default is the next midnight in UTC: no real time lies ahead of it, and
	// the usual windows start there.
	Now time.Time
	// Chaos, if not 0, seeds a run as uneven as production can be: tasks take turns at random, input trickles in, epochs
	// end anywhere, commits lag, caches are emptied, and the process crashes. Peek and MapAsync then see records again.
	Chaos uint64
	// OnDisk checkpoints state to a temporary folder, as production does. It is far slower.
	OnDisk bool
}

// A Driver runs one topology. It is for the test's goroutine.
type Driver struct {
	t           testing.TB
	cluster     *cluster
	held        int // calls of Together that are under way
	trying      bool
	err         error // why the pipeline stopped
	lettersRead int
}

// New starts a topology with the default [Options]. Mistakes in it fail the test.
func New(t testing.TB, topology *streams.Topology) *Driver {
	t.Helper()
	return NewWith(t, topology, Options{})
}

// NewWith is [New] with options.
func NewWith(t testing.TB, topology *streams.Topology, o Options) *Driver {
	t.Helper()
	if o.Partitions = cmp.Or(o.Partitions, defaultPartitions); o.Partitions < 0 {
		t.Fatalf("Options.Partitions cannot be %d", o.Partitions)
	}
	if o.Now.IsZero() {
		o.Now = time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)
	}
	p, err := plan.Compile((*plan.Graph)(topology))
	if err != nil {
		t.Fatal(err)
	}
	deployment, err := p.Deploy(app, nil, o.Partitions)
	if err != nil {
		t.Fatal(err)
	}
	d := &Driver{t: t, cluster: newCluster(deployment, o, slog.New(slog.NewTextHandler(t.Output(), nil)))}
	if o.OnDisk {
		d.cluster.dir = t.TempDir()
	}
	t.Cleanup(func() {
		if err := d.cluster.shutDown(); err != nil {
			t.Error(err)
		}
	})
	return d
}

// do runs an action on the pipeline, unless that has stopped.
func (d *Driver) do(action func() error) {
	d.t.Helper()
	if d.err == nil {
		d.err = action()
	}
	if d.err != nil && !d.trying {
		d.t.Fatalf("the pipeline stopped: %v", d.err)
	}
}

func (d *Driver) settle() {
	d.t.Helper()
	if d.held == 0 {
		d.do(d.cluster.settle)
	}
}

// Together holds back the records that send writes until it returns. The pipeline then finds them as a backlog: it
// takes them in order of time, and in as few epochs as it can.
func (d *Driver) Together(send func()) {
	d.t.Helper()
	d.held++
	send()
	d.held--
	d.settle()
}

// Try runs part of a test that may stop the pipeline, and returns why it stopped, or nil. The error of a step is a
// [streams.Failure]. What was not committed by then is lost, and [Driver.Restart] goes on from there.
func (d *Driver) Try(part func()) error {
	d.trying = true
	defer func() { d.trying = false }()
	part()
	return d.err
}

// Now returns the wall clock.
func (d *Driver) Now() time.Time { return time.UnixMilli(d.cluster.now).UTC() }

// Advance moves the wall clock, and stops on the way wherever something is due: a wall-clock timer, CloseWhenIdle, or a
// silent partition that goes idle and so no longer holds event time back.
func (d *Driver) Advance(by time.Duration) {
	d.t.Helper()
	if by < 0 {
		d.t.Fatalf("the wall clock cannot go back by %v", -by)
	}
	d.do(func() error { return d.cluster.passTime(d.cluster.now + by.Milliseconds()) })
}

// AdvanceEventTime moves event time as a record of that time in every input partition would. It never moves back.
func (d *Driver) AdvanceEventTime(to time.Time) {
	d.t.Helper()
	d.do(func() error {
		return d.cluster.command(func(w *worker) { w.task.Reach(to.UnixMilli()) })
	})
}

// CloseWindows closes every open window and join, and fires event-time timers, as the end of a drain can.
// Records for those windows are late from then on.
func (d *Driver) CloseWindows() {
	d.t.Helper()
	d.cluster.closing = true
	defer func() { d.cluster.closing = false }()
	d.do(func() error { return d.cluster.command(func(*worker) {}) }) // every task says what it holds before any closes
	for _, n := range d.cluster.deployment.Nodes {
		if n.Timed && n.Store != nil {
			d.do(func() error { return d.cluster.command(func(w *worker) { w.task.CloseStep(n.ID) }) })
		}
	}
}

// Restart stops the process and starts it again, with its state rebuilt from the changelogs, or read from disk.
func (d *Driver) Restart() {
	d.t.Helper()
	d.err = nil
	d.do(d.cluster.shutDown)
	d.settle()
}

// DeadLetters returns those that were committed since the last call.
func (d *Driver) DeadLetters() (letters []streams.DeadLetter) {
	all := d.cluster.topic(deadletter.Topic(app).Name).all
	for _, r := range all[d.lettersRead:] {
		record := &kgo.Record{Key: r.Key, Value: r.Value}
		for name, value := range r.Headers.All() {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: string(name), Value: value})
		}
		letters = append(letters, deadletter.Parse(record))
	}
	d.lettersRead = len(all)
	return letters
}
