package log

import (
	"sort"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/internal/batch"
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
	More    bool    // whether a limit, or the end of the segment, has left out batches

	view       *view
	from, to   int64
	maxBytes   int
	base, next int64 // of the first batch, and of the one after the last
}

func (s *Span) Len() int { return int(s.to - s.from) }

// NextOffset follows the last batch.
func (s *Span) NextOffset() int64 { return s.next }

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
	span.More, span.maxBytes = span.next < limit, q.MaxBytes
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
	// Stopping at an index entry saves a read now, and another when the client asks for what follows.
	if s.to, s.next = v.index.boundary(v.index.last(func(e indexEntry) bool { return e.position <= end })); s.to > s.from {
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
