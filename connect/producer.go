package connect

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const transactionTimeout = 30 * time.Second

// newProducer fences every earlier producer with the id, which settles its last transaction.
func newProducer(ctx context.Context, env Env, id string) (*kgo.Client, error) {
	producer, err := env.Cluster.NewClient(kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout),
		kgo.ConcurrentTransactionsBackoff(2*time.Millisecond), kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(byKey)),
		kgo.MaxBufferedRecords(1<<30)) // the callers bound a transaction
	if err != nil {
		return nil, err
	}
	if _, _, err = producer.ProducerID(ctx); err != nil {
		producer.Close()
		return nil, fromBroker(fmt.Errorf("start a transactional producer: %w", err))
	}
	return producer, nil
}

// byKey places keys as Java does, and keeps records without one in order in the first partition.
func byKey(topic string) func(*kgo.Record, int) int {
	murmur2 := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(r *kgo.Record, partitions int) int {
		if r.Key == nil {
			return 0
		}
		return murmur2.Partition(r, partitions)
	}
}

// transact commits what fill produces. After an error the outcome is unknown, and the producer must not be used again.
func transact(ctx context.Context, producer *kgo.Client, fill func(produce func(*kgo.Record)) error) error {
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	var refused error // promises are called one at a time, and before Flush returns
	promise := func(_ *kgo.Record, err error) {
		if refused == nil {
			refused = err
		}
	}
	err := fill(func(r *kgo.Record) { producer.Produce(context.Background(), r, promise) })
	if err := producer.Flush(ctx); err != nil {
		return fmt.Errorf("the broker does not answer: %w", err)
	}
	if refused != nil {
		err = refused
	}
	if err != nil {
		_ = producer.EndTransaction(ctx, kgo.TryAbort) // spares readers the wait for its timeout
		return err
	}
	return producer.EndTransaction(ctx, kgo.TryCommit)
}
