package broker

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/batch"
)

func (f *fixture) compactedTopic() topic {
	return f.newTopic(1, "cleanup.policy=compact", "segment.ms=60000", "min.cleanable.dirty.ratio=0", "delete.retention.ms=3600000")
}

// compact closes the last segment first.
func (f *fixture) compact() {
	f.pass(2 * time.Minute)
	f.upkeep()
}

func TestRule22CompactionRespectsTransactions(t *testing.T) {
	f := parallelFixture(t)
	topic, p, open := f.compactedTopic(), f.newProducer(), f.newProducer()
	f.refused(kerr.InvalidRecord, produceRequest(topic, 0, packed(batch.Snappy, "a=1", strings.Repeat("no key", 50))))
	f.ok(p.write(topic, 0, "a=1", "b=1", "c=1"))
	p = f.end(p, true)
	f.ok(p.write(topic, 0, "a=aborted"))
	p = f.end(p, false)
	f.ok(p.write(topic, 0, "b=2"))
	f.end(p, true)
	f.produce(topic, records("c=", "b=3"))
	f.upkeep()
	require.Len(t, f.show(f.dump(topic)), 10, "the last segment is left alone")

	f.compact()
	f.always(func() { f.holds(topic, "0:a=1", "3:commit", "5:abort", "7:commit", "8:c=", "9:b=3") })
	first := f.split(f.dump(topic))[0]
	require.True(t, first.ProducerID() == p.id && first.BaseSequence() == 0 && first.LastOffsetDelta() == 2)
	require.Len(t, f.fetch(topic, 0, true).AbortedTransactions, 1)
	f.pass(50 * time.Minute)
	f.upkeep()
	require.Len(t, f.show(f.dump(topic)), 6, "tombstones and markers stay for delete.retention.ms")
	f.pass(11 * time.Minute)
	f.upkeep()
	f.always(func() {
		f.holds(topic, "0:a=1", "3:commit", "9:b=3")
		require.Empty(t, f.fetch(topic, 0, true).AbortedTransactions)
	})

	f.ok(open.write(topic, 0, "a=open"))
	f.produce(topic, records("b=4"))
	f.compact()
	f.holds(topic, "0:a=1", "3:commit", "9:b=3", "10:a=open", "11:b=4")
	f.end(open, true)
	f.compact()
	f.holds(topic, "3:commit", "10:a=open", "11:b=4", "12:commit")
	f.eventually(func() bool { return len(f.segmentFiles()) == 1 })
}

func TestRule23TheLastBatchStaysEvenIfEmpty(t *testing.T) {
	f := parallelFixture(t)
	topic := f.newTopic(1, "cleanup.policy=compact", "segment.bytes=14", "min.cleanable.dirty.ratio=0", "delete.retention.ms=3600000")
	f.produce(topic, idempotent(7, 0, 0, "a=1"))
	f.produce(topic, records("a=", "b="))
	f.produce(topic, records("c=1")) // which stays in the active segment
	f.compact()
	f.pass(2 * time.Hour)
	f.upkeep()
	f.always(func() { f.holds(topic, "0:empty", "2:empty", "3:c=1") })
}

func TestAMarkerStaysWhileItEndsThePartition(t *testing.T) {
	f := parallelFixture(t)
	topic, p := f.compactedTopic(), f.newProducer()
	f.ok(p.write(topic, 0, "a=aborted"))
	f.end(p, false)
	f.compact()
	f.pass(2 * time.Hour)
	f.upkeep()
	f.always(func() { f.holds(topic, "1:abort") })
}

func TestATombstoneStaysWhileItEndsThePartition(t *testing.T) {
	f := parallelFixture(t)
	topic := f.compactedTopic()
	f.produce(topic, idempotent(7, 0, 0, "a=1"))
	f.produce(topic, records("a=", "b="))
	f.compact()
	require.Equal(t, []string{"1:a=", "2:b="}, f.show(f.fetch(topic, 0, false).RecordBatches), "a fetch crosses the gap")
	f.pass(2 * time.Hour)
	f.upkeep()
	f.always(func() { f.holds(topic, "2:b=") })
	require.Zero(t, f.produce(topic, idempotent(7, 0, 0, "a=1")), "the producer is remembered without its batch")
	f.produce(topic, records("c=1"))
	f.compact()
	f.pass(2 * time.Hour)
	f.upkeep()
	f.holds(topic, "3:c=1")
}

func TestCompactionWithASmallKeyMapKeepsEachKeysLastValue(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	random, model := rand.New(rand.NewPCG(5, 5)), map[string]string{}
	topic := f.newTopic(1, "cleanup.policy=compact", "segment.bytes=3000", "segment.ms=60000", "min.cleanable.dirty.ratio=0", "delete.retention.ms=0")
	cleaner := f.broker.node.Log.NewCleaner()
	cleaner.KeySlots = 32
	table := func() (table map[string]string, records int) {
		table = map[string]string{}
		for _, shown := range f.show(f.dump(topic)) {
			_, text, _ := strings.Cut(shown, ":")
			if key, value, isRecord := strings.Cut(text, "="); isRecord {
				table[key], records = value, records+1
			}
		}
		maps.DeleteFunc(table, func(_, value string) bool { return value == "" })
		return table, records
	}
	for round := range sized(60, 15) {
		var texts []string
		for range 1 + random.IntN(40) {
			key, value := fmt.Sprint(random.IntN(100)), strings.Repeat(fmt.Sprint(round), random.IntN(4)*10)
			if texts, model[key] = append(texts, key+"="+value), value; value == "" {
				delete(model, key)
			}
		}
		f.produce(topic, packed(batch.Codec(round%5), texts...))
		cleaner.Clean(t.Context())
		got, _ := table()
		require.Equal(t, model, got)
	}
	f.compact()
	f.compact()
	f.always(func() {
		got, records := table()
		require.Equal(t, model, got)
		require.Len(t, model, records)
	})
}

