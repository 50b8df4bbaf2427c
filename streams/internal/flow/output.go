package flow

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/cpu"

	"github.com/millrace-io/millrace/internal/batch"
)

const (
	// Snappy compresses twice as fast as LZ4 in Go, and to about the same size.
	codec = batch.Snappy
	// batchBytes is large enough to spread a request's cost, and small enough to stay in the processor's cache.
	batchBytes = 512 << 10
	// An epoch's last records are left uncompressed below looseBytes, for Coalesce to join with other tasks'.
	looseBytes = 64 << 10
	// A topic with over widePartitions has as many tasks, which cannot each keep a place for every one between epochs.
	widePartitions = 100
	// recordOverhead bounds a record's framing.
	recordOverhead = 32
)

// ErrTooLarge means that a record is over its topic's size limit.
var ErrTooLarge = errors.New("too large")

// An Output turns what a task writes to one topic into record batches.
type Output struct {
	Topic      string
	Partitions int32

	c        *Context
	maxBytes int // of a batch's records
	parts    []*part
	used     []int32
}

type part struct {
	builder batch.Builder
	batches []batch.Batch
	_       cpu.CacheLinePad // or it could share a line with another task's, on another core
}

var (
	parts   = sync.Pool{New: func() any { return new(part) }}
	buffers = sync.Pool{New: func() any { return new([]byte) }}
)

// NewOutput returns the output to a topic that takes batches of up to maxBatchBytes.
func NewOutput(c *Context, topic string, partitions int32, maxBatchBytes int) *Output {
	return &Output{Topic: topic, Partitions: partitions, c: c, maxBytes: maxBatchBytes - batch.HeaderSize}
}

// Send adds a record. It keeps none of the slices.
func (o *Output) Send(partition int32, time int64, key, value []byte, headers batch.Headers) error {
	size := len(key) + len(value) + len(headers) + recordOverhead
	if size > o.maxBytes {
		return o.c.Oversized(o.Topic, key, value, fmt.Errorf("%w: a record of %d bytes is over the limit of %d of topic %s; make it smaller, or raise the topic's max.message.bytes",
			ErrTooLarge, size, o.maxBytes, o.Topic))
	}
	if o.parts == nil {
		o.parts = make([]*part, o.Partitions)
	}
	p := o.parts[partition]
	if p == nil {
		p = parts.Get().(*part)
		o.parts[partition], o.used = p, append(o.used, partition)
	}
	if n := p.builder.Len(); n > 0 && n+size > min(o.maxBytes, batchBytes) {
		o.c.Bytes += p.finish(codec) - n
	}
	o.c.Bytes -= p.builder.Len()
	p.builder.Add(time, key, value, headers)
	o.c.Bytes += p.builder.Len()
	return nil
}

func (p *part) finish(codec batch.Codec) int {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = p.builder.Finish((*buffer)[:0], codec)
	p.batches = append(p.batches, bytes.Clone(*buffer))
	return len(*buffer)
}

// Drain hands over each partition's batches, and empties the output.
func (o *Output) Drain(take func(partition int32, batches []batch.Batch)) {
	for _, partition := range o.used {
		p := o.parts[partition]
		if p.builder.Len() < looseBytes {
			p.finish(batch.None)
		} else {
			p.finish(codec)
		}
		take(partition, p.batches)
		p.batches, o.parts[partition] = nil, nil
		parts.Put(p)
	}
	if o.used = o.used[:0]; o.Partitions > widePartitions {
		o.parts, o.used = nil, nil
	}
}

// Coalesce joins and compresses runs of small batches: a partition takes one batch for each round trip.
func Coalesce(batches []batch.Batch, maxBatchBytes int) ([]batch.Batch, error) {
	p := parts.Get().(*part)
	defer func() { p.batches = nil; parts.Put(p) }()
	for _, b := range batches {
		loose := b.Codec() == batch.None && len(b) < looseBytes+batch.HeaderSize
		// Joined records can take more bytes for their distance in time and offset.
		grown := p.builder.Len() + len(b) + recordOverhead/2*int(b.Count())
		if p.builder.Len() > 0 && (!loose || grown > min(maxBatchBytes, batchBytes)) {
			p.finish(codec)
		}
		if !loose {
			p.batches = append(p.batches, b)
			continue
		}
		records, err := b.Records(nil, 0)
		if err != nil {
			return nil, err
		}
		for r := (batch.Record{}); records.Next(&r); {
			p.builder.Add(r.Time, r.Key, r.Value, r.Headers)
		}
	}
	if p.builder.Len() > 0 {
		p.finish(codec)
	}
	return p.batches, nil
}
