// Package batch reads and writes Kafka record batches (magic 2) in place, with no allocation for a record.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// HeaderSize is the length of a batch without records.
const HeaderSize = 61

// Where the header's fields start.
const (
	atLength        = 8
	atLeaderEpoch   = 12
	atMagic         = 16
	atCRC           = 17
	atAttributes    = 21
	atLastDelta     = 23
	atFirstTime     = 27
	atMaxTime       = 35
	atProducerID    = 43
	atProducerEpoch = 51
	atSequence      = 53
	atCount         = 57
)

const (
	codecMask         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
	horizonFlag       = 0x40
)

var (
	// ErrShort means that the bytes end inside a batch, as a fetch reply may.
	ErrShort = errors.New("record batch is cut short")
	// ErrCorrupt is wrapped by every error about bytes that are not what the format says.
	ErrCorrupt = errors.New("record batch is corrupt")
	// ErrOldFormat means a message set from before Kafka 0.11.
	ErrOldFormat = errors.New("message formats before Kafka 0.11 are not supported")

	be = binary.BigEndian
)

// A Batch is one record batch in wire format. Its getters need only the first [HeaderSize] bytes.
type Batch []byte

// Split returns the first batch in data and what follows it. It does not check the CRC.
func Split(data []byte) (Batch, []byte, error) {
	if len(data) <= atMagic {
		return nil, data, ErrShort
	}
	switch size := Batch(data).Size(); {
	case data[atMagic] < 2:
		return nil, data, ErrOldFormat
	case data[atMagic] > 2 || size < HeaderSize:
		return nil, data, fmt.Errorf("%w: magic %d, %d bytes", ErrCorrupt, data[atMagic], size)
	case size > len(data):
		return nil, data, ErrShort
	default:
		return data[:size:size], data[size:], nil
	}
}

func (b Batch) Size() int              { return atLeaderEpoch + int(int32(be.Uint32(b[atLength:]))) }
func (b Batch) BaseOffset() int64      { return int64(be.Uint64(b)) }
func (b Batch) LeaderEpoch() int32     { return int32(be.Uint32(b[atLeaderEpoch:])) }
func (b Batch) LastOffsetDelta() int32 { return int32(be.Uint32(b[atLastDelta:])) }
func (b Batch) NextOffset() int64      { return b.BaseOffset() + int64(b.LastOffsetDelta()) + 1 }
func (b Batch) FirstTime() int64       { return int64(be.Uint64(b[atFirstTime:])) }
func (b Batch) MaxTime() int64         { return int64(be.Uint64(b[atMaxTime:])) }
func (b Batch) ProducerID() int64      { return int64(be.Uint64(b[atProducerID:])) }
func (b Batch) ProducerEpoch() int16   { return int16(be.Uint16(b[atProducerEpoch:])) }
func (b Batch) BaseSequence() int32    { return int32(be.Uint32(b[atSequence:])) }
func (b Batch) Count() int32           { return int32(be.Uint32(b[atCount:])) }
func (b Batch) Codec() Codec           { return Codec(b[atAttributes+1] & codecMask) }
func (b Batch) LogAppendTime() bool    { return b[atAttributes+1]&logAppendTimeFlag != 0 }
func (b Batch) Transactional() bool    { return b[atAttributes+1]&transactionalFlag != 0 }
func (b Batch) Control() bool          { return b[atAttributes+1]&controlFlag != 0 }

// DeleteHorizon returns when compaction may remove the batch's tombstones or marker, if that has been set (KIP-534).
func (b Batch) DeleteHorizon() (time int64, set bool) {
	return b.FirstTime(), b[atAttributes+1]&horizonFlag != 0
}

// SetBaseOffset and SetLeaderEpoch change fields that the CRC does not cover.
func (b Batch) SetBaseOffset(offset int64) { be.PutUint64(b, uint64(offset)) }
func (b Batch) SetLeaderEpoch(epoch int32) { be.PutUint32(b[atLeaderEpoch:], uint32(epoch)) }

// SetProducer makes the batch part of a producer's transaction, and renews its CRC.
func (b Batch) SetProducer(id int64, epoch int16, sequence int32) {
	b[atAttributes+1] |= transactionalFlag
	be.PutUint64(b[atProducerID:], uint64(id))
	be.PutUint16(b[atProducerEpoch:], uint16(epoch))
	be.PutUint32(b[atSequence:], uint32(sequence))
	b.Seal()
}

// SetMaxTime sets the batch's largest timestamp, which with appendTime stands for every record's, and renews its CRC.
// It clears the delete horizon.
func (b Batch) SetMaxTime(time int64, appendTime bool) {
	be.PutUint64(b[atMaxTime:], uint64(time))
	if b[atAttributes+1] &^= logAppendTimeFlag | horizonFlag; appendTime {
		b[atAttributes+1] |= logAppendTimeFlag
	}
	b.Seal()
}

// Seal writes the batch's length and CRC.
func (b Batch) Seal() {
	be.PutUint32(b[atLength:], uint32(len(b)-atLeaderEpoch))
	be.PutUint32(b[atCRC:], checksum(b[atAttributes:]))
}

// Verify checks the CRC.
func (b Batch) Verify() error {
	if checksum(b[atAttributes:]) != be.Uint32(b[atCRC:]) {
		return fmt.Errorf("%w: its CRC does not match", ErrCorrupt)
	}
	return nil
}

// Marker returns the control batch that ends a producer's transaction.
func Marker(producerID int64, epoch int16, commit bool, time int64) Batch {
	var key [4]byte   // version, type
	var value [6]byte // version, coordinator epoch
	if commit {
		key[3] = 1
	}
	var builder Builder
	builder.Add(time, key[:], value[:], nil)
	b := builder.Finish(make([]byte, 0, HeaderSize+builder.Len()), None)
	b[atAttributes+1] |= controlFlag
	b.SetProducer(producerID, epoch, -1)
	return b
}

// Aborts reports whether b is the marker that ends an aborted transaction.
func (b Batch) Aborts() bool {
	if !b.Control() {
		return false
	}
	records, err := b.Records(nil, 1<<10)
	var r Record
	return err == nil && records.Next(&r) && len(r.Key) >= 4 && be.Uint16(r.Key[2:]) == 0
}

// NextSequence returns the sequence number n records after sequence: 2^31-1 is followed by 0.
func NextSequence(sequence, n int32) int32 {
	return int32((uint32(sequence) + uint32(n)) & (1<<31 - 1))
}
