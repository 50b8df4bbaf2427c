// Package progress decides how far event time has come: in a source partition, across a repartition topic, and where
// several of those meet. It reads no clock and does no I/O.
package progress

import (
	"fmt"
	"strings"

	"github.com/millrace-io/millrace/streams/internal/flow"
)

// maxJump is the largest step, in milliseconds, that one record can make time take on its own word.
const maxJump = 3_600_000

// A Reading is the progress of something that feeds a step.
type Reading struct {
	Time int64
	// Idle means that it does not hold time back.
	Idle bool
}

// Silent is the reading of nothing at all: it leaves any other as it is in Meet.
var Silent = Reading{Time: flow.NoTime, Idle: true}

// Meet returns the progress of two feeds together: the least of those that are not idle, or if both are, the greatest,
// so that the order in which they went idle does not matter.
func (r Reading) Meet(other Reading) Reading {
	switch {
	case r.Idle && other.Idle:
		r.Time = max(r.Time, other.Time)
	case r.Idle:
		r = other
	case !other.Idle:
		r.Time = min(r.Time, other.Time)
	}
	return r
}

// A Partition is a source partition's progress: the largest time it has delivered, outliers aside.
type Partition struct {
	Time    int64
	pending int64 // a jump that awaits confirmation
}

// NewPartition returns the progress of a partition that has delivered nothing.
func NewPartition() Partition { return Partition{Time: flow.NoTime, pending: flow.NoTime} }

// Observe takes a record's time at wall time now, and reports whether progress moved.
func (p *Partition) Observe(t, now int64) bool {
	if t <= p.Time && p.pending == flow.NoTime || t > now+flow.MaxLead {
		return false
	}
	before := p.Time
	if t-p.Time > maxJump && p.pending != flow.NoTime {
		p.Time = min(t, p.pending)
	}
	if p.pending = flow.NoTime; t-p.Time > maxJump {
		p.pending = t
	} else {
		p.Time = max(p.Time, t)
	}
	return p.Time > before
}

// CaughtUp says that no record follows for now, which confirms a jump. It reports whether progress moved.
func (p *Partition) CaughtUp() bool {
	moved := p.pending != flow.NoTime
	p.Time, p.pending = max(p.Time, p.pending), flow.NoTime
	return moved
}

// metadataFormat is what is committed beside a source's offset. It starts with a format version.
const metadataFormat = "millrace1 time=%d pending=%d undecodable=%d topic=%x"

const idle, holding = " idle", " holding"

// Metadata is what a source partition remembers across restarts.
type Metadata struct {
	Partition
	Undecodable int // records in a row
	Topic       []byte
	Idle        bool // for tasks that go by the whole topic's time
	Holding     bool // records before the offset are waiting for their turn
}

func (m Metadata) String() string {
	text := fmt.Sprintf(metadataFormat, m.Time, m.pending, m.Undecodable, m.Topic)
	if m.Idle {
		text += idle
	}
	if m.Holding {
		text += holding
	}
	return text
}

// ParseMetadata reads what String wrote. Anything else, as after a tool has moved the offset, is a fresh start.
func ParseMetadata(text string) (m Metadata) {
	if _, err := fmt.Sscanf(text, metadataFormat, &m.Time, &m.pending, &m.Undecodable, &m.Topic); err != nil {
		return Metadata{Partition: NewPartition()}
	}
	m.Idle, m.Holding = strings.Contains(text, idle), strings.HasSuffix(text, holding)
	return m
}
