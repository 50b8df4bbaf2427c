package log

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace-io/millrace/broker/internal/codec"
)

// Offsets are the bounds of a partition.
type Offsets struct {
	Start  int64
	Stable int64 // the first offset of the oldest open transaction, else End
	End    int64
}

// Limit returns where a reader must stop.
func (o Offsets) Limit(committedOnly bool) int64 {
	if committedOnly {
		return o.Stable
	}
	return o.End
}

// A Partition that nobody has written to has no file, goroutine, timer or buffer.
type Partition struct {
	Address
	TopicName string
	log       *Log
	settings  atomic.Pointer[settings]

	// Guarded by Update, and perhaps not yet durable.
	start, end       int64
	producers        map[int64]*producer
	producersChecked int64             // when idle ones were last looked for
	open             []openTransaction // oldest first
	unused           *segment          // the next one, until a batch is in it

	// Written inside Update and under mu; either is enough to read.
	mu       sync.Mutex
	segments []*segment
	aborts   []Abort // by marker
	deleted  bool
	cleaned  int64 // no key appears twice below it
	trimmed  int64 // where the segments begin to be whole; ahead of durable.Start while a trim is being synced

	// Guarded by mu.
	durable  Offsets
	watchers []*Watcher
}

func (p *Partition) String() string { return fmt.Sprintf("%s-%d", p.TopicName, p.Index) }

// Offsets returns the durable bounds.
func (p *Partition) Offsets() Offsets {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.durable
}

// Size returns the bytes that the partition holds.
func (p *Partition) Size() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return sizeOf(p.segments)
}

func sizeOf(segments []*segment) (size int64) {
	for _, s := range segments {
		size += s.size
	}
	return size
}

func (p *Partition) offsets() Offsets {
	o := Offsets{p.start, p.end, p.end}
	if len(p.open) > 0 {
		o.Stable = max(p.open[0].first, p.start)
	}
	return o
}

// publish shows readers the present bounds, once they are durable.
func (p *Partition) publish() {
	offsets := p.offsets()
	p.log.store.After(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.wake(offsets.Stable != p.durable.Stable, offsets.End != p.durable.End)
		p.durable = offsets
	})
}

// A Watcher waits for any of several partitions to have more to read.
type Watcher struct {
	Changed       chan struct{}
	committedOnly bool
}

func NewWatcher(committedOnly bool) *Watcher { return &Watcher{make(chan struct{}, 1), committedOnly} }

// Watch has the partition signal w until Unwatch.
func (p *Partition) Watch(w *Watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(p.watchers, w) { // a fetch may name a partition many times
		p.watchers = append(p.watchers, w)
	}
}

func (p *Partition) Unwatch(w *Watcher) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.watchers, w); i >= 0 {
		p.watchers = slices.Delete(p.watchers, i, i+1)
	}
}

func (p *Partition) wake(stableMoved, endMoved bool) {
	for _, w := range p.watchers {
		if w.committedOnly && stableMoved || !w.committedOnly && endMoved {
			select {
			case w.Changed <- struct{}{}:
			default:
			}
		}
	}
}

func (p *Partition) code(c *codec.Coder) {
	c.Int64s(&p.start, &p.end, &p.cleaned)
	codec.Slice(c, &p.segments, func(s **segment, c *codec.Coder) {
		if !c.Reading() {
			(*s).code(c)
			return
		}
		var m segmentMeta
		m.code(c)
		*s = p.newSegment(m)
	})
	codec.Slice(c, &p.aborts, func(a *Abort, c *codec.Coder) { c.Int64s(&a.ProducerID, &a.First, &a.marker, &a.stable) })
	codec.Slice(c, &p.open, func(t *openTransaction, c *codec.Coder) { c.Int64s(&t.producerID, &t.first) })
	codec.Map(c, &p.producers, func(id *int64, state **producer) {
		if c.Int64s(id); c.Reading() {
			*state = new(producer)
		}
		(*state).code(c)
	})
	if c.Reading() {
		p.durable = p.offsets()
	}
}
