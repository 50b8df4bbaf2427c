package broker

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/batch"
)

func idempotent(id int64, epoch int16, sequence int32, texts ...string) batch.Batch {
	return edited(records(texts...), func(h *kmsg.RecordBatch) { h.ProducerID, h.ProducerEpoch, h.FirstSequence = id, epoch, sequence })
}

func TestRule01ABatchIsCheckedAndItsOffsetAndEpochOverwritten(t *testing.T) {
	f := parallelFixture(t)
	topic := f.newTopic(1, "max.message.bytes=1000")
	flipped := records("a")
	flipped[len(flipped)-2] ^= 1
	for name, tc := range map[string]struct {
		data []byte
		want *kerr.Error
	}{
		"a wrong CRC":         {flipped, kerr.CorruptMessage},
		"two batches":         {slices.Concat(records("a"), records("b")), kerr.InvalidRecord},
		"no batch":            {[]byte{}, kerr.InvalidRecord},
		"too large":           {records(strings.Repeat("x", 1000)), kerr.MessageTooLarge},
		"a wrong count":       {edited(records("a", "b"), func(h *kmsg.RecordBatch) { h.LastOffsetDelta = 5 }), kerr.InvalidRecord},
		"records are missing": {edited(records("a"), func(h *kmsg.RecordBatch) { h.NumRecords, h.LastOffsetDelta = 2, 1 }), kerr.InvalidRecord},
		"a control batch":     {edited(records("a"), func(h *kmsg.RecordBatch) { h.Attributes |= 0x20 }), kerr.InvalidRecord},
		"a negative sequence": {idempotent(7, 0, -1, "a"), kerr.InvalidRecord},
		"two hours ahead":     {edited(records("a"), func(h *kmsg.RecordBatch) { h.FirstTimestamp += 7200e3; h.MaxTimestamp += 7200e3 }), kerr.InvalidTimestamp},
	} {
		t.Log(name)
		require.EqualValues(t, -1, produced(f.refused(tc.want, produceRequest(topic, 0, tc.data))).BaseOffset)
	}
	f.produce(topic, edited(records("a"), func(h *kmsg.RecordBatch) { h.PartitionLeaderEpoch = 9 }))
	f.ours()
	f.produce(topic, edited(records("b"), func(h *kmsg.RecordBatch) { h.FirstOffset = 77 }))
	f.holds(topic, "0:a", "1:b")
	require.Zero(t, f.split(f.dump(topic))[0].LeaderEpoch())
	require.Zero(t, f.list(topic, -1, false).LeaderEpoch)
}

func TestRule02TheLastFiveBatchesAreRecognised(t *testing.T) {
	f := parallelFixture(t)
	topic := f.newTopic(1)
	for i := range int32(6) {
		f.produce(topic, idempotent(7, 0, 2*i, "a", "b"))
	}
	f.always(func() {
		for i := int32(1); i < 6; i++ {
			require.EqualValues(t, 2*i, f.produce(topic, idempotent(7, 0, 2*i, "a", "b")))
		}
		f.refused(kerr.OutOfOrderSequenceNumber, produceRequest(topic, 0, idempotent(7, 0, 0, "a", "b")))
		f.refused(kerr.OutOfOrderSequenceNumber, produceRequest(topic, 0, idempotent(7, 0, 10, "a")))
		require.EqualValues(t, 12, f.list(topic, -1, false).Offset)
	})

	f.ours()
	release, syncs, retry := f.disk.HoldSyncs(), f.disk.Syncs(), f.another()
	defer release()
	f.park(produceRequest(topic, 0, idempotent(7, 0, 12, "c")))
	f.eventually(func() bool { return f.disk.Syncs() > syncs })
	reply := retry.park(produceRequest(topic, 0, idempotent(7, 0, 12, "c")))
	retry.silent() // the original is not yet durable
	release()
	require.EqualValues(t, 12, produced(reply()).BaseOffset)
}

