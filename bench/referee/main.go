//go:build linux

// Referee loads a workload into a Kafka-protocol broker, runs each given application on it in turn,
// checks the committed output and prints one JSON line for each. See ../README.md.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type options struct {
	brokers, workload                            string
	records, partitions, instances, faults, rate int
	cores, valueBytes                            int
	seed                                         uint64
	skew, hot                                    float64
	wipe                                         bool
	freeze, delay, timeout                       time.Duration
}

type result struct {
	App                string  `json:"app"`
	Workload           string  `json:"workload"`
	RecordsPerSecond   float64 `json:"records_per_s,omitzero"`
	CPUMicrosPerRecord float64 `json:"cpu_us_per_record,omitzero"`
	MemoryMiB          int     `json:"memory_mib,omitzero"`
	StartSeconds       float64 `json:"start_s,omitzero"`
	TotalSeconds       float64 `json:"total_s,omitzero"`
	Faults             int     `json:"faults,omitzero"`
	RecoverySeconds    float64 `json:"recovery_s,omitzero"`
	P50Millis          float64 `json:"p50_ms,omitzero"`
	P99Millis          float64 `json:"p99_ms,omitzero"`
	Error              string  `json:"error,omitzero"`
}

func main() {
	var o options
	flag.StringVar(&o.brokers, "brokers", "127.0.0.1:9092", "bootstrap servers, comma-separated")
	flag.StringVar(&o.workload, "workload", "filter-map", "workload name")
	flag.IntVar(&o.records, "records", 0, "input size (default: the workload's)")
	flag.IntVar(&o.partitions, "partitions", 4, "partitions per topic")
	flag.IntVar(&o.instances, "instances", 1, "processes per application")
	flag.IntVar(&o.faults, "faults", 0, "kill -9 and restart an instance this many times")
	flag.BoolVar(&o.wipe, "wipe", false, "delete the state directory at each kill")
	flag.DurationVar(&o.freeze, "freeze", 0, "stop the instance for this long in place of killing it")
	flag.IntVar(&o.rate, "rate", 0, "measure filter-map's latency at this many records a second")
	flag.Uint64Var(&o.seed, "seed", 1, "seed of the input")
	flag.Float64Var(&o.skew, "skew", 1, "key skew; 1 is uniform")
	flag.Float64Var(&o.hot, "hot", 0, "the share of records that have one key")
	flag.IntVar(&o.valueBytes, "value-bytes", 0, "lengthen each bid's url by so many random letters")
	flag.IntVar(&o.cores, "cores", 0, "confine each application to so many cores")
	flag.DurationVar(&o.delay, "delay", 0, "add this to each of the application's round trips to the broker, which must be a single one")
	flag.DurationVar(&o.timeout, "timeout", 8*time.Minute, "limit for one application's run")
	flag.Parse()
	if _, ok := workloads[o.workload]; !ok || flag.NArg() == 0 {
		log.Fatal("usage: referee -workload NAME [flags] NAME=COMMAND...")
	}
	failed := false
	for _, app := range flag.Args() {
		name, command, _ := strings.Cut(app, "=")
		res, err := o.run(command)
		res.App, res.Workload = name, o.workload
		if err != nil {
			res.Error, failed = err.Error(), true
		}
		_ = json.NewEncoder(os.Stdout).Encode(res)
	}
	if failed {
		os.Exit(1)
	}
}

func (o options) connect(extra ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(extra, kgo.SeedBrokers(strings.Split(o.brokers, ",")...))...)
}

// run gives one application fresh topics with the same input, and deletes them afterwards.
func (o options) run(command string) (result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), o.timeout)
	defer cancel()
	client, err := o.connect(kgo.ProducerBatchCompression(kgo.Lz4Compression()), kgo.ProducerLinger(0), kgo.MaxBufferedRecords(200_000))
	if err != nil {
		return result{}, err
	}
	defer client.Close()

	id := "run" + strconv.FormatInt(time.Now().UnixNano(), 36)
	admin := kadm.NewClient(client)
	created, err := admin.CreateTopics(ctx, int32(o.partitions), -1, nil, id+".in", id+".side", id+".out")
	if err := errors.Join(err, created.Error()); err != nil {
		return result{}, fmt.Errorf("create topics: %w", err)
	}
	defer deleteTopics(admin, id)

	w := workloads[o.workload]
	f := &feed{options: o, client: client, id: id, rand: rand.New(rand.NewPCG(o.seed, 0))}
	f.epoch = time.Now().Add(-time.Hour).Truncate(time.Minute).UnixMilli()
	if f.letters = randomLetters(o.valueBytes); o.rate == 0 {
		w.generate(f, cmp.Or(o.records, w.records))
		if err := client.Flush(ctx); err != nil {
			return result{}, err
		}
	}

	dir, brokers := filepath.Join(os.TempDir(), id), o.brokers
	if o.delay > 0 {
		if brokers, err = startRelay(ctx, o.brokers, o.delay); err != nil {
			return result{}, err
		}
	}
	if o.cores > 0 {
		command = fmt.Sprintf("taskset -c 0-%d %s", o.cores-1, command)
	}
	instances := make([]*process, o.instances)
	for i := range instances {
		instances[i] = &process{
			command: fmt.Sprintf("%s -workload %s -brokers %s -app %s", command, o.workload, brokers, id),
			dir:     filepath.Join(dir, strconv.Itoa(i)),
		}
		if err := instances[i].start(); err != nil {
			return result{}, err
		}
		defer instances[i].kill()
	}

	var res result
	if o.rate > 0 {
		res, err = f.latency(ctx)
	} else if res, err = f.drain(ctx, instances); err == nil {
		err = f.verify(ctx, id+".out", w.table)
	}
	if err != nil {
		return res, fmt.Errorf("%w (logs in %s)", err, dir)
	}
	for _, instance := range instances {
		instance.kill()
	}
	return res, os.RemoveAll(dir)
}

func deleteTopics(admin *kadm.Client, prefix string) {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	topics, _ := admin.ListTopics(ctx)
	for _, name := range topics.Names() {
		if strings.HasPrefix(name, prefix) {
			_, _ = admin.DeleteTopic(ctx, name)
		}
	}
}
