package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/refusal"
)

// What ListOffsets may ask for in place of a time.
const (
	endOffset    = -1
	startOffset  = -2
	latestRecord = -3
)

func (s *session) listOffsets(req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) {
	for _, t := range req.Topics {
		listed := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, wanted := range t.Partitions {
			found := log.Found{Offset: -1, Time: -1}
			p, err := s.partition(t.Topic, [16]byte{}, false, wanted.Partition, wanted.CurrentLeaderEpoch)
			switch committedOnly := req.IsolationLevel == readCommitted; {
			case err != nil:
			case wanted.Timestamp == endOffset:
				found.Offset = p.Offsets().Limit(committedOnly)
			case wanted.Timestamp == startOffset:
				found.Offset = p.Offsets().Start
			case wanted.Timestamp == latestRecord && req.Version >= 7:
				found, err = p.FindLatest(committedOnly)
			case wanted.Timestamp < 0:
				err = kerr.UnsupportedVersion
			default:
				found, err = p.FindTime(wanted.Timestamp, committedOnly)
			}
			result := kmsg.ListOffsetsResponseTopicPartition{
				Partition: wanted.Partition, ErrorCode: refusal.Code(err), Offset: found.Offset, Timestamp: found.Time, LeaderEpoch: log.LeaderEpoch,
			}
			if found.Offset < 0 {
				result.LeaderEpoch = -1
			}
			listed.Partitions = append(listed.Partitions, result)
		}
		resp.Topics = append(resp.Topics, listed)
	}
}

func (s *session) offsetForLeaderEpoch(req *kmsg.OffsetForLeaderEpochRequest, resp *kmsg.OffsetForLeaderEpochResponse) {
	for _, t := range req.Topics {
		listed := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, wanted := range t.Partitions {
			p, err := s.partition(t.Topic, [16]byte{}, false, wanted.Partition, wanted.CurrentLeaderEpoch)
			result := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: wanted.Partition, ErrorCode: refusal.Code(err), LeaderEpoch: -1, EndOffset: -1}
			if err == nil && wanted.LeaderEpoch == log.LeaderEpoch {
				result.LeaderEpoch, result.EndOffset = log.LeaderEpoch, p.Offsets().End
			}
			listed.Partitions = append(listed.Partitions, result)
		}
		resp.Topics = append(resp.Topics, listed)
	}
}

func (s *session) deleteRecords(req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse) {
	for _, t := range req.Topics {
		trimmed := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		for _, wanted := range t.Partitions {
			start := int64(-1)
			p, err := s.namedPartition(t.Topic, wanted.Partition)
			if err == nil {
				start, err = p.DeleteBefore(wanted.Offset)
			}
			trimmed.Partitions = append(trimmed.Partitions, kmsg.DeleteRecordsResponseTopicPartition{Partition: wanted.Partition, LowWatermark: start, ErrorCode: refusal.Code(err)})
		}
		resp.Topics = append(resp.Topics, trimmed)
	}
}
