package batch

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A Builder gathers records into a batch. The zero value is ready, and it can be used again after Finish.
type Builder struct {
	body               []byte
	count, lastDelta   int32
	firstTime, maxTime int64
	horizon            bool // whether firstTime is a delete horizon
}

// Len returns the bytes that the records take, uncompressed.
func (b *Builder) Len() int { return len(b.body) }

// Cap returns the bytes that the builder holds on to.
func (b *Builder) Cap() int { return cap(b.body) }

// Add appends a record at the next offset. A nil key or value is null.
func (b *Builder) Add(time int64, key, value []byte, headers Headers) {
	b.AddAt(b.count, time, key, value, headers)
}

// AddAt appends a record at a distance from the base offset, which must grow with each call.
func (b *Builder) AddAt(offsetDelta int32, time int64, key, value []byte, headers Headers) {
	if b.count == 0 {
		if b.maxTime = time; !b.horizon {
			b.firstTime = time
		}
	}
	b.maxTime = max(b.maxTime, time)
	b.count, b.lastDelta = b.count+1, offsetDelta
	timeDelta := time - b.firstTime
	length := 1 + varintSize(timeDelta) + varintSize(int64(offsetDelta)) + fieldSize(key) + fieldSize(value) + max(len(headers), 1)

	out := binary.AppendVarint(slices.Grow(b.body, length+5), int64(length))
	out = binary.AppendVarint(append(out, 0), timeDelta)
	out = binary.AppendVarint(out, int64(offsetDelta))
	out = appendField(appendField(out, key), value)
	if len(headers) == 0 {
		b.body = append(out, 0)
	} else {
		b.body = append(out, headers...)
	}
}

// Finish appends the batch to dst, at base offset 0 and of no producer, and empties the builder.
// It leaves the records uncompressed where the codec would not shrink them.
func (b *Builder) Finish(dst []byte, codec Codec) Batch {
	start := len(dst)
	dst = compress(codec, append(dst, make([]byte, HeaderSize)...), b.body)
	if codec != None && len(dst)-start-HeaderSize >= len(b.body) {
		codec, dst = None, append(dst[:start+HeaderSize], b.body...)
	}
	out := Batch(dst[start:])
	out.SetLeaderEpoch(-1)
	out[atMagic], out[atAttributes+1] = 2, byte(codec)
	be.PutUint32(out[atLastDelta:], uint32(b.lastDelta))
	be.PutUint64(out[atFirstTime:], uint64(b.firstTime))
	be.PutUint64(out[atMaxTime:], uint64(b.maxTime))
	for i := atProducerID; i < atCount; i++ {
		out[i] = 0xff // -1 for the producer's id, epoch and sequence
	}
	be.PutUint32(out[atCount:], uint32(b.count))
	out.Seal()
	*b = Builder{body: b.body[:0]}
	return out
}

// SetDeleteHorizon precedes the first record of a batch that FinishAs will finish.
func (b *Builder) SetDeleteHorizon(time int64) { b.firstTime, b.horizon = time, true }

// FinishAs is Finish for what compaction keeps of original, perhaps nothing: the batch has its offsets, producer,
// sequence range and codec.
func (b *Builder) FinishAs(dst []byte, original Batch) Batch {
	flags := original[atAttributes+1] & (logAppendTimeFlag | transactionalFlag | controlFlag)
	if b.horizon {
		flags |= horizonFlag
	}
	if b.count == 0 {
		b.firstTime, b.maxTime = -1, original.MaxTime()
	}
	out := b.Finish(dst, original.Codec())
	out.SetBaseOffset(original.BaseOffset())
	out.SetLeaderEpoch(original.LeaderEpoch())
	out[atAttributes+1] |= flags
	copy(out[atLastDelta:atFirstTime], original[atLastDelta:])
	copy(out[atProducerID:atCount], original[atProducerID:])
	out.Seal()
	return out
}

func appendField(dst, field []byte) []byte {
	if field == nil {
		return append(dst, 1) // -1 in zigzag
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

func fieldSize(field []byte) int { return varintSize(int64(len(field))) + len(field) }

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }
