package streams

import (
	"errors"
	"fmt"
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
	"github.com/millrace-io/millrace/streams/internal/window"
)

// A Window is a span of event time, in UTC. Tumbling and hopping windows leave out End; the others include it.
type Window struct{ Start, End time.Time }

func windowOf(m *flow.Meta) Window {
	if !m.Windowed {
		return Window{}
	}
	return Window{timeAt(m.Window.Start), timeAt(m.Window.End)}
}

// A Shape is a kind and size of window. It needs a grace period to become a [WindowSpec].
type Shape struct {
	kind      window.Kind
	size, hop time.Duration
}

// Tumbling windows follow each other without overlap, aligned to the Unix epoch.
func Tumbling(size time.Duration) Shape { return Shape{window.Fixed, size, size} }

// Hopping windows start at every multiple of hop since the Unix epoch, and so overlap.
func Hopping(size, hop time.Duration) Shape { return Shape{window.Fixed, size, hop} }

// Sliding windows are one for each distinct set of a key's records that lie within size of each other: each record
// makes the window that ends at it and, if that holds anything, the one that starts a millisecond after it.
func Sliding(size time.Duration) Shape { return Shape{window.Sliding, size, size} }

// Session windows join a key's records that are at most gap apart, and run from the first to the last.
func Session(gap time.Duration) Shape { return Shape{window.Session, gap, gap} }

// Grace sets how far out of order records may come. A window closes once event time is that far past it, and a record
// with no open window is late: it goes to the dead letters, or to [WindowedStream.Late].
func (s Shape) Grace(grace time.Duration) WindowSpec { return WindowSpec{shape: s, grace: grace} }

// A WindowSpec is a [Shape] with a grace period.
type WindowSpec struct {
	shape                Shape
	grace, closeWhenIdle time.Duration
}

// CloseWhenIdle lets windows close without later records: once all input is caught up and has been silent for d, time
// follows the wall clock, d behind it. Without it, final results wait for event time to pass.
func (w WindowSpec) CloseWhenIdle(d time.Duration) WindowSpec {
	w.closeWhenIdle = d
	return w
}

// maxOverlap bounds how many hopping windows one record is in.
const maxOverlap = 100_000

func (w WindowSpec) check() error {
	switch s := w.shape; {
	case s.size < time.Millisecond || s.hop < time.Millisecond:
		return errors.New("a window's size, hop and gap must be at least a millisecond; a bare number is nanoseconds, so multiply by time.Second")
	case s.size%time.Millisecond != 0 || s.hop%time.Millisecond != 0:
		return errors.New("a window's size, hop and gap must be whole milliseconds")
	case s.hop > s.size:
		return fmt.Errorf("a hop of %v is longer than the size of %v, so records between windows would be lost; Hopping takes the size first", s.hop, s.size)
	case s.size/s.hop > maxOverlap:
		return fmt.Errorf("each record would be in %d windows, and the limit is %d; use a longer hop, or Sliding", s.size/s.hop, maxOverlap)
	case w.grace < 0 || w.closeWhenIdle < 0:
		return errors.New("a window's Grace and CloseWhenIdle cannot be negative")
	}
	return nil
}

// A WindowedStream is a stream with a [WindowSpec], ready to be aggregated.
type WindowedStream[K comparable, V any] struct {
	e    edge[K, V]
	spec WindowSpec
	late *lateLane[K, V]
}

// lateLane is where the last aggregate of a windowed stream puts late records.
type lateLane[K comparable, V any] struct{ e edge[K, V] }

// Window groups each key's records by event time.
func (s Stream[K, V]) Window(spec WindowSpec) WindowedStream[K, V] {
	if err := spec.check(); err != nil {
		s.e.g.Mistake("Window: %w", err)
	}
	return WindowedStream[K, V]{s.e, spec, &lateLane[K, V]{}}
}

// AggregateWindows keeps an aggregate of each window's values.
func AggregateWindows[K comparable, V, A any](w WindowedStream[K, V], name string, a Aggregator[V, A]) Windows[K, A] {
	return aggregateWindows(w, "Aggregate", name, a.folding(), serdeOf[A](w.e.values))
}

