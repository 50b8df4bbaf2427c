package log

import (
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/broker/internal/refusal"
)

const producerLifetime = 24 * time.Hour

type trimEntry struct {
	Address
	start int64
}

func (e *trimEntry) code(c *codec.Coder) {
	e.Code(c)
	c.Int64s(&e.start)
}

// DeleteBefore moves the start up to offset, or to the end for -1, and returns it. It runs inside Update.
func (p *Partition) DeleteBefore(offset int64) (start int64, err error) {
	if offset == -1 {
		offset = p.end
	}
	switch s := p.settings.Load(); {
	case s.compact && !s.delete:
		return -1, refusal.New(kerr.PolicyViolation, "records of %s cannot be deleted, as its cleanup.policy is only compact", p)
	case offset < 0 || offset > p.end:
		return -1, kerr.OffsetOutOfRange
	case offset > p.start:
		p.log.trim(&trimEntry{p.Address, offset})
	}
	return p.start, nil
}

func (p *Partition) applyTrim(start int64) {
	p.mu.Lock()
	gone := sort.Search(len(p.segments), func(i int) bool { return p.segments[i].next > start })
	for _, s := range p.segments[:gone] {
		p.log.drop(s)
	}
	p.start, p.trimmed, p.segments = start, start, slices.Delete(p.segments, 0, gone)
	p.aborts = p.aborts[sort.Search(len(p.aborts), func(i int) bool { return p.aborts[i].marker >= start }):]
	p.mu.Unlock()
	p.publish()
}

// Expire applies retention to every partition, and frees what has gone unused since the last call.
func (l *Log) Expire() error {
	const partitionsPerUpdate = 1000
	l.ahead.expire()
	l.arena.Expire()
	for _, t := range l.Topics() {
		for partitions := range slices.Chunk(t.Partitions, partitionsPerUpdate) {
			l.store.Update(func() {
				now := l.now().UnixMilli()
				for _, p := range partitions {
					if !p.deleted && p.end > 0 {
						p.expire(t.settings, now)
					}
				}
			})
		}
	}
	return l.store.Commit(func() {
		const idleTailsBytes = 1 << 20
		appended := l.appendedBytes.Load()
		if appended == l.appendedAtExpire && l.tailBytes > idleTailsBytes {
			l.store.Checkpoint() // which writes them out
		}
		l.appendedAtExpire = appended
	})
}

func (p *Partition) expire(limits *settings, now int64) {
	if len(p.producers) > 0 && now-p.producersChecked > time.Minute.Milliseconds() {
		p.producersChecked = now
		maps.DeleteFunc(p.producers, func(id int64, state *producer) bool {
			return now-state.seen > producerLifetime.Milliseconds() && p.openIndex(id) < 0
		})
	}
	if start := p.retainedStart(limits, now); start > p.start {
		p.log.trim(&trimEntry{p.Address, start})
	}
	if s := p.active(); s != nil && (now-s.created > limits.segmentMillis || limits.compact && now-s.created > limits.maxLagMillis) {
		p.log.closeSegment(&p.Address)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.segments {
		if s.closed && !s.read {
			s.index = index{}
		}
		s.read = false
	}
}

// retainedStart returns the end of the last segment that retention gives up. It spares open transactions.
func (p *Partition) retainedStart(limits *settings, now int64) (start int64) {
	if !limits.delete {
		return 0
	}
	size, stable := sizeOf(p.segments), p.offsets().Stable
	for _, s := range p.segments {
		// Kafka goes by the records' times. The default must not delete a replay of old events as soon as it is written.
		newest := s.maxTime
		if newest < 0 || !limits.retentionSet {
			newest = max(newest, s.modified)
		}
		size -= s.size
		tooOld := limits.retentionMillis >= 0 && now-newest > limits.retentionMillis
		tooMuch := limits.retentionBytes >= 0 && size >= limits.retentionBytes
		if s.next > stable || !tooOld && !tooMuch {
			break
		}
		start = s.next
	}
	return start
}
