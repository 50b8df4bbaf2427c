package connect

import (
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A Sink writes a topic's committed records to something outside. It is given one batch at a time.
type Sink interface {
	// Open connects to the target. After a failure marked with [Retry] the sink is closed and opened again.
	Open(ctx context.Context, in Input) error
	// Write returns nil once every message is stored or rejected, and only then are the offsets committed. After a
	// fault the batch comes again, so writes must be idempotent unless the sink is an [OffsetKeeper].
	Write(ctx context.Context, batch *Batch) error
	Close()
}

// SinkFunc makes a [Sink] of a function.
type SinkFunc func(ctx context.Context, batch *Batch) error

func (f SinkFunc) Open(context.Context, Input) error             { return nil }
func (f SinkFunc) Write(ctx context.Context, batch *Batch) error { return f(ctx, batch) }
func (f SinkFunc) Close()                                        {}

// An OffsetKeeper is a sink that stores [Batch.Next] and [Batch.Rejections] in the same transaction as the messages.
type OffsetKeeper interface {
	Sink
	// Claim takes a partition over, so that no earlier owner can write it. It returns the stored offset, or -1, and the
	// stored rejections from the offset reported on, which have yet to reach the dead-letter topic.
	Claim(ctx context.Context, partition int32, reported int64) (next int64, unreported []Rejection, err error)
}

// An OverlappingSink can be given the next batch while it writes one, which keeps its target busy.
type OverlappingSink interface {
	Sink
	// Overlaps reports whether next may be written during the batch before it: their order must not matter.
	Overlaps(next *Batch) bool
}

// An IdentifiedSink can tell its target from another of the same name. When the target changes, because it was deleted
// or is on another server, the topic is written again from its start.
type IdentifiedSink interface {
	Sink
	// TargetID is called after Open. It returns a word without spaces, or "" if it cannot tell.
	TargetID() string
}

// An Input describes a sink's topic. When the topic is made anew or gains partitions, the sink is opened again.
type Input struct {
	// Env has a Logger that names the sink.
	Env Env
	// Sink names the sink among all applications.
	Sink       string
	Topic      string
	TopicID    [16]byte
	Partitions int32
}

// A Message is a record that a sink is given.
type Message struct {
	Record
	Partition int32
	Offset    int64
	original  *kgo.Record
}

// A Rejection is a message, as the topic holds it, that became a dead letter.
type Rejection struct {
	Message
	Cause string
}

// A Batch holds messages of one topic, each partition's in order. Its methods are safe for concurrent use.
type Batch struct {
	// Messages may be empty, when only the offsets move.
	Messages []Message
	// Next is where each partition goes on after this batch.
	Next map[int32]int64

	session    *sinkSession
	mu         sync.Mutex
	rejections []Rejection
	skipped    int64
}

// Reject makes a dead letter of a message that the target will never take.
func (b *Batch) Reject(m *Message, cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rejections = append(b.rejections, Rejection{messageOf(m.original), cause.Error()})
}

// Rejections returns the dead letters so far, with those that could not be decoded and are not among the messages.
func (b *Batch) Rejections() []Rejection {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.rejections)
}

// Skip counts a message that the target already had, or had a newer version of.
func (b *Batch) Skip() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.skipped++
}

// Persist calls attempt, with back-off, for as long as its error is marked with [Retry]. It suits a failure of part of
// a batch; to start the whole batch over, return such an error from Write.
func (b *Batch) Persist(ctx context.Context, attempt func() error) error {
	return b.session.loop.persist(ctx, b.session.env, attempt)
}

func messageOf(r *kgo.Record) Message {
	return Message{Record{Key: r.Key, Value: r.Value, Time: r.Timestamp, Headers: r.Headers}, r.Partition, r.Offset, r}
}

// NewSink returns a connector that feeds a topic to sink. Copies of a program share the topic's partitions.
// With nil for objects the sink gets records as they are.
func NewSink(name, topic string, sink Sink, objects *Objects) Connector {
	return &sinkLoop{base: base{name: name, kind: KindSink}, topic: topic, sink: sink, objects: objects}
}

type sinkLoop struct {
	base
	topic   string
	sink    Sink
	objects *Objects
}

func (s *sinkLoop) Run(ctx context.Context, env Env) error {
	checked, err := s.complete(env)
	if err != nil {
		return err
	}
	admin, err := env.Cluster.NewClient()
	if err != nil {
		return err
	}
	defer admin.Close()
	meter := &lagMeter{loop: s, group: s.id(checked), client: admin}
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { meter.watch(watching) })
	defer watcher.Wait()
	defer stop()
	return s.run(ctx, env, func(env Env) error { return (&sinkSession{loop: s, env: env, meter: meter}).run(ctx) })
}
