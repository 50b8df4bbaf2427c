package api

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/journal"
	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/broker/internal/wire"
	"github.com/millrace-io/millrace/internal/batch"
)

func (s *session) Produce(req *kmsg.ProduceRequest) func() (wire.Reply, error) {
	resp := req.ResponseKind().(*kmsg.ProduceResponse)
	resp.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	refused := s.admit(req)
	var last journal.Ticket
	var failure error
	for i, t := range req.Topics {
		results := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		resp.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: results}
		for j, p := range t.Partitions {
			result := &results[j]
			result.Default()
			result.Partition, result.BaseOffset = p.Partition, -1
			err := refused
			if err == nil {
				var ticket journal.Ticket
				ticket, err = s.append(req, &t, p.Records, result)
				last = max(last, ticket)
			}
			result.ErrorCode, result.ErrorMessage = refusal.Explain(fenced(err, false))
			failure = cmp.Or(failure, err)
		}
	}
	acks := req.Acks
	return func() (wire.Reply, error) {
		switch err := s.Store.Wait(last); {
		case err != nil:
			return wire.Reply{}, err
		case acks != 0:
			return wire.Reply{Response: resp}, nil
		case failure != nil: // closing is the only way to tell such a client
			return wire.Reply{}, fmt.Errorf("a produce with acks=0 failed: %w", failure)
		default:
			return wire.Reply{}, nil
		}
	}
}

func (s *session) admit(req *kmsg.ProduceRequest) error {
	if req.Version < 3 {
		return kerr.UnsupportedVersion
	}
	if req.Acks < -1 || req.Acks > 1 {
		return kerr.InvalidRequiredAcks
	}
	size := 0
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			size += len(p.Records)
		}
	}
	return s.Store.Admit(size)
}

func (s *session) append(req *kmsg.ProduceRequest, t *kmsg.ProduceRequestTopic, data []byte, result *kmsg.ProduceResponseTopicPartition) (journal.Ticket, error) {
	p, err := s.partition(t.Topic, t.TopicID, req.Version >= 13, result.Partition, -1)
	if err != nil {
		return 0, err
	}
	if p.TopicName == OffsetsTopic {
		return 0, errInternal
	}
	b, err := p.Check(data, s.VerifyRecords)
	switch {
	case err != nil:
		return 0, err
	case b.Codec() == batch.Zstd && req.Version < 7:
		return 0, kerr.UnsupportedCompressionType
	case b.Transactional() && req.TransactionID == nil:
		return 0, refusal.New(kerr.InvalidRecord, "the batch is transactional, but the request has no transactional id")
	}
	ticket := s.Store.UpdateInTurn(func() {
		if b.Transactional() {
			result.BaseOffset, err = s.Transactions.Append(*req.TransactionID, p, b, req.Version >= 12)
		} else {
			result.BaseOffset, err = p.Append(b, false)
		}
	})
	if result.LogStartOffset = p.Offsets().Start; err == nil && b.LogAppendTime() {
		result.LogAppendTime = b.MaxTime()
	}
	return ticket, err
}

// fenced gives PRODUCER_FENCED its older name for a request that does not know it.
func fenced(err error, known bool) error {
	if !known && errors.Is(err, kerr.ProducerFenced) {
		return kerr.InvalidProducerEpoch
	}
	return err
}
