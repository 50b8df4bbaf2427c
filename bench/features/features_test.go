//go:build external

// Package features times each feature as a user runs it: a drain of a topic on the built-in broker, start and stop
// included, at two sizes. A feature scales if its rate holds at the larger.
package features

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/bench/nexmark"
	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/streamstest"
)

var small = flag.Int("records", 500_000, "the smaller size; the larger is ten times that")

type (
	bid    = nexmark.Bid
	stream = streams.Stream[int64, bid]
)

// The bids are keyed by auction. Every tenth is in others too.
var (
	bids    = streams.NewTopic("keyed", serde.Int64(), serde.JSON[bid]())
	others  = streams.NewTopic("others", serde.Int64(), serde.JSON[bid]())
	numbers = streams.NewTopic("numbers", serde.Int64(), serde.Int64())
)

func price(b bid) int64            { return b.Price }
func bidder(b bid) int64           { return b.Bidder }
func inner(l, r bid) int64         { return l.Price - r.Price }
func left(l bid, _ *bid) int64     { return l.Price }
func outer(l, _ *bid) int64        { return cmp.Or(l, &bid{}).Price }
func chain(n int64, b bid) int64   { return 31*n + b.Price }
func refersTo(b bid) (int64, bool) { return b.Bidder, true }

// watch counts a key's bids until it has had none for a second.
type watch struct{}

func (watch) OnRecord(k *streams.Keyed[int64, int64, int64], _ bid) error {
	*k.State()++
	k.SetTimer("quiet", k.Time().Add(time.Second))
	return nil
}

func (watch) OnTimer(k *streams.Keyed[int64, int64, int64], _ streams.Timer) error {
	k.Emit(*k.State())
	k.ClearState()
	return nil
}

// reminders sets a timer for each bid, all under one key.
type reminders struct{ watch }

func (reminders) OnRecord(k *streams.Keyed[int64, int64, int64], b bid) error {
	k.SetTimer(fmt.Sprint(b.Auction, b.Bidder), k.Time().Add(time.Hour))
	return nil
}

