package log

import (
	"errors"

	"github.com/millrace-io/millrace/internal/batch"
)

// errFound ends a search early.
var errFound = errors.New("found")

// A Found is a record's place. Both fields are -1 if there is no such record.
type Found struct{ Offset, Time int64 }

// FindTime returns the first record at or after a time, among those that a reader may see.
func (p *Partition) FindTime(time int64, committedOnly bool) (Found, error) {
	found := Found{-1, -1}
	err := p.search(committedOnly, func() int64 { return time }, func(r *batch.Record) error {
		found = Found{r.Offset, r.Time}
		return errFound
	})
	return found, err
}

// FindLatest returns the first record with the largest time, among those that a reader may see.
func (p *Partition) FindLatest(committedOnly bool) (Found, error) {
	p.mu.Lock()
	latest := int64(0)
	for _, s := range p.segments {
		latest = max(latest, s.maxTime)
	}
	p.mu.Unlock()
	found, err := p.FindTime(latest, committedOnly)
	if err != nil || found.Offset >= 0 {
		return found, err
	}
	// The latest is deleted or not yet visible, which leaves the long way.
	err = p.search(committedOnly, func() int64 { return found.Time + 1 }, func(r *batch.Record) error {
		found = Found{r.Offset, r.Time}
		return nil
	})
	return found, err
}

// search shows visit, in order, the visible records at or after a time that may grow meanwhile.
func (p *Partition) search(committedOnly bool, time func() int64, visit func(*batch.Record) error) error {
	p.mu.Lock()
	start, limit := p.durable.Start, p.durable.Limit(committedOnly)
	var views []*view
	for _, s := range p.segments {
		if s.maxTime >= time() && s.base < limit {
			views = append(views, p.view(s))
			defer s.file.release()
		}
	}
	p.mu.Unlock()

	for _, v := range views {
		if err := v.buildIndex(); err != nil {
			return err
		}
		_, from := v.index.boundary(v.index.last(func(e indexEntry) bool { return e.timeBefore < time() }))
		span, err := v.span(max(from, start), limit)
		if err != nil {
			return err
		}
		err = span.each(func(b batch.Batch) error {
			if b.MaxTime() < time() {
				return nil
			}
			return withRecords(b, func(records *batch.Reader) (err error) {
				for r := new(batch.Record); err == nil && records.Next(r); {
					if r.Time >= time() && r.Offset >= start {
						err = visit(r)
					}
				}
				return err
			})
		})
		if errors.Is(err, errFound) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// span returns all the batches between two offsets, or fails if damage hides any. It shares the view's hold.
func (v *view) span(from, limit int64) (*Span, error) {
	s := &Span{view: v}
	err := v.buildIndex()
	if err == nil && v.index.size < v.size && v.index.next < limit {
		err = v.damageAt(v.index.size)
	}
	if err == nil {
		s.from, s.base, err = v.locate(from)
	}
	if err == nil {
		s.to, s.next, err = v.locate(limit)
	}
	return s, err
}
