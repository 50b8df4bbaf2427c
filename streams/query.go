package streams

import (
	"context"
	"iter"
	"time"

	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/runner"
)

// ErrUnavailable is wrapped by the error of a query whose state was moving, restoring or out of reach for all the time
// it could wait: until its context ended, or for one and a half session timeouts.
var ErrUnavailable = runner.ErrUnavailable

// Peers says how the copies of an application reach each other's state.
type Peers = runner.Peers

// SetPeers tells other copies where this one's [Pipeline.QueryHandler] is. Call it before Run. app.Main does.
func (p *Pipeline) SetPeers(peers Peers) { p.runner.SetPeers(peers) }

// An Entry is a key's committed value.
type Entry[K comparable, V any] struct {
	Key   K `json:"key"`
	Value V `json:"value"`
	// Time is the event time of its last change.
	Time time.Time `json:"time,omitzero"`
}

// A WindowEntry is the committed aggregate of a window that is still open.
type WindowEntry[A any] struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	Value A         `json:"value"`
}

// A View reads the committed state of a running pipeline, from whichever copy owns a key. Any goroutine may use it.
type View[K comparable, V any] struct{ reader reader }

// A WindowView is a [View] of open windows.
type WindowView[K comparable, A any] struct{ reader reader }

func readerOf(p *Pipeline, n *plan.Node) reader {
	r := reader{runner: p.runner}
	if n != nil && n.Store != nil {
		r.queryable, _ = n.Store.Reader.(*queryable)
	}
	return r
}

// View returns a view of the table in a pipeline of its topology. The table needs a store of its own.
func (t Table[K, V]) View(p *Pipeline) View[K, V] { return View[K, V]{readerOf(p, t.e.node)} }

// View returns a view of the table in a pipeline of its topology.
func (t GlobalTable[K, V]) View(p *Pipeline) View[K, V] { return View[K, V]{readerOf(p, t.node)} }

// View returns a view of the processor's state in a pipeline of its topology.
func (s Processed[K, S, R]) View(p *Pipeline) View[K, S] { return View[K, S]{readerOf(p, s.e.node)} }

// View returns a view of the open windows in a pipeline of their topology.
func (w Windows[K, A]) View(p *Pipeline) WindowView[K, A] {
	return WindowView[K, A]{readerOf(p, w.e.node)}
}

// Get returns a key's value, and whether it has one.
func (v View[K, V]) Get(ctx context.Context, key K) (value V, ok bool, err error) {
	e, ok, err := v.reader.get(ctx, key)
	value, _ = e.Value.(V)
	return value, ok, err
}

// Prefix yields, in order and from all partitions, the keys that start with prefix. The zero key matches all. A struct
// matches by its fields up to the last that is not zero. An error ends the sequence.
//
// It reads in pages, so it is not a snapshot: each value is a committed one, and each key comes once.
func (v View[K, V]) Prefix(ctx context.Context, prefix K) iter.Seq2[Entry[K, V], error] {
	return func(yield func(Entry[K, V], error) bool) {
		err := v.reader.scan(ctx, prefix, nil, pageRows, func(e Entry[any, any]) bool {
			value, _ := e.Value.(V)
			return yield(Entry[K, V]{e.Key.(K), value, e.Time}, nil)
		})
		if err != nil {
			yield(Entry[K, V]{}, err)
		}
	}
}

// Range returns, in order, a key's open windows that overlap the span from one time to another, both included.
// A zero time leaves that end open. A window that has closed is no longer stored.
func (w WindowView[K, A]) Range(ctx context.Context, key K, from, to time.Time) (windows []WindowEntry[A], err error) {
	found, err := w.reader.windows(ctx, key, from, to)
	for _, e := range found {
		value, _ := e.Value.(A)
		windows = append(windows, WindowEntry[A]{e.Start, e.End, value})
	}
	return windows, err
}
