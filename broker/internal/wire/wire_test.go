package wire

import (
	"bufio"
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/buffers"
)

type inMemory []byte

func (r inMemory) Len() int          { return len(r) }
func (r inMemory) NextOffset() int64 { return 0 }
func (r inMemory) Release()          {}

func (r inMemory) Send(w buffers.Sink) error {
	_, err := w.Write(r)
	return err
}

func FuzzFetchReplyEqualsKmsgs(f *testing.F) {
	for version := range uint8(15) {
		f.Add(version, uint64(version))
		f.Add(version, uint64(version)+100)
	}
	f.Fuzz(func(t *testing.T, version uint8, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		want := &kmsg.FetchResponse{Version: 4 + int16(version%15), Topics: make([]kmsg.FetchResponseTopic, random.IntN(4))}
		reply := NewFetchReply(want.Version, len(want.Topics))
		for i := range want.Topics {
			topic := &want.Topics[i]
			topic.Topic, topic.TopicID, topic.Partitions = "topic", [16]byte{byte(i)}, make([]kmsg.FetchResponseTopicPartition, random.IntN(4))
			reply.Topic(topic.Topic, topic.TopicID, len(topic.Partitions))
			for j := range topic.Partitions {
				p := &topic.Partitions[j]
				p.Default()
				p.Partition, p.ErrorCode, p.HighWatermark, p.LastStableOffset, p.LogStartOffset = int32(j), int16(i), random.Int64(), random.Int64(), random.Int64()
				p.RecordBatches = append([]byte{}, bytes.Repeat([]byte{7}, random.IntN(3)*100)...)
				p.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, random.IntN(3))
				for k := range p.AbortedTransactions {
					p.AbortedTransactions[k].ProducerID, p.AbortedTransactions[k].FirstOffset = random.Int64(), random.Int64()
				}
				reply.Partition(p, inMemory(p.RecordBatches))
			}
		}
		var got bytes.Buffer
		require.NoError(t, reply.send(bufio.NewWriter(&got), make([]byte, 4), new(loans)))
		var tags []byte
		if want.IsFlexible() {
			tags = []byte{0}
		}
		require.Equal(t, kbin.AppendBytes(nil, want.AppendTo(tags)), got.Bytes())
	})
}

func FuzzProduceEqualsKmsgs(f *testing.F) {
	for version := range int16(14) {
		req := kmsg.ProduceRequest{Version: version, TransactionID: new("id"), Acks: -1, Topics: []kmsg.ProduceRequestTopic{
			{Topic: "a", TopicID: [16]byte{1}, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: 1, Records: []byte("records")}, {}}}, {},
		}}
		f.Add(uint8(version), req.AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, version uint8, data []byte) {
		ours, theirs := &kmsg.ProduceRequest{Version: int16(version % 14)}, &kmsg.ProduceRequest{Version: int16(version % 14)}
		if theirs.ReadFrom(data) != nil {
			_ = readProduce(&kbin.Reader{Src: data}, ours) // it must only not panic
			return
		}
		require.NoError(t, readProduce(&kbin.Reader{Src: data}, ours))
		ours.Version, theirs.Version = min(ours.Version, 8), min(theirs.Version, 8) // written without the tags that we skip
		require.Equal(t, theirs.AppendTo(nil), ours.AppendTo(nil))
		for i, topic := range theirs.Topics {
			require.Equal(t, topic.TopicID, ours.Topics[i].TopicID)
		}
	})
}
