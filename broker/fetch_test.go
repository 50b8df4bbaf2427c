package broker

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/batch"
)

func timed(codec batch.Codec, times ...int64) batch.Batch {
	var b batch.Builder
	for _, time := range times {
		b.Add(time, []byte("k"), make([]byte, 200), nil)
	}
	return b.Finish(nil, codec)
}

func TestRule06OnlySyncedAndStableRecordsShow(t *testing.T) {
	f := parallelFixture(t)
	topic, p := f.newTopic(1), f.newProducer()
	f.produce(topic, records("a"))
	f.ok(p.write(topic, 0, "open", "open"))
	f.produce(topic, records("b"))
	f.always(func() {
		got := f.fetch(topic, 0, true)
		require.Equal(t, []string{"0:a"}, f.show(got.RecordBatches))
		require.Equal(t, [2]int64{1, 4}, [2]int64{got.LastStableOffset, got.HighWatermark})
	})
	f.ours()
	f.ok(trimRequest(topic, 2))
	f.always(func() { require.EqualValues(t, 2, f.fetch(topic, 2, true).LastStableOffset) })

	release, syncs := f.disk.HoldSyncs(), f.disk.Syncs()
	defer release()
	reply := f.another().park(p.end(true))
	f.eventually(func() bool { return f.disk.Syncs() > syncs })
	require.Empty(t, f.fetch(topic, 2, true).RecordBatches)
	require.Empty(t, f.fetch(topic, 4, false).RecordBatches)
	release()
	reply()
	require.Equal(t, []string{"1:open", "2:open", "3:b", "4:commit"}, f.show(f.fetch(topic, 2, true).RecordBatches))
}

func TestRule07AbortsAreListedForTheRangeReturned(t *testing.T) {
	f := parallelFixture(t)
	topic, long, short := f.newTopic(1, "segment.bytes=1048576"), f.newProducer(), f.newProducer()
	filler := strings.Repeat("x", 600<<10)
	f.ok(long.write(topic, 0, "0"))
	f.ok(short.write(topic, 0, "1"))
	short = f.end(short, false)
	f.produce(topic, records(filler))
	f.produce(topic, records(filler)) // offset 4 starts a segment
	f.ok(short.write(topic, 0, "5"))
	f.end(short, false)
	f.end(long, false)
	f.produce(topic, records("8"))
	firsts := func(offset int64, committed bool) (firsts []int64) {
		for _, a := range f.fetch(topic, offset, committed).AbortedTransactions {
			require.Equal(t, a.FirstOffset == 0, a.ProducerID == long.id)
			firsts = append(firsts, a.FirstOffset)
		}
		return firsts
	}
	f.always(func() {
		require.ElementsMatch(t, []int64{0, 1}, firsts(0, true))
		require.ElementsMatch(t, []int64{0, 1}, firsts(2, true))
		require.ElementsMatch(t, []int64{0}, firsts(3, true))
		require.ElementsMatch(t, []int64{0, 5}, firsts(4, true))
		require.Empty(t, firsts(8, true))
		require.Empty(t, firsts(0, false))
	})
}

func TestRule08AMarkerIsOneControlRecord(t *testing.T) {
	f := parallelFixture(t)
	topic, p := f.newTopic(1), f.newProducer()
	for kind := range byte(2) {
		offset := produced(f.ok(p.write(topic, 0, "a"))).BaseOffset
		p = f.end(p, kind == 1)
		var header kmsg.RecordBatch
		var record kmsg.Record
		require.NoError(t, header.ReadFrom(f.fetch(topic, offset+1, true).RecordBatches))
		require.NoError(t, record.ReadFrom(header.Records))
		require.Equal(t, []int64{offset + 1, 0x30, -1, 1, 0, p.id},
			[]int64{header.FirstOffset, int64(header.Attributes), int64(header.FirstSequence), int64(header.NumRecords), int64(header.LastOffsetDelta), header.ProducerID})
		require.Equal(t, []byte{0, 0, 0, kind}, record.Key)
		require.Equal(t, make([]byte, 6), record.Value)
	}
}

