package log

import (
	"slices"

	"github.com/millrace-io/millrace/broker/internal/codec"
)

// A replaceEntry puts a compacted segment, whose file is durable, in the place of those that hold its offsets.
type replaceEntry struct {
	Address
	meta     segmentMeta
	cleaned  int64   // no key appears twice below this offset
	unmarked []int64 // offsets of the abort markers that were removed, in order
	segment  *segment
}

func (e *replaceEntry) code(c *codec.Coder) {
	e.Code(c)
	e.meta.code(c)
	c.Int64s(&e.cleaned)
	codec.Slice(c, &e.unmarked, func(offset *int64, c *codec.Coder) { c.Int64s(offset) })
}

func (p *Partition) applyReplace(e *replaceEntry) {
	if e.segment == nil {
		e.segment = p.newSegment(e.meta)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	from := slices.IndexFunc(p.segments, func(s *segment) bool { return s.base == e.meta.base })
	to := from
	for ; to < len(p.segments) && p.segments[to].base < e.meta.next; to++ {
		p.log.drop(p.segments[to])
	}
	p.segments, p.cleaned = slices.Replace(p.segments, from, to, e.segment), e.cleaned
	if len(e.unmarked) > 0 { // readers may hold the old list
		p.aborts = slices.DeleteFunc(slices.Clone(p.aborts), func(a Abort) bool {
			_, found := slices.BinarySearch(e.unmarked, a.marker)
			return found
		})
	}
}
