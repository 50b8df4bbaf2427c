// Package faults tests the runtime end to end, through the public API, on our broker.
package faults

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/test/internal/proxy"
)

const app, patience = "app", 60 * time.Second

var (
	in     = text("in")
	out    = text("out")
	counts = streams.NewTopic("counts", serde.String(), serde.Int64())
)

func text(name string) streams.Topic[string, string] {
	return streams.NewTopic(name, serde.String(), serde.String())
}

// counting puts out each key's 1, 2, 3...
func counting() *streams.Topology {
	t := streams.NewTopology()
	in.Stream(t).Count("count").Changes().To(counts)
	return t
}

// A site is a broker, and what a test does to it.
type site struct {
	*testing.T
	config streams.Config
	client *kgo.Client
	admin  *kadm.Client
	logs   logs
}

type logs struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func newSite(t *testing.T) *site { return newSiteWith(t, broker.Config{}) }

func newSiteWith(t *testing.T, config broker.Config) *site {
	t.Parallel()
	return openSite(t, config)
}

func openSite(t *testing.T, config broker.Config) *site {
	s := &site{T: t}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.logs.String())
		}
	})
	s.config = streams.Config{
		App: app, Cluster: streams.Cluster{Brokers: []string{brokertest.StartWith(t, config).Addr()}},
		StateDir: t.TempDir(), Partitions: 1, Logger: slog.New(slog.NewTextHandler(&s.logs, nil)),
	}
	var err error
	s.client, err = s.config.Cluster.NewClient(kgo.ProducerBatchMaxBytes(16 << 20))
	require.NoError(t, err)
	t.Cleanup(s.client.Close)
	s.admin = kadm.NewClient(s.client)
	return s
}

func onBothVersions(t *testing.T, test func(*site)) {
	t.Parallel()
	for version := range int16(2) {
		t.Run(fmt.Sprint("v", version+1), func(t *testing.T) { test(newSiteWith(t, broker.Config{TransactionVersion: version + 1})) })
	}
}

// create makes a topic. settings are names and values in turn.
func (s *site) create(topic string, partitions int32, settings ...string) {
	spec := kafka.TopicSpec{Name: topic, Partitions: partitions, Settings: map[string]string{"retention.ms": "-1"}}
	for i := 0; i < len(settings); i += 2 {
		spec.Settings[settings[i]] = settings[i+1]
	}
	_, err := kafka.Ensure(s.Context(), s.client, spec)
	require.NoError(s, err)
}

func (s *site) remove(topic string) {
	_, err := s.admin.DeleteTopic(s.Context(), topic)
	require.NoError(s, err)
	s.client.PurgeTopicsFromClient(topic)
}

// send writes records given as "key=value". A missing side is null.
func (s *site) send(topic string, records ...string) {
	s.create(topic, s.config.Partitions)
	var batch []*kgo.Record
	for _, record := range records {
		r := &kgo.Record{Topic: topic}
		key, value, hasValue := strings.Cut(record, "=")
		if key != "" {
			r.Key = []byte(key)
		}
		if hasValue {
			r.Value = []byte(value)
		}
		batch = append(batch, r)
	}
	require.NoError(s, s.client.ProduceSync(s.Context(), batch...).FirstErr())
}

func keys(n int, value string) (records []string) {
	for i := range n {
		records = append(records, fmt.Sprintf("k%03d=%s", i, value))
	}
	return records
}

// read returns what is committed, as "key=value".
func (s *site) read(topic string) (records []string) {
	err := s.config.Cluster.ReadToEnd(s.Context(), topic, func(r *kgo.Record) error {
		records = append(records, fmt.Sprintf("%s=%s", r.Key, r.Value))
		return nil
	})
	assert.NoError(s, err)
	return records
}

func (s *site) await(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(s, time.Now().Before(deadline), "waited in vain for %s", what)
	}
}

func (s *site) awaitRecords(topic string, n int) (records []string) {
	s.Helper()
	s.create(topic, s.config.Partitions)
	s.await(fmt.Sprint(n, " records in ", topic), func() bool { records = s.read(topic); return len(records) >= n })
	return records
}

