package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
)

const (
	maxBatchRecords                       = 50_000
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
	producer *kgo.Client // for dead letters
	decoder  *objectDecoder
	logged   int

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
		kgo.Balancers(kgo.RangeBalancer()), kgo.BlockRebalanceOnPoll(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.FetchMaxBytes(maxFetchBytes), kgo.FetchMaxPartitionBytes(maxPartitionFetchBytes), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.OnPartitionsAssigned(s.onAssigned), kgo.OnPartitionsRevoked(s.onRevoked), kgo.OnPartitionsLost(s.onRevoked),
		kgo.OnOffsetsFetched(s.onOffsets),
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
	for done := false; !done && err == nil && polling.Err() == nil; {
		done, err = s.step(polling, working)
	}
	if working.Err() != nil {
		return context.Cause(working)
	}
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

// step handles one batch, and reports whether a drain is complete.
func (s *sinkSession) step(polling, ctx context.Context) (done bool, err error) {
	patience := idleCheck
	if s.env.Drain {
		patience = drainCheck
	}
	polling, cancel := context.WithTimeout(polling, patience)
	defer cancel()
	fetches := s.member.PollRecords(polling, maxBatchRecords)
	defer s.member.AllowRebalance()
	s.mu.Lock()
	defer s.mu.Unlock()

	// Asked after the poll, this shows that the records are of the topic that the sink was opened for.
	topics, err := kafka.Describe(ctx, s.meter.client, s.loop.topic)
	if err != nil {
		return false, fromBroker(err)
	}
	if topic := topics[s.loop.topic]; topic.ID != s.input.TopicID || len(topic.Leaders) != int(s.input.Partitions) {
		return false, Retry(fmt.Errorf("the topic %q has been deleted, made anew or given more partitions", s.loop.topic))
	}
	for _, e := range fetches.Errors() {
		switch {
		case errors.Is(e.Err, polling.Err()):
		case errors.Is(e.Err, kerr.OffsetOutOfRange), errors.As(e.Err, new(*kgo.ErrDataLoss)):
			return false, fmt.Errorf("partition %d of %q no longer holds the sink's next record, so records were lost unread; "+
				"to go on with what is left, move the sink's offsets or give it a new name: %w", e.Partition, e.Topic, e.Err)
		default:
			return false, fromBroker(e.Err)
		}
	}
	if err := s.write(ctx, fetches); err != nil {
		return false, err
	}
	if !s.env.Drain || !s.claimed {
		return false, nil
	}
	done, err = s.meter.drained(ctx, s.owned, s.parseCommit)
	return done, fromBroker(err)
}

func (s *sinkSession) write(ctx context.Context, fetches kgo.Fetches) error {
	batch := &Batch{session: s, Next: map[int32]int64{}, Messages: make([]Message, 0, fetches.NumRecords())}
	var count int64
	var p *progress
	partition := int32(-1)
	for r := range fetches.RecordsAll() {
		if r.Partition != partition {
			partition, p = r.Partition, s.owned[r.Partition]
		}
		p.next = r.Offset + 1
		if r.Attrs.IsControl() {
			continue
		}
		count++
		if err := s.decoder.add(batch, messageOf(r), &p.undecodable); err != nil {
			return err
		}
	}
	fetches.EachPartition(func(f kgo.FetchTopicPartition) {
		if len(f.Records) > 0 {
			batch.Next[f.Partition] = s.owned[f.Partition].next
		}
	})
	if len(batch.Next) > 0 {
		if err := s.loop.sink.Write(ctx, batch); err != nil {
			return err
		}
	}
	s.letters = append(s.letters, batch.rejections...)
	if err := s.commit(ctx); err != nil {
		return fromBroker(fmt.Errorf("commit offsets: %w", err))
	}
	for _, l := range s.letters {
		logLetter(s.env, &s.logged, "partition", l.Partition, "offset", l.Offset, "cause", l.Cause)
	}
	s.loop.update(func(status *Status) {
		status.Records += count - int64(len(batch.rejections))
		status.DeadLetters += int64(len(s.letters))
		status.Skipped += batch.skipped
		if s.claimed && (len(batch.Next) > 0 || status.Lag == 0) {
			status.Problem = ""
		}
	})
	s.letters = nil
	return nil
}
