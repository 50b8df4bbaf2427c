// Package connecttest holds what the connectors' tests share.
package connecttest

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
)

// Patience is how long a test waits for something that should take a moment.
const Patience = 60 * time.Second

// A Rig is a broker, and an environment for draining runs against it.
type Rig struct {
	connect.Env
	// Topic is a name that is free.
	Topic string
	t     testing.TB
}

// New starts a broker for the test.
func New(t testing.TB) *Rig { return On(t, brokertest.Start(t).Addr()) }

// On uses a broker that is running.
func On(t testing.TB, addr string) *Rig {
	id := rand.Text()[:8]
	return &Rig{t: t, Topic: "data-" + id, Env: connect.Env{App: "app-" + id, Instance: "one", Drain: true, Partitions: 3,
		Cluster: connect.Cluster{Brokers: []string{addr}}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}}
}

// Try runs a connector until it returns.
func (r *Rig) Try(c connect.Connector) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), Patience)
	defer cancel()
	err := c.Run(ctx, r.Env)
	require.NoError(r.t, ctx.Err(), "the connector did not finish: %+v", c.Status())
	return err
}

// Finish runs a connector to its end.
func (r *Rig) Finish(c connect.Connector) connect.Status {
	r.t.Helper()
	require.NoError(r.t, r.Try(c))
	return c.Status()
}

// Start runs a connector without draining. Stop ends it, as does the end of the test, and returns what Run did.
func (r *Rig) Start(c connect.Connector) (stop func() error) {
	env := r.Env
	env.Drain = false
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan error, 1)
	go func() { done <- c.Run(ctx, env) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	r.t.Cleanup(func() { _ = stop() })
	return stop
}

// Await waits until a connector's status is as wanted.
func (r *Rig) Await(c connect.Connector, wanted func(connect.Status) bool) {
	r.t.Helper()
	for start := time.Now(); !wanted(c.Status()); time.Sleep(2 * time.Millisecond) {
		require.Less(r.t, time.Since(start), Patience, "the status stays %+v", c.Status())
	}
}

// Client returns a client that is closed with the test.
func (r *Rig) Client(options ...kgo.Opt) *kgo.Client {
	client, err := r.Cluster.NewClient(options...)
	require.NoError(r.t, err)
	r.t.Cleanup(client.Close)
	return client
}

// Produce writes records to the rig's topic, which it creates if need be.
func (r *Rig) Produce(records ...*kgo.Record) {
	r.t.Helper()
	client := r.Client(kgo.DefaultProduceTopic(r.Topic))
	_, err := kafka.Ensure(r.t.Context(), client, kafka.TopicSpec{Name: r.Topic, Partitions: r.Partitions})
	require.NoError(r.t, err)
	require.NoError(r.t, client.ProduceSync(r.t.Context(), records...).FirstErr())
}

// DeleteTopic removes the rig's topic.
func (r *Rig) DeleteTopic() {
	r.t.Helper()
	client := r.Client()
	_, err := kadm.NewClient(client).DeleteTopic(r.t.Context(), r.Topic)
	require.NoError(r.t, err)
	require.Eventually(r.t, func() bool {
		topics, err := kafka.Describe(r.t.Context(), client, r.Topic)
		return err == nil && len(topics) == 0
	}, Patience, 5*time.Millisecond)
}

// Records returns what is committed in the rig's topic.
func (r *Rig) Records() []*kgo.Record { return r.read(r.Topic) }

// Values returns the values of [Rig.Records].
func (r *Rig) Values() (values []string) {
	for _, record := range r.Records() {
		values = append(values, string(record.Value))
	}
	return values
}

// Letters returns the application's dead letters.
func (r *Rig) Letters() (letters []deadletter.Letter) {
	for _, record := range r.read(deadletter.Topic(r.App).Name) {
		letters = append(letters, deadletter.Parse(record))
	}
	return letters
}

func (r *Rig) read(topic string) (records []*kgo.Record) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), Patience)
	defer cancel()
	require.NoError(r.t, r.Cluster.ReadToEnd(ctx, topic, func(record *kgo.Record) error {
		records = append(records, record)
		return nil
	}))
	return records
}

// Committed returns the sum of the offsets that a connector's group has committed.
func (r *Rig) Committed(name string) (sum int64) {
	r.t.Helper()
	client, err := r.Cluster.NewClient()
	require.NoError(r.t, err)
	defer client.Close()
	offsets, err := kadm.NewClient(client).FetchOffsets(r.t.Context(), r.App+"-"+name)
	if !errors.Is(err, kerr.GroupIDNotFound) {
		require.NoError(r.t, err)
	}
	offsets.Each(func(o kadm.OffsetResponse) { sum += max(o.At, 0) })
	return sum
}

// Written returns the sum of the topic's end offsets, which count open and aborted transactions too.
func (r *Rig) Written() (sum int64) {
	client, err := r.Cluster.NewClient()
	require.NoError(r.t, err)
	defer client.Close()
	ends, _ := kadm.NewClient(client).ListEndOffsets(r.t.Context(), r.Topic) // the topic may not be there yet
	ends.Each(func(o kadm.ListedOffset) { sum += max(o.Offset, 0) })
	return sum
}

// Until waits for a condition.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		require.Less(t, time.Since(start), Patience, "waiting for %s", what)
	}
}