func features() map[string]func(*streams.Topology) {
	near := streams.Within(5 * time.Millisecond).Grace(time.Second)
	all := map[string]func(*streams.Topology){
		"table-join": func(t *streams.Topology) { streams.LeftJoin(bids.Stream(t), others.Table(t), "j", left).To(numbers) },
		"rekeyed-table-join": func(t *streams.Topology) {
			streams.LeftJoin(streams.KeyBy(bids.Stream(t), bidder), others.Table(t), "j", left).To(numbers)
		},
		"versioned-join": func(t *streams.Topology) {
			streams.LeftJoin(bids.Stream(t), streams.Versioned(others, t, time.Minute), "j", left).To(numbers)
		},
		"global-join": func(t *streams.Topology) {
			streams.LeftJoinGlobal(bids.Stream(t), streams.Global(others, t), bidder, left).To(numbers)
		},
		"stream-join": func(t *streams.Topology) {
			streams.JoinStreams(bids.Stream(t), others.Stream(t), "j", near, inner).To(numbers)
		},
		"outer-stream-join": func(t *streams.Topology) {
			streams.OuterJoinStreams(bids.Stream(t), others.Stream(t), "j", near, outer).To(numbers)
		},
		"table-table-join": func(t *streams.Topology) {
			streams.OuterJoinTables(bids.Table(t), others.Table(t), "j", outer).To(numbers)
		},
		"foreign-key-join": func(t *streams.Topology) {
			streams.LeftJoinForeign(bids.Table(t), others.Table(t), "j", refersTo, left).To(numbers)
		},
		"cogroup": func(t *streams.Topology) {
			streams.Cogroup("c", streams.Into(bids.Stream(t), chain), streams.Into(others.Stream(t), chain)).To(numbers)
		},
		"regroup": func(t *streams.Topology) {
			add, subtract := func(n int64, b bid) int64 { return n + b.Price }, func(n int64, b bid) int64 { return n - b.Price }
			streams.Regroup(bids.Table(t), "r", func(_ int64, b bid) int64 { return b.Bidder }, add, subtract).To(numbers)
		},
	}
	for name, build := range map[string]func(stream){
		"count-changes": func(s stream) { s.Count("c").Changes().To(numbers) },
		"rekeyed-fold":  func(s stream) { streams.Aggregate(streams.KeyBy(s, bidder), "f", streams.Fold(chain)).To(numbers) },
		"ttl":           func(s stream) { s.Count("c").TTL(time.Second).To(numbers) },
		"top":           func(s stream) { streams.Aggregate(streams.Map(s, price), "t", streams.Top(10, cmp.Compare[int64])) },
		"dedupe":        func(s stream) { streams.Map(streams.DedupeBy(s, "d", bidder, time.Second), price).To(numbers) },
		"timers":        func(s stream) { streams.Process(s, "p", watch{}).To(numbers) },
		"timers-of-one-key": func(s stream) {
			streams.Process(streams.KeyBy(s, func(bid) int64 { return 0 }), "p", reminders{}).To(numbers)
		},
		"sliding-of-one-key": func(s stream) {
			streams.KeyBy(s, func(bid) int64 { return 0 }).Window(streams.Sliding(time.Minute).Grace(time.Second)).Count("w").Final().To(numbers)
		},
		"sliding-top-of-one-key": func(s stream) {
			prices := streams.Map(streams.KeyBy(s, func(bid) int64 { return 0 }), price).Window(streams.Sliding(time.Minute).Grace(time.Second))
			best := streams.AggregateWindows(prices, "w", streams.Top(10, cmp.Compare[int64])).Final()
			streams.Map(best, slices.Min).To(numbers)
		},
		"async": func(s stream) {
			streams.MapAsync(s, "a", func(_ context.Context, b bid) (int64, error) { return b.Price, nil }, streams.Async{}).To(numbers)
		},
	} {
		all[name] = func(t *streams.Topology) { build(bids.Stream(t)) }
	}
	for name, shape := range map[string]streams.Shape{
		"tumbling": streams.Tumbling(time.Second), "hopping": streams.Hopping(time.Minute, 10*time.Second),
		"sliding": streams.Sliding(time.Second), "session": streams.Session(time.Second),
	} {
		counts := func(t *streams.Topology) streams.Windows[int64, int64] {
			return bids.Stream(t).Window(shape.Grace(time.Second)).Count("w")
		}
		all[name+"-final"] = func(t *streams.Topology) { counts(t).Final().To(numbers) }
		all[name+"-latest"] = func(t *streams.Topology) { counts(t).Latest().To(numbers) }
	}
	for number, query := range nexmark.Queries {
		all[fmt.Sprintf("nexmark-%02d", number)] = func(t *streams.Topology) { query(nexmark.Events.Stream(t)) }
	}
	return all
}

const start, perMilli = 1_700_000_000_000, 10

// load returns a broker with n events, and their bids.
func load(b *testing.B, n int) streams.Cluster {
	cluster := streams.Cluster{Brokers: []string{brokertest.Start(b).Addr()}}
	client, err := cluster.NewClient()
	require.NoError(b, err)
	defer client.Close()
	_, err = kadm.NewClient(client).CreateTopics(b.Context(), 4, 1, map[string]*string{"retention.ms": new("-1")}, bids.Name(), others.Name(), nexmark.Events.Name())
	require.NoError(b, err)
	send := func(topic string, key int64, value []byte, at int64) {
		client.Produce(b.Context(), &kgo.Record{Topic: topic, Key: fmt.Append(nil, key), Value: value, Timestamp: time.UnixMilli(at)}, func(_ *kgo.Record, err error) {
			if err != nil {
				b.Error(err)
			}
		})
	}
	encodeEvent, encodeBid, i := nexmark.Events.Values().Codec(serde.Site{}), bids.Values().Codec(serde.Site{}), int64(0)
	for at, e := range nexmark.Generate(1, n, start, perMilli) {
		value, _ := encodeEvent.Append(nil, e) // numbers and strings cannot fail
		send(nexmark.Events.Name(), i, value, at)
		if i++; e.Bid == nil {
			e.Bid = &bid{Auction: i / 17}
		}
		value, _ = encodeBid.Append(nil, *e.Bid)
		if send(bids.Name(), e.Bid.Auction, value, at); i%10 == 0 {
			send(others.Name(), e.Bid.Auction, value, at)
		}
	}
	require.NoError(b, client.Flush(b.Context()))
	return cluster
}