func TestRule09LimitsNeverSkipOrCutABatch(t *testing.T) {
	f := parallelFixture(t)
	topic, large := f.newTopic(3), strings.Repeat("x", 5000)
	for partition := int32(1); partition < 3; partition++ {
		f.ok(produceRequest(topic, partition, records(large, "b")))
		f.ok(produceRequest(topic, partition, records("c")))
	}
	req := fetchRequest(topic, 0, false)
	first := req.Topics[0].Partitions[0]
	first.PartitionMaxBytes, req.MaxBytes = 100, 100
	second, third := first, first
	second.Partition, second.FetchOffset, third.Partition = 1, 1, 2
	req.Topics[0].Partitions = []kmsg.FetchRequestTopicPartition{first, second, third}
	got := f.ok(req).(*kmsg.FetchResponse).Topics[0].Partitions
	require.Equal(t, [][]string{nil, {"0:" + large, "1:b"}, nil}, [][]string{f.show(got[0].RecordBatches), f.show(got[1].RecordBatches), f.show(got[2].RecordBatches)})

	f.produce(topic, records("a", "b"))
	f.ok(f.newProducer().write(topic, 0, "open", "open"))
	f.ok(trimRequest(topic, 1))
	require.NotNil(t, fetched(f.refused(kerr.OffsetOutOfRange, fetchRequest(topic, 0, false))).RecordBatches, "librdkafka cannot parse null")
	f.refused(kerr.OffsetOutOfRange, fetchRequest(topic, 5, false))
	require.Empty(t, f.fetch(topic, 4, false).RecordBatches)
	require.Empty(t, f.fetch(topic, 3, true).RecordBatches)
}

func TestRule10AFetchWaitsOnlyAsLongAsItMust(t *testing.T) {
	f := parallelFixture(t)
	topic, p := f.newTopic(1), f.newProducer()
	waiting := func(offset int64, committed bool, minBytes, waitMillis int32) *kmsg.FetchRequest {
		req := fetchRequest(topic, offset, committed)
		req.MinBytes, req.MaxWaitMillis = minBytes, waitMillis
		return req
	}
	const never = 600_000
	f.ok(waiting(0, false, 1, 20))
	f.ok(waiting(0, false, 0, never))
	f.refused(kerr.OffsetOutOfRange, waiting(-5, false, 1, never))
	nothing := waiting(0, false, 1, never)
	nothing.Topics = nil
	f.ok(nothing)

	eager, careful, greedy := f.another(), f.another(), f.another()
	dirty, clean, plenty := eager.park(waiting(0, false, 1, never)), careful.park(waiting(0, true, 1, never)), greedy.park(waiting(0, false, 1000, never))
	eager.silent()
	f.ok(p.write(topic, 0, "a"))
	require.Equal(t, []string{"0:a"}, f.show(fetched(dirty()).RecordBatches))
	careful.silent()
	f.end(p, true)
	require.Equal(t, []string{"0:a", "1:commit"}, f.show(fetched(clean()).RecordBatches))
	greedy.silent()
	require.Len(t, f.show(fetched(f.ok(waiting(0, false, 1000, 20))).RecordBatches), 2)
	f.ok(deleteRequest(topic))
	require.Error(t, codeOf(plenty()))
}

func TestRule10AFetchEndsWhenItsClientGoes(t *testing.T) {
	f := parallelFixture(t, func(f *fixture) { f.config.MaxConnections = 1 })
	f.ours()
	req := fetchRequest(f.newTopic(1), 0, false)
	req.MaxWaitMillis = 600_000
	f.another().closed()
	f.send(req)
	f.silent()
	require.NoError(t, f.socket.Close())
	f.eventually(func() bool {
		_, err := dial(t, f.broker.Addr()).send(new(kmsg.ApiVersionsRequest))()
		return err == nil
	})
}

func TestRule11SessionsAreDeclined(t *testing.T) {
	f := parallelFixture(t)
	req := fetchRequest(f.newTopic(1), 0, false)
	req.SessionID, req.SessionEpoch = 12345, 1
	f.refused(kerr.FetchSessionIDNotFound, req)
	f.ours()
	req.SessionID, req.SessionEpoch = 0, 0
	resp := f.ok(req).(*kmsg.FetchResponse)
	require.Zero(t, resp.SessionID)
	require.Len(t, resp.Topics[0].Partitions, 1)
}

