package connect

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
)

const (
	maxFetchBytes, maxPartitionFetchBytes = 8 << 20, 4 << 20
	// idleCheck and drainCheck are how often a sink without input looks at its topic.
	idleCheck, drainCheck = time.Second, 50 * time.Millisecond
	// topicPatience is how long a missing topic goes unmentioned, since a topology that starts alongside creates it.
	topicPatience = 3 * time.Second
)

// A sinkSession is one membership of a sink's group, with the target open. Any failure ends it.
type sinkSession struct {
	loop     *sinkLoop
	env      Env
	meter    *lagMeter
	input    Input
	target   string
	member   *kgo.Client
	stray    strayHook // of member
	producer *producer // for dead letters
	decoder  *objectDecoder
	logged   int

	// inFlight is a batch that is still being written when a step ends. Rebalances wait until there is none.
	inFlight     *flight
	writers      sync.WaitGroup
	rebalanceDue atomic.Bool

	mu      sync.Mutex // guards what follows and the sink, against the group's callbacks
	owned   map[int32]*progress
	claimed bool // owned is this generation's
	letters []Rejection
}

// progress is the state of one partition.
type progress struct {
	next      int64 // -1 before the first record
	committed int64
	// undecodable counts the records in a row that could not be decoded.
	undecodable int
	// undecodableAhead is that count after the batches in flight.
	undecodableAhead int
}

func (s *sinkSession) run(ctx context.Context) (err error) {
	if err := s.open(ctx); err != nil {
		return err
	}
	defer s.loop.sink.Close()
	working, fail := outliving(ctx)
	defer fail(nil)
	s.decoder = newObjectDecoder(working, s.input, s.loop.objects)

	// Fencing settles the last run's dead letters, whose transaction would hold up the offsets.
	if s.producer, err = newProducer(ctx, s.env, s.transactionalID()); err != nil {
		return err
	}
	defer s.producer.Close()
	s.member, err = s.loop.join(s.env, s.loop.topic, fail,
		kgo.Balancers(kgo.RangeBalancer()), kgo.BlockRebalanceOnPoll(), kgo.WithHooks(&s.stray),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.FetchMaxBytes(maxFetchBytes), kgo.FetchMaxPartitionBytes(maxPartitionFetchBytes), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.OnPartitionsAssigned(s.onAssigned), kgo.OnPartitionsRevoked(s.onRevoked), kgo.OnPartitionsLost(s.onRevoked),
		kgo.OnOffsetsFetched(s.onOffsets), kgo.OnPartitionsCallbackBlocked(func(context.Context, *kgo.Client) { s.rebalanceDue.Store(true) }),
		kgo.AdjustFetchOffsetsFn(func(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			err := s.claim(ctx, offsets[s.loop.topic])
			if err != nil && ctx.Err() != nil { // a rebalance cut it short, perhaps with the target's connection
				err = Retry(err)
			}
			if err != nil {
				fail(err)
			}
			return offsets, err
		}))
	if err != nil {
		return err
	}
	defer func() { err = s.loop.leave(ctx, s.env, s.member, err) }()

	polling, stop := context.WithCancel(working)
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	for done := false; !done && err == nil && (polling.Err() == nil || s.inFlight != nil); {
		done, err = s.step(polling, working)
	}
	if working.Err() != nil {
		err = context.Cause(working)
	}
	fail(nil)
	s.writers.Wait()
	return err
}

// open waits for the topic, and opens the target.
func (s *sinkSession) open(ctx context.Context) error {
	if _, err := ensure(ctx, s.env, deadletter.Topic(s.env.App)); err != nil {
		return err
	}
	name := s.loop.topic
	for start := time.Now(); ; {
		topics, err := kafka.Describe(ctx, s.meter.client, name)
		if err != nil {
			return fromBroker(err)
		}
		if topic, ok := topics[name]; ok {
			s.input = Input{Env: s.env, Sink: s.loop.id(s.env), Topic: name, TopicID: topic.ID, Partitions: int32(len(topic.Leaders))}
			break
		}
		if missing := fmt.Errorf("the topic %q does not exist", name); s.env.Drain && time.Since(start) > topicPatience/3 {
			return missing
		} else if time.Since(start) > topicPatience {
			return Retry(missing)
		}
		if err := kafka.Sleep(ctx, drainCheck); err != nil {
			return err
		}
	}
	if s.env.Drain {
		if err := s.meter.fixEnds(ctx, s.input.TopicID); err != nil {
			return fromBroker(err)
		}
	}
	if err := s.loop.sink.Open(ctx, s.input); err != nil {
		return err
	}
	s.target = unknownTarget
	if sink, ok := s.loop.sink.(IdentifiedSink); ok {
		s.target = cmp.Or(sink.TargetID(), unknownTarget)
	}
	return nil
}

func (s *sinkSession) onAssigned(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claimed = len(partitions[s.loop.topic]) == 0
}

func (s *sinkSession) onRevoked(context.Context, *kgo.Client, map[string][]int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owned, s.claimed, s.letters = nil, false, nil
	s.loop.update(func(s *Status) { s.Active = false })
}

func (s *sinkSession) onOffsets(_ context.Context, _ *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owned = map[int32]*progress{}
	for _, group := range resp.Groups {
		for _, topic := range group.Topics {
			for _, p := range topic.Partitions {
				s.owned[p.Partition] = s.parseCommit(p.Offset, p.Metadata)
			}
		}
	}
	return nil
}

// claim decides where each partition starts.
func (s *sinkSession) claim(ctx context.Context, offsets map[int32]kgo.Offset) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for partition := range offsets {
		p := s.owned[partition]
		p.undecodableAhead = p.undecodable
		if keeper, ok := s.loop.sink.(OffsetKeeper); ok {
			next, unreported, err := keeper.Claim(ctx, partition, p.committed)
			if err != nil {
				return err
			}
			p.next, s.letters = next, append(s.letters, unreported...)
		}
		if offsets[partition] = kgo.NoResetOffset().AtStart(); p.next >= 0 {
			offsets[partition] = kgo.NoResetOffset().At(p.next)
		}
	}
	s.claimed = true
	s.loop.update(func(s *Status) { s.Active = true })
	return nil
}
