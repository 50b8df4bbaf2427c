package log

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/millrace-io/millrace/internal/batch"
)

var errStale = errors.New("the segments were deleted meanwhile")

// A compaction is one pass over a partition. It finds the last offset of each key from where the last pass stopped, then
// rewrites the log from its start, oldest first, so that a crash never leaves a value whose tombstone has gone.
type compaction struct {
	*Cleaner
	partition   *Partition
	limits      *settings
	now         int64
	views       []*view
	aborts      map[int64][]Abort // by producer
	keys        *keyMap
	last        int64          // the partition's last offset
	from, until int64          // the offsets whose keys are mapped
	hasData     map[int64]bool // producers of whose present transaction something was kept

	builder batch.Builder
	keep    []bool
	scratch []byte
}

func (c *Cleaner) compact(ctx context.Context, p *Partition) error {
	pass := &compaction{
		Cleaner: c, partition: p, limits: p.settings.Load(), now: c.log.now().UnixMilli(),
		aborts: map[int64][]Abort{}, hasData: map[int64]bool{},
	}
	p.mu.Lock()
	segments, _ := p.cleanable(pass.limits, pass.now)
	for _, s := range segments {
		pass.views = append(pass.views, p.view(s))
		c.version = max(c.version, s.version)
	}
	for _, a := range p.aborts {
		pass.aborts[a.ProducerID] = append(pass.aborts[a.ProducerID], a)
	}
	pass.from, pass.last = max(p.cleaned, p.trimmed, p.durable.Start), p.durable.End-1
	p.mu.Unlock()
	defer func() { pass.release(len(pass.views)) }()

	err := pass.mapKeys(ctx)
	for err == nil && len(pass.views) > 0 && pass.views[0].base < pass.until {
		err = pass.rewrite(ctx)
	}
	if errors.Is(err, errStale) {
		return nil
	}
	return err
}

// release lets go of the first n segments.
func (c *compaction) release(n int) {
	for _, v := range c.views[:n] {
		v.release()
	}
	c.views = c.views[n:]
}

func (c *compaction) each(ctx context.Context, v *view, from int64, visit func(batch.Batch) error) error {
	span, err := v.span(from, v.next)
	if err != nil {
		return err
	}
	return span.each(func(b batch.Batch) error {
		if err := c.pace(ctx); err != nil {
			return err
		}
		return visit(b)
	})
}

func (c *compaction) aborted(b batch.Batch) bool {
	aborts := c.aborts[b.ProducerID()]
	i := sort.Search(len(aborts), func(i int) bool { return aborts[i].marker > b.BaseOffset() })
	return b.Transactional() && i < len(aborts) && aborts[i].First <= b.BaseOffset()
}

// sound reports whether a batch that the broker never opened has its records where its header says.
func sound(b batch.Batch, records batch.Reader) bool {
	var r batch.Record
	for next := b.BaseOffset(); records.Next(&r); next = r.Offset + 1 {
		if r.Offset < next || r.Offset >= b.NextOffset() {
			return false
		}
	}
	return records.Err() == nil
}

func (c *compaction) mapKeys(ctx context.Context) error {
	c.keys, c.until = newKeyMap(c.from, c.KeySlots), c.from
	for _, v := range c.views {
		if v.next <= c.from {
			continue
		}
		full := false
		err := c.each(ctx, v, c.from, func(b batch.Batch) error {
			if b.Control() || c.aborted(b) {
				return nil
			}
			_ = withRecords(b, func(records *batch.Reader) error { // what cannot be read replaces nothing
				var r batch.Record
				for ok := sound(b, *records); ok && !full && records.Next(&r); {
					if r.Key != nil && r.Offset >= c.from && !c.keys.put(r.Key, r.Offset) {
						c.until, full = r.Offset, true
					}
				}
				return nil
			})
			if full {
				return errFound
			}
			return nil
		})
		if full {
			return nil
		} else if err != nil {
			return err
		}
		c.until = v.next
	}
	return nil
}

