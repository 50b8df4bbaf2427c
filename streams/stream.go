package streams

import (
	"iter"
	"time"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

// A Stream is a sequence of records, each with a key and a value. Any number of steps can read one.
type Stream[K comparable, V any] struct {
	e      edge[K, V]
	source *operator.Source[K, V] // if it comes straight from a topic
}

// stateless adds a step that gives each record to the emit that wrap makes. Its output is not placed.
func stateless[K, K2 comparable, V, V2 any](from edge[K, V], kind string, wrap func(id int, out flow.Emit[K2, V2]) flow.Emit[K, V]) edge[K2, V2] {
	e := follow[K, V, V2](from, &plan.Node{Kind: kind}, func(b *flow.Builder) flow.Emit[K, V] { return wrap(b.ID, flow.Outlet[K2, V2](b, 0)) })
	return edge[K2, V2]{g: e.g, node: e.node, values: e.values}
}

// mapValues is stateless for a step that keeps keys.
func mapValues[K comparable, V, R any](from edge[K, V], kind string, wrap func(id int, out flow.Emit[K, R]) flow.Emit[K, V]) edge[K, R] {
	e := stateless(from, kind, wrap)
	e.place = from.place
	return e
}

// sift is stateless for a step that keeps keys and values.
func (s Stream[K, V]) sift(kind string, wrap func(id int, out flow.Emit[K, V]) flow.Emit[K, V]) Stream[K, V] {
	e := mapValues(s.e, kind, wrap)
	e.values = s.e.values
	return Stream[K, V]{e: e}
}

// EventTime takes each record's time from its value, in place of its Kafka timestamp. It comes straight after the
// topic's Stream. A record whose time is the zero time goes to the dead letters.
func (s Stream[K, V]) EventTime(of func(V) time.Time) Stream[K, V] {
	if s.source == nil {
		s.e.g.Mistake("EventTime must come straight after a topic's Stream, as it orders that topic's records; parse the value in the topic's serde (serde.New)")
		return s
	}
	s.source.EventTime = func(v V) (int64, bool) { return millis(of(v)), true }
	return s
}

// WithSerde names the serde for the stream's values in later repartition topics, join buffers and tables. The default
// is the topic's own while the values are unchanged, and [serde.For] after that.
func (s Stream[K, V]) WithSerde(values serde.Serde[V]) Stream[K, V] {
	s.e.values = values
	return s
}

// Filter keeps the records for which keep is true.
func (s Stream[K, V]) Filter(keep func(V) bool) Stream[K, V] {
	return s.sift("Filter", func(id int, out flow.Emit[K, V]) flow.Emit[K, V] {
		return func(c *flow.Context, key K, value V) error {
			if c.Enter(id); !keep(value) {
				return nil
			}
			return out(c, key, value)
		}
	})
}

// FilterKeyed is Filter with the key.
func (s Stream[K, V]) FilterKeyed(keep func(K, V) bool) Stream[K, V] {
	return s.sift("Filter", func(id int, out flow.Emit[K, V]) flow.Emit[K, V] {
		return func(c *flow.Context, key K, value V) error {
			if c.Enter(id); !keep(key, value) {
				return nil
			}
			return out(c, key, value)
		}
	})
}

// Peek shows each record to look. What look does is outside the transaction: after a fault it may see a record again.
func (s Stream[K, V]) Peek(look func(K, V)) Stream[K, V] {
	peeked := s.FilterKeyed(func(key K, value V) bool { look(key, value); return true })
	peeked.e.node.Kind = "Peek"
	return peeked
}

// Branch returns a stream for each test and one more. A record goes to the first whose test it passes, or to the last.
func (s Stream[K, V]) Branch(tests ...func(V) bool) []Stream[K, V] {
	e := follow[K, V, V](s.e, &plan.Node{Kind: "Branch"}, func(b *flow.Builder) flow.Emit[K, V] {
		id, outs := b.ID, make([]flow.Emit[K, V], len(tests)+1)
		for lane := range outs {
			outs[lane] = flow.Outlet[K, V](b, lane)
		}
		return func(c *flow.Context, key K, value V) error {
			c.Enter(id)
			lane := 0
			for lane < len(tests) && !tests[lane](value) {
				lane++
			}
			return outs[lane](c, key, value)
		}
	})
	branches := make([]Stream[K, V], len(tests)+1)
	for lane := range branches {
		e.lane, e.values = lane, s.e.values
		branches[lane].e = e
	}
	return branches
}

// Merge returns the records of all the streams. It is also how to read several topics as one.
func (s Stream[K, V]) Merge(others ...Stream[K, V]) Stream[K, V] {
	merged, inputs := s.e, []edge[K, V]{s.e}
	n := &plan.Node{Kind: "Merge", Inputs: []*plan.Node{s.e.node}}
	for _, other := range others {
		e := ours(s.e.g, other.e)
		inputs, n.Inputs = append(inputs, e), append(n.Inputs, e.node)
		if !merged.place.agrees(e.place) {
			merged.place = nil
		}
	}
	n.Build = func(b *flow.Builder) {
		out := flow.Outlet[K, V](b, 0)
		for _, input := range inputs {
			connect(b, input, out)
		}
	}
	merged.node, merged.lane, merged.adapt = s.e.g.Add(n), 0, nil
	return Stream[K, V]{e: merged}
}

// Repartition sends the records through an internal topic, placed by key. Steps with state do that themselves after a
// change of key. Call it to share one such topic among several steps, or to mend an input whose partition count or
// hash does not fit a join. With 0 partitions the topic gets as many as the join needs, or else as the input has.
func (s Stream[K, V]) Repartition(name string, partitions int32) Stream[K, V] {
	if partitions < 0 {
		s.e.g.Mistake("Repartition: partitions cannot be negative")
	}
	return Stream[K, V]{e: repartition(s.e, move[K, V]{name: name, to: rehash(s.e.place), partitions: partitions, carries: []stored{storedAs(s.e.values)}})}
}

// rehash keeps a placement's serde, so that the keys land where Java would put them.
func rehash[K comparable](p *placement[K]) *placement[K] {
	if p == nil {
		return nil
	}
	return &placement[K]{keys: p.keys}
}

// To writes the records to a topic, with their event time as the timestamp and with their headers.
func (s Stream[K, V]) To(topic Topic[K, V]) { write(s.e, topic, topic.values, false) }

// ToChosen writes each record to the topic that choose names, encoded and placed as for like.
// A topic that is missing is created.
func (s Stream[K, V]) ToChosen(like Topic[K, V], choose func(K, V) string) {
	sink := operator.Sink[K, V]{Keys: like.place.keys, Values: like.values, Partition: byKey[K, V](like.place.partition)}
	follow[K, V, V](s.e, &plan.Node{Kind: "ToChosen"}, func(b *flow.Builder) flow.Emit[K, V] { return sink.BuildChosen(b, choose) })
}

// Map replaces each value.
func Map[K comparable, V, R any](s Stream[K, V], f func(V) R) Stream[K, R] {
	return Stream[K, R]{e: mapValues(s.e, "Map", func(id int, out flow.Emit[K, R]) flow.Emit[K, V] {
		return func(c *flow.Context, key K, value V) error {
			c.Enter(id)
			return out(c, key, f(value))
		}
	})}
}

// MapKeyed is Map with the key.
func MapKeyed[K comparable, V, R any](s Stream[K, V], f func(K, V) R) Stream[K, R] {
	return Stream[K, R]{e: mapValues(s.e, "Map", func(id int, out flow.Emit[K, R]) flow.Emit[K, V] {
		return func(c *flow.Context, key K, value V) error {
			c.Enter(id)
			return out(c, key, f(key, value))
		}
	})}
}

// FilterMap is Map for a function that returns nil to drop a record, such as one that picks a part of a union.
func FilterMap[K comparable, V, R any](s Stream[K, V], f func(V) *R) Stream[K, R] {
	return Stream[K, R]{e: mapValues(s.e, "FilterMap", func(id int, out flow.Emit[K, R]) flow.Emit[K, V] {
		unshare := typeinfo.Unshare[R]() // f may point to something that it keeps
		return func(c *flow.Context, key K, value V) error {
			c.Enter(id)
			if result := f(value); result != nil {
				return out(c, key, unshare.Of(*result))
			}
			return nil
		}
	})}
}

// TryMap is Map for a function that can fail. An error stops the pipeline, unless it comes from [Reject] or [Retry].
func TryMap[K comparable, V, R any](s Stream[K, V], f func(V) (R, error)) Stream[K, R] {
	return Stream[K, R]{e: mapValues(s.e, "TryMap", func(id int, out flow.Emit[K, R]) flow.Emit[K, V] {
		unshare := typeinfo.Unshare[V]() // each attempt starts from the same value
		return func(c *flow.Context, key K, value V) error {
			c.Enter(id)
			for attempt := 1; ; attempt++ {
				switch result, err := f(unshare.Of(value)); {
				case err == nil:
					return out(c, key, result)
				case flow.IsRejected(err):
					return flow.GiveUp(c, key, value, err)
				case !flow.IsRetriable(err):
					return err
				default:
					if err := c.Retry(attempt, err); err != nil {
						return err
					}
				}
			}
		}
	})}
}

// Reject marks an error as the record's fault: the record goes to the dead letters, and what earlier steps did with it
// stands. It returns nil for nil.
func Reject(err error) error {
	if err == nil {
		return nil
	}
	return flow.Rejected{Err: err}
}

// Retry marks an error as passing: the call is made again, with back-off, for as long as it takes. It returns nil for nil.
func Retry(err error) error {
	if err == nil {
		return nil
	}
	return flow.Retriable{Err: err}
}

// FlatMap replaces each value with any number of values.
func FlatMap[K comparable, V, R any](s Stream[K, V], f func(V) []R) Stream[K, R] {
	return Stream[K, R]{e: mapValues(s.e, "FlatMap", func(id int, out flow.Emit[K, R]) flow.Emit[K, V] {
		unshare := typeinfo.Unshare[R]() // the results may share parts
		return func(c *flow.Context, key K, value V) error {
			c.Enter(id)
			meta := c.Meta
			for _, result := range f(value) {
				c.Meta = meta
				if err := out(c, key, unshare.Of(result)); err != nil {
					return err
				}
			}
			return nil
		}
	})}
}

// FlatMapSeq is FlatMap for a function that returns an iterator, such as strings.FieldsSeq.
func FlatMapSeq[K comparable, V, R any](s Stream[K, V], f func(V) iter.Seq[R]) Stream[K, R] {
	return Stream[K, R]{e: mapValues(s.e, "FlatMap", func(id int, out flow.Emit[K, R]) flow.Emit[K, V] {
		var current struct { // so that one yield serves every record
			c    *flow.Context
			key  K
			meta flow.Meta
			err  error
		}
		unshare := typeinfo.Unshare[R]()
		yield := func(result R) bool {
			current.c.Meta = current.meta
			if current.err = out(current.c, current.key, unshare.Of(result)); current.err == nil {
				current.c.Step = id
			}
			return current.err == nil
		}
		return func(c *flow.Context, key K, value V) error {
			c.Enter(id)
			current.c, current.key, current.meta, current.err = c, key, c.Meta, nil
			f(value)(yield)
			return current.err
		}
	})}
}

// KeyBy gives each record a new key. The next step with state moves the records to their keys' partitions, through a
// topic named after that step.
func KeyBy[K, K2 comparable, V any](s Stream[K, V], keyOf func(V) K2) Stream[K2, V] {
	keysOf[K2](s.e.g)
	e := stateless(s.e, "KeyBy", func(id int, out flow.Emit[K2, V]) flow.Emit[K, V] {
		return func(c *flow.Context, _ K, value V) error {
			c.Enter(id)
			c.NullKey = false
			return out(c, keyOf(value), value)
		}
	})
	e.values = s.e.values
	return Stream[K2, V]{e: e}
}

// Rekey replaces each record's key and value.
func Rekey[K, K2 comparable, V, V2 any](s Stream[K, V], f func(K, V) (K2, V2)) Stream[K2, V2] {
	return RekeyWindow(s, func(key K, _ Window, value V) (K2, V2) { return f(key, value) })
}
