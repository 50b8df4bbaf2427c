//go:build external && unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/test/chaos/model"
)

// stallLimit is how long output may stand still once the faults have stopped.
const stallLimit = 60 * time.Second

var errWrong = errors.New("the committed output is not the model's")

// An oracle feeds the application, and checks each record that it commits as soon as it can be read.
type oracle struct {
	client *kgo.Client
	random *rand.Rand
	sweep  atomic.Int64 // keys that are yet to be fed in turn

	mu       sync.Mutex
	model    model.Model
	expected map[[2]string][]awaited
	made     int
	seen     int
	err      error
}

type awaited struct {
	value  string
	number int
}

func newOracle(t *testing.T, brokers []string, seed uint64) *oracle {
	cluster, outputs := kafka.Cluster{Brokers: brokers}, []string{model.Chains, model.Calls, model.Windows}
	admin, err := cluster.NewClient()
	require.NoError(t, err)
	defer admin.Close()
	specs := []kafka.TopicSpec{deadletter.Topic(model.App)}
	for _, name := range append(outputs, model.In) {
		settings := kafka.KeptForEver()
		if name == model.Chains { // so that a transaction has several batches in flight to a partition
			settings["max.message.bytes"] = "1500"
		}
		specs = append(specs, kafka.TopicSpec{Name: name, Partitions: model.Partitions, Settings: settings})
	}
	_, err = kafka.Ensure(t.Context(), admin, specs...)
	require.NoError(t, err)

	o := &oracle{random: rand.New(rand.NewPCG(seed, 1)), expected: map[[2]string][]awaited{}}
	o.client, err = cluster.NewClient(kgo.ConsumeTopics(append(outputs, model.Letters)...), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(200*time.Millisecond), kgo.UnknownTopicRetries(-1), kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }))
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { o.feed(t.Context()) })
	running.Go(func() { o.check(t.Context()) })
	t.Cleanup(func() { o.client.Close(); running.Wait() })
	return o
}

func (o *oracle) feed(ctx context.Context) {
	for kafka.Sleep(ctx, 15*time.Millisecond) == nil {
		var records []*kgo.Record
		o.mu.Lock()
		for range 40 {
			key := fmt.Sprint("key-", min(o.random.IntN(model.Keys), o.random.IntN(model.Keys)))
			if o.sweep.Load() > 0 {
				key = fmt.Sprint("key-", o.sweep.Add(-1))
			}
			value, outputs := o.model.Next(key)
			records = append(records, &kgo.Record{Topic: model.In, Key: []byte(key), Value: value})
			for _, out := range outputs {
				o.made++
				o.expected[[2]string{out.Topic, out.Key}] = append(o.expected[[2]string{out.Topic, out.Key}], awaited{out.Value, o.made})
			}
		}
		o.mu.Unlock()
		if err := o.client.ProduceSync(ctx, records...).FirstErr(); err != nil && ctx.Err() == nil {
			o.fail(fmt.Errorf("feed: %w", err))
		}
	}
}

func (o *oracle) touchEveryKey() {
	for o.sweep.Store(model.Keys); o.sweep.Load() > 0 && o.failure() == nil; {
		time.Sleep(10 * time.Millisecond)
	}
}

func (o *oracle) check(ctx context.Context) {
	for ctx.Err() == nil {
		fetches := o.client.PollFetches(ctx)
		fetches.EachError(func(_ string, _ int32, err error) {
			if errors.As(err, new(*kgo.ErrDataLoss)) {
				o.fail(fmt.Errorf("%w: %w", errWrong, err))
			}
		})
		for r := range fetches.RecordsAll() {
			if err := o.take(r); err != nil {
				o.fail(err)
			}
		}
	}
}

func (o *oracle) take(r *kgo.Record) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	id, want := [2]string{r.Topic, string(r.Key)}, "nothing"
	queue := o.expected[id]
	if len(queue) > 0 {
		want = queue[0].value
	}
	if want != string(r.Value) {
		return fmt.Errorf("%w: %s/%d@%d has %q for key %s, where %q is due", errWrong, r.Topic, r.Partition, r.Offset, r.Value, r.Key, want)
	}
	o.expected[id], o.seen = queue[1:], o.seen+1
	return nil
}

func (o *oracle) fail(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err == nil {
		o.err = err
	}
}

func (o *oracle) failure() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.err
}

func (o *oracle) checked() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.seen
}

// oldest returns the earliest output that has not come, and the number of the latest that is due.
func (o *oracle) oldest() (id [2]string, first awaited, made int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	first.number = o.made + 1
	for at, queue := range o.expected {
		if len(queue) > 0 && queue[0].number < first.number {
			id, first = at, queue[0]
		}
	}
	return id, first, o.made
}

// catchUp waits for all the outputs that are due now, and one more.
func (o *oracle) catchUp() error {
	_, last, due := o.oldest()
	for movedAt := time.Now(); o.failure() == nil; time.Sleep(50 * time.Millisecond) {
		switch id, first, _ := o.oldest(); {
		case first.number > due+1:
			return nil
		case first != last:
			last, movedAt = first, time.Now()
		case time.Since(movedAt) > stallLimit:
			return fmt.Errorf("a stall or a loss: %q for key %s has not come to %s in %v", first.value, id[1], id[0], stallLimit)
		}
	}
	return o.failure()
}