// rewrite replaces the first segment, and as many more as fit, with one that holds what is kept of them.
func (c *compaction) rewrite(ctx context.Context) error {
	c.version++
	first := c.views[0]
	out := &segmentWriter{segment: c.partition.newSegment(segmentMeta{base: first.base, maxTime: -1, created: first.created, closed: true, version: c.version})}
	entry := &replaceEntry{Address: c.partition.Address, segment: out.segment, cleaned: c.from}
	var dropped batch.Batch // the last batch so far, if nothing of it was kept
	var sources []*segment
	var err error
	for _, v := range c.views {
		if err != nil || len(sources) > 0 && (v.base >= c.until || out.size+v.size > c.limits.segmentBytes) {
			break
		}
		sources, out.modified = append(sources, v.segment), v.modified
		err = c.each(ctx, v, v.base, func(b batch.Batch) error {
			if kept := c.filter(b, &out.segmentMeta); kept != nil {
				dropped = dropped[:0]
				return out.write(kept)
			}
			if !b.Control() {
				dropped = c.builder.FinishAs(dropped[:0], b)
			} else if dropped = append(dropped[:0], b...); b.Aborts() {
				entry.unmarked = append(entry.unmarked, b.BaseOffset())
			}
			return nil
		})
	}
	if err == nil && len(dropped) > 0 { // without its last batch, a consumer would never reach the segment's end
		if err = out.write(dropped); dropped.Aborts() {
			entry.unmarked = entry.unmarked[:len(entry.unmarked)-1]
		}
	}
	if err == nil {
		err = out.finish()
	}
	if err != nil {
		out.file.release()
		return err
	}
	if c.release(len(sources)); out.next >= c.until {
		entry.cleaned = c.until
	}
	return c.swap(entry, sources)
}

func (c *compaction) swap(entry *replaceEntry, sources []*segment) (err error) {
	entry.meta = entry.segment.segmentMeta
	stopped := c.log.store.Commit(func() {
		if !slices.Contains(c.partition.segments, sources[0]) { // retention takes the oldest first
			entry.segment.file.release()
			err = errStale
			return
		}
		c.log.replaceSegments(entry)
	})
	return cmp.Or(stopped, err)
}

// filter returns what is kept of a batch, valid until the next call, or nil. It notes in out when more could go.
func (c *compaction) filter(b batch.Batch, out *segmentMeta) (kept batch.Batch) {
	switch {
	case b.BaseOffset() >= c.until:
		return b
	case b.Control() && c.hasData[b.ProducerID()]:
		delete(c.hasData, b.ProducerID())
		return b
	case !b.Control() && c.aborted(b):
		return nil
	}
	kept = b
	_ = withRecords(b, func(records *batch.Reader) error { // what cannot be read is kept
		if sound(b, *records) {
			kept = c.filterRecords(b, *records, out)
		}
		return nil
	})
	if kept != nil && b.Transactional() && !b.Control() {
		c.hasData[b.ProducerID()] = true
	}
	return kept
}

// filterRecords drops records that have been replaced. Tombstones, and markers with no data left, get a horizon when
// first seen, and are dropped once that has passed. One that ends the partition stays, as it does in Kafka's
// active segment: a client that reads up to the end is shown no empty batch, and would wait for ever.
func (c *compaction) filterRecords(b batch.Batch, records batch.Reader, out *segmentMeta) batch.Batch {
	horizon, stamped := b.DeleteHorizon()
	if !stamped {
		horizon = c.now + min(c.limits.tombstoneMillis, math.MaxInt64/2)
	}
	var r batch.Record
	count, doomed := int32(0), false
	c.keep = c.keep[:0]
	for scan := records; scan.Next(&r); {
		transient := (b.Control() || r.Key != nil && r.Value == nil) && r.Offset != c.last
		keep := (b.Control() || r.Key == nil || !c.keys.replaced(r.Key, r.Offset)) && (!transient || !stamped || horizon > c.now)
		if c.keep = append(c.keep, keep); keep {
			count, doomed = count+1, doomed || transient && b.NextOffset() <= c.until
		}
	}
	if doomed && (out.expires == 0 || horizon < out.expires) {
		out.expires = horizon
	}
	switch {
	case count == 0:
		return nil
	case count == b.Count() && doomed == stamped:
		return b
	case doomed:
		c.builder.SetDeleteHorizon(horizon)
	}
	for i := 0; records.Next(&r); i++ {
		if c.keep[i] {
			c.builder.AddAt(int32(r.Offset-b.BaseOffset()), r.Time, r.Key, r.Value, r.Headers)
		}
	}
	c.scratch = c.builder.FinishAs(c.scratch[:0], b)
	return c.scratch
}

// A segmentWriter fills a segment that readers cannot see yet.
type segmentWriter struct {
	*segment
	buffer []byte
	synced int64
}

func (w *segmentWriter) write(b batch.Batch) error {
	const syncEveryBytes = 8 << 20 // one long sync would hold up the journal's
	w.add(b)
	if w.buffer = append(w.buffer, b...); len(w.buffer) < chunkBytes {
		return nil
	}
	if err := w.flush(); err != nil || w.written-w.synced < syncEveryBytes {
		return err
	}
	w.synced = w.written
	return w.file.syncData()
}

func (w *segmentWriter) flush() error {
	err := w.file.writeAt(w.buffer, w.written)
	w.written, w.buffer = w.size, w.buffer[:0]
	return err
}

func (w *segmentWriter) finish() error {
	if err := w.flush(); err != nil {
		return err
	}
	return w.file.sync()
}
