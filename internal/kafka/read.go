package kafka

import (
	"context"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Endless is the end of a span that has none.
const Endless = math.MaxInt64

// A Span is a partition's offsets from Start up to, but not including, End.
type Span struct{ Start, End int64 }

// ReadToEnd calls each for every committed record of a topic, up to the high watermarks of the moment it is called.
// It waits for transactions that are open below them: the last stable offset could hide committed records.
func (c Cluster) ReadToEnd(ctx context.Context, topic string, each func(*kgo.Record) error) error {
	client, err := c.NewReader()
	if err != nil {
		return err
	}
	defer client.Close()
	all, err := Spans(ctx, client, topic)
	if err != nil {
		return fmt.Errorf("read %s: %w", topic, err)
	}
	return Read(ctx, client, topic, all[topic], func(records []*kgo.Record) error {
		for _, r := range records {
			if err := each(r); err != nil {
				return err
			}
		}
		return nil
	})
}

// Spans returns what each partition of some topics holds, up to its high watermark.
func Spans(ctx context.Context, client *kgo.Client, topics ...string) (map[string]map[int32]Span, error) {
	spans := map[string]map[int32]Span{}
	if len(topics) == 0 { // which would list every topic
		return spans, nil
	}
	admin := kadm.NewClient(client)
	starts, err := listed(admin.ListStartOffsets(ctx, topics...))
	if err != nil {
		return nil, err
	}
	ends, err := listed(admin.ListEndOffsets(ctx, topics...))
	for topic, partitions := range ends {
		spans[topic] = map[int32]Span{}
		for partition, end := range partitions {
			spans[topic][partition] = Span{starts[topic][partition].Offset, end.Offset}
		}
	}
	return spans, err
}

// NewReader returns a client for one call of [Read]. Unless options say otherwise, it reads committed records.
func (c Cluster) NewReader(options ...kgo.Opt) (*kgo.Client, error) {
	return c.NewClient(append([]kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords()}, options...)...)
}

// Read calls each with the records in the spans of a topic's partitions, some of one partition at a time.
func Read(ctx context.Context, reader *kgo.Client, topic string, spans map[int32]Span, each func([]*kgo.Record) error) error {
	pending := map[int32]int64{}
	from := map[int32]kgo.Offset{}
	for partition, span := range spans {
		if span.Start < span.End {
			pending[partition], from[partition] = span.End, kgo.NewOffset().At(span.Start)
		}
	}
	if len(pending) > 0 {
		reader.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: from})
	}
	for len(pending) > 0 {
		fetches := reader.PollFetches(ctx)
		err := fetches.Err()
		if err != nil {
			return fmt.Errorf("read %s: %w", topic, err)
		}
		var finished []int32
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if len(p.Records) == 0 || err != nil {
				return
			}
			end := pending[p.Partition]
			if p.Records[len(p.Records)-1].Offset+1 >= end {
				delete(pending, p.Partition)
				finished = append(finished, p.Partition)
			}
			err = each(DataBefore(p.Records, end))
		})
		if len(finished) > 0 { // together, as each call copies all that are paused
			reader.PauseFetchPartitions(map[string][]int32{topic: finished})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// DataBefore drops, in place, the markers among one partition's records and those from end on.
func DataBefore(records []*kgo.Record, end int64) []*kgo.Record {
	kept := records[:0]
	for _, r := range records {
		if r.Offset < end && !r.Attrs.IsControl() {
			kept = append(kept, r)
		}
	}
	return kept
}

func listed(offsets kadm.ListedOffsets, err error) (kadm.ListedOffsets, error) {
	if err == nil {
		err = offsets.Error()
	}
	return offsets, err
}