func TestRule12OffsetsAreFoundByRecordTime(t *testing.T) {
	f := parallelFixture(t)
	topic := f.newTopic(1)
	f.produce(topic, timed(batch.None, 100, 300, 200))
	f.produce(topic, edited(timed(batch.Gzip, 150, 500, 500), func(h *kmsg.RecordBatch) { h.MaxTimestamp = -1 }))
	f.produce(topic, timed(batch.LZ4, 400))
	f.ok(f.newProducer().writeBatch(topic, 0, 0, timed(batch.None, 900)))
	find := func(time int64, committed bool) [2]int64 {
		got := f.list(topic, time, committed)
		return [2]int64{got.Offset, got.Timestamp}
	}
	f.always(func() {
		for time, want := range map[int64][2]int64{-2: {0, -1}, -1: {8, -1}, -3: {7, 900}, 0: {0, 100}, 150: {1, 300}, 301: {4, 500}, 501: {7, 900}, 901: {-1, -1}} {
			require.Equal(t, want, find(time, false), "time %d", time)
		}
		require.Equal(t, [2]int64{7, -1}, find(-1, true))
		require.Equal(t, [2]int64{-1, -1}, find(501, true))
	})
	f.ok(trimRequest(topic, 2))
	require.Equal(t, [2]int64{2, 200}, find(0, false))
	f.ours()
	require.Equal(t, [2]int64{4, 500}, find(-3, true))
}

// Reads cross tails, files, index entries, segments, the read-ahead and the uncached path.
func TestAnyOffsetLimitAndTimeFindsTheRightBatches(t *testing.T) {
	f := parallelFixture(t, func(f *fixture) { f.config.CacheBytes = 1 })
	random, topic := rand.New(rand.NewPCG(3, 3)), f.newTopic(1, "segment.bytes=5000000")
	var times []int64
	for len(times) < sized(1500, 300) {
		var b batch.Builder
		size := []int{10, 10, 10, 10, 10, 10, 10, 300, 300, 9000, 9000, 100_000}[random.IntN(12)]
		for range 1 + random.IntN(3) {
			times = append(times, int64(len(times)+random.IntN(50)))
			b.Add(times[len(times)-1], nil, fmt.Appendf(make([]byte, size), "%d", len(times)), nil)
		}
		f.produce(topic, b.Finish(nil, batch.None))
	}
	f.always(func() {
		for i, offset := 0, int64(0); i < sized(150, 30); i++ {
			if offset == int64(len(times)) || random.IntN(3) == 0 {
				offset = random.Int64N(int64(len(times)))
			}
			req, limit := fetchRequest(topic, offset, false), int32(1)<<random.IntN(21)
			req.Topics[0].Partitions[0].PartitionMaxBytes = limit
			data := fetched(f.ok(req)).RecordBatches
			batches := f.split(data)
			require.True(t, batches[0].BaseOffset() <= offset && offset < batches[0].NextOffset())
			require.True(t, len(batches) == 1 || len(data) <= int(limit))
			offset = batches[0].BaseOffset()
			for _, b := range batches {
				require.True(t, b.BaseOffset() == offset && b.FirstTime() == times[offset])
				offset = b.NextOffset()
			}

			time, want := random.Int64N(int64(len(times))), 0
			for times[want] < time {
				want++
			}
			require.EqualValues(t, want, f.list(topic, time, false).Offset)
		}
	})
}

// Large reads pass through buffers that the broker lends and takes back, while other clients use the same ones.
func TestClientsOfEveryHabitReadABacklogIntact(t *testing.T) {
	t.Parallel()
	b, err := Start(Config{Dir: t.TempDir(), CacheBytes: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	c, random := dial(t, b.Addr()), rand.NewChaCha8([32]byte{})
	topic, batches := c.newTopic(1), make([]batch.Batch, sized(40, 16))
	for i := range batches {
		var builder batch.Builder
		value := make([]byte, 550_000+10_007*i) // one to a reply
		_, _ = random.Read(value)
		builder.Add(0, nil, value, nil)
		batches[i] = builder.Finish(nil, batch.None)
		batches[i].SetBaseOffset(c.produce(topic, batches[i]))
		batches[i].SetLeaderEpoch(0)
	}
	for name, ahead := range map[string]int{"in turn": 0, "in turn too": 0, "one ahead": 1, "far ahead": 10} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := dial(t, b.Addr())
			var replies []func() kmsg.Response
			for i, want := range batches {
				for len(replies) < min(i+1+ahead, len(batches)) {
					replies = append(replies, c.park(fetchRequest(topic, int64(len(replies)), false)))
					time.Sleep(time.Duration(ahead) * time.Millisecond) // for the reply to be written, and wait unread
				}
				require.True(t, bytes.Equal(want, fetched(replies[i]()).RecordBatches), "batch %d", i)
			}
		})
	}
}
