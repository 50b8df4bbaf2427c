// Package connect moves records between topics and the world outside, with nothing lost or doubled.
//
// A [Source] commits its records together with its position, in one transaction. A sink writes a batch and only then
// commits its offsets. Both run as a [Connector], beside a topology or alone. The packages below this one hold the
// ready-made connectors.
package connect

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/serde"
)

// A Connector is a source or a sink, ready to run.
type Connector interface {
	// Name is unique within an application. The connector's progress is stored under it.
	Name() string
	Kind() Kind
	// Run returns nil when the work is finished or ctx ends, and an error when going on is impossible or would be
	// wrong. It waits for brokers and targets that are out of reach.
	Run(ctx context.Context, env Env) error
	// Status may be called at any time, from any goroutine.
	Status() Status
}

// A Kind is the direction in which a connector moves records.
type Kind string

const (
	KindSource Kind = "source"
	KindSink   Kind = "sink"
)

// A Cluster says how to reach a Kafka-protocol cluster.
type Cluster = kafka.Cluster

// An Env is what a program gives its connectors.
type Env struct {
	// App starts the names of the connectors' groups and topics.
	App string
	// Instance tells one copy of the program from the others. A copy that restarts under the same name resumes at once.
	Instance string
	Cluster  Cluster
	// Registry is nil when the program has no schema registry.
	Registry *serde.Registry
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Drain makes a connector finish: a source after the input that exists, a sink at its topic's present end.
	// A live feed has no end, so it reads nothing.
	Drain bool
	// Partitions and Replicas are for topics that a connector creates. 0 leaves them to the broker.
	Partitions int32
	Replicas   int16
}

// A Status is what a connector has done in this process.
type Status struct {
	// Active is true while this copy owns the source, or some of the sink's partitions.
	Active bool
	// Records and DeadLetters count what has been committed.
	Records, DeadLetters int64
	// Skipped counts the records that the sink's target already had, or had a newer version of.
	Skipped int64
	// Gaps counts the times that a feed went on without being able to replay what it missed, in earlier runs too.
	Gaps int64
	// Lag is the work that waits: offsets for a sink, bytes for files, milliseconds for a feed.
	Lag int64
	// Retries counts failures that were waited out. Problem is the latest, until the connector works again.
	Retries int64
	Problem string
}

// base is what sources and sinks share.
type base struct {
	name string
	kind Kind

	mu     sync.Mutex
	status Status
}

func (b *base) Name() string { return b.name }
func (b *base) Kind() Kind   { return b.kind }

func (b *base) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status
}

func (b *base) update(change func(*Status)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.status)
}

// id names the connector's group and transactions.
func (b *base) id(env Env) string { return env.App + "-" + b.name }

var illegalInName = regexp.MustCompile(`[^a-zA-Z0-9._-]`)

// NameOf joins words into a connector's name, with '_' for each character that a name may not have.
func NameOf(words ...string) string {
	return illegalInName.ReplaceAllString(strings.Join(words, "-"), "_")
}

// complete checks env and fills in its defaults.
func (b *base) complete(env Env) (Env, error) {
	switch {
	case env.App == "" || b.name == "" || illegalInName.MatchString(env.App+b.name):
		return env, fmt.Errorf("the names %q and %q become part of topic names: use letters, digits, '.', '_' and '-'", env.App, b.name)
	case env.Instance == "":
		return env, errors.New("the instance has no name: set Env.Instance, to the host's name for example")
	case len(env.Cluster.Brokers) == 0:
		return env, errors.New("no brokers are named")
	case env.Logger == nil:
		env.Logger = slog.Default()
	}
	env.Logger = env.Logger.With(string(b.kind), b.name)
	return env, nil
}
