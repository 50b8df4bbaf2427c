package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/refusal"
)

var errAssignment = refusal.New(kerr.InvalidReplicaAssignment, "each new partition must be assigned once, to broker %d alone", nodeID)

func (s *session) createTopics(req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) {
	named := map[string]int{}
	for _, t := range req.Topics {
		named[t.Topic]++
	}
	for _, t := range req.Topics {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic = t.Topic
		partitions, values, err := s.planTopic(t)
		if named[t.Topic] > 1 {
			err = refusal.New(kerr.InvalidRequest, "the request names topic %q twice", t.Topic)
		}
		if result.ErrorCode, result.ErrorMessage = refusal.Explain(err); err == nil {
			result.NumPartitions, result.ReplicationFactor = partitions, 1
			for _, c := range topicConfigs(values) {
				result.Configs = append(result.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: c.Name, Value: c.Value, Source: int8(c.Source)})
			}
			if !req.ValidateOnly {
				result.TopicID = s.Log.Create(t.Topic, partitions, values).ID
			}
		}
		resp.Topics = append(resp.Topics, result)
	}
}

func (s *session) planTopic(t kmsg.CreateTopicsRequestTopic) (partitions int32, values map[string]string, err error) {
	switch partitions = t.NumPartitions; {
	case len(t.ReplicaAssignment) > 0:
		if partitions != -1 || t.ReplicationFactor != -1 {
			return 0, nil, refusal.New(kerr.InvalidRequest, "give either an assignment, or a partition count and a replication factor")
		}
		partitions = int32(len(t.ReplicaAssignment))
		assigned := make([]bool, partitions)
		for _, a := range t.ReplicaAssignment {
			if a.Partition < 0 || a.Partition >= partitions || assigned[a.Partition] || !slices.Equal(a.Replicas, thisNode) {
				return 0, nil, errAssignment
			}
			assigned[a.Partition] = true
		}
	case t.ReplicationFactor == 0 || t.ReplicationFactor < -1 || t.ReplicationFactor > 1 && !s.AnyReplicationFactor:
		return 0, nil, refusal.New(kerr.InvalidReplicationFactor,
			"this broker is one node and keeps one copy, not %d; ask for 1, or start it with --any-replication-factor", t.ReplicationFactor)
	case partitions == -1:
		partitions = s.DefaultPartitions
	}
	values = map[string]string{}
	for _, c := range t.Configs {
		if c.Value == nil {
			return 0, nil, errNoValue(c.Name)
		}
		values[c.Name] = *c.Value
	}
	return partitions, values, s.Log.CheckCreate(t.Topic, partitions, values)
}

// ownTopic finds a topic that clients may change.
func (s *session) ownTopic(name string, id [16]byte, byID bool) (*log.Topic, error) {
	t, err := s.topic(name, id, byID)
	if err == nil && t.Name == OffsetsTopic {
		return nil, errInternal
	}
	return t, err
}

func (s *session) deleteTopics(req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	for _, name := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	for _, wanted := range req.Topics {
		result := kmsg.DeleteTopicsResponseTopic{Topic: wanted.Topic, TopicID: wanted.TopicID}
		t, err := s.ownTopic(orEmpty(wanted.Topic), wanted.TopicID, wanted.Topic == nil)
		if result.ErrorCode, result.ErrorMessage = refusal.Explain(err); err == nil {
			result.Topic, result.TopicID = &t.Name, t.ID
			s.Log.Delete(t)
		}
		resp.Topics = append(resp.Topics, result)
	}
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func (s *session) createPartitions(req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) {
	elsewhere := func(a kmsg.CreatePartitionsRequestTopicAssignment) bool { return !slices.Equal(a.Replicas, thisNode) }
	for _, wanted := range req.Topics {
		t, err := s.ownTopic(wanted.Topic, [16]byte{}, false)
		if err == nil {
			err = s.Log.CheckGrowth(len(t.Partitions), wanted.Count)
		}
		if n := len(wanted.Assignment); err == nil && n > 0 && (n != int(wanted.Count)-len(t.Partitions) || slices.ContainsFunc(wanted.Assignment, elsewhere)) {
			err = errAssignment
		}
		if err == nil && !req.ValidateOnly {
			s.Log.Alter(t, wanted.Count, t.Settings())
		}
		result := kmsg.CreatePartitionsResponseTopic{Topic: wanted.Topic}
		result.ErrorCode, result.ErrorMessage = refusal.Explain(err)
		resp.Topics = append(resp.Topics, result)
	}
}
