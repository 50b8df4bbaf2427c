package admin

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
)

const (
	commitTimeout = 10 * time.Second
	// fetchBytes bounds a fetch from one broker. Small records take a hundred times their packed size once decoded.
	fetchBytes = 1 << 20
)

// A Reading says which records of a topic to read.
type Reading struct {
	Topic      string
	Partitions []int32 // all, if none
	From       Position
	// Until, if set, ends the reading at that position as it is now.
	Until *Position
	// Count, if not 0, ends it after so many records.
	Count int64
	// Group, if set, shares the partitions and keeps the offsets. From then counts only where it has none.
	Group       string
	Uncommitted bool
}

var errEnough = errors.New("enough records were read")

// Consume calls each with records, some of one partition at a time. A group commits them only once it has returned.
func (a *Admin) Consume(ctx context.Context, r Reading, each func([]*kgo.Record) error) error {
	spans, err := a.spansOf(ctx, r)
	if err != nil {
		return err
	}
	options := []kgo.Opt{kgo.FetchMaxWait(500 * time.Millisecond)}
	if r.Uncommitted {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	}
	left := r.Count
	// deliver returns the records that it left over.
	deliver := func(records []*kgo.Record) ([]*kgo.Record, error) {
		if r.Count == 0 || int64(len(records)) < left {
			left -= int64(len(records))
			return nil, each(records)
		}
		if err := each(records[:left]); err != nil {
			return nil, err
		}
		return records[left:], errEnough
	}
	if r.Group != "" {
		err = a.consumeInGroup(ctx, r, spans, options, deliver)
	} else {
		err = a.read(ctx, r.Topic, spans, func(records []*kgo.Record) error { _, err := deliver(records); return err }, options...)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (a *Admin) newReader(options ...kgo.Opt) (*kgo.Client, error) {
	return a.Cluster.NewReader(append(options, kgo.FetchMaxBytes(fetchBytes))...)
}

func (a *Admin) read(ctx context.Context, topic string, spans map[int32]kafka.Span, each func([]*kgo.Record) error, options ...kgo.Opt) error {
	reader, err := a.newReader(options...)
	if err != nil {
		return err
	}
	defer reader.Close()
	return kafka.Read(ctx, reader, topic, spans, each)
}

func (a *Admin) spansOf(ctx context.Context, r Reading) (map[int32]kafka.Span, error) {
	spans, err := a.Spans(ctx, r.Topic, r.Partitions...)
	if err != nil {
		return nil, err
	}
	starts, err := a.Locate(ctx, r.Topic, spans, r.From, nil)
	var ends map[int32]int64
	if r.Until != nil && err == nil {
		ends, err = a.Locate(ctx, r.Topic, spans, *r.Until, nil)
	}
	for partition := range spans {
		span := kafka.Span{Start: starts[partition], End: kafka.Endless}
		if r.Until != nil {
			span.End = ends[partition]
		}
		spans[partition] = span
	}
	return spans, err
}

func (a *Admin) consumeInGroup(ctx context.Context, r Reading, spans map[int32]kafka.Span, options []kgo.Opt, deliver func([]*kgo.Record) ([]*kgo.Record, error)) error {
	var mu sync.Mutex
	next := map[int32]int64{} // what this member has yet to commit
	startFresh := func(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
		mu.Lock()
		defer mu.Unlock()
		for partition, at := range offsets[r.Topic] {
			if at.EpochOffset().Offset < 0 {
				offsets[r.Topic][partition], next[partition] = kgo.NewOffset().At(spans[partition].Start), spans[partition].Start
			}
		}
		return offsets, nil
	}
	forget := func(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
		mu.Lock()
		defer mu.Unlock()
		for _, partition := range gone[r.Topic] {
			delete(next, partition)
		}
	}
	member, err := a.newReader(append(options, kgo.ConsumerGroup(r.Group), kgo.ConsumeTopics(r.Topic), kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(), kgo.AdjustFetchOffsetsFn(startFresh), kgo.OnPartitionsRevoked(forget),
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()))...)
	if err != nil {
		return err
	}
	defer member.CloseAllowingRebalance()
	commit := func() error {
		mu.Lock()
		var last []*kgo.Record
		for partition, offset := range next {
			last = append(last, &kgo.Record{Topic: r.Topic, Partition: partition, Offset: offset - 1, LeaderEpoch: -1})
		}
		clear(next)
		mu.Unlock()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
		defer cancel()
		return member.CommitRecords(ctx, last...)
	}
	for {
		if done, err := a.groupReached(ctx, r, spans); done || err != nil {
			return err
		}
		briefly, cancel := context.WithTimeout(ctx, 250*time.Millisecond) // other members may reach the end
		fetches := member.PollFetches(briefly)
		cancel()
		if err = fetches.Err(); errors.Is(err, context.DeadlineExceeded) {
			err = ctx.Err()
		}
		var finished []int32
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			span, known := spans[p.Partition]
			if !known && r.Until == nil { // a partition added since
				span.End = kafka.Endless
			}
			if len(p.Records) == 0 || err != nil {
				return
			}
			// Records past the end are not passed on, and must neither be committed nor take the group back.
			reached := min(p.Records[len(p.Records)-1].Offset+1, max(span.End, p.Records[0].Offset))
			if reached >= span.End {
				finished = append(finished, p.Partition)
			}
			var rest []*kgo.Record
			if rest, err = deliver(kafka.DataBefore(p.Records, span.End)); len(rest) > 0 {
				reached = rest[0].Offset
			}
			if err == nil || errors.Is(err, errEnough) {
				mu.Lock()
				defer mu.Unlock()
				next[p.Partition] = reached
			}
		})
		if len(finished) > 0 { // together, as each call copies all that are paused
			member.PauseFetchPartitions(map[string][]int32{r.Topic: finished})
		}
		if commitErr := commit(); commitErr != nil {
			return fmt.Errorf("commit for group %q: %w", r.Group, commitErr)
		}
		if member.AllowRebalance(); err != nil {
			return err
		}
	}
}

// groupReached reports whether a reading with an end has been committed up to it.
func (a *Admin) groupReached(ctx context.Context, r Reading, spans map[int32]kafka.Span) (bool, error) {
	if r.Until == nil {
		return false, nil
	}
	g, err := a.Group(ctx, r.Group)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return false, err
	}
	committed := g.Committed(r.Topic)
	for _, p := range g.Offsets {
		if p.Topic == r.Topic && p.Offset >= 0 && p.Offset < p.Start {
			committed[p.Partition] = p.Start
		}
	}
	for partition, span := range spans {
		at, ok := committed[partition]
		if !ok {
			at = span.Start
		}
		if at < span.End {
			return false, nil
		}
	}
	return true, nil
}
