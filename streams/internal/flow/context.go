// Package flow is what steps are made of: they call each other through [Emit], share a [Context], and are wired
// together for each task by a [Builder].
package flow

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/internal/batch"
)

// Times are Unix milliseconds. NoTime is before all of them, and leaves room to subtract from.
const (
	NoTime = math.MinInt64 / 2
	Never  = math.MaxInt64
	// MaxLead is how far a record may be ahead of the wall clock and still move time.
	MaxLead = int64(5 * time.Minute / time.Millisecond)
)

// Emit hands a record to the next step. The receiver may change c.Meta, and owns the value.
// Strings in the key and the value may lie in a fetched batch: a step that keeps them detaches them.
type Emit[K, V any] func(c *Context, key K, value V) error

// A Change is a table's new value for a key, or its delete.
type Change[V any] struct {
	Value   V
	Deleted bool
}

// A Step has work besides its records.
type Step interface {
	// Advance does what is due by the step's clock or the wall clock, until c.Yield says to pause.
	Advance(c *Context) error
	// Flush emits what the step holds back until the end of an epoch. Upstream steps are flushed first.
	Flush(c *Context) error
	// Passes returns the time that downstream steps may assume when the step's own is t.
	Passes(t int64) int64
}

// A Recurring step may have work that is due past its clock's horizon.
type Recurring interface {
	// NextDue returns the time of its next work, or Never.
	NextDue() (int64, error)
}

// A Clock is a step's event time. The task moves it and stores it.
type Clock struct {
	Time int64
	// Horizon is a time by which all that the step holds is due. A drain that closes windows goes there.
	Horizon int64
}

// Cover says that the current record makes something due at a time.
func (k *Clock) Cover(c *Context, due int64) {
	if due > k.Horizon && c.Time <= c.Now+MaxLead {
		k.Horizon = due
	}
}

// A Window is a span of event time.
type Window struct{ Start, End int64 }

// Meta is what rides with a record besides its key and value.
type Meta struct {
	Time     int64
	Window   Window
	Headers  batch.Headers
	Windowed bool
	NullKey  bool
	Partial  bool // the value stands for several records, combined
}

// An Origin is the input record that is being processed.
type Origin struct {
	Topic     string
	Partition int32
	batch.Record
	// Derived means that the key and value are a step's, as the record is no longer at hand.
	Derived bool
}

// A Host is the task, as its steps see it.
type Host interface {
	// DeadLetter gives up on a record.
	DeadLetter(origin *Origin, cause error) error
	// Output returns the writer of a topic.
	Output(topic string) (*Output, error)
	// Retry waits before another attempt at something that failed.
	Retry(attempt int, cause error) error
	// Skips reports whether an operator has asked to get past a record.
	Skips(origin *Origin) bool
	// Oversized takes a record that its topic does not. It returns nil if the record may be left out.
	Oversized(topic string, key, value []byte, cause error) error
	// Notify makes the task run soon. Any goroutine may call it.
	Notify()
}

// A Context is a task's state of the moment. It is for the task's goroutine.
type Context struct {
	Meta
	Host
	// Ctx ends when the task stops.
	Ctx context.Context
	// Origin is nil when time or the end of an epoch caused the work.
	Origin *Origin
	// Call is the idempotency key of the outside call whose result caused the work, or nil.
	Call []byte
	// Subject names the key of work without an origin, for errors. It may be nil.
	Subject   fmt.Stringer
	Partition int32
	// Now is the wall clock.
	Now int64

	// Step is the step that ran last, which errors are blamed on, and Entered counts each step's records.
	Step    int
	Entered []int64

	// Bytes is the epoch's output so far, MaxBytes its bound, and Work how much more the task may do before it pauses.
	Bytes, MaxBytes, Work int
	// Interrupted makes the task pause. Any goroutine may set it.
	Interrupted atomic.Bool
	// Unfinished means that a step paused with work due, so no record may be processed yet.
	Unfinished bool

	// Blocked counts the steps that can take no more records, and Calls the records that wait for outside calls.
	Blocked, Calls int
	// WakeAt is the wall time at which a step next has work. Steps lower it in Advance.
	WakeAt int64
}

// Enter says that a step takes a record.
func (c *Context) Enter(step int) {
	c.Step = step
	c.Entered[step]++
}

// Spend counts a unit of work, and reports whether the task should pause instead.
func (c *Context) Spend() bool {
	c.Work--
	return c.Work < 0 || c.Bytes >= c.MaxBytes || c.Interrupted.Load()
}

// Yield is Spend for a step with work due. After true, Advance is called again before any record.
func (c *Context) Yield() bool {
	c.Unfinished = c.Unfinished || c.Spend()
	return c.Unfinished
}

// Header implements serde.Headers.
func (c *Context) Header(name string) []byte { return c.Headers.Get(name) }

// SetHeader implements serde.Headers.
func (c *Context) SetHeader(name string, value []byte) {
	c.Headers = c.Headers.Without(name).Add(name, value)
}
