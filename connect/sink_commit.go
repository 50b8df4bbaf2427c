package connect

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
)

// commitMetadata goes with each committed offset: a version, the ids of topic and target, and [progress.undecodable].
const (
	commitMetadata = "millrace/1 %x %s %d"
	unknownTarget  = "?"
)

// parseCommit reads a committed offset. One of another topic or target of the same name does not count.
func (s *sinkSession) parseCommit(offset int64, metadata *string) *progress {
	p := &progress{next: offset, committed: offset}
	var topic []byte
	var target string
	if metadata == nil {
		return p
	} else if _, err := fmt.Sscanf(*metadata, commitMetadata, &topic, &target, &p.undecodable); err != nil {
		return p // set by a tool
	}
	if string(topic) != string(s.input.TopicID[:]) || target != s.target && target != unknownTarget && s.target != unknownTarget {
		return &progress{next: -1, committed: -1}
	}
	return p
}

// commit commits the offsets that have moved. Dead letters go with them in a transaction, so each is written once.
func (s *sinkSession) commit(ctx context.Context) error {
	if s.stray.Load() { // the next session has another member id
		return errStray
	}
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	topic := kmsg.OffsetCommitRequestTopic{Topic: s.loop.topic, TopicID: s.input.TopicID}
	for partition, p := range s.owned {
		if s.claimed && p.next >= 0 && p.next != p.committed {
			metadata := fmt.Sprintf(commitMetadata, s.input.TopicID, s.target, p.undecodable)
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: partition, Offset: p.next, LeaderEpoch: -1, Metadata: &metadata})
		}
	}
	if len(topic.Partitions) == 0 {
		return nil
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.InstanceID, req.Topics = s.input.Sink, &s.env.Instance, []kmsg.OffsetCommitRequestTopic{topic}
	if req.MemberID, req.Generation = s.member.GroupMetadata(); req.MemberID == "" {
		return kerr.UnknownMemberID
	}
	send := s.commitPlain
	if len(s.letters) > 0 {
		send = s.commitWithLetters
	}
	if err := send(ctx, req); err != nil {
		return err
	}
	for _, p := range s.owned {
		p.committed = p.next
	}
	return nil
}

func (s *sinkSession) commitPlain(ctx context.Context, req *kmsg.OffsetCommitRequest) error {
	resp, err := req.RequestWith(ctx, s.member)
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sinkSession) commitWithLetters(ctx context.Context, offsets *kmsg.OffsetCommitRequest) error {
	return s.producer.transact(ctx, func(produce func(*kgo.Record)) error {
		for _, l := range s.letters {
			r := deadletter.Letter{Key: l.Key, Value: l.Value, Headers: l.Headers, Topic: s.loop.topic, Partition: l.Partition,
				Offset: l.Offset, Time: l.Time.UnixMilli(), Step: s.loop.name, Cause: l.Cause}.Record()
			r.Topic = deadletter.Topic(s.env.App).Name
			produce(r)
		}
		for backoff := new(kafka.Backoff); ; {
			if err := s.addOffsets(ctx, offsets); !errors.Is(err, kerr.ConcurrentTransactions) {
				return err
			}
			if err := backoff.Wait(ctx); err != nil {
				return err
			}
		}
	})
}

// addOffsets makes offsets part of the open transaction.
func (s *sinkSession) addOffsets(ctx context.Context, offsets *kmsg.OffsetCommitRequest) error {
	if err := s.producer.Flush(ctx); err != nil {
		return err
	}
	id, epoch, err := s.producer.ProducerID(ctx)
	if err != nil {
		return err
	}
	add := kmsg.NewPtrAddOffsetsToTxnRequest()
	add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = s.transactionalID(), id, epoch, offsets.Group
	added, err := add.RequestWith(ctx, s.producer)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(added.ErrorCode); err != nil {
		return err
	}
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Group = s.transactionalID(), id, epoch, offsets.Group
	req.MemberID, req.Generation, req.InstanceID = offsets.MemberID, offsets.Generation, offsets.InstanceID
	topic := kmsg.TxnOffsetCommitRequestTopic{Topic: s.loop.topic, TopicID: s.input.TopicID}
	for _, p := range offsets.Topics[0].Partitions {
		topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
			Partition: p.Partition, Offset: p.Offset, LeaderEpoch: -1, Metadata: p.Metadata})
	}
	req.Topics = append(req.Topics, topic)
	resp, err := req.RequestWith(ctx, s.producer)
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sinkSession) transactionalID() string { return s.input.Sink + "-" + s.env.Instance }
