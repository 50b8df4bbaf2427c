package streams

import (
	"golang.org/x/sys/cpu"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// Go compiles every method of a generic type for each of its instantiations, with all that the method calls. A method
// of Stream that reached the stores would compile them for every value type in a program, which takes seconds each.
// So steps that store values are functions, and the two Count methods see each value only as an any that points to it.

// Count counts each key's records.
func (s Stream[K, V]) Count(name string) Table[K, int64] {
	return aggregate(erase(s.e), "Count", name, Count[any]().fold, serde.Int64())
}

// Count counts each window's records.
func (w WindowedStream[K, V]) Count(name string) Windows[K, int64] {
	erased := WindowedStream[K, any]{e: erase(w.e), spec: w.spec, late: &lateLane[K, any]{}}
	counts := aggregateWindows(erased, "Count", name, Count[any]().fold, serde.Int64())
	late := erased.late.e
	w.late.e = edge[K, V]{g: late.g, node: late.node, lane: late.lane, values: w.e.values, place: late.place, adapt: func(emit any) any {
		typed := emit.(flow.Emit[K, V])
		return flow.Emit[K, any](func(c *flow.Context, key K, value any) error { return typed(c, key, *value.(*V)) })
	}}
	return counts
}

// erase returns the same records with a *V for each value, which is good until the next record.
func erase[K comparable, V any](e edge[K, V]) edge[K, any] {
	values := erasedSerde{storedAs(e.values), func(site serde.Site) serde.Codec[any] { return &erasedCodec[V]{typed: e.values.Codec(site)} }}
	return edge[K, any]{g: e.g, node: e.node, lane: e.lane, values: values, place: e.place, adapt: func(emit any) any {
		erased, held := emit.(flow.Emit[K, any]), &new(struct {
			v V
			_ cpu.CacheLinePad
		}).v
		emit = flow.Emit[K, V](func(c *flow.Context, key K, value V) error {
			*held = value
			return erased(c, key, held)
		})
		if e.adapt != nil {
			return e.adapt(emit)
		}
		return emit
	}}
}

type erasedSerde struct {
	stored stored
	codec  func(serde.Site) serde.Codec[any]
}

func (s erasedSerde) Codec(site serde.Site) serde.Codec[any] { return s.codec(site) }

type erasedCodec[V any] struct {
	typed serde.Codec[V]
	held  V
}

func (c *erasedCodec[V]) Append(dst []byte, value any) ([]byte, error) {
	return c.typed.Append(dst, *value.(*V))
}

func (c *erasedCodec[V]) Decode(data []byte) (_ any, err error) {
	c.held, err = c.typed.Decode(data)
	return &c.held, err
}
