package streams

import (
	"bytes"
	"iter"
	"time"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A Record is a value with all that rides along. It is good only during the call that it is given to.
type Record[K comparable, V any] struct {
	Key   K
	Value V
	Metadata
}

// Metadata is what a record carries besides its key and value.
type Metadata struct {
	meta   *flow.Meta
	origin *flow.Origin
}

// Time returns the record's event time.
func (m Metadata) Time() time.Time { return timeAt(m.meta.Time) }

// HasKey is false for a record whose key is null. Its Key is then the zero value.
func (m Metadata) HasKey() bool { return !m.meta.NullKey }

// Window returns the window of a windowed result, or the zero Window.
func (m Metadata) Window() Window { return windowOf(m.meta) }

// Position returns where the input record was read, which may be a repartition topic.
// ok is false for a result that time, the end of an epoch or a call of MapAsync brought about.
func (m Metadata) Position() (topic string, partition int32, offset int64, ok bool) {
	if m.origin == nil {
		return "", 0, 0, false
	}
	return m.origin.Topic, m.origin.Partition, m.origin.Offset, true
}

// Header returns a copy of the last value under a name, or nil.
func (m Metadata) Header(name string) []byte { return bytes.Clone(m.meta.Headers.Get(name)) }

// Headers yields a copy of each header, in order.
func (m Metadata) Headers() iter.Seq2[string, []byte] { return copyHeaders(m.meta.Headers) }

func copyHeaders(headers batch.Headers) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for name, value := range headers.All() {
			if !yield(string(name), bytes.Clone(value)) {
				return
			}
		}
	}
}

// SetHeader replaces every value under a name, for the steps that follow.
func (m Metadata) SetHeader(name string, value []byte) {
	m.meta.Headers = m.meta.Headers.Without(name).Add(name, value)
}

// DeleteHeader removes every value under a name, for the steps that follow.
func (m Metadata) DeleteHeader(name string) { m.meta.Headers = m.meta.Headers.Without(name) }

// MapRecord is Map with the record's key, time, window, position and headers. f may change the headers.
func MapRecord[K comparable, V, R any](s Stream[K, V], f func(Record[K, V]) R) Stream[K, R] {
	return Stream[K, R]{e: mapValues(s.e, "Map", func(id int, out flow.Emit[K, R]) flow.Emit[K, V] {
		return func(c *flow.Context, key K, value V) error {
			c.Enter(id)
			return out(c, key, f(Record[K, V]{key, value, Metadata{&c.Meta, c.Origin}}))
		}
	})}
}

// FilterRecord is Filter with the record's key, time, window, position and headers.
func (s Stream[K, V]) FilterRecord(keep func(Record[K, V]) bool) Stream[K, V] {
	return s.sift("Filter", func(id int, out flow.Emit[K, V]) flow.Emit[K, V] {
		return func(c *flow.Context, key K, value V) error {
			if c.Enter(id); !keep(Record[K, V]{key, value, Metadata{&c.Meta, c.Origin}}) {
				return nil
			}
			return out(c, key, value)
		}
	})
}
