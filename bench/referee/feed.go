//go:build linux

package main

import (
	"context"
	"fmt"
	"hash/maphash"
	"log"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// sentinel prefixes the keys that only move event time on. Their output is ignored.
const sentinel = "end-"

// A digest identifies a multiset of records.
type digest struct {
	count int
	sum   uint64
}

var hashSeed = maphash.MakeSeed()

func (d *digest) add(key string, value []byte) {
	d.count++
	d.sum += maphash.String(hashSeed, key+"\x00"+string(value))
}

// A feed loads one workload's input topics and remembers the right output.
type feed struct {
	options
	client *kgo.Client
	rand   *rand.Rand
	id     string
	epoch  int64 // the first event's time, in Unix milliseconds
	sent   int64
	want   digest
	// letters are what urls are lengthened with.
	letters string
}

// key draws from [0, n): uniformly at skew 1, favouring low keys above it.
func (f *feed) key(n int64) int64 {
	if f.hot > 0 && f.rand.Float64() < f.hot {
		return 0
	}
	return int64(float64(n) * math.Pow(f.rand.Float64(), f.skew))
}

// randomLetters returns too many for a batch to repeat the n that each of its records takes.
func randomLetters(n int) string {
	letters, random := make([]byte, 1000*n), rand.New(rand.NewPCG(0, 0))
	for i := range letters {
		letters[i] = 'a' + byte(random.IntN(26))
	}
	return string(letters)
}

func (f *feed) send(topic, key string, value []byte, millis int64) {
	f.sent++
	record := &kgo.Record{Topic: f.id + "." + topic, Key: []byte(key), Value: value, Timestamp: time.UnixMilli(millis)}
	f.client.Produce(context.Background(), record, func(_ *kgo.Record, err error) {
		if err != nil {
			log.Fatalf("load input: %v", err)
		}
	})
}

func (f *feed) expect(key string, value []byte) { f.want.add(key, value) }

// closeWindows sends enough far-future records to reach every partition.
func (f *feed) closeWindows(n int) {
	for i := range 30 * f.partitions {
		b := bid{bidder: int64(i), time: f.epoch + int64(n/eventsPerMilli) + 120_000}
		f.send("in", fmt.Sprint(sentinel, i), b.json(), b.time)
	}
}

// verify reads topic's committed records and compares them with the right output.
func (f *feed) verify(ctx context.Context, topic string, table bool) error {
	ends, err := kadm.NewClient(f.client).ListCommittedOffsets(ctx, topic)
	if err != nil {
		return err
	}
	pending := map[int32]int64{}
	ends.Each(func(o kadm.ListedOffset) {
		if o.Offset > 0 {
			pending[o.Partition] = o.Offset
		}
	})
	reader, err := f.connect(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	if err != nil {
		return err
	}
	defer reader.Close()

	var got digest
	murmur2 := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	last := map[string][]byte{}
	for len(pending) > 0 {
		poll, cancel := context.WithTimeout(ctx, 15*time.Second)
		fetches := reader.PollFetches(poll)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read %s: %w", topic, err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset+1 >= pending[r.Partition] {
				delete(pending, r.Partition)
			}
			switch key := string(r.Key); {
			case r.Attrs.IsControl() || strings.HasPrefix(key, sentinel):
			case !r.Attrs.IsTransactional():
				return fmt.Errorf("output %q was written outside a transaction", key)
			case murmur2.Partition(r, f.partitions) != int(r.Partition):
				return fmt.Errorf("output %q is not in the partition that murmur2 gives", key)
			case table:
				last[key] = r.Value
			default:
				got.add(key, r.Value)
			}
		}
	}
	for key, value := range last {
		if value != nil {
			got.add(key, value)
		}
	}
	if got != f.want {
		return fmt.Errorf("wrong output: %d results, want %d, digest %x, want %x", got.count, f.want.count, got.sum, f.want.sum)
	}
	return nil
}
