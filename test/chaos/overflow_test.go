//go:build external && unix

package chaos

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ageProducers uses up most epochs of the copies' transactional ids, so that each gets a new producer id amid the
// faults. Under transaction version 2 that comes every 32,767 commits.
func ageProducers(t *testing.T, broker *process) {
	var aging sync.WaitGroup
	var failed atomic.Bool
	for i := range copies {
		client, err := kgo.NewClient(kgo.SeedBrokers(broker.address))
		require.NoError(t, err)
		defer client.Close()
		aging.Go(func() {
			req := kmsg.NewPtrInitProducerIDRequest()
			req.TransactionalID, req.TransactionTimeoutMillis = new(copyName(i)), 1000
			for epoch := int16(0); int(epoch) < math.MaxInt16-40*(i+1) && !failed.Load(); {
				resp, err := req.RequestWith(t.Context(), client)
				if err != nil || resp.ErrorCode != 0 && !kerr.IsRetriable(kerr.ErrorForCode(resp.ErrorCode)) {
					failed.Store(true)
					return
				}
				epoch = resp.ProducerEpoch
			}
		})
	}
	aging.Wait()
	require.False(t, failed.Load(), "a producer could not be started")
}
