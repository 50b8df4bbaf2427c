package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ReadToEnd calls each for every committed record of a topic, up to the high watermarks of the moment it is called.
// It waits for transactions that are open below them: the last stable offset could hide committed records.
func (c Cluster) ReadToEnd(ctx context.Context, topic string, each func(*kgo.Record) error) error {
	client, err := c.NewClient(kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	starts, err := listed(admin.ListStartOffsets(ctx, topic))
	if err != nil {
		return fmt.Errorf("read %s: %w", topic, err)
	}
	ends, err := listed(admin.ListEndOffsets(ctx, topic))
	if err != nil {
		return fmt.Errorf("read %s: %w", topic, err)
	}
	pending := map[int32]int64{}
	from := map[int32]kgo.Offset{}
	for partition, end := range ends[topic] {
		if start := starts[topic][partition].Offset; start < end.Offset {
			pending[partition], from[partition] = end.Offset, kgo.NewOffset().At(start)
		}
	}
	if len(pending) > 0 {
		client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: from})
	}
	for len(pending) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read %s: %w", topic, err)
		}
		for r := range fetches.RecordsAll() {
			end := pending[r.Partition]
			if r.Offset < end && !r.Attrs.IsControl() {
				if err := each(r); err != nil {
					return err
				}
			}
			if r.Offset+1 >= end {
				delete(pending, r.Partition)
			}
		}
	}
	return nil
}

func listed(offsets kadm.ListedOffsets, err error) (kadm.ListedOffsets, error) {
	if err == nil {
		err = offsets.Error()
	}
	return offsets, err
}
