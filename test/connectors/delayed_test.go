package connectors

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/connecttest"
	"github.com/millrace-io/millrace/test/internal/proxy"
)

// These tests need no server: they hold a request back, as a network can, and deliver it during a later commit.

func proxied(t *testing.T, transactionVersion int16, handle proxy.Handler) *connecttest.Rig {
	t.Parallel()
	rig := connecttest.On(t, brokertest.StartWith(t, broker.Config{TransactionVersion: transactionVersion}).Addr())
	p, err := proxy.Start(rig.Cluster.Brokers, handle)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	rig.Partitions, rig.Cluster.Options = 1, []kgo.Opt{proxy.Dialer(p.Addr(), "connector")}
	return rig
}

func TestALateEndOfATransactionCannotTearASourcesNext(t *testing.T) {
	for version := range int16(2) {
		t.Run(fmt.Sprint("v", version+1), func(t *testing.T) {
			var late atomic.Pointer[proxy.Request]
			var delivered atomic.Bool
			rig := proxied(t, version+1, func(r *proxy.Request) ([]byte, error) {
				if r.Key == kmsg.EndTxn && late.CompareAndSwap(nil, r) {
					return nil, proxy.ErrCut
				}
				if r.Key == kmsg.Produce && late.Load() != nil && r.Mentions([]byte("last")) && !delivered.Swap(true) {
					late.Load().SendAside()
				}
				return r.Send()
			})
			// The second transaction takes several requests, as no two of its records fit one batch.
			value := make([]byte, connect.MaxRecordBytes-100)
			rig.Cluster.Options = append(rig.Cluster.Options, kgo.ProducerBatchCompression(kgo.NoCompression()))
			transactions, reads := [][]string{{"first"}, {"a", "b", "last"}}, 0
			rig.Finish(connect.NewSource("source", connect.Topic{Name: rig.Topic}, connect.SourceFunc(func(_ context.Context, w *connect.Writer) error {
				reads++
				for n, _ := strconv.Atoi(string(w.Position("next"))); n < len(transactions); n++ {
					for _, key := range transactions[n] {
						w.Write(connect.Record{Key: []byte(key), Value: value})
					}
					w.Save("next", []byte(strconv.Itoa(n+1)))
					if err := w.Flush(); err != nil {
						return err
					}
				}
				return nil
			})))
			var keys []string
			for _, r := range rig.Records() {
				keys = append(keys, string(r.Key))
			}
			require.True(t, delivered.Load())
			require.Equal(t, []string{"first", "a", "b", "last"}, keys)
			if version+1 == 2 {
				require.Equal(t, 1, reads, "where the broker guards the next transaction, a feed keeps its connection")
			}
		})
	}
}

func TestALateOffsetCommitCannotRewindASink(t *testing.T) {
	for key, first := range map[kmsg.Key]string{kmsg.TxnOffsetCommit: "bad", kmsg.OffsetCommit: "{}"} {
		for version := range int16(2) {
			t.Run(fmt.Sprint(key.Name(), " v", version+1), func(t *testing.T) {
				var late atomic.Pointer[proxy.Request]
				var deliver atomic.Bool
				rig := proxied(t, version+1, func(r *proxy.Request) ([]byte, error) {
					if r.Key == key && late.CompareAndSwap(nil, r) {
						return nil, proxy.ErrCut
					}
					if r.Key == kmsg.EndTxn && deliver.Load() {
						late.Load().SendAside()
					}
					return r.Send()
				})
				sink := connect.NewSink("sink", rig.Topic, connect.SinkFunc(func(context.Context, *connect.Batch) error { return nil }), &connect.Objects{})
				rig.Produce(kgo.StringRecord(first))
				stop := rig.Start(sink)
				rig.Await(sink, func(s connect.Status) bool { return s.Records+s.DeadLetters == 1 })
				deliver.Store(true)
				rig.Produce(kgo.StringRecord("worse"))
				rig.Await(sink, func(s connect.Status) bool { return s.Records+s.DeadLetters == 2 })
				require.NoError(t, stop())
				rig.Finish(sink)
				require.EqualValues(t, 2, sink.Status().Records+int64(len(rig.Letters())), "each record counts once")
			})
		}
	}
}
