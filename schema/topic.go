package schema

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/kafka"
)

const (
	maxFetchBytes = 16 << 20
	fetchWait     = 100 * time.Millisecond
	// safeReplicas is the replication factor of a new topic, on a cluster with as many brokers.
	safeReplicas = 3
)

var errRecreated = errors.New("the topic was deleted or cut short, so ids could be issued twice; restore it, and restart the registry")

// A topicLog is a log in a topic. It fetches when asked, which tells in one round trip whether there is more to read.
// Its caller makes one fetch at a time, and one append.
type topicLog struct {
	cluster kafka.Cluster
	name    string
	id      [16]byte
	reader  *kgo.Client
	leader  int32
	writer  *kgo.Client // nil until needed, and after any failure
}

func openTopic(ctx context.Context, cluster kafka.Cluster, name string) (*topicLog, error) {
	client, err := cluster.NewClient()
	if err != nil {
		return nil, err
	}
	l := &topicLog{cluster: cluster, name: name, reader: client}
	if err := l.ensure(ctx); err != nil {
		client.Close()
		return nil, err
	}
	return l, nil
}

func (l *topicLog) ensure(ctx context.Context) error {
	admin := kadm.NewClient(l.reader)
	cluster, err := admin.BrokerMetadata(ctx)
	if err != nil {
		return err
	}
	topics, err := kafka.Ensure(ctx, l.reader, kafka.TopicSpec{
		Name: l.name, Partitions: 1, Replicas: int16(min(len(cluster.Brokers), safeReplicas)),
		Settings: map[string]string{"cleanup.policy": "compact"},
	})
	if err != nil {
		return err
	}
	topic := topics[l.name]
	if len(topic.Leaders) != 1 {
		return fmt.Errorf("topic %s has %d partitions, and must have one", l.name, len(topic.Leaders))
	}
	l.id, l.leader = topic.ID, topic.Leaders[0]
	return retry(ctx, func() error { return l.checkPolicy(ctx, admin) })
}

func (l *topicLog) checkPolicy(ctx context.Context, admin *kadm.Client) error {
	described, err := admin.DescribeTopicConfigs(ctx, l.name)
	if err != nil {
		return err
	}
	for _, topic := range described {
		if topic.Err != nil {
			return fmt.Errorf("describe topic %s: %w", l.name, topic.Err)
		}
		for _, setting := range topic.Configs {
			if policy := setting.MaybeValue(); setting.Key == "cleanup.policy" && policy != "compact" {
				return fmt.Errorf("topic %s has cleanup.policy=%s, under which schemas would expire; set it to compact", l.name, policy)
			}
		}
	}
	return nil
}

// retry calls try until it succeeds, fails in a way that will not pass, or ctx ends.
func retry(ctx context.Context, try func() error) error {
	var backoff kafka.Backoff
	for {
		err := try()
		if !kerr.IsRetriable(err) {
			return err
		}
		if waitErr := backoff.Wait(ctx); waitErr != nil {
			return fmt.Errorf("%w: %w", waitErr, err)
		}
	}
}

func (l *topicLog) fetch(ctx context.Context, from int64, wait bool) (records []*kgo.Record, next, stable int64, err error) {
	var partition *kmsg.FetchResponseTopicPartition
	err = retry(ctx, func() (err error) {
		if partition, err = l.request(ctx, from, wait); err != nil {
			l.leader = -1
		}
		return err
	})
	if err != nil {
		return nil, 0, 0, err
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted(), Topic: l.name}
	fetched, next := kgo.ProcessFetchPartition(options, partition, kgo.DefaultDecompressor(), nil)
	if fetched.Err != nil {
		return nil, 0, 0, fetched.Err
	}
	return fetched.Records, next, partition.LastStableOffset, nil
}

func (l *topicLog) request(ctx context.Context, from int64, wait bool) (*kmsg.FetchResponseTopicPartition, error) {
	if l.leader < 0 {
		topics, err := kafka.Describe(ctx, l.reader, l.name)
		topic, ok := topics[l.name]
		switch {
		case err != nil:
			return nil, err
		case !ok || topic.Leaders[0] < 0:
			return nil, kerr.LeaderNotAvailable
		case topic.ID != l.id:
			return nil, errRecreated
		}
		l.leader = topic.Leaders[0]
	}
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = from, maxFetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel, req.MinBytes, req.MaxBytes = 1, 1, maxFetchBytes // read committed
	req.Topics = []kmsg.FetchRequestTopic{{Topic: l.name, TopicID: l.id, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	if wait {
		req.MaxWaitMillis = int32(fetchWait.Milliseconds())
	}
	resp, err := req.RequestWith(ctx, l.reader.Broker(int(l.leader)))
	switch {
	case err != nil && (ctx.Err() != nil || errors.Is(err, kgo.ErrClientClosed)):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w: %w", kerr.NetworkException, err)
	case resp.ErrorCode != 0:
		return nil, kerr.ErrorForCode(resp.ErrorCode)
	case len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1: // as a broker answers when it throttles
		return nil, kerr.ThrottlingQuotaExceeded
	}
	reply := &resp.Topics[0].Partitions[0]
	if reply.ErrorCode == kerr.OffsetOutOfRange.Code {
		return nil, errRecreated
	}
	return reply, kerr.ErrorForCode(reply.ErrorCode)
}

// append shares one transactional id with every other registry on the topic. Taking it up aborts what a registry that
// died has left open, which would hold back every reader.
func (l *topicLog) append(ctx context.Context, records []*kgo.Record, confirm func() error) (err error) {
	if l.writer == nil {
		l.writer, err = l.cluster.NewClient(
			kgo.TransactionalID("millrace-registry-"+l.name), kgo.TransactionTimeout(requestTimeout),
			kgo.DefaultProduceTopic(l.name), kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(2*maxRecordBytes),
		)
		if err != nil {
			return err
		}
	}
	// A record in flight outlasts its context, so only closing the client ends the wait for it.
	writer := l.writer
	keep := context.AfterFunc(ctx, writer.Close)
	err = transact(ctx, writer, records, confirm)
	if !keep() {
		l.writer = nil
	} else if err != nil {
		l.writer = nil
		writer.Close()
	}
	return err
}

func transact(ctx context.Context, writer *kgo.Client, records []*kgo.Record, confirm func() error) error {
	if err := writer.BeginTransaction(); err != nil {
		return err
	}
	err := writer.ProduceSync(ctx, records...).FirstErr()
	if err == nil {
		err = confirm()
	}
	return errors.Join(err, writer.EndTransaction(ctx, err == nil))
}

func (l *topicLog) close() {
	if l.writer != nil {
		l.writer.Close()
		l.writer = nil
	}
	l.reader.Close()
}
