package brokertest_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker/brokertest"
)

func TestWithABroker(t *testing.T) {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokertest.Start(t).Addr()))
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.Ping(t.Context()))
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		require.NoError(b, brokertest.Start(b).Close())
	}
}
