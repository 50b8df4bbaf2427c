package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/streams/internal/task"
)

// A producer commits transactions, one at a time. After any failure it is closed: its successor's InitProducerID
// settles the transaction in doubt.
type producer struct {
	s      *session
	client *kgo.Client
	// v2 is KIP-890: partitions enrol themselves, and each transaction has a new epoch.
	v2        bool
	id        int64
	epoch     int16
	sequences map[partition]int32
}

// newProducer fences the instance's earlier producers.
func newProducer(ctx context.Context, s *session) (*producer, error) {
	features := kmsg.NewPtrApiVersionsRequest()
	features.ClientSoftwareName, features.ClientSoftwareVersion = "millrace", "1"
	offered, err := features.RequestWith(ctx, s.client)
	if err != nil {
		return nil, fmt.Errorf("ask for the cluster's features: %w", err)
	}
	p := &producer{s: s, sequences: map[partition]int32{}}
	p.v2 = slices.ContainsFunc(offered.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "transaction.version" && f.MaxVersionLevel >= 2
	})
	versions := kversion.Stable()
	if !p.v2 { // the versions of these requests say which protocol they follow
		versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
		versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
	}
	if p.client, err = s.Cluster.NewClient(kgo.MaxVersions(versions), kgo.RequestRetries(0)); err != nil {
		return nil, fatal{err}
	}
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	err = persist(ctx, func() error {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionalID, req.TransactionTimeoutMillis = &s.Instance, int32(s.SessionTimeout.Milliseconds())
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		p.id, p.epoch = resp.ProducerID, resp.ProducerEpoch
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if err != nil {
		p.client.Close()
		return nil, fmt.Errorf("start the transactional producer %s: %w", s.Instance, err)
	}
	return p, nil
}

// commit writes batches and offsets in one transaction, and returns the offset after each partition's last batch.
// An error does not mean that it was aborted: only the broker knows.
func (p *producer) commit(ctx context.Context, writes map[partition][]batch.Batch, offsets map[partition]task.Offset) (map[partition]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, p.s.SessionTimeout)
	defer cancel()
	if err := p.enrol(ctx, writes); err != nil {
		return nil, fmt.Errorf("begin a transaction: %w", err)
	}
	offsetsErr := make(chan error, 1)
	go func() { offsetsErr <- p.sendOffsets(ctx, offsets) }()
	ends, err := p.produce(ctx, writes)
	if err != nil {
		cancel()
	}
	if err = cmp.Or(err, <-offsetsErr); err != nil {
		return nil, err
	}
	if err := p.end(ctx); err != nil {
		return nil, fmt.Errorf("commit a transaction: %w", err)
	}
	return ends, nil
}

// enrol adds the group first, also under v2: that waits out the last transaction's markers here, where Kafka would
// make a produce sleep for 20 ms.
func (p *producer) enrol(ctx context.Context, writes map[partition][]batch.Batch) error {
	err := persist(ctx, func() error {
		req := &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.s.Instance, ProducerID: p.id, ProducerEpoch: p.epoch, Group: p.s.App}
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if err != nil || p.v2 || len(writes) == 0 {
		return err
	}
	return persist(ctx, func() error {
		req := &kmsg.AddPartitionsToTxnRequest{TransactionalID: p.s.Instance, ProducerID: p.id, ProducerEpoch: p.epoch}
		for topic, indexes := range byTopic(slices.Collect(maps.Keys(writes))) {
			req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: indexes})
		}
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, result := range t.Partitions {
				if code := kerr.ErrorForCode(result.ErrorCode); code != nil && !errors.Is(code, kerr.OperationNotAttempted) {
					return fmt.Errorf("%v: %w", partition{t.Topic, result.Partition}, code)
				} else if code != nil {
					err = kerr.ConcurrentTransactions // to try again
				}
			}
		}
		return err
	})
}

// sendOffsets is the fence: the broker takes them only from a member of the current generation. That the member owns
// the tasks is for us to know, and it does, as a task is given up only after its last commit.
func (p *producer) sendOffsets(ctx context.Context, offsets map[partition]task.Offset) error {
	req := &kmsg.TxnOffsetCommitRequest{TransactionalID: p.s.Instance, Group: p.s.App, ProducerID: p.id, ProducerEpoch: p.epoch, InstanceID: &p.s.Instance}
	for topic, indexes := range byTopic(slices.Collect(maps.Keys(offsets))) {
		t := kmsg.TxnOffsetCommitRequestTopic{Topic: topic, TopicID: p.s.catalog.get(topic).ID}
		for _, index := range indexes {
			o := offsets[partition{topic, index}]
			t.Partitions = append(t.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{Partition: index, Offset: o.Next, LeaderEpoch: o.LeaderEpoch, Metadata: &o.Metadata})
		}
		req.Topics = append(req.Topics, t)
	}
	var lost error
	err := persist(ctx, func() error {
		req.MemberID, req.Generation = p.s.group.identity()
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil && !p.v2 && !errors.As(err, new(*kerr.Error)) {
			lost = err // if it is only delayed, it could set the next transaction's offsets back
			return nil
		}
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, result := range t.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(result.ErrorCode))
			}
		}
		if errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.RebalanceInProgress) {
			return errors.New(err.Error()) // passing: the transaction is still good under the next generation
		}
		return p.s.group.explain(err)
	})
	if err = cmp.Or(lost, err); err != nil {
		return fmt.Errorf("send offsets: %w", err)
	}
	return nil
}

func (p *producer) end(ctx context.Context) error {
	var lost error
	err := persist(ctx, func() error {
		req := &kmsg.EndTxnRequest{TransactionalID: p.s.Instance, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: true}
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil && !p.v2 && !errors.As(err, new(*kerr.Error)) {
			lost = err // if it is only delayed, it could end the next transaction (KAFKA-17754), so there must be none
			return nil
		}
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err == nil && resp.Version >= 5 {
			p.id, p.epoch = resp.ProducerID, resp.ProducerEpoch
			clear(p.sequences)
		}
		return err
	})
	return cmp.Or(lost, err)
}