// measure reports the rate of work, and the most that the heap held.
func measure(b *testing.B, items int, work func()) {
	runtime.GC()
	ctx, stop := context.WithCancel(b.Context())
	most := make(chan uint64)
	go func() {
		live, peak := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, uint64(0)
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			metrics.Read(live)
			peak = max(peak, live[0].Value.Uint64())
		}
		most <- peak
	}()
	for b.Loop() {
		work()
	}
	stop()
	b.ReportMetric(float64(items*b.N)/b.Elapsed().Seconds()/1000, "thousand/s")
	b.ReportMetric(float64(<-most>>20), "live-MiB")
}

func atTwoSizes(b *testing.B, n int, run func(b *testing.B, n int)) {
	for _, n := range []int{n, 10 * n} {
		b.Run(fmt.Sprint(n), func(b *testing.B) { run(b, n) })
	}
}

func drain(b *testing.B, cluster streams.Cluster, app string, build func(*streams.Topology)) {
	t := streams.NewTopology()
	build(t)
	require.NoError(b, streams.Run(b.Context(), t, streams.Config{App: app, Cluster: cluster, StateDir: b.TempDir(), Drain: true, CloseWindows: true}))
}

func newApp() string { return fmt.Sprint("app-", time.Now().UnixNano()) }

func BenchmarkFeatures(b *testing.B) {
	atTwoSizes(b, *small, func(b *testing.B, n int) {
		cluster, all := load(b, n), features()
		for _, name := range slices.Sorted(maps.Keys(all)) {
			b.Run(name, func(b *testing.B) {
				var app string
				measure(b, n, func() { app = newApp(); drain(b, cluster, app, all[name]) })
				require.NoError(b, streams.ReadDeadLetters(b.Context(), streams.Config{App: app, Cluster: cluster}, func(l streams.DeadLetter) error {
					return fmt.Errorf("%s gave up a record: %s", l.Step, l.Cause)
				}))
			})
		}
	})
}

// BenchmarkState restores a row for each event from the changelog alone, and queries them.
func BenchmarkState(b *testing.B) {
	atTwoSizes(b, *small, func(b *testing.B, n int) {
		var counts streams.Table[int64, int64]
		cluster, app, build := load(b, n), newApp(), func(t *streams.Topology) { counts = nexmark.Events.Stream(t).Count("c") }
		drain(b, cluster, app, build)
		b.Run("restore", func(b *testing.B) { measure(b, n, func() { drain(b, cluster, app, build) }) })

		t := streams.NewTopology()
		build(t)
		p, err := streams.New(t, streams.Config{App: app, Cluster: cluster, StateDir: b.TempDir()})
		require.NoError(b, err)
		ctx, stop := context.WithCancel(b.Context())
		done := make(chan error)
		go func() { done <- p.Run(ctx) }()
		defer func() { stop(); require.NoError(b, <-done) }()
		get := func(gets int) {
			for i := range gets {
				count, _, err := counts.View(p).Get(ctx, int64(i*7919%n))
				if err != nil || count != 1 {
					b.Fatal(count, err)
				}
			}
		}
		get(100) // which waits for the restore
		b.Run("get", func(b *testing.B) { measure(b, 100_000, func() { get(100_000) }) })
		b.Run("scan", func(b *testing.B) {
			measure(b, n, func() {
				rows := 0
				for _, err := range counts.View(p).Prefix(ctx, 0) {
					if rows++; err != nil {
						b.Fatal(err)
					}
				}
				require.Equal(b, n, rows)
			})
		})
	})
}

// BenchmarkDriver sends records one at a time, as a test does.
func BenchmarkDriver(b *testing.B) {
	atTwoSizes(b, *small/100, func(b *testing.B, n int) {
		measure(b, n, func() {
			t := streams.NewTopology()
			nexmark.Queries[5](nexmark.Events.Stream(t))
			in := streamstest.Open(streamstest.New(b, t), nexmark.Events)
			for at, e := range nexmark.Generate(1, n, start, 1) {
				in.At(time.UnixMilli(at)).Send(at, e)
			}
		})
	})
}
