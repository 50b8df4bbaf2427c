package log

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/internal/batch"
)

const (
	// LeaderEpoch never changes, as the leader never does.
	LeaderEpoch = 0

	// Small batches gather in memory, the journal having made them durable, and reach their file together.
	maxTailBytes  = 32 << 10
	maxTailsBytes = 8 << 20
	// A batch this large is not copied into the journal: its file is synced instead.
	largeBatchBytes = 64 << 10
)

type appendEntry struct {
	Address
	now     int64
	data    []byte // the batch, or only its header if its file holds it durably
	written bool   // whether its file holds it at all; not journaled
	segment *segment
}

func (e *appendEntry) code(c *codec.Coder) {
	e.Code(c)
	c.Int64s(&e.now)
	c.View(&e.data)
}

// Append adds a batch that Check returned, unless it repeats a recent one, and returns its offset. It keeps no reference
// to b. With mustStartAtZero, a producer that the partition does not know must begin its sequence. It runs inside Update.
func (p *Partition) Append(b batch.Batch, mustStartAtZero bool) (offset int64, err error) {
	if p.deleted {
		return -1, kerr.UnknownTopicOrPartition
	}
	if offset, err := p.checkSequence(b, mustStartAtZero); err != nil || offset >= 0 {
		return offset, err
	}
	e := p.prepare(b)
	if s := e.segment; len(s.tail)+len(b) > maxTailBytes || p.log.tailBytes > maxTailsBytes {
		// Bytes past a segment's recorded size are never read, so a failure leaves nothing to undo.
		if err = p.writeTail(s); err == nil {
			err = s.file.writeAt(b, s.size)
		}
		if err != nil {
			return -1, p.log.store.Refuse(err)
		}
		e.written = true
	}
	if len(b) >= largeBatchBytes {
		e.data = b[:batch.HeaderSize]
		p.log.store.Before(e.segment.file.sync)
	}
	p.log.appendBatch(e)
	p.log.store.Accept()
	p.log.appendedBytes.Add(int64(len(b)))
	return b.BaseOffset(), nil
}

// AppendMarker ends a producer's transaction here. It cannot fail. It runs inside Update.
func (p *Partition) AppendMarker(producerID int64, epoch int16, commit bool) {
	marker := batch.Marker(producerID, epoch, commit, p.log.now().UnixMilli())
	marker.SetLeaderEpoch(LeaderEpoch)
	p.log.appendBatch(p.prepare(marker))
}

// prepare gives b its offset and its segment.
func (p *Partition) prepare(b batch.Batch) *appendEntry {
	e := &appendEntry{Address: p.Address, now: p.log.now().UnixMilli(), data: b}
	b.SetBaseOffset(p.end)
	if s, limits := p.active(), p.settings.Load(); s != nil &&
		(s.size+int64(len(b)) > limits.segmentBytes || e.now-s.created > limits.segmentMillis || s.broken.Load()) {
		p.log.closeSegment(&p.Address)
	}
	e.segment = p.activeOrNew(e.now)
	return e
}

func (p *Partition) active() *segment {
	if n := len(p.segments); n > 0 && !p.segments[n-1].closed {
		return p.segments[n-1]
	}
	return nil
}

// activeOrNew does not make a new segment part of the partition: its first batch does.
func (p *Partition) activeOrNew(now int64) *segment {
	if s := p.active(); s != nil {
		return s
	}
	if p.unused == nil || p.unused.base != p.end { // else a write to it has failed, and its file may be open
		p.unused = p.newSegment(segmentMeta{base: p.end, next: p.end, maxTime: -1})
	}
	p.unused.created = now
	return p.unused
}

func (p *Partition) applyAppend(e *appendEntry) {
	b, s := batch.Batch(e.data), p.activeOrNew(e.now)
	p.mu.Lock()
	if s == p.unused {
		p.segments, p.unused = append(p.segments, s), nil
	}
	s.add(b)
	s.modified = e.now
	if e.written || len(b) < b.Size() {
		p.forgetTail(s)
	} else {
		s.tail = append(s.tail, b...)
		p.log.tailBytes += len(b)
		s.tailBytes += len(b)
	}
	p.end = b.NextOffset()
	p.track(b, e.now)
	p.mu.Unlock()
	p.log.unsaved[s] = p
	p.publish()
}

func (p *Partition) applyClose() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.active().closed = true
}

// writeTail runs inside Update.
func (p *Partition) writeTail(s *segment) error {
	if len(s.tail) == 0 {
		return nil
	}
	if err := s.file.writeAt(s.tail, s.written); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forgetTail(s)
	return nil
}

// forgetTail notes that the file holds the whole segment.
func (p *Partition) forgetTail(s *segment) {
	p.log.tailBytes -= s.tailBytes
	s.written, s.tail, s.tailBytes = s.size, nil, 0
}
