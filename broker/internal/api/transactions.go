package api

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/broker/internal/transactions"
)

func (s *session) initProducerID(req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) {
	producer, was := transactions.NoProducer, transactions.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	var err error
	switch {
	case (was.ID == -1) != (was.Epoch == -1):
		err = kerr.InvalidRequest
	case req.TransactionalID == nil:
		producer = s.Transactions.NewProducer()
	default:
		producer, err = s.Transactions.Init(*req.TransactionalID, time.Duration(req.TransactionTimeoutMillis)*time.Millisecond, was)
	}
	resp.ProducerID, resp.ProducerEpoch, resp.ErrorCode = producer.ID, producer.Epoch, refusal.Code(fenced(err, req.Version >= 4))
}

// addPartitionsToTxn adds all or none.
func (s *session) addPartitionsToTxn(req *kmsg.AddPartitionsToTxnRequest, resp *kmsg.AddPartitionsToTxnResponse) {
	var addresses []log.Address
	var outcome error
	for _, t := range req.Topics {
		results := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			p, err := s.namedPartition(t.Topic, index)
			if t.Topic == OffsetsTopic {
				err = errInternal
			}
			if err == nil {
				addresses = append(addresses, p.Address)
			} else {
				outcome = kerr.OperationNotAttempted
			}
			results.Partitions = append(results.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: refusal.Code(err)})
		}
		resp.Topics = append(resp.Topics, results)
	}
	if outcome == nil {
		outcome = s.Transactions.Add(req.TransactionalID, transactions.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, addresses, nil)
	}
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			t.Partitions[i].ErrorCode = cmp.Or(t.Partitions[i].ErrorCode, refusal.Code(fenced(outcome, req.Version >= 2)))
		}
	}
}

func (s *session) addOffsetsToTxn(req *kmsg.AddOffsetsToTxnRequest, resp *kmsg.AddOffsetsToTxnResponse) {
	err := s.Transactions.Add(req.TransactionalID, transactions.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, nil, []string{req.Group})
	resp.ErrorCode = refusal.Code(fenced(err, req.Version >= 2))
}

func (s *session) endTxn(req *kmsg.EndTxnRequest, resp *kmsg.EndTxnResponse) {
	next, err := s.Transactions.End(req.TransactionalID, transactions.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, req.Commit, req.Version >= 5)
	resp.ProducerID, resp.ProducerEpoch, resp.ErrorCode = next.ID, next.Epoch, refusal.Code(fenced(err, req.Version >= 2))
}

func (s *session) describeProducers(req *kmsg.DescribeProducersRequest, resp *kmsg.DescribeProducersResponse) {
	for _, t := range req.Topics {
		described := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range distinct(t.Partitions) {
			result := kmsg.DescribeProducersResponseTopicPartition{Partition: index}
			p, err := s.namedPartition(t.Topic, index)
			if result.ErrorCode, result.ErrorMessage = refusal.Explain(err); err == nil {
				for _, producer := range p.Producers() {
					result.ActiveProducers = append(result.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
						ProducerID: producer.ID, ProducerEpoch: int32(producer.Epoch), LastSequence: producer.LastSequence,
						LastTimestamp: producer.LastSeenMillis, CurrentTxnStartOffset: producer.TransactionStart,
					})
				}
			}
			described.Partitions = append(described.Partitions, result)
		}
		resp.Topics = append(resp.Topics, described)
	}
}

func (s *session) describeTransactions(req *kmsg.DescribeTransactionsRequest, resp *kmsg.DescribeTransactionsResponse) {
	for _, name := range distinct(req.TransactionalIDs) {
		result := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: name, ErrorCode: kerr.TransactionalIDNotFound.Code, StartTimestamp: -1}
		status, addresses, exists := s.Transactions.Describe(name)
		if exists {
			result.ErrorCode, result.State, result.TimeoutMillis = 0, status.State.String(), int32(status.Timeout.Milliseconds())
			result.ProducerID, result.ProducerEpoch = status.Producer.ID, status.Producer.Epoch
		}
		if status.State == transactions.Ongoing {
			result.StartTimestamp = status.ChangedMillis
		}
		topics := map[string][]int32{}
		for _, a := range addresses {
			topic := s.Log.At(a).TopicName
			topics[topic] = append(topics[topic], a.Index)
		}
		for _, topic := range slices.Sorted(maps.Keys(topics)) {
			slices.Sort(topics[topic])
			result.Topics = append(result.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: topic, Partitions: topics[topic]})
		}
		resp.TransactionStates = append(resp.TransactionStates, result)
	}
}

var kafkaTransactionStates = []string{"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence"}

func (s *session) listTransactions(req *kmsg.ListTransactionsRequest, resp *kmsg.ListTransactionsResponse) {
	const maxPatternBytes = 1000
	expression := cmp.Or(orEmpty(req.TransactionalIDPattern), "(?s).*")
	if len(expression) > maxPatternBytes {
		resp.ErrorCode = kerr.InvalidRegularExpression.Code
		return
	}
	pattern, err := regexp.Compile("^(?:" + expression + ")$")
	if err != nil {
		resp.ErrorCode = kerr.InvalidRegularExpression.Code
		return
	}
	for _, state := range req.StateFilters {
		if !slices.Contains(kafkaTransactionStates, state) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, state)
		}
	}
	slices.Sort(req.ProducerIDFilters)
	states, now := filter(req.StateFilters), time.Now().UnixMilli()
	for _, t := range s.Transactions.List() {
		_, named := slices.BinarySearch(req.ProducerIDFilters, t.Producer.ID)
		oldEnough := req.Version < 1 || req.DurationFilterMillis < 0 || t.State == transactions.Ongoing && now-t.ChangedMillis > req.DurationFilterMillis
		if (named || len(req.ProducerIDFilters) == 0) && oldEnough && states(t.State.String()) && pattern.MatchString(t.Name) {
			resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: t.Name, ProducerID: t.Producer.ID, TransactionState: t.State.String(),
			})
		}
	}
}
