package log

import (
	"context"
	"time"
)

const (
	// While producers write faster than this, and little is waiting to be compacted, the cleaner leaves them the CPU:
	// it rests restRatio times as long as it works.
	busyBytesPerSecond = 8 << 20
	urgentBytes        = 1 << 30
	restRatio          = 15
	workSlice          = 5 * time.Millisecond

	cleanRetryDelay = time.Minute
)

// A Cleaner compacts topics. One goroutine uses it.
type Cleaner struct {
	// KeySlots bounds the key map. It is a power of two.
	KeySlots int

	log     *Log
	failed  map[Address]time.Time
	version int64 // of the last segment made: no two get one name

	urgent, busy  bool
	workingSince  time.Time
	measured      time.Time
	measuredBytes int64
}

func (l *Log) NewCleaner() *Cleaner {
	return &Cleaner{KeySlots: maxKeySlots, log: l, failed: map[Address]time.Time{}, measured: time.Now()}
}

// Clean compacts, once, each partition that is due.
func (c *Cleaner) Clean(ctx context.Context) {
	for address, at := range c.failed {
		if c.log.now().Sub(at) > cleanRetryDelay {
			delete(c.failed, address)
		}
	}
	due, _ := c.survey()
	for _, p := range due {
		c.measure()
		if err := c.compact(ctx, p); ctx.Err() != nil {
			return
		} else if err != nil {
			c.failed[p.Address] = c.log.now()
			c.log.logger.Error("cannot compact; trying again in a minute", "partition", p.String(), "error", err)
		}
	}
}

// survey returns the partitions that are due, and how much of them has never been compacted.
func (c *Cleaner) survey() (due []*Partition, dirtyBytes int64) {
	now := c.log.now().UnixMilli()
	for _, t := range c.log.Topics() {
		if !t.settings.compact {
			continue
		}
		for _, p := range t.Partitions {
			p.mu.Lock()
			segments, dirty := p.cleanable(t.settings, now)
			p.mu.Unlock()
			if len(segments) > 0 && c.failed[p.Address].IsZero() {
				due, dirtyBytes = append(due, p), dirtyBytes+dirty
			}
		}
	}
	return due, dirtyBytes
}

// cleanable returns the segments to compact, if it is time, and the size of those that never were. It is called under mu.
func (p *Partition) cleanable(limits *settings, now int64) (segments []*segment, dirtyBytes int64) {
	overdue := false
	for i, s := range p.segments {
		dirty := s.next > p.cleaned
		if !s.closed || s.next > p.durable.Stable || dirty && limits.minLagMillis > 0 && now-s.maxTime < limits.minLagMillis {
			break
		}
		if segments = p.segments[:i+1]; dirty {
			dirtyBytes += s.size
		}
		overdue = overdue || dirty && now-s.created > limits.maxLagMillis || s.expires != 0 && s.expires <= now
	}
	if limits.compact && (overdue || dirtyBytes > 0 && float64(dirtyBytes) >= limits.dirtyRatio*float64(sizeOf(segments))) {
		return segments, dirtyBytes
	}
	return nil, 0
}

// measure looks, at most once a second, at how busy the producers are and how far behind the cleaner is.
func (c *Cleaner) measure() {
	elapsed, appended := time.Since(c.measured), c.log.appendedBytes.Load()
	if elapsed < time.Second {
		return
	}
	_, dirtyBytes := c.survey()
	free, _, _ := c.log.files.dir.Space() // if unknown, it is urgent
	c.urgent = dirtyBytes > min(urgentBytes, free/8)
	c.busy = float64(appended-c.measuredBytes) > busyBytesPerSecond*elapsed.Seconds()
	c.measured, c.measuredBytes = time.Now(), appended
}

// pace is called between batches.
func (c *Cleaner) pace(ctx context.Context) error {
	if time.Since(c.workingSince) < workSlice {
		return ctx.Err()
	}
	if c.measure(); c.busy && !c.urgent {
		select {
		case <-time.After(restRatio * workSlice):
		case <-ctx.Done():
		}
	}
	c.workingSince = time.Now()
	return ctx.Err()
}