func TestRule03SequencesWrapAndEpochsFence(t *testing.T) {
	f := parallelFixture(t)
	topic := f.newTopic(1)
	f.produce(topic, records("first"))
	f.produce(topic, idempotent(1<<40, 3, math.MaxInt32-1, "a", "b", "c"))
	f.refused(kerr.OutOfOrderSequenceNumber, produceRequest(topic, 0, idempotent(1<<40, 3, 0, "d")))
	f.produce(topic, idempotent(1<<40, 3, 1, "d"))
	f.refused(kerr.OutOfOrderSequenceNumber, produceRequest(topic, 0, idempotent(1<<40, 4, 2, "e")))
	f.produce(topic, idempotent(1<<40, 4, 0, "e"))
	f.refused(kerr.InvalidProducerEpoch, produceRequest(topic, 0, idempotent(1<<40, 3, 2, "f")))
	f.refused(kerr.OutOfOrderSequenceNumber, f.newProducer().write(topic, 5, "g"))

	seen := map[int64]bool{}
	f.always(func() {
		id := f.ok(at(5, kmsg.NewPtrInitProducerIDRequest())).(*kmsg.InitProducerIDResponse).ProducerID
		require.False(t, seen[id], "an id was used again")
		seen[id] = true
	})

	f.produce(topic, edited(idempotent(8, 0, 0, "old"), func(h *kmsg.RecordBatch) { h.FirstTimestamp, h.MaxTimestamp = 1, 1 }))
	f.upkeep()
	f.refused(kerr.OutOfOrderSequenceNumber, produceRequest(topic, 0, idempotent(8, 0, 9, "h")))
	f.pass(25 * time.Hour)
	f.upkeep()
	f.produce(topic, idempotent(8, 0, 9, "h"))
}

func TestRule04ProducesShareASyncAndRepliesKeepTheirOrder(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	topic := f.newTopic(1)
	release, syncs := f.disk.HoldSyncs(), f.disk.Syncs()
	defer release()
	last := f.broker.node.Store.Update(func() {})
	var replies []func() kmsg.Response
	for range 5 {
		replies = append(replies, f.park(produceRequest(topic, 0, records("a"))))
	}
	end := f.park(listRequest(topic, 0, -1, false))
	after := f.park(produceRequest(topic, 0, records("b")))
	f.eventually(func() bool { return f.broker.node.Store.Update(func() {}) == last+5 })
	f.silent()
	release()
	for i, reply := range replies {
		require.EqualValues(t, i, produced(reply()).BaseOffset)
	}
	require.EqualValues(t, 5, end().(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].Offset)
	require.EqualValues(t, 5, produced(after()).BaseOffset)
	require.LessOrEqual(t, f.disk.Syncs()-syncs, 3)
}

func TestRule05AcksZeroIsSilentAndAcksOneIsDurable(t *testing.T) {
	f := parallelFixture(t)
	topic := f.newTopic(1)
	withAcks := func(acks int16, partition int32) *kmsg.ProduceRequest {
		req := produceRequest(topic, partition, records("a"))
		req.Acks = acks
		return req
	}
	f.send(withAcks(0, 0))
	require.EqualValues(t, 1, produced(f.ok(withAcks(1, 0))).BaseOffset)
	f.refused(kerr.InvalidRequiredAcks, withAcks(2, 0))
	f.always(func() { f.holds(topic, "0:a", "1:a") })
	f.send(withAcks(0, 9))
	f.closed()
}

func TestEveryCodecIsStoredAsSentAndCanBeSearched(t *testing.T) {
	f := parallelFixture(t, func(f *fixture) { f.config.VerifyRecords = true })
	for codec := range batch.Zstd + 1 {
		topic, sent := f.newTopic(1), packed(codec, "a="+strings.Repeat("x", 3<<20*min(int(codec), 1)), "b=y")
		f.produce(topic, sent)
		require.Equal(t, codec, sent.Codec())
		require.Equal(t, []byte(sent[batch.HeaderSize:]), f.dump(topic)[batch.HeaderSize:])
		require.Zero(t, f.list(topic, 1, false).Offset)
		f.refused(kerr.InvalidRecord, produceRequest(topic, 0, edited(sent, func(h *kmsg.RecordBatch) { h.NumRecords, h.LastOffsetDelta = 3, 2 })))
	}
}

func TestLogAppendTimeReplacesTheProducers(t *testing.T) {
	f := parallelFixture(t)
	topic, before := f.newTopic(1, "message.timestamp.type=LogAppendTime"), time.Now().UnixMilli()
	stamp := produced(f.ok(produceRequest(topic, 0, timed(batch.None, 5)))).LogAppendTime
	require.GreaterOrEqual(t, stamp, before)
	require.Equal(t, stamp, f.list(topic, 6, false).Timestamp)
}
