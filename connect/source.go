package connect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
)

// A Source reads something outside into a topic.
type Source interface {
	// Read starts at the positions that w holds, and writes records and new positions until the input or ctx ends.
	// After a failed commit it is called again, with the positions that were committed. See also [Retry].
	Read(ctx context.Context, w *Writer) error
}

// SourceFunc makes a [Source] of a function.
type SourceFunc func(ctx context.Context, w *Writer) error

func (f SourceFunc) Read(ctx context.Context, w *Writer) error { return f(ctx, w) }

// A Topic is where a source writes. It is created if it is missing.
type Topic struct {
	Name string
	// Keep creates it with no limit on age. A broker goes by records' own times, so it would delete old data at once.
	Keep bool
	// Compact creates it as a table, which keeps each key's last value for good.
	Compact bool
}

// NewSource returns a connector that runs source in one copy of the program at a time.
func NewSource(name string, topic Topic, source Source) Connector {
	return &sourceLoop{base: base{name: name, kind: KindSource}, topic: topic, source: source}
}

type sourceLoop struct {
	base
	topic  Topic
	source Source
}

// positionFormat is the first byte of every stored position.
const positionFormat = 1

var errNotOwner = Retry(errors.New("another copy has taken the source over"))

func (s *sourceLoop) positionsTopic(env Env) string { return s.id(env) + "-positions" }

func (s *sourceLoop) createTopics(ctx context.Context, env Env) (kafka.Topic, error) {
	data := kafka.TopicSpec{Name: s.topic.Name, Partitions: env.Partitions}
	switch {
	case s.topic.Compact:
		data.Settings = map[string]string{"cleanup.policy": "compact"}
	case s.topic.Keep:
		data.Settings = kafka.KeptForEver()
	}
	// Small segments let compaction keep the read at start short.
	positions := kafka.TopicSpec{Name: s.positionsTopic(env), Partitions: 1,
		Settings: map[string]string{"cleanup.policy": "compact", "segment.bytes": strconv.Itoa(16 << 20)}}
	topics, err := ensure(ctx, env, data, positions, deadletter.Topic(env.App))
	return topics[s.topic.Name], err
}

func ensure(ctx context.Context, env Env, specs ...kafka.TopicSpec) (map[string]kafka.Topic, error) {
	client, err := env.Cluster.NewClient()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	for i := range specs {
		specs[i].Replicas = env.Replicas
	}
	topics, err := kafka.Ensure(ctx, client, specs...)
	return topics, fromBroker(err)
}

func (s *sourceLoop) Run(ctx context.Context, env Env) error {
	return s.run(ctx, env, func(env Env) error { return s.session(ctx, env) })
}

// session waits until this copy owns the source, then reads it. The owner is the member that the group gives the
// positions topic's one partition. That only keeps copies from fighting: what makes a zombie harmless is the fence.
func (s *sourceLoop) session(ctx context.Context, env Env) (err error) {
	topic, err := s.createTopics(ctx, env)
	if err != nil {
		return err
	}
	owned, fail := outliving(ctx)
	defer fail(nil)
	granted := make(chan struct{})
	grant := sync.OnceFunc(func() { close(granted) })
	ifAny := func(do func()) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, member *kgo.Client, partitions map[string][]int32) {
			member.PauseFetchTopics(s.positionsTopic(env))
			if len(partitions[s.positionsTopic(env)]) > 0 {
				do()
			}
		}
	}
	member, err := s.join(env, s.positionsTopic(env), fail, kgo.OnPartitionsAssigned(ifAny(grant)),
		kgo.OnPartitionsRevoked(ifAny(func() { fail(errNotOwner) })), kgo.OnPartitionsLost(ifAny(func() {})))
	if err != nil {
		return err
	}
	defer func() { err = s.leave(ctx, env, member, err) }()
	select {
	case <-granted:
	case <-owned.Done():
		return context.Cause(owned)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	s.update(func(s *Status) { s.Active = true })
	defer s.update(func(s *Status) { s.Active = false })

	w, err := s.newWriter(owned, env, topic)
	if err != nil {
		return err
	}
	defer w.producer.Close()
	var committer sync.WaitGroup
	committer.Go(func() { fail(w.commitLoop()) })
	defer committer.Wait()
	defer fail(nil)

	reading, stop := context.WithCancel(owned)
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	if err = s.source.Read(reading, w); err == nil && reading.Err() == nil {
		return w.Flush()
	}
	if lost := w.wait(); lost != nil && (err == nil || errors.Is(err, context.Canceled) || errors.Is(err, lost)) {
		return lost
	}
	if owned.Err() != nil && (err == nil || errors.Is(err, context.Canceled)) {
		return context.Cause(owned)
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// newWriter fences every earlier owner, and only then reads the positions.
func (s *sourceLoop) newWriter(ctx context.Context, env Env, topic kafka.Topic) (*Writer, error) {
	producer, err := newProducer(ctx, env, s.id(env))
	if err != nil {
		return nil, err
	}
	w := &Writer{
		ctx: ctx, env: env, loop: s, producer: producer, positions: map[string][]byte{},
		// Positions belong to one life of the topic: when it is made anew, so is its content.
		keyPrefix: fmt.Sprintf("%x/", topic.ID),
		wake:      make(chan struct{}, 1), urgent: make(chan struct{}, 1), progress: make(chan struct{}, 1),
	}
	var unreadable error
	err = env.Cluster.ReadToEnd(ctx, s.positionsTopic(env), func(r *kgo.Record) error {
		switch key, ours := bytes.CutPrefix(r.Key, []byte(w.keyPrefix)); {
		case !ours:
		case len(r.Value) == 0:
			delete(w.positions, string(key))
		case r.Value[0] == positionFormat:
			w.positions[string(key)] = bytes.Clone(r.Value[1:])
		default:
			unreadable = fmt.Errorf("%s holds a position in format %d, which another version of Millrace wrote", r.Topic, r.Value[0])
		}
		return nil
	})
	if err = errors.Join(fromBroker(err), unreadable); err != nil {
		producer.Close()
		return nil, err
	}
	w.gaps, _ = strconv.ParseInt(string(w.positions[gapsKey]), 10, 64)
	delete(w.positions, gapsKey)
	s.update(func(s *Status) { s.Gaps = w.gaps })
	if s.topic.Keep {
		w.expiredBefore = expiry(ctx, producer.Client, s.topic.Name)
	}
	return w, nil
}

// expiry returns the time before which the topic's records are due for deletion, or zero if none or unknown.
func expiry(ctx context.Context, client *kgo.Client, topic string) (before time.Time) {
	described, _ := kadm.NewClient(client).DescribeTopicConfigs(ctx, topic) // may be forbidden, and only serves a warning
	for _, resource := range described {
		for _, c := range resource.Configs {
			if c.Key == "cleanup.policy" && c.MaybeValue() == "compact" {
				return time.Time{}
			}
			if ms, err := strconv.ParseInt(c.MaybeValue(), 10, 64); c.Key == "retention.ms" && err == nil && ms >= 0 {
				before = time.UnixMilli(time.Now().UnixMilli() - ms)
			}
		}
	}
	return before
}
