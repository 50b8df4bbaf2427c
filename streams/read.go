package streams

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A Message is a record as it lies in a topic.
type Message[K comparable, V any] struct {
	Key   K
	Value V
	// Deleted is true for a null value that V cannot hold.
	Deleted bool
	Time    time.Time
}

// ReadAll calls each for every record that is committed to the topic now, in order within each partition.
// It uses the configuration's Cluster and Registry.
func (t Topic[K, V]) ReadAll(ctx context.Context, c Config, each func(Message[K, V]) error) error {
	current := &flow.Context{}
	site := serde.Site{Context: ctx, Topic: t.spec.Name, Registry: c.Registry, Headers: current}
	values := t.values.Codec(site)
	site.Key = true
	keys := t.place.keys.Codec(site)
	return c.Cluster.ReadToEnd(ctx, t.spec.Name, func(r *kgo.Record) (err error) {
		current.Headers = nil
		for _, h := range r.Headers {
			current.Headers = current.Headers.Add(h.Key, h.Value)
		}
		m := Message[K, V]{Time: r.Timestamp.UTC()}
		if r.Key != nil {
			m.Key, err = keys.Decode(r.Key)
		}
		if err == nil {
			m.Value, err = values.Decode(r.Value)
			m.Deleted = errors.Is(err, serde.ErrNull)
		}
		if err != nil && !m.Deleted {
			return fmt.Errorf("read topic %s, partition %d, offset %d: %w", r.Topic, r.Partition, r.Offset, err)
		}
		return each(m)
	})
}

// ReadTable is [Topic.ReadAll] for each key's last value. A deleted key is left out.
func (t Topic[K, V]) ReadTable(ctx context.Context, c Config) (map[K]V, error) {
	table, isNil := map[K]V{}, typeinfo.IsNil[V]()
	err := t.ReadAll(ctx, c, func(m Message[K, V]) error {
		if table[m.Key] = m.Value; m.Deleted || isNil(m.Value) {
			delete(table, m.Key)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return table, nil
}

// A DeadLetter is a record that could not be processed, with where it came from and why.
type DeadLetter = deadletter.Letter

// ReadDeadLetters calls each for every dead letter of the configuration's App, oldest first.
func ReadDeadLetters(ctx context.Context, c Config, each func(DeadLetter) error) error {
	return c.Cluster.ReadToEnd(ctx, deadletter.Topic(c.App).Name, func(r *kgo.Record) error { return each(deadletter.Parse(r)) })
}
