package wire

import (
	"bufio"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A FetchReply is a Fetch response with holes for its records, which kmsg would copy. It is built in order: each topic,
// then as many partitions as that announced.
type FetchReply struct {
	version     int16
	data        []byte
	holes       []hole
	recordBytes int
	topic       cursor
	partitions  int // still to come in this topic
}

type hole struct {
	at      int
	records Records
	next    cursor
}

// NewFetchReply starts a reply that declines a fetch session.
func NewFetchReply(version int16, topics int) *FetchReply {
	f := &FetchReply{version: version, data: make([]byte, 0, 512)}
	f.endStruct()                        // the header's tags
	f.data = kbin.AppendInt32(f.data, 0) // throttle
	if version >= 7 {
		f.data = kbin.AppendInt32(kbin.AppendInt16(f.data, 0), 0) // error, session
	}
	f.length(topics)
	return f
}

func (f *FetchReply) flexible() bool { return f.version >= 12 }

func (f *FetchReply) length(n int) {
	if f.flexible() {
		f.data = kbin.AppendCompactArrayLen(f.data, n)
	} else {
		f.data = kbin.AppendArrayLen(f.data, n)
	}
}

func (f *FetchReply) endStruct() {
	if f.flexible() {
		f.data = append(f.data, 0)
	}
}

// Topic starts a topic.
func (f *FetchReply) Topic(name string, id [16]byte, partitions int) {
	switch {
	case f.version >= 13:
		f.data = kbin.AppendUuid(f.data, id)
	case f.flexible():
		f.data = kbin.AppendCompactString(f.data, name)
	default:
		f.data = kbin.AppendString(f.data, name)
	}
	f.topic = cursor{topic: name, topicID: id}
	f.length(partitions)
	if f.partitions = partitions; partitions == 0 {
		f.endStruct()
	}
}

// Partition adds p with records, which the reply releases, in place of its RecordBatches.
func (f *FetchReply) Partition(p *kmsg.FetchResponseTopicPartition, records Records) {
	f.data = kbin.AppendInt16(kbin.AppendInt32(f.data, p.Partition), p.ErrorCode)
	f.data = kbin.AppendInt64(kbin.AppendInt64(f.data, p.HighWatermark), p.LastStableOffset)
	if f.version >= 5 {
		f.data = kbin.AppendInt64(f.data, p.LogStartOffset)
	}
	f.length(len(p.AbortedTransactions))
	for _, a := range p.AbortedTransactions {
		f.data = kbin.AppendInt64(kbin.AppendInt64(f.data, a.ProducerID), a.FirstOffset)
		f.endStruct()
	}
	if f.version >= 11 {
		f.data = kbin.AppendInt32(f.data, -1) // no preferred replica
	}
	if f.length(records.Len()); records.Len() > 0 {
		f.holes = append(f.holes, hole{len(f.data), records, cursor{f.topic.topic, f.topic.topicID, p.Partition, records.NextOffset()}})
		f.recordBytes += records.Len()
	}
	f.endStruct()
	if f.partitions--; f.partitions == 0 {
		f.endStruct()
	}
}

// send writes the reply after header, whose first four bytes are for the length.
func (f *FetchReply) send(w *bufio.Writer, header []byte, loans *loans) error {
	defer loans.pipe.close()
	f.endStruct()
	binary.BigEndian.PutUint32(header, uint32(len(header)-4+len(f.data)+f.recordBytes))
	if _, err := w.Write(header); err != nil {
		return err
	}
	sent := 0
	for _, h := range f.holes {
		if _, err := w.Write(f.data[sent:h.at]); err != nil {
			return err
		}
		if err := h.records.Send(lender{w, loans, h.next}); err != nil {
			return err
		}
		sent = h.at
	}
	_, _ = w.Write(f.data[sent:]) // Flush returns the error
	return w.Flush()
}

func (f *FetchReply) release() {
	for _, h := range f.holes {
		h.records.Release()
	}
}
