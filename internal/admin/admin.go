// Package admin looks at and mends what lies on a cluster: topics, groups and applications. The command line, the
// console and the REST proxy all work through it. What destroys data comes as a plan, which a second call carries out.
package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
)

const connectTimeout = 10 * time.Second

// ErrNotFound is wrapped by errors about a topic, partition, group or application that does not exist.
var ErrNotFound = errors.New("does not exist")

// An Admin is a connection to a cluster. Any goroutine may use it.
type Admin struct {
	Cluster kafka.Cluster
	Client  *kgo.Client
	Kafka   *kadm.Client
}

// New connects on first use.
func New(cluster kafka.Cluster) (*Admin, error) {
	client, err := cluster.NewClient(kgo.RetryTimeout(connectTimeout), kgo.MetadataMinAge(10*time.Millisecond))
	if err != nil {
		return nil, err
	}
	return &Admin{cluster, client, kadm.NewClient(client)}, nil
}

// Connect is New for a command, which should fail at once if no broker answers.
func Connect(ctx context.Context, cluster kafka.Cluster) (*Admin, error) {
	a, err := New(cluster)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := a.Client.Ping(ctx); err != nil {
		a.Close()
		return nil, fmt.Errorf("no broker answers at %s: %w", cluster, err)
	}
	return a, nil
}

func (a *Admin) Close() { a.Client.Close() }

// Spans returns what a topic's partitions hold. With partitions, it is those alone.
func (a *Admin) Spans(ctx context.Context, topic string, partitions ...int32) (map[int32]kafka.Span, error) {
	described, err := kafka.Describe(ctx, a.Client, topic)
	if _, ok := described[topic]; err == nil && !ok {
		err = fmt.Errorf("topic %q %w", topic, ErrNotFound)
	}
	if err != nil {
		return nil, err
	}
	all, err := a.spans(ctx, topic)
	if err != nil || len(partitions) == 0 {
		return all[topic], err
	}
	some := map[int32]kafka.Span{}
	for _, partition := range partitions {
		span, ok := all[topic][partition]
		if !ok {
			return nil, fmt.Errorf("partition %d of topic %q %w; the last is %d", partition, topic, ErrNotFound, len(all[topic])-1)
		}
		some[partition] = span
	}
	return some, nil
}

func (a *Admin) spans(ctx context.Context, topics ...string) (spans map[string]map[int32]kafka.Span, err error) {
	err = settle(ctx, func() (err error) { spans, err = kafka.Spans(ctx, a.Client, topics...); return err })
	return spans, err
}

// settle tries again for a while, as a new topic or leader takes a moment to reach every broker.
func settle(ctx context.Context, try func() error) error {
	var backoff kafka.Backoff
	for deadline := time.Now().Add(connectTimeout); ; {
		if err := try(); !kerr.IsRetriable(err) || time.Now().After(deadline) || backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// refusal puts a broker's own words, if any, in place of its code's.
func refusal(err error, message string) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok && message != "" {
		return fmt.Errorf("%s (%s)", message, code.Message)
	}
	return err
}

func sortedKeys[K int32 | string, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
