package operators

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/streamstest"
)

type call = func(context.Context, string) (string, error)

func calling(f call, limits streams.Async) func(topology) {
	return func(top topology) { streams.MapAsync(lefts.Stream(top), "call", f, limits).To(output) }
}

func TestCallsFillTheirBoundAndKeepEachKeysOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, 1, calling(func(_ context.Context, v string) (string, error) {
			time.Sleep(time.Second)
			return v, nil
		}, streams.Async{InFlight: 8}))
		elapsed := func(key func(int) string) time.Duration {
			began := time.Now()
			r.Together(func() {
				for i := range 40 {
					r.left.Send(key(i), text(i))
				}
			})
			return time.Since(began)
		}
		require.Equal(t, 5*time.Second, elapsed(strconv.Itoa))
		require.Len(t, r.results(), 40)
		require.Equal(t, 40*time.Second, elapsed(func(int) string { return "one key" }))
		for i, value := range r.out.Values() {
			require.Equal(t, text(i), value)
		}
	})
}

func TestCallsThatFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int32
		r := start(t, 1, calling(func(ctx context.Context, v string) (string, error) {
			switch n := attempts.Add(1); {
			case v == "reject":
				return "", streams.Reject(errors.New("unwanted"))
			case v == "retry" && n < 20:
				return "", streams.Retry(errors.New("busy"))
			case v == "hang":
				<-ctx.Done()
				return "", ctx.Err()
			}
			return v, nil
		}, streams.Async{Attempts: 3}))
		r.left.Send("a", "reject")
		r.left.Send("a", "retry")
		require.Equal(t, []string{"a=retry"}, r.results())
		require.Equal(t, "reject", string(r.DeadLetters()[0].Value))

		err := r.Try(func() { r.left.Send("a", "hang") })
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, `offset 2, key "a": after 3 attempts`)
	})
}

// Equal records, twins from one record and results of an earlier call must each have their own key, and keep it.
func TestIdempotencyKeysAreDistinctAndSurviveCrashes(t *testing.T) {
	for seed := range uint64(10) {
		var seen sync.Map
		note := func(ctx context.Context, v string) (string, error) {
			seen.Store(streams.IdempotencyKey(ctx), true)
			return v, nil
		}
		twice := func(v string) []string { return []string{v, v} }
		top := streams.NewTopology()
		first := streams.MapAsync(streams.FlatMap(lefts.Stream(top), twice), "first", note, streams.Async{})
		streams.MapAsync(streams.FlatMap(first, twice), "second", note, streams.Async{}).To(output)
		d := streamstest.NewWith(t, top, streamstest.Options{Chaos: seed})
		for range 10 {
			streamstest.Open(d, lefts).Send("a", "equal")
		}
		require.Len(t, streamstest.Open(d, output).Values(), 40)
		keys := 0
		for range seen.Range {
			keys++
		}
		require.Equal(t, 20+40, keys)
	}
}

// BenchmarkMapAsync drains one partition of a real broker through 200 ms calls, 256 at once. The ceiling is 1,280 a
// second. The time includes starting and stopping the pipeline.
func BenchmarkMapAsync(b *testing.B) {
	const records = 12_800
	for b.Loop() {
		b.StopTimer()
		top := streams.NewTopology()
		calling(func(_ context.Context, v string) (string, error) {
			time.Sleep(200 * time.Millisecond)
			return v, nil
		}, streams.Async{InFlight: 256})(top)
		config := streams.Config{
			App: "async", Cluster: streams.Cluster{Brokers: []string{brokertest.Start(b).Addr()}}, StateDir: b.TempDir(),
			Partitions: 1, Drain: true, Logger: slog.New(slog.DiscardHandler),
		}
		pipeline, err := streams.New(top, config)
		require.NoError(b, err)
		require.NoError(b, pipeline.CreateTopics(b.Context()))
		client, err := kgo.NewClient(kgo.SeedBrokers(config.Cluster.Brokers...), kgo.DefaultProduceTopic(lefts.Name()))
		require.NoError(b, err)
		var input []*kgo.Record
		for i := range records {
			input = append(input, kgo.KeyStringRecord(text(i), text(i)))
		}
		require.NoError(b, client.ProduceSync(b.Context(), input...).FirstErr())
		client.Close()

		b.StartTimer()
		require.NoError(b, pipeline.Run(b.Context()))
		b.StopTimer()

		results := map[string]int{}
		require.NoError(b, output.ReadAll(b.Context(), config, func(m streams.Message[string, string]) error { results[m.Key]++; return nil }))
		for i := range records {
			require.Equal(b, 1, results[text(i)])
		}
		b.StartTimer()
	}
	b.ReportMetric(float64(b.N*records)/b.Elapsed().Seconds(), "records/s")
}