func aggregateWindows[K comparable, V, A any](w WindowedStream[K, V], kind, name string, fold operator.Fold[V, A], values serde.Serde[A]) Windows[K, A] {
	shape := w.spec.shape
	spec := window.Spec{Kind: shape.kind, Size: shape.size.Milliseconds(), Hop: shape.hop.Milliseconds(), Grace: w.spec.grace.Milliseconds()}
	if spec.Kind != window.Fixed && fold.Merge == nil {
		w.e.g.Mistake("%s %q: sliding and session windows merge aggregates; say how with the aggregator's Merging, and give From nothing that adds up", kind, name)
	}
	settings := fmt.Sprintf("%v of %v", spec.Kind, shape.size)
	if shape.hop != shape.size {
		settings = fmt.Sprintf("hopping windows of %v every %v, with Merging: %t", shape.size, shape.hop, fold.Commutes)
	}
	s := newStorage[K](w.e.g, values)
	n := stateful[K]("Window"+kind, name, settings, storedAs(operator.Deferred(&s.Values)))
	n.Timed, n.Ordered, n.Serial, n.Relays, n.CloseWhenIdle = true, true, !fold.Commutes, true, w.spec.closeWhenIdle
	e := gather[K, V, A, A](w.e, n, s, fold, spec, func(b *flow.Builder) (flow.Emit[K, V], flow.Emit[K, A]) {
		return operator.Windowed(b, *s, spec, fold)
	})
	e.values = operator.Deferred(&s.Values)
	w.late.e = edge[K, V]{g: e.g, node: n, lane: operator.LateLane, values: w.e.values, place: e.place}
	allowQueries(n, s, e.place).open = openWindows(spec, fold.Commutes, fold.Merge)
	return Windows[K, A]{e, s}
}

// Late returns the records that came too late for the aggregate last made from w. They then are not dead-lettered.
func (w WindowedStream[K, V]) Late() Stream[K, V] {
	if w.late.e.node == nil {
		w.e.g.Mistake("Late must come after the windowed stream's Count or AggregateWindows")
		return Stream[K, V]{e: w.e}
	}
	w.late.e.node.Exact = true // combined records could not be handed over
	return Stream[K, V]{e: w.late.e}
}

// Windows are the aggregates of each key's windows. In the streams made of them the window rides with the record:
// [MapWindow], [RekeyWindow] and [Metadata.Window] show it.
type Windows[K comparable, A any] struct {
	e       edge[K, A]
	storage *operator.Storage[K, A]
}

// WithSerde names the serde for the aggregates. The default is [serde.For].
func (w Windows[K, A]) WithSerde(values serde.Serde[A]) Windows[K, A] {
	w.storage.Values = values
	return w
}

// Final returns each window's result once, when it closes. Its time is the window's last instant.
func (w Windows[K, A]) Final() Stream[K, A] {
	w.e.node.Defers = true
	return Stream[K, A]{e: w.e}
}

func (w Windows[K, A]) changes() edge[K, flow.Change[A]] {
	return edge[K, flow.Change[A]]{g: w.e.g, node: w.e.node, lane: operator.UpdateLane, place: w.e.place}
}

// Latest returns each window's latest value in an epoch.
func (w Windows[K, A]) Latest() Stream[K, A] { return valuesOf(w.changes(), "Latest", w.e.values) }

// Changes returns every value that each window takes. A session that grows gets new bounds; [ChangesAndDeletes] also
// shows the deletes of its old ones.
func (w Windows[K, A]) Changes() Stream[K, A] {
	w.e.node.Every = true
	return valuesOf(w.changes(), "Changes", w.e.values)
}

// MapWindow is Map with the key and the window of a windowed result.
func MapWindow[K comparable, V, R any](s Stream[K, V], f func(K, Window, V) R) Stream[K, R] {
	return MapRecord(s, func(r Record[K, V]) R { return f(r.Key, r.Window(), r.Value) })
}

// RekeyWindow is Rekey with the window of a windowed result.
func RekeyWindow[K, K2 comparable, V, V2 any](s Stream[K, V], f func(K, Window, V) (K2, V2)) Stream[K2, V2] {
	keysOf[K2](s.e.g)
	return Stream[K2, V2]{e: stateless(s.e, "Rekey", func(id int, out flow.Emit[K2, V2]) flow.Emit[K, V] {
		return func(c *flow.Context, key K, value V) error {
			c.Enter(id)
			newKey, newValue := f(key, windowOf(&c.Meta), value)
			c.NullKey = false
			return out(c, newKey, newValue)
		}
	})}
}
