package streams

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
)

// A Processor is user code with state of type S and timers for each key. It takes values of type V and emits results
// of type R. One processor serves all partitions at once, so it keeps nothing in itself.
//
// An error stops the pipeline. [Reject] and [Retry] do not apply, as the state may be half changed: put what can fail
// in a [TryMap] before.
type Processor[K comparable, V, S, R any] interface {
	OnRecord(k *Keyed[K, S, R], value V) error
	OnTimer(k *Keyed[K, S, R], timer Timer) error
}

// A Timer has fired.
type Timer struct {
	Name string
	At   time.Time
	Wall bool // it went by the wall clock, not by event time
}

// Keyed is a processor's access to one key, during one call. State, timers and results commit together.
type Keyed[K comparable, S, R any] struct {
	p *operator.Process[K, S, R]
}

// Key returns the key.
func (k *Keyed[K, S, R]) Key() K { return k.p.Key }

// State returns the key's state, to read and to change in place. It starts as S's zero value.
func (k *Keyed[K, S, R]) State() *S { return k.p.State() }

// ClearState deletes the key's state, and leaves its timers. A pointer from State must not be used afterwards.
func (k *Keyed[K, S, R]) ClearState() { k.p.ClearState() }

// Emit passes on a result, with the key and with the time of the record or timer.
func (k *Keyed[K, S, R]) Emit(result R) { k.p.Emit(result) }

// Time returns the event time of the record or timer.
func (k *Keyed[K, S, R]) Time() time.Time { return k.Metadata().Time() }

// Metadata returns what rides with the record, and with the results.
func (k *Keyed[K, S, R]) Metadata() Metadata { return Metadata{k.p.Meta(), k.p.Context.Origin} }

// Now returns the wall clock, which a test controls.
func (k *Keyed[K, S, R]) Now() time.Time { return timeAt(k.p.Context.Now) }

// SetTimer makes OnTimer fire once event time reaches at, before the record that takes it there.
// It replaces the key's event-time timer of that name.
func (k *Keyed[K, S, R]) SetTimer(name string, at time.Time) {
	k.p.SetTimer(operator.Timer{Name: name, At: at.UnixMilli()}, false)
}

// SetWallTimer is SetTimer by the wall clock. A timer that came due while the program was stopped fires when it starts.
func (k *Keyed[K, S, R]) SetWallTimer(name string, at time.Time) {
	k.p.SetTimer(operator.Timer{Name: name, At: at.UnixMilli()}, true)
}

// CancelTimer removes the key's timers of that name, on both clocks.
func (k *Keyed[K, S, R]) CancelTimer(name string) { k.p.CancelTimer(name) }

// Processed is the stream of a processor's results.
type Processed[K comparable, S, R any] struct {
	Stream[K, R]
	storage *operator.Storage[K, S]
}

// Process runs a processor on each record.
func Process[K comparable, V, S, R any](s Stream[K, V], name string, processor Processor[K, V, S, R]) Processed[K, S, R] {
	storage := newStorage[K](s.e.g, serde.For[S]())
	n := stateful[K]("Process", name, "", storedAs(operator.Deferred(&storage.Values)))
	n.Timed, n.Defers, n.Ordered, n.Serial = true, true, true, true
	e := follow[K, V, R](placed(s.e, name, nil), n, func(b *flow.Builder) flow.Emit[K, V] {
		k := &Keyed[K, S, R]{}
		k.p = operator.NewProcess[K, S, R](b, *storage, func(t operator.Timer, wall bool) error {
			return unmarked(processor.OnTimer(k, Timer{t.Name, timeAt(t.At), wall}))
		})
		return operator.Feed(k.p, func(value V) error { return unmarked(processor.OnRecord(k, value)) })
	})
	allowQueries(n, storage, e.place)
	return Processed[K, S, R]{Stream[K, R]{e: e}, storage}
}

var errMarked = errors.New("a step that changes state cannot Reject or Retry; do what can fail in a TryMap before it")

func unmarked(err error) error {
	if err != nil && (flow.IsRejected(err) || flow.IsRetriable(err)) {
		return fmt.Errorf("%w (%w)", err, errMarked)
	}
	return err
}

// WithStateSerde names the serde for the state. The default is [serde.For].
func (p Processed[K, S, R]) WithStateSerde(states serde.Serde[S]) Processed[K, S, R] {
	p.storage.Values = states
	return p
}

// TTL deletes a key's state once event time is ttl past the last call that used it.
func (p Processed[K, S, R]) TTL(ttl time.Duration) Processed[K, S, R] {
	setTTL(p.e.g, p.e.node, &p.storage.TTL, ttl)
	return p
}

// CloseWhenIdle is [WindowSpec.CloseWhenIdle] for the event-time timers that records have set.
func (p Processed[K, S, R]) CloseWhenIdle(d time.Duration) Processed[K, S, R] {
	p.e.node.CloseWhenIdle = d
	return p
}
