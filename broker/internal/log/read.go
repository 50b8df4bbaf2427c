package log

import (
	"fmt"
	"io"
	"sort"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker/internal/buffers"
	"github.com/millrace-io/millrace/internal/batch"
)

const (
	chunkBytes = 256 << 10
	// Once slow clients hold this much in chunks, further ones are sent in pieces, at the cost of a second read.
	maxLentBytes = 32 << 20
	pieceBytes   = 16 << 10
)

// A Query asks for batches from the one that holds Offset.
type Query struct {
	Offset        int64
	MaxBytes      int
	AtLeastOne    bool // even if it is larger than MaxBytes
	CommittedOnly bool
}

// A Span is the answer to a query: whole batches of one segment, found but not yet read. It must be released.
type Span struct {
	Offsets Offsets
	Aborts  []Abort // if the query was for committed records
	More    bool    // whether a later segment has batches that the query may read

	view       *view
	from, to   int64
	base, next int64 // of the first batch, and of the one after the last
}

func (s *Span) Len() int { return int(s.to - s.from) }

func (s *Span) Release() {
	if s.view != nil {
		s.view.release()
	}
	s.view, s.from, s.to = nil, 0, 0
}

// Find answers a query. The span has the partition's offsets even with an error.
func (p *Partition) Find(q Query) (Span, error) {
	p.mu.Lock()
	span, aborts := Span{Offsets: p.durable}, p.aborts
	limit := span.Offsets.Limit(q.CommittedOnly)
	var err error
	switch i := sort.Search(len(p.segments), func(i int) bool { return p.segments[i].next > q.Offset }); {
	case p.deleted:
		err = kerr.UnknownTopicOrPartition
	case q.Offset < span.Offsets.Start || q.Offset > span.Offsets.End || q.Offset < p.trimmed:
		err = kerr.OffsetOutOfRange
	case q.Offset < limit && i < len(p.segments) && (q.MaxBytes > 0 || q.AtLeastOne):
		span.view = p.view(p.segments[i])
	}
	p.mu.Unlock()
	if span.view == nil {
		return span, err
	}
	if err = span.bound(q, limit); err != nil || span.Len() <= 0 {
		span.Release()
		return span, err
	}
	span.More = span.to == span.view.size && span.next < limit
	if q.CommittedOnly {
		span.Aborts = abortsWithin(aborts, q.Offset, span.next)
	}
	return span, nil
}

func (s *Span) bound(q Query, limit int64) (err error) {
	v := s.view
	if err := v.buildIndex(); err != nil {
		return err
	}
	if s.from, s.base, err = v.locate(q.Offset); err != nil {
		return err
	}
	if s.from == v.index.size { // the index stops short of the offset
		return v.damageAt(s.from)
	}
	if s.to, s.next, err = v.locate(limit); err != nil {
		return err
	}
	end := min(s.to, s.from+int64(max(q.MaxBytes, 0)))
	for _, position := range v.damaged {
		if position == s.from {
			return v.damageAt(position)
		} else if position > s.from {
			end = min(end, position)
		}
	}
	if end >= s.to {
		return nil
	}
	if s.to, s.next, err = v.locateByte(end); err != nil || s.to > s.from || !q.AtLeastOne {
		return err
	}
	i := v.index.last(func(e indexEntry) bool { return e.position <= s.from })
	s.to, s.next, err = v.seek(i, func(position int64, _ batch.Batch) bool { return position > s.from })
	return err
}

// abortsWithin returns the aborts that end at or after from, and start before to.
func abortsWithin(aborts []Abort, from, to int64) (within []Abort) {
	for _, a := range aborts[sort.Search(len(aborts), func(i int) bool { return aborts[i].marker >= from }):] {
		if a.First < to {
			within = append(within, a)
		}
		if a.stable >= to {
			break
		}
	}
	return within
}

// chunkEnd returns a batch boundary about chunkBytes after from.
func (s *Span) chunkEnd(from int64) int64 {
	if s.to-from <= chunkBytes {
		return s.to
	}
	x := &s.view.index
	i := x.last(func(e indexEntry) bool { return e.position <= from+chunkBytes })
	if x.entries[i].position <= from {
		i++
	}
	end, _ := x.boundary(i)
	return min(end, s.to)
}

// load lends use the batches between two positions, once each has passed its checks.
func (s *Span) load(from, to int64, use func([]byte) error) error {
	v := s.view
	if from >= v.written {
		return use(v.tail[from-v.written : to-v.written])
	}
	buffer := buffers.Get(int(to - from))
	defer buffer.Release()
	data, err := v.bytes(buffer.Bytes, from, to)
	if err != nil {
		return v.fault(from, true, err)
	}
	next := s.base
	if from != s.from {
		next = v.index.entries[v.index.last(func(e indexEntry) bool { return e.position <= from })].offset
	}
	for rest := data; len(rest) > 0; {
		position := to - int64(len(rest))
		if err := v.checkHeader(rest, position, next); err != nil {
			return v.fault(position, true, err)
		}
		var b batch.Batch
		if b, rest, err = batch.Split(rest); err != nil || b.BaseOffset() != next && (v.version == 0 || position == from) {
			return v.fault(position, true, fmt.Errorf("%w: its length or offset has changed", batch.ErrCorrupt))
		}
		if err := b.Verify(); err != nil {
			return v.fault(position, false, err)
		}
		next = b.NextOffset()
	}
	return use(data)
}

// Send writes the span's batches, checking each before any of it is written.
func (s *Span) Send(w io.Writer) error {
	for from := s.from; from < s.to; {
		to := s.chunkEnd(from)
		if err := s.sendChunk(w, from, to); err != nil {
			return err
		}
		from = to
	}
	return nil
}

func (s *Span) sendChunk(w io.Writer, from, to int64) error {
	write := func(data []byte) error {
		_, err := w.Write(data)
		return err
	}
	l := s.view.partition.log
	if l.lentBytes.Add(to-from) <= maxLentBytes || to-from <= pieceBytes {
		defer l.lentBytes.Add(from - to)
		return s.load(from, to, write)
	}
	l.lentBytes.Add(from - to)
	l.verifying.Lock()
	err := s.load(from, to, func([]byte) error { return nil })
	l.verifying.Unlock()
	buffer := buffers.Get(pieceBytes)
	defer buffer.Release()
	for ; from < to && err == nil; from += pieceBytes {
		var piece []byte
		if piece, err = s.view.bytes(buffer.Bytes, from, min(from+pieceBytes, to)); err == nil {
			err = write(piece)
		}
	}
	return err
}

// each lends visit the span's batches in turn, until it fails.
func (s *Span) each(visit func(batch.Batch) error) error {
	for from := s.from; from < s.to; {
		to := s.chunkEnd(from)
		err := s.load(from, to, func(data []byte) (err error) {
			for len(data) > 0 && err == nil {
				size := batch.Batch(data).Size()
				err, data = visit(data[:size]), data[size:]
			}
			return err
		})
		if err != nil {
			return err
		}
		from = to
	}
	return nil
}
