package admin

import (
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
)

type connectionCount struct{ atomic.Int64 }

func (c *connectionCount) OnBrokerConnect(kgo.BrokerMetadata, time.Duration, net.Conn, error) {
	c.Add(1)
}

func TestLettersThatLackTheirRecordsShareFetches(t *testing.T) {
	const count = 400
	ctx, connections := t.Context(), new(connectionCount)
	a, err := New(kafka.Cluster{Brokers: []string{brokertest.Start(t).Addr()}, Options: []kgo.Opt{kgo.WithHooks(connections)}})
	require.NoError(t, err)
	defer a.Close()
	_, err = kafka.Ensure(ctx, a.Client, kafka.TopicSpec{Name: "in"}, deadletter.Topic("app"))
	require.NoError(t, err)
	var inputs, letters []*kgo.Record
	var want, got []string
	for i := range count {
		inputs = append(inputs, &kgo.Record{Topic: "in", Value: []byte(strconv.Itoa(i))})
		offset := (i + count/2) % count // forwards, with one step back
		letter := deadletter.Letter{Topic: "in", Offset: int64(offset), Value: []byte("a step's"), Derived: true}.Record()
		letter.Topic = deadletter.Topic("app").Name
		letters, want = append(letters, letter), append(want, strconv.Itoa(offset))
	}
	require.NoError(t, a.Client.ProduceSync(ctx, append(inputs, letters...)...).FirstErr())

	plan, err := a.Resend(ctx, "app", func(Letter) bool { return true }, true, func(int64) {})
	require.NoError(t, err)
	require.Equal(t, []Resend{{Topic: "in", Count: count}}, plan)
	require.Less(t, connections.Load(), int64(count/4))
	require.NoError(t, a.Cluster.ReadToEnd(ctx, "in", func(r *kgo.Record) error { got = append(got, string(r.Value)); return nil }))
	require.Equal(t, want, got[count:])
}
