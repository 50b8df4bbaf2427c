package admin

import (
	"crypto/rand"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/kafka"
)

type largeReplies struct{ atomic.Int64 }

func (l *largeReplies) OnBrokerRead(_ kgo.BrokerMetadata, _ int16, bytes int, _, _ time.Duration, _ error) {
	if bytes > 2<<20 {
		l.Add(1)
	}
}

func TestAFetchDoesNotGrowWithThePartitions(t *testing.T) {
	const partitions = 16
	ctx, large := t.Context(), new(largeReplies)
	a, err := New(kafka.Cluster{
		Brokers: []string{brokertest.Start(t).Addr()}, Options: []kgo.Opt{kgo.WithHooks(large), kgo.RecordPartitioner(kgo.ManualPartitioner())},
	})
	require.NoError(t, err)
	defer a.Close()
	require.NoError(t, a.CreateTopic(ctx, kafka.TopicSpec{Name: "in", Partitions: partitions}))
	value := make([]byte, 400<<10)
	_, _ = rand.Read(value) // never fails
	for partition := range int32(partitions) {
		require.NoError(t, a.Client.ProduceSync(ctx, &kgo.Record{Topic: "in", Partition: partition, Value: value}).FirstErr())
	}
	for _, group := range []string{"", "g"} {
		read := 0
		require.NoError(t, a.Consume(ctx, Reading{Topic: "in", Group: group, Until: new(Latest())}, func(some []*kgo.Record) error { read += len(some); return nil }))
		require.Equal(t, partitions, read)
	}
	require.Zero(t, large.Load())
}
