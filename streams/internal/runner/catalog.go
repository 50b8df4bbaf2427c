package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/streams/internal/task"
)

// Kafka's defaults, for topics whose settings we may not read.
const (
	defaultMaxBatchBytes   = 1<<20 + 12
	defaultDeleteRetention = 24 * time.Hour
)

type topicInfo struct {
	kafka.Topic
	maxBatchBytes   int
	deleteRetention time.Duration
}

// A catalog is what a session knows of its topics. Leaders change; any other change ends the session.
type catalog struct {
	client *kgo.Client

	refreshing sync.Mutex
	refreshed  time.Time

	mu     sync.RWMutex
	topics map[string]topicInfo
	names  map[[16]byte]string
}

func newCatalog(client *kgo.Client) *catalog {
	return &catalog{client: client, topics: map[string]topicInfo{}, names: map[[16]byte]string{}}
}

func (c *catalog) get(topic string) topicInfo {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.topics[topic]
}

func (c *catalog) leader(p partition) int32 { return c.get(p.topic).Leaders[p.index] }

// name returns the topic of a reply, which has its name or its id depending on the version.
func (c *catalog) name(topic string, id [16]byte) string {
	if topic != "" {
		return topic
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.names[id]
}

// ensure creates the topics that are missing, and learns about them all.
func (c *catalog) ensure(ctx context.Context, specs ...kafka.TopicSpec) error {
	topics, err := kafka.Ensure(ctx, c.client, specs...)
	if err != nil {
		return err
	}
	infos := map[string]topicInfo{}
	for name, topic := range topics {
		infos[name] = topicInfo{topic, defaultMaxBatchBytes, defaultDeleteRetention}
	}
	if err := persist(ctx, func() error { return c.readSettings(ctx, infos) }); err != nil {
		return fmt.Errorf("read topics' settings: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, info := range infos {
		c.topics[name], c.names[info.ID] = info, name
	}
	return nil
}

func (c *catalog) readSettings(ctx context.Context, infos map[string]topicInfo) error {
	configs, err := kadm.NewClient(c.client).DescribeTopicConfigs(ctx, slices.Collect(maps.Keys(infos))...)
	if errors.As(err, new(*kadm.AuthError)) {
		return nil
	}
	for _, config := range configs {
		if errors.Is(config.Err, kerr.UnknownTopicOrPartition) { // it has yet to reach this broker
			return config.Err
		}
		info := infos[config.Name]
		for _, setting := range config.Configs {
			switch n, err := strconv.ParseInt(setting.MaybeValue(), 10, 64); {
			case err != nil:
			case setting.Key == "max.message.bytes":
				info.maxBatchBytes = int(min(n, maxRequestBytes))
			case setting.Key == "delete.retention.ms":
				info.deleteRetention = time.Duration(min(n, 1<<42)) * time.Millisecond
			}
		}
		infos[config.Name] = info
	}
	return err
}

// errTopicChanged ends a session, so that the next one can check whether work may go on.
var errTopicChanged = errors.New("was deleted, made again or given more partitions")

// refresh finds the current leaders. It keeps the old ones if the cluster does not answer.
func (c *catalog) refresh(ctx context.Context) error {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	if time.Since(c.refreshed) < 50*time.Millisecond {
		return nil
	}
	c.mu.RLock()
	names := slices.Collect(maps.Keys(c.topics))
	c.mu.RUnlock()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	topics, err := kafka.Describe(ctx, c.client, names...)
	if c.refreshed = time.Now(); err != nil {
		return nil // the request that prompted this is tried again, and reports what is wrong
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, topic := range topics {
		info := c.topics[name]
		if topic.ID != info.ID || len(topic.Leaders) != len(info.Leaders) {
			return fmt.Errorf("topic %s %w", name, errTopicChanged)
		}
		info.Topic = topic
		c.topics[name] = info
	}
	return nil
}

// The offsets that list can ask for.
type boundary int64

const logStart, highWatermark boundary = -2, -1

func byTopic(partitions []partition) map[string][]int32 {
	topics := map[string][]int32{}
	for _, p := range partitions {
		topics[p.topic] = append(topics[p.topic], p.index)
	}
	return topics
}

// list returns an offset of each partition.
func (c *catalog) list(ctx context.Context, at boundary, partitions ...partition) (map[partition]int64, error) {
	offsets := map[partition]int64{}
	if len(partitions) == 0 {
		return offsets, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return offsets, persist(ctx, func() error {
		byLeader := map[int32][]partition{}
		for _, p := range partitions {
			byLeader[c.leader(p)] = append(byLeader[c.leader(p)], p)
		}
		for leader, own := range byLeader {
			if err := c.listFrom(ctx, leader, at, own, offsets); err != nil {
				return cmp.Or(c.refresh(ctx), err)
			}
		}
		if len(offsets) < len(partitions) {
			return errors.New("list offsets: the reply lacks a partition")
		}
		return nil
	})
}

// listFrom names the broker, or the client would ask for the whole topic's leaders once for each of a thousand tasks.
func (c *catalog) listFrom(ctx context.Context, leader int32, at boundary, partitions []partition, offsets map[partition]int64) error {
	req := kmsg.NewPtrListOffsetsRequest()
	for topic, indexes := range byTopic(partitions) {
		t := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, index := range indexes {
			t.Partitions = append(t.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: int64(at)})
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := req.RequestWith(ctx, c.client.Broker(int(leader)))
	if err != nil {
		return fmt.Errorf("list offsets: %w", err)
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("list offsets of %v: %w", partition{t.Topic, p.Partition}, err)
			}
			offsets[partition{t.Topic, p.Partition}] = p.Offset
		}
	}
	return nil
}

// committed returns a group's offsets, once no transaction is open on them. Partitions without one are left out.
func (c *catalog) committed(ctx context.Context, group string, partitions ...partition) (map[partition]task.Offset, error) {
	return c.groupOffsets(ctx, group, true, partitions)
}

// lastCommitted does not wait for open transactions.
func (c *catalog) lastCommitted(ctx context.Context, group string, partitions ...partition) (map[partition]task.Offset, error) {
	return c.groupOffsets(ctx, group, false, partitions)
}

// groupOffsets names the partitions, since asking for all would hide a first commit that is pending.
func (c *catalog) groupOffsets(ctx context.Context, group string, stable bool, partitions []partition) (map[partition]task.Offset, error) {
	offsets := map[partition]task.Offset{}
	return offsets, persist(ctx, func() error {
		req, g := kmsg.NewPtrOffsetFetchRequest(), kmsg.NewOffsetFetchRequestGroup()
		for topic, indexes := range byTopic(partitions) {
			g.Topics = append(g.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic, TopicID: c.get(topic).ID, Partitions: indexes})
		}
		g.Group = group
		req.RequireStable, req.Groups = stable, []kmsg.OffsetFetchRequestGroup{g}
		resp, err := req.RequestWith(ctx, c.client)
		if err != nil {
			return fmt.Errorf("fetch committed offsets: %w", err)
		}
		answered := 0
		for _, g := range resp.Groups {
			if err := kerr.ErrorForCode(g.ErrorCode); err != nil {
				return fmt.Errorf("fetch the offsets of group %s: %w", group, err)
			}
			for _, t := range g.Topics {
				for _, p := range t.Partitions {
					at := partition{c.name(t.Topic, t.TopicID), p.Partition}
					if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
						return fmt.Errorf("fetch the committed offset of %v: %w", at, err)
					}
					if answered++; p.Offset >= 0 {
						offsets[at] = task.Offset{Next: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: *cmp.Or(p.Metadata, new(string))}
					}
				}
			}
		}
		if answered < len(partitions) {
			return errors.New("fetch committed offsets: the reply lacks a partition")
		}
		return nil
	})
}
