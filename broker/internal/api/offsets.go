package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/groups"
	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/broker/internal/transactions"
)

const maxOffsetMetadataBytes = 4096

// A commit gathers the offsets of a request, and the codes of those that are refused on their own.
type commit struct {
	offsets groups.Offsets
	codes   []*int16
}

func (s *session) gather(c *commit, topic string, index int32, offset groups.Offset, code *int16) {
	_, err := s.namedPartition(topic, index)
	if err == nil && len(offset.Metadata) > maxOffsetMetadataBytes {
		err = kerr.OffsetMetadataTooLarge
	}
	if *code = refusal.Code(err); err == nil {
		c.offsets[groups.Partition{Topic: topic, Index: index}] = offset
		c.codes = append(c.codes, code)
	}
}

func (c *commit) finish(err error) {
	for _, code := range c.codes {
		*code = refusal.Code(err)
	}
}

func (s *session) offsetCommit(req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) {
	c := commit{offsets: groups.Offsets{}}
	for _, t := range req.Topics {
		results := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			results[i].Partition = p.Partition
			s.gather(&c, t.Topic, p.Partition, groups.Offset{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: orEmpty(p.Metadata)}, &results[i].ErrorCode)
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: results})
	}
	by := groups.Committer{Group: req.Group, MemberID: req.MemberID, InstanceID: req.InstanceID, Generation: req.Generation, ProducerID: groups.NoTransaction}
	c.finish(s.Groups.Commit(by, c.offsets))
}

func (s *session) txnOffsetCommit(req *kmsg.TxnOffsetCommitRequest, resp *kmsg.TxnOffsetCommitResponse) {
	c := commit{offsets: groups.Offsets{}}
	for _, t := range req.Topics {
		results := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			results[i].Partition = p.Partition
			s.gather(&c, t.Topic, p.Partition, groups.Offset{Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: orEmpty(p.Metadata)}, &results[i].ErrorCode)
		}
		resp.Topics = append(resp.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, Partitions: results})
	}
	by := groups.Committer{Group: req.Group, MemberID: req.MemberID, InstanceID: req.InstanceID, Generation: req.Generation, ProducerID: req.ProducerID}
	producer := transactions.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	c.finish(fenced(s.Transactions.CommitOffsets(req.TransactionalID, producer, by, c.offsets, req.Version >= 5), false))
}

func (s *session) offsetFetch(req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	if req.Version >= 8 {
		listed := map[string]bool{}
		for _, g := range req.Groups {
			if g.Topics != nil || !listed[g.Group] {
				listed[g.Group] = listed[g.Group] || g.Topics == nil
				resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, Topics: s.groupOffsets(g.Group, g.Topics, req.RequireStable)})
			}
		}
		return
	}
	var wanted []kmsg.OffsetFetchRequestGroupTopic
	if req.Topics != nil || req.Version < 2 {
		wanted = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		wanted[i].Topic, wanted[i].Partitions = t.Topic, t.Partitions
	}
	for _, t := range s.groupOffsets(req.Group, wanted, req.RequireStable) {
		results := make([]kmsg.OffsetFetchResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			results[i] = kmsg.OffsetFetchResponseTopicPartition(p)
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetFetchResponseTopic{Topic: t.Topic, Partitions: results})
	}
}

// groupOffsets lists all of the group's if wanted is nil.
func (s *session) groupOffsets(group string, wanted []kmsg.OffsetFetchRequestGroupTopic, requireStable bool) (topics []kmsg.OffsetFetchResponseGroupTopic) {
	if wanted == nil {
		for _, p := range s.Groups.Partitions(group, requireStable) {
			if len(wanted) == 0 || wanted[len(wanted)-1].Topic != p.Topic {
				wanted = append(wanted, kmsg.OffsetFetchRequestGroupTopic{Topic: p.Topic})
			}
			last := &wanted[len(wanted)-1]
			last.Partitions = append(last.Partitions, p.Index)
		}
	}
	for _, t := range wanted {
		listed := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
		for _, index := range distinct(t.Partitions) {
			offset, unstable := s.Groups.Fetch(group, groups.Partition{Topic: t.Topic, Index: index})
			var code int16
			if unstable && requireStable {
				offset, code = groups.Offset{Offset: -1, LeaderEpoch: -1}, kerr.UnstableOffsetCommit.Code
			}
			listed.Partitions = append(listed.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition{
				Partition: index, Offset: offset.Offset, LeaderEpoch: offset.LeaderEpoch, Metadata: &offset.Metadata, ErrorCode: code,
			})
		}
		topics = append(topics, listed)
	}
	return topics
}

func (s *session) offsetDelete(req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse) {
	subscribed, err := s.Groups.Subscriptions(req.Group)
	if resp.ErrorCode = refusal.Code(err); err != nil {
		return
	}
	var doomed []groups.Partition
	for _, t := range req.Topics {
		results := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			_, err := s.namedPartition(t.Topic, p.Partition)
			if subscribed[t.Topic] {
				err = cmp.Or(err, error(kerr.GroupSubscribedToTopic))
			}
			if err == nil {
				doomed = append(doomed, groups.Partition{Topic: t.Topic, Index: p.Partition})
			}
			results.Partitions = append(results.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: refusal.Code(err)})
		}
		resp.Topics = append(resp.Topics, results)
	}
	s.Groups.DeleteOffsets(req.Group, doomed)
}
