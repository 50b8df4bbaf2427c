package connect

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const transactionTimeout = 30 * time.Second

// A strayHook notes a commit's request that got no reply. The client sends it again, but the first may only be delayed,
// and would then end the next transaction half done (KAFKA-17754), or set later offsets back. So there must be no next
// commit under the same identity.
type strayHook struct{ atomic.Bool }

var errStray = errors.New("a request of the last commit got no reply, and could still disturb the next")

func (h *strayHook) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if k := kmsg.Key(key); e2e.Err() != nil && (k == kmsg.EndTxn || k == kmsg.TxnOffsetCommit || k == kmsg.OffsetCommit) {
		h.Store(true)
	}
}

// A producer commits transactions, one at a time.
type producer struct {
	*kgo.Client
	stray strayHook
}

// newProducer fences every earlier producer with the id, which settles its last transaction.
func newProducer(ctx context.Context, env Env, id string) (p *producer, err error) {
	p = &producer{}
	p.Client, err = env.Cluster.NewClient(kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout),
		kgo.ConcurrentTransactionsBackoff(2*time.Millisecond), kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(byKey)),
		kgo.WithHooks(&p.stray), kgo.MaxBufferedRecords(1<<30)) // the callers bound a transaction
	if err != nil {
		return nil, err
	}
	if _, _, err = p.ProducerID(ctx); err != nil {
		p.Close()
		return nil, fromBroker(fmt.Errorf("start a transactional producer: %w", err))
	}
	return p, nil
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
func (p *producer) transact(ctx context.Context, fill func(produce func(*kgo.Record)) error) error {
	if p.stray.Load() {
		return errStray
	}
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	if err := p.BeginTransaction(); err != nil {
		return err
	}
	var refused error // promises are called one at a time, and before Flush returns
	promise := func(_ *kgo.Record, err error) {
		if refused == nil {
			refused = err
		}
	}
	err := fill(func(r *kgo.Record) { p.Produce(context.Background(), r, promise) })
	if err := p.Flush(ctx); err != nil {
		return fmt.Errorf("the broker does not answer: %w", err)
	}
	if refused != nil {
		err = refused
	}
	if err != nil {
		_ = p.EndTransaction(ctx, kgo.TryAbort) // spares readers the wait for its timeout
		return err
	}
	_, before, _ := p.ProducerID(ctx) // the commit reports a failure
	if err := p.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return err
	}
	// Under KIP-890 each transaction has a new epoch, so the broker itself refuses a stray request.
	if _, after, err := p.ProducerID(ctx); err == nil && after != before {
		p.stray.Store(false)
	}
	return nil
}