// awaitCounts requires that each of n keys has counted to a number, without a gap or a repeat.
func (s *site) awaitCounts(n, to int) {
	s.Helper()
	last := map[string]int{}
	for _, record := range s.awaitRecords("counts", n*to) {
		key, value, _ := strings.Cut(record, "=")
		last[key]++
		require.Equal(s, fmt.Sprint(last[key]), value, "key %s", key)
		require.LessOrEqual(s, last[key], to)
	}
}

func (s *site) letters() (letters []streams.DeadLetter) {
	require.NoError(s, streams.ReadDeadLetters(s.Context(), s.config, func(l streams.DeadLetter) error { letters = append(letters, l); return nil }))
	return letters
}

func (s *site) drain(t *streams.Topology, changes ...func(*streams.Config)) error {
	config := s.config
	config.Drain = true
	for _, change := range changes {
		change(&config)
	}
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	err := streams.Run(ctx, t, config)
	require.NoError(s, ctx.Err(), "the drain never ended")
	return err
}

// elsewhere makes another copy, with an empty disk.
func (s *site) elsewhere(c *streams.Config) { c.StateDir = s.TempDir() }

// through makes a copy's requests go to a handler.
func (s *site) through(handle proxy.Handler) func(*streams.Config) {
	p, err := proxy.Start(s.config.Cluster.Brokers, handle)
	require.NoError(s, err)
	s.Cleanup(p.Close)
	return func(c *streams.Config) { c.Cluster.Options = []kgo.Opt{proxy.Dialer(p.Addr(), "copy")} }
}

// A running is one copy of an application.
type running struct {
	*streams.Pipeline
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func (s *site) pipeline(t *streams.Topology, changes ...func(*streams.Config)) *streams.Pipeline {
	config := s.config
	for _, change := range changes {
		change(&config)
	}
	p, err := streams.New(t, config)
	require.NoError(s, err)
	return p
}

func (s *site) start(t *streams.Topology, changes ...func(*streams.Config)) *running {
	return s.run(s.pipeline(t, changes...))
}

func (s *site) run(p *streams.Pipeline) *running {
	ctx, cancel := context.WithCancel(s.Context())
	r := &running{Pipeline: p, cancel: cancel, done: make(chan struct{})}
	go func() { defer close(r.done); r.err = p.Run(ctx) }()
	s.Cleanup(func() { <-r.done })
	return r
}

func (r *running) stop() error {
	r.cancel()
	<-r.done
	return r.err
}

func (r *running) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (r *running) tasks(phase string) (n int) {
	for _, task := range r.Status().Tasks {
		if task.Phase == phase {
			n++
		}
	}
	return n
}

// skip does what the command at the end of a stop message does.
func (s *site) skip(stopped error) {
	s.Helper()
	require.Error(s, stopped)
	_, command, found := strings.Cut(stopped.Error(), "millrace app skip app ")
	require.True(s, found, "%v names no command", stopped)
	var skip manifest.Skip
	if _, err := fmt.Sscanf(command, "--topic %s --partition %d --offset %d", &skip.Topic, &skip.Partition, &skip.Offset); err != nil {
		_, err = fmt.Sscanf(command, "--topic %s --oversized %s", &skip.Topic, &skip.Oversized)
		require.NoError(s, err)
	}
	skip.TopicID = fmt.Sprintf("%x", s.topicID(skip.Topic))
	require.NoError(s, skip.Write(s.Context(), s.client, app))
}

func (s *site) topicID(topic string) []byte {
	topics, err := kafka.Describe(s.Context(), s.client, topic)
	require.NoError(s, err)
	id := topics[topic].ID
	return id[:]
}

func (s *site) bounds(topic string) (start, end int64) {
	starts, err := s.admin.ListStartOffsets(s.Context(), topic)
	assert.NoError(s, err)
	ends, err := s.admin.ListEndOffsets(s.Context(), topic)
	assert.NoError(s, err)
	return starts[topic][0].Offset, ends[topic][0].Offset
}

func (s *site) trim(topic string, before int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, before, -1)
	results, err := s.admin.DeleteRecords(s.Context(), offsets)
	assert.NoError(s, err)
	assert.NoError(s, results.Error())
}

func (s *site) setOffset(topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	require.NoError(s, s.admin.CommitAllOffsets(s.Context(), app, offsets))
}
