package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A TopicSpec is a topic to create if it is missing.
type TopicSpec struct {
	Name       string
	Partitions int32 // 0 leaves it to the broker
	Replicas   int16 // 0 leaves it to the broker
	Settings   map[string]string
}

// KeptForEver returns the settings of a topic without retention. That goes by records' timestamps, which may be years old.
func KeptForEver() map[string]string { return map[string]string{"retention.ms": "-1"} }

// A Topic is what the cluster says of an existing topic.
type Topic struct {
	ID      [16]byte
	Leaders []int32 // by partition; -1 while one has none
}

// Describe returns those of the named topics that exist. It asks the cluster, never a cache.
func Describe(ctx context.Context, client *kgo.Client, names ...string) (map[string]Topic, error) {
	topics := map[string]Topic{}
	if len(names) == 0 {
		return topics, nil
	}
	req := kmsg.NewPtrMetadataRequest()
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("describe topics: %w", err)
	}
	for _, t := range resp.Topics {
		err := kerr.ErrorForCode(t.ErrorCode)
		if t.Topic == nil || kerr.IsRetriable(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("topic %q: %w", *t.Topic, err)
		}
		leaders := make([]int32, len(t.Partitions))
		for _, p := range t.Partitions {
			if p.Partition < 0 || int(p.Partition) >= len(leaders) {
				return nil, fmt.Errorf("topic %q: the broker lists partition %d among %d", *t.Topic, p.Partition, len(leaders))
			}
			leaders[p.Partition] = p.Leader
		}
		topics[*t.Topic] = Topic{ID: t.TopicID, Leaders: leaders}
	}
	return topics, nil
}

// Ensure creates the topics that are missing and describes them all. Those that exist are left as they are, so a
// client that may not create topics can use ones made for it.
func Ensure(ctx context.Context, client *kgo.Client, specs ...TopicSpec) (map[string]Topic, error) {
	names := make([]string, len(specs))
	for i, spec := range specs {
		names[i] = spec.Name
	}
	var backoff Backoff
	for round := 0; ; round++ {
		topics, err := Describe(ctx, client, names...)
		if err != nil {
			return nil, err
		}
		missing := false
		for _, spec := range specs {
			if _, ok := topics[spec.Name]; !ok {
				missing = true
				if err := create(ctx, client, spec); err != nil {
					return nil, err
				}
			}
		}
		if !missing {
			return topics, nil
		}
		if round > 0 { // a new topic takes a moment to reach every broker
			if err := backoff.Wait(ctx); err != nil {
				return nil, err
			}
		}
	}
}

func create(ctx context.Context, client *kgo.Client, spec TopicSpec) error {
	settings := map[string]*string{}
	for name, value := range spec.Settings {
		settings[name] = &value
	}
	resp, err := kadm.NewClient(client).CreateTopic(ctx, cmp.Or(spec.Partitions, -1), cmp.Or(spec.Replicas, -1), settings, spec.Name)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("create topic %q: %w %s", spec.Name, err, resp.ErrMessage)
	}
	return nil
}
