package connect

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
)

const maxBatchRecords = 25_000

// A flight is a batch on its way to the target.
type flight struct {
	batch       *Batch
	records     int64
	undecodable map[int32]int // after the batch
	written     chan error
}

// step reads a batch while the one before is being written, and reports whether a drain is complete.
func (s *sinkSession) step(polling, ctx context.Context) (done bool, err error) {
	fetches, err := s.poll(polling, ctx)
	if err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next, err := s.decode(fetches)
	if err != nil {
		return false, err
	}
	previous := s.inFlight
	sink, ok := s.loop.sink.(OverlappingSink)
	overlaps := ok && sink.Overlaps(next.batch)
	if overlaps {
		s.launch(ctx, next)
	}
	if previous != nil {
		if err := s.land(ctx, previous); err != nil {
			return false, err
		}
	}
	if !overlaps {
		s.launch(ctx, next)
	}
	// A drain looks for its end only with nothing in flight, so it must get there even while records keep coming.
	if s.inFlight = next; next.records > 0 && !s.rebalanceDue.Swap(false) && !s.meter.reaches(next.batch.Next) {
		return false, nil
	}
	s.inFlight = nil
	if err := s.land(ctx, next); err != nil {
		return false, err
	}
	s.member.AllowRebalance()
	if !s.env.Drain || !s.claimed {
		return false, nil
	}
	done, err = s.meter.drained(ctx, s.owned, s.parseCommit)
	return done, fromBroker(err)
}

// poll waits for records only if no batch is in flight.
func (s *sinkSession) poll(polling, ctx context.Context) (fetches kgo.Fetches, err error) {
	patience := idleCheck
	if s.env.Drain {
		patience = drainCheck
	}
	waiting, cancel := context.WithTimeout(polling, patience)
	defer cancel()
	if s.inFlight == nil {
		fetches = s.member.PollRecords(waiting, maxBatchRecords)
	} else if polling.Err() == nil {
		fetches = s.member.PollRecords(nil, maxBatchRecords) //nolint:staticcheck // nil asks for what is buffered
	}
	if len(fetches) == 0 && s.inFlight != nil {
		return nil, nil
	}
	// Asked after the poll, this shows that the records are of the topic that the sink was opened for.
	topics, err := kafka.Describe(ctx, s.meter.client, s.loop.topic)
	if err != nil {
		return nil, fromBroker(err)
	}
	if topic := topics[s.loop.topic]; topic.ID != s.input.TopicID || len(topic.Leaders) != int(s.input.Partitions) {
		return nil, Retry(fmt.Errorf("the topic %q has been deleted, made anew or given more partitions", s.loop.topic))
	}
	for _, e := range fetches.Errors() {
		switch {
		case errors.Is(e.Err, waiting.Err()):
		case errors.Is(e.Err, kerr.OffsetOutOfRange), errors.As(e.Err, new(*kgo.ErrDataLoss)):
			return nil, fmt.Errorf("partition %d of %q no longer holds the sink's next record, so records were lost unread; "+
				"to go on with what is left, move the sink's offsets or give it a new name: %w", e.Partition, e.Topic, e.Err)
		default:
			return nil, fromBroker(e.Err)
		}
	}
	return fetches, nil
}

func (s *sinkSession) decode(fetches kgo.Fetches) (f *flight, err error) {
	f = &flight{undecodable: map[int32]int{}, written: make(chan error, 1),
		batch: &Batch{session: s, Next: map[int32]int64{}, Messages: make([]Message, 0, fetches.NumRecords())}}
	fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
		if len(fetched.Records) == 0 {
			return
		}
		p := s.owned[fetched.Partition]
		for _, r := range fetched.Records {
			if err == nil && !r.Attrs.IsControl() {
				f.records++
				err = s.decoder.add(f.batch, messageOf(r), &p.undecodableAhead)
			}
		}
		f.batch.Next[fetched.Partition] = fetched.Records[len(fetched.Records)-1].Offset + 1
		f.undecodable[fetched.Partition] = p.undecodableAhead
	})
	return f, err
}

func (s *sinkSession) launch(ctx context.Context, f *flight) {
	if len(f.batch.Next) == 0 {
		f.written <- nil
		return
	}
	s.writers.Go(func() { f.written <- s.loop.sink.Write(ctx, f.batch) })
}

// land waits until a batch is written, and commits it.
func (s *sinkSession) land(ctx context.Context, f *flight) error {
	if err := <-f.written; err != nil {
		return err
	}
	for partition, next := range f.batch.Next {
		s.owned[partition].next, s.owned[partition].undecodable = next, f.undecodable[partition]
	}
	s.letters = append(s.letters, f.batch.rejections...)
	if err := s.commit(ctx); err != nil {
		return fromBroker(fmt.Errorf("commit offsets: %w", err))
	}
	for _, l := range s.letters {
		logLetter(s.env, &s.logged, "partition", l.Partition, "offset", l.Offset, "cause", l.Cause)
	}
	s.loop.update(func(status *Status) {
		status.Records += f.records - int64(len(f.batch.rejections))
		status.DeadLetters += int64(len(s.letters))
		status.Skipped += f.batch.skipped
		if s.claimed && (len(f.batch.Next) > 0 || status.Lag == 0) {
			status.Problem = ""
		}
	})
	s.letters = nil
	return nil
}
