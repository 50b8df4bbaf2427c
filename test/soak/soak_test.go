//go:build external && linux

// Package soak keeps a pipeline and its broker under steady load, and watches what they hold.
//
//	go test -tags external -v -timeout 0 ./test/soak -for 1h
package soak

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/memory"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

var span = flag.Duration("for", time.Hour, "how long the load lasts; the logs take a quarter of an hour to fill their first segments")

const keys, perTick, tick, samples = 100_000, 1000, 100 * time.Millisecond, 120

func topic(name string) streams.Topic[int64, int64] {
	return streams.NewTopic(name, serde.Int64(), serde.Int64())
}

func topology() *streams.Topology {
	t := streams.NewTopology()
	in, out := topic("in").Stream(t), topic("out")
	in.Window(streams.Session(5 * time.Second).Grace(time.Second)).Count("sessions").Final().To(out)
	moved := streams.KeyBy(in, func(n int64) int64 { return n % keys })
	streams.Aggregate(moved, "chains", streams.Fold(func(chain, n int64) int64 { return 31*chain + n })).TTL(20 * time.Second).Latest().To(out)
	return t
}

func holdings(t *testing.T, dir string) map[string]int {
	var pages, resident, disk int
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	_, err = fmt.Sscan(string(statm), &pages, &resident)
	require.NoError(t, err)
	files, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	require.NoError(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, _ error) error {
		if info != nil { // or it has just been removed
			disk += int(info.Size())
		}
		return nil
	}))
	return map[string]int{"memory MiB": resident * os.Getpagesize() >> 20, "goroutines": runtime.NumGoroutine(), "files": len(files), "disk MiB": disk >> 20}
}

func cpuTime(t *testing.T) time.Duration {
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func TestSteadyLoadAndThenNone(t *testing.T) {
	dir := t.TempDir()
	cluster := streams.Cluster{Brokers: []string{brokertest.StartWith(t, broker.Config{Dir: filepath.Join(dir, "broker")}).Addr()}}
	client, err := cluster.NewClient()
	require.NoError(t, err)
	defer client.Close()
	brief := map[string]string{"retention.ms": "60000", "segment.bytes": "8000000"}
	_, err = kafka.Ensure(t.Context(), client, kafka.TopicSpec{Name: "in", Partitions: 2, Settings: brief}, kafka.TopicSpec{Name: "out", Partitions: 2, Settings: brief})
	require.NoError(t, err)
	p, err := streams.New(topology(), streams.Config{App: "soak", Cluster: cluster, StateDir: filepath.Join(dir, "state")})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go memory.Limit(ctx, memory.Default())
	go func() { done <- p.Run(ctx) }()
	defer func() { stop(); require.NoError(t, <-done) }()

	history, ticks := map[string][]int{}, time.Tick(tick)
	for sample, start := 1, time.Now(); sample <= samples; <-ticks {
		records := make([]*kgo.Record, perTick)
		for i := range records {
			records[i] = &kgo.Record{Topic: "in", Key: fmt.Append(nil, rand.IntN(keys)), Value: fmt.Append(nil, rand.Int64())}
		}
		require.NoError(t, client.ProduceSync(ctx, records...).FirstErr())
		if time.Since(start) > *span*time.Duration(sample)/samples {
			now := holdings(t, dir)
			for name, n := range now {
				history[name] = append(history[name], n)
			}
			if sample++; sample%6 == 1 {
				t.Log(time.Since(start).Round(time.Second), now)
			}
		}
	}
	for name, all := range history {
		middle, last := slices.Max(all[samples/3:2*samples/3]), slices.Max(all[2*samples/3:])
		if t.Logf("%s: at most %d in the second third, and %d in the last", name, middle, last); last > middle+middle/5+5 {
			t.Errorf("%s grew", name)
		}
	}

	time.Sleep(time.Minute) // for the last checkpoint, and for the partitions to go idle
	before := cpuTime(t)
	time.Sleep(time.Minute)
	t.Logf("idle: %.2f%% of a core", 100*(cpuTime(t)-before).Minutes())
	status := p.Status()
	require.Zero(t, status.Recoveries+status.DeadLetters)
	require.False(t, slices.ContainsFunc(status.Tasks, func(task streams.TaskStatus) bool { return task.Inputs[0].Lag > 0 }), "all was read")
}
