package runner

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/internal/kafka"
)

// learn adds those of the topics that exist, without their settings.
func (c *catalog) learn(ctx context.Context, names ...string) error {
	topics, err := kafka.Describe(ctx, c.client, names...)
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, topic := range topics {
		c.topics[name], c.names[topic.ID] = topicInfo{Topic: topic}, name
	}
	return err
}

func (c *catalog) hexID(topic string) string {
	id := c.get(topic).ID
	return hex.EncodeToString(id[:])
}

func (c *catalog) partitions(topics ...string) (partitions []partition) {
	for _, topic := range topics {
		for index := range c.get(topic).Leaders {
			partitions = append(partitions, partition{topic, int32(index)})
		}
	}
	return partitions
}

// scan visits a partition's committed records, from an offset or the first after it, while visit returns true.
// It reports whether it saw all: an open transaction ends it too.
func (c *catalog) scan(ctx context.Context, at partition, from int64, visit func(batch.Record) (bool, error)) (whole bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for position := (&cursor{partition: at, next: from, leaderEpoch: -1}); ; {
		var reply *kmsg.FetchResponseTopicPartition
		err := persist(ctx, func() (err error) {
			if reply, err = c.fetchOne(ctx, at, position.next); err != nil {
				_ = c.refresh(ctx) // a topic that has changed fails the fetch until the deadline
			}
			return err
		})
		if errors.Is(err, kerr.OffsetOutOfRange) {
			if starts, _ := c.list(ctx, logStart, at); starts[at] > position.next {
				position.next = starts[at]
				continue
			}
		}
		if err != nil {
			return false, fmt.Errorf("read %v: %w", at, err)
		}
		got := read(position, reply)
		if got.err != nil {
			return false, got.err
		}
		for _, b := range got.chunk.Batches {
			records, err := b.Records(nil, maxRequestBytes)
			for record := (batch.Record{}); err == nil && records.Next(&record); {
				if record.Offset < position.next {
					continue
				}
				if more, err := visit(record); !more {
					return false, err
				}
			}
			if err = cmp.Or(err, records.Err()); err != nil {
				return false, err
			}
		}
		if position.next = got.chunk.Next; !got.chunk.Behind {
			return position.next >= reply.HighWatermark, nil
		}
	}
}

func (c *catalog) fetchOne(ctx context.Context, at partition, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	req, p := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = at.index, offset, 1<<20
	req.IsolationLevel, req.MaxBytes = 1, 1<<20
	req.Topics = []kmsg.FetchRequestTopic{{Topic: at.topic, TopicID: c.get(at.topic).ID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	resp, err := req.RequestWith(ctx, c.client.Broker(int(c.leader(at))))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err == nil && (len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1) {
		err = errors.New("the reply lacks the partition")
	}
	if err != nil {
		return nil, err
	}
	reply := &resp.Topics[0].Partitions[0]
	return reply, kerr.ErrorForCode(reply.ErrorCode)
}
