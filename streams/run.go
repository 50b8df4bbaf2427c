package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/memory"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/runner"
	"github.com/millrace-io/millrace/streams/internal/task"
)

type (
	// A Cluster says how to reach Kafka, or Millrace's own broker.
	Cluster = kafka.Cluster
	// A Failure is the error of a step that stopped the pipeline. It names the step and the record.
	Failure = task.Failure
	// A Status is a snapshot of a running pipeline.
	Status = runner.Status
	// A TaskStatus describes one piece of the topology on one partition.
	TaskStatus = runner.TaskStatus
	// An InputStatus says how far a task has read a partition.
	InputStatus = runner.InputStatus
	// A StepStatus describes one step.
	StepStatus = runner.StepStatus
	// Waiting says what a step's event time waits for.
	Waiting = runner.Waiting
)

// ErrUpgrade is wrapped by the error for a topology that would misread or lose what an earlier version stored.
var ErrUpgrade = runner.ErrUpgrade

const (
	defaultPartitions     = 4
	defaultSessionTimeout = 10 * time.Second
	minMemoryBytes        = 1 << 20
)

// Config says where and how a topology runs. App and Cluster are required.
type Config struct {
	// App is the application's id. It names the consumer group and starts the names of internal topics.
	// Copies with the same id share the work.
	App     string
	Cluster Cluster
	// StateDir holds local copies of state, which can always be rebuilt from the broker. One process uses it at a time.
	// The default is in the user's cache folder.
	StateDir string
	// Instance names this copy across restarts. The default derives from App, the host's name and StateDir's path.
	Instance string
	// Registry is for serdes that need a schema registry.
	Registry *serde.Registry
	// Logger defaults to slog.Default.
	Logger *slog.Logger

	// Partitions is for topics that have to be created and get no count otherwise. The default is 4.
	Partitions int32
	// Replicas is the replication factor of topics that have to be created. The default is the broker's.
	Replicas int16
	// MemoryBytes is what the pipeline aims to keep the process within; state may be far larger. The default is a
	// quarter of a container's limit, or else 360 MiB. Go's collector keeps to it only with a memory limit, which
	// app.Main sets.
	MemoryBytes int64
	// Standbys is how many other copies keep each task's state warm, to take over without a restore.
	Standbys int
	// SessionTimeout is how long a copy may be silent before others take its tasks, and how long one commit may take.
	// The default is 10 s. Kafka refuses less than its group.min.session.timeout.ms, 6 s by default.
	SessionTimeout time.Duration

	// Drain stops the run once it has processed what the inputs held when it started. It waits for transactions that
	// were open in them.
	Drain bool
	// CloseWindows makes a drain also close every open window and join, and fire event-time timers.
	// Records for those windows are late from then on.
	CloseWindows bool
}

// A Pipeline is a topology with its configuration.
type Pipeline struct{ runner *runner.Runner }

// New checks a topology and a configuration. It does not connect to anything.
func New(t *Topology, c Config) (*Pipeline, error) {
	p, err := plan.Compile(t.graph())
	if err = errors.Join(err, c.check()); err != nil {
		return nil, err
	}
	if c.StateDir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return nil, fmt.Errorf("name a state folder, as there is no default: %w", err)
		}
		c.StateDir = filepath.Join(cache, "millrace")
	}
	c.Instance = cmp.Or(c.Instance, runner.Identity(c.App, c.StateDir))
	c.Logger, c.Partitions, c.MemoryBytes = cmp.Or(c.Logger, slog.Default()), cmp.Or(c.Partitions, defaultPartitions), cmp.Or(c.MemoryBytes, memory.Default())
	c.SessionTimeout = cmp.Or(c.SessionTimeout, defaultSessionTimeout)
	return &Pipeline{runner.New(p, runner.Config(c))}, nil
}

func (c Config) check() error {
	var problems []error
	if err := plan.CheckName(c.App); err != nil {
		problems = append(problems, fmt.Errorf("the application's id: %w", err))
	}
	if len(c.Cluster.Brokers) == 0 {
		problems = append(problems, errors.New("no brokers are named; set Config.Cluster, or use app.Main, which embeds one"))
	}
	if c.Partitions < 0 || c.Replicas < 0 || c.Standbys < 0 {
		problems = append(problems, errors.New("the counts of partitions, replicas and standbys cannot be negative"))
	}
	if c.MemoryBytes != 0 && c.MemoryBytes < minMemoryBytes {
		problems = append(problems, fmt.Errorf("a memory budget of %d bytes is below the least of 1 MiB", c.MemoryBytes))
	}
	if c.SessionTimeout != 0 && (c.SessionTimeout < 500*time.Millisecond || c.SessionTimeout > 15*time.Minute) {
		problems = append(problems, fmt.Errorf("the session timeout must be from 500ms to 15m, not %v", c.SessionTimeout))
	}
	if c.CloseWindows && !c.Drain {
		problems = append(problems, errors.New("windows are closed only at the end of a drain; ask for one too"))
	}
	return errors.Join(problems...)
}

// Run runs a topology until ctx ends or a drain is done, and then commits and returns nil. It waits out brokers that
// are out of reach. An error is a fault that needs a person; a [Failure] is one of a step.
func Run(ctx context.Context, t *Topology, c Config) error {
	p, err := New(t, c)
	if err != nil {
		return err
	}
	return p.Run(ctx)
}

// Run is the function [Run]. Call it once.
func (p *Pipeline) Run(ctx context.Context) error { return p.runner.Run(ctx) }

// CreateTopics creates the topics that are missing, as Run would, for something that has to write to them first.
func (p *Pipeline) CreateTopics(ctx context.Context) error { return p.runner.Deploy(ctx) }

// Config returns the configuration with its defaults filled in.
func (p *Pipeline) Config() Config { return Config(p.runner.Config) }

// Status returns a snapshot. Any goroutine may call it.
func (p *Pipeline) Status() Status { return p.runner.Status() }
