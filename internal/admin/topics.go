package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/kafka"
)

// A Topic describes one.
type Topic struct {
	Name     string   `json:"name"`
	ID       [16]byte `json:"-"`
	Replicas int      `json:"replicas"`
	// Offsets is how many lie between the partitions' starts and ends. Markers and compaction leave fewer records.
	Offsets int64 `json:"offsets"`
	// Bytes is the size of one replica, or 0 if the cluster does not tell.
	Bytes      int64       `json:"bytes"`
	Partitions []Partition `json:"partitions"`
	Settings   []Setting   `json:"settings,omitempty"`
}

// A Partition describes one of a topic's.
type Partition struct {
	Partition int32   `json:"partition"`
	Leader    int32   `json:"leader"`
	Replicas  []int32 `json:"replicas"`
	InSync    []int32 `json:"in_sync"`
	Start     int64   `json:"start"`
	End       int64   `json:"end"`
	Bytes     int64   `json:"bytes"`
}

// A Setting is one of a topic's, which is its Own unless it is a default.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	Own   bool   `json:"own"`
}

// Setting returns a setting's value, or nothing.
func (t Topic) Setting(name string) string {
	for _, s := range t.Settings {
		if s.Name == name {
			return s.Value
		}
	}
	return ""
}

// Topics describes the named topics, or with none all but Kafka's own. It leaves out their settings.
func (a *Admin) Topics(ctx context.Context, names ...string) ([]Topic, error) {
	details, err := a.Kafka.ListTopics(ctx, names...)
	if err != nil {
		return nil, err
	}
	spans, err := a.spans(ctx, slices.DeleteFunc(details.Names(), func(name string) bool { return details[name].Err != nil })...)
	if err != nil && len(spans) == 0 { // a partition without a leader must not hide the others
		return nil, err
	}
	sizes := map[string]map[int32]int64{}
	var wanted kadm.TopicsSet // nil asks for all
	if len(names) > 0 {
		wanted = details.TopicsSet()
	}
	dirs, _ := a.Kafka.DescribeAllLogDirs(ctx, wanted) // not every user may ask
	for _, broker := range dirs {
		broker.EachPartition(func(p kadm.DescribedLogDirPartition) {
			if sizes[p.Topic] == nil {
				sizes[p.Topic] = map[int32]int64{}
			}
			sizes[p.Topic][p.Partition] = max(sizes[p.Topic][p.Partition], p.Size)
		})
	}
	topics := []Topic{}
	for _, d := range details.Sorted() {
		if d.Err != nil {
			continue
		}
		t := Topic{Name: d.Topic, ID: d.ID, Replicas: d.Partitions.NumReplicas()}
		for _, p := range d.Partitions.Sorted() {
			span, size := spans[d.Topic][p.Partition], sizes[d.Topic][p.Partition]
			t.Partitions = append(t.Partitions, Partition{p.Partition, p.Leader, p.Replicas, p.ISR, span.Start, span.End, size})
			t.Offsets, t.Bytes = t.Offsets+max(span.End-span.Start, 0), t.Bytes+size
		}
		topics = append(topics, t)
	}
	return topics, nil
}

// Topic describes a topic with its settings.
func (a *Admin) Topic(ctx context.Context, name string) (t Topic, err error) {
	if _, err := a.Spans(ctx, name); err != nil {
		return t, err
	}
	topics, err := a.Topics(ctx, name)
	if err != nil || len(topics) == 0 {
		return t, cmp.Or(err, fmt.Errorf("topic %q %w", name, ErrNotFound))
	}
	t = topics[0]
	var config kadm.ResourceConfig
	err = settle(ctx, func() error {
		configs, err := a.Kafka.DescribeTopicConfigs(ctx, name)
		if err == nil {
			config, err = configs.On(name, nil)
		}
		return cmp.Or(err, config.Err)
	})
	for _, c := range config.Configs {
		t.Settings = append(t.Settings, Setting{c.Key, c.MaybeValue(), c.Source == kmsg.ConfigSourceDynamicTopicConfig})
	}
	slices.SortFunc(t.Settings, func(a, b Setting) int { return strings.Compare(a.Name, b.Name) })
	return t, err
}

// CreateTopic returns once the topic can be used. It fails if the topic exists.
func (a *Admin) CreateTopic(ctx context.Context, spec kafka.TopicSpec) error {
	settings := map[string]*string{}
	for name, value := range spec.Settings {
		settings[name] = &value
	}
	resp, err := a.Kafka.CreateTopic(ctx, cmp.Or(spec.Partitions, -1), cmp.Or(spec.Replicas, -1), settings, spec.Name)
	if err != nil {
		return fmt.Errorf("create topic %q: %w", spec.Name, refusal(err, resp.ErrMessage))
	}
	_, err = kafka.Ensure(ctx, a.Client, spec)
	return err
}

// AlterTopic sets some of a topic's settings, and returns others to their defaults.
func (a *Admin) AlterTopic(ctx context.Context, name string, set map[string]string, unset []string) error {
	var changes []kadm.AlterConfig
	for setting, value := range set {
		changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: setting, Value: &value})
	}
	for _, setting := range unset {
		changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: setting})
	}
	if len(changes) == 0 {
		return nil
	}
	replies, err := a.Kafka.AlterTopicConfigs(ctx, changes, name)
	for _, reply := range replies {
		err = cmp.Or(err, refusal(reply.Err, reply.ErrMessage))
	}
	if err != nil {
		return fmt.Errorf("alter topic %q: %w", name, err)
	}
	return nil
}

// GrowTopic raises a topic's partition count.
func (a *Admin) GrowTopic(ctx context.Context, name string, partitions int) error {
	replies, err := a.Kafka.UpdatePartitions(ctx, partitions, name)
	if err = cmp.Or(err, refusal(replies[name].Err, replies[name].ErrMessage)); err != nil {
		return fmt.Errorf("add partitions to topic %q: %w", name, err)
	}
	return nil
}

// DeleteTopics returns once the topics are gone.
func (a *Admin) DeleteTopics(ctx context.Context, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	replies, err := a.Kafka.DeleteTopics(ctx, names...)
	for _, reply := range replies.Sorted() {
		if reply.Err != nil {
			return fmt.Errorf("delete topic %q: %w", reply.Topic, refusal(reply.Err, reply.ErrMessage))
		}
	}
	if err != nil {
		return err
	}
	return settle(ctx, func() error {
		left, err := kafka.Describe(ctx, a.Client, names...)
		if len(left) > 0 {
			return fmt.Errorf("the deleted topics %v are still listed: %w", sortedKeys(left), kerr.RequestTimedOut)
		}
		return err
	})
}