func TestCompactionKeepsWhatItCannotReadAndWhatIsTooYoung(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	topic := f.newTopic(1, "segment.ms=60000", "min.compaction.lag.ms=3600000")
	f.produce(topic, records("a=1", "keyless", "a=2"))
	f.produce(topic, edited(records("a=3"), func(h *kmsg.RecordBatch) { h.Attributes = int16(batch.Gzip) }))
	_, err := f.admin().AlterTopicConfigs(t.Context(), setting("cleanup.policy", "compact"), topic.name)
	require.NoError(t, err)
	f.compact()
	require.EqualValues(t, 3, f.split(f.dump(topic))[0].Count())
	f.pass(time.Hour)
	f.upkeep()
	batches := f.split(f.dump(topic))
	require.Len(t, batches, 2)
	require.Equal(t, []string{"1:keyless", "2:a=2"}, f.show(batches[0]))
}

func TestRule24DeleteRecordsMovesTheStart(t *testing.T) {
	f := parallelFixture(t)
	topic := f.newTopic(1)
	start := func(offset int64) int64 {
		return f.ok(trimRequest(topic, offset)).(*kmsg.DeleteRecordsResponse).Topics[0].Partitions[0].LowWatermark
	}
	f.produce(topic, idempotent(7, 0, 0, "a", "b", "c"))
	f.refused(kerr.OffsetOutOfRange, trimRequest(topic, 4))
	f.refused(kerr.PolicyViolation, trimRequest(f.compactedTopic(), 0))
	require.EqualValues(t, 2, start(2))
	require.EqualValues(t, 2, start(1))
	f.always(func() {
		require.EqualValues(t, 2, f.fetch(topic, 2, false).LogStartOffset)
		f.refused(kerr.OffsetOutOfRange, fetchRequest(topic, 1, false))
	})
	require.EqualValues(t, 3, start(-1))
	f.always(func() {
		f.holds(topic)
		require.Zero(t, f.produce(topic, idempotent(7, 0, 0, "a", "b", "c")))
	})
	require.Empty(t, f.segmentFiles())
	require.EqualValues(t, 3, f.produce(topic, idempotent(7, 0, 3, "d")))
}

func TestRule25ARecreatedTopicInheritsNothing(t *testing.T) {
	f := parallelFixture(t)
	old, p, group := f.newTopic(1), f.newProducer(), unique()
	f.ok(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group})
	f.produce(old, idempotent(1<<40, 0, 0, strings.Repeat("a", 300<<10)))
	f.ok(commitRequest(group, old, 1))
	f.ok(p.write(old, 0, "b"))
	f.ok(p.offsets(group, old, 2))
	f.ok(deleteRequest(old))
	topic := topic{old.name, f.ok(createRequest(old.name, 1)).(*kmsg.CreateTopicsResponse).Topics[0].TopicID}
	require.NotEqual(t, old.id, topic.id)
	f.refused(kerr.UnknownTopicID, fetchRequest(old, 0, false))
	f.refused(kerr.UnknownTopicID, produceRequest(old, 0, records("a")))
	f.ours()
	f.eventually(func() bool { return len(f.segmentFiles()) == 0 })
	f.crash()
	f.end(p, true)
	require.Zero(t, f.produce(topic, idempotent(1<<40, 0, 0, "c")))
	f.always(func() {
		f.holds(topic, "0:c")
		require.EqualValues(t, -1, f.committed(group, topic))
	})
}

func TestRetention(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	bySize, byTime := f.newTopic(1, "segment.bytes=300", "retention.bytes=700"), f.newTopic(1, "segment.bytes=300", "retention.ms=3600000")
	byDefault, forever, held := f.newTopic(1), f.newTopic(1, "retention.ms=-1"), f.newTopic(1, "retention.ms=1")
	for _, age := range []time.Duration{5 * time.Hour, 2 * time.Hour, 0, 4 * time.Hour, 0} {
		f.produce(bySize, timed(batch.None, time.Now().UnixMilli()))
		f.produce(byTime, timed(batch.None, time.Now().Add(-age).UnixMilli()))
	}
	f.produce(byDefault, timed(batch.None, 1))
	f.produce(forever, timed(batch.None, 1))
	f.ok(f.newProducer().writeBatch(held, 0, 0, timed(batch.None, 1)))
	starts := func() (starts []int64) {
		for _, topic := range []topic{bySize, byTime, byDefault, forever, held} {
			starts = append(starts, f.list(topic, -2, false).Offset)
		}
		return starts
	}
	f.upkeep()
	f.always(func() { require.Equal(t, []int64{2, 2, 0, 0, 0}, starts()) })
	f.pass(8 * 24 * time.Hour)
	f.upkeep()
	require.Equal(t, []int64{5, 5, 1, 0, 0}, starts())
	f.eventually(func() bool { return len(f.segmentFiles()) == 2 })
	require.EqualValues(t, 5, f.produce(byTime, records("a")))
}
