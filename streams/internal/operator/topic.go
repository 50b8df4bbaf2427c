// Package operator holds the steps of a topology, a file for each family. Each constructor makes one task's instance
// of a step and returns the emit that feeds it.
package operator

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/cpu"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A Partitioner places a record in one of n partitions. A nil one places it by the murmur2 hash of its key's bytes.
type Partitioner[K, V any] func(key K, value V, n int32) int32

// Murmur2 places keys as Kafka's Java client does. It is for one goroutine.
type Murmur2 struct{ record kgo.Record }

// keyed takes microseconds to make, and has state only for null keys.
var keyed = kgo.StickyKeyPartitioner(nil).ForTopic("")

// Partition returns the partition, among n, of a key that is not null.
func (m *Murmur2) Partition(key []byte, n int32) int32 {
	m.record.Key = key
	return int32(keyed.Partition(&m.record, int(n)))
}

// ErrMisplaced means that a join's input was written with another partitioner than the one declared.
var ErrMisplaced = errors.New("its key is in another partition than the join expects")

// A Source decodes a topic's records.
type Source[K comparable, V any] struct {
	Keys      serde.Serde[K]
	Values    serde.Serde[V]
	EventTime func(V) (millis int64, ok bool) // may be nil
	Partition func(key K, n int32) int32      // may be nil
	Internal  bool
}

// Build makes the step.
func (s *Source[K, V]) Build(b *flow.Builder) {
	keys, values := b.TopicSite(true), b.TopicSite(false)
	keys.Borrow, values.Borrow, keys.Internal, values.Internal = true, true, s.Internal, s.Internal
	d := decoder[K, V]{source: s, id: b.ID, out: flow.Outlet[K, V](b, 0)}
	if b.Placed && b.Width > 1 {
		d.width = b.Width
	}
	b.NewDecoder = func() flow.Decoder {
		d := d
		d.keys, d.values = s.Keys.Codec(keys), s.Values.Codec(values)
		return &d
	}
}

type decoder[K comparable, V any] struct {
	source  *Source[K, V]
	id      int
	keys    serde.Codec[K]
	values  serde.Codec[V]
	out     flow.Emit[K, V]
	width   int32 // the topic's partitions, if keys' places are checked
	murmur2 Murmur2
	key     K
	value   V
	_       cpu.CacheLinePad // or it could share a line with another task's, on another core
}

func (d *decoder[K, V]) Decode(c *flow.Context, key, value []byte) (err error) {
	c.Step = d.id
	if c.NullKey = key == nil; c.NullKey {
		var zero K
		d.key = zero
	} else if d.key, err = d.keys.Decode(key); err != nil {
		return fmt.Errorf("decode the key: %w", err)
	}
	if d.value, err = d.values.Decode(value); err != nil {
		return fmt.Errorf("decode the value: %w", err)
	}
	if d.source.EventTime != nil {
		if t, ok := d.source.EventTime(d.value); ok {
			c.Time = t
		}
		if c.Time == flow.NoTime {
			return errors.New("its event time is missing: EventTime returned the zero time")
		}
	}
	return nil
}

func (d *decoder[K, V]) Emit(c *flow.Context) error {
	c.Enter(d.id)
	if d.width > 0 && !c.NullKey {
		if err := d.checkPlace(c); err != nil {
			return err
		}
	}
	return d.out(c, d.key, d.value)
}

func (d *decoder[K, V]) checkPlace(c *flow.Context) error {
	var want int32
	if d.source.Partition != nil {
		want = d.source.Partition(d.key, d.width)
	} else {
		want = d.murmur2.Partition(c.Origin.Key, d.width)
	}
	if want == c.Origin.Partition {
		return nil
	}
	return fmt.Errorf("%w (%d), so matches would be missed. Its producer uses another hash, as librdkafka (CRC32) and sarama (FNV) do "+
		"by default: set that to murmur2, or call Repartition on this input before the join, or declare the topic's PartitionBy", ErrMisplaced, want)
}

// A Sink encodes records to a topic.
type Sink[K comparable, V any] struct {
	Keys      serde.Serde[K]
	Values    serde.Serde[V]
	Partition Partitioner[K, V]
	Internal  bool // a repartition topic
}

// Kafka 4 refuses a timestamp that is an hour ahead.
const maxTimestampLead = 55 * 60 * 1000

// Build returns the emit that writes to the step's topic.
func (s Sink[K, V]) Build(b *flow.Builder) flow.Emit[K, V] {
	w := s.writer(b.ID, b.TopicSite(true))
	if b.Stamped {
		w.clock = b.Clock
	}
	return w.write
}

// BuildChosen returns the emit that writes each record to the topic that choose names.
func (s Sink[K, V]) BuildChosen(b *flow.Builder, choose func(K, V) string) flow.Emit[K, V] {
	id, site, writers := b.ID, b.TopicSite(true), map[string]*writer[K, V]{}
	return func(c *flow.Context, key K, value V) error {
		c.Step = id
		topic := choose(key, value)
		w := writers[topic]
		if w == nil {
			site.Topic = string([]byte(topic))
			w = s.writer(id, site)
			writers[site.Topic] = w
		}
		return w.write(c, key, value)
	}
}

type writer[K comparable, V any] struct {
	Sink[K, V]
	id      int
	topic   string
	keys    serde.Codec[K]
	values  serde.Codec[V]
	output  *flow.Output
	clock   *flow.Clock // if records are stamped
	murmur2 Murmur2
	stale   []string // headers that name the schema of an earlier encoding
	scratch []byte
	_       cpu.CacheLinePad // or it could share a line with another task's, on another core
}

func (s Sink[K, V]) writer(id int, site serde.Site) *writer[K, V] {
	site.Internal = s.Internal
	w := &writer[K, V]{Sink: s, id: id, topic: site.Topic, keys: s.Keys.Codec(site), scratch: make([]byte, 0, 256)}
	site.Key = false
	w.values, w.stale = s.Values.Codec(site), []string{"__key_schema_id"}
	if _, untouched := any(*new(V)).([]byte); !untouched {
		w.stale = append(w.stale, "__value_schema_id")
	}
	return w
}

func (w *writer[K, V]) write(c *flow.Context, key K, value V) (err error) {
	c.Enter(w.id)
	if w.output == nil {
		if w.output, err = c.Output(w.topic); err != nil {
			return err
		}
	}
	if c.Headers != nil {
		for _, name := range w.stale {
			c.Headers = c.Headers.Without(name)
		}
	}
	keyBytes, valueBytes, err := w.encode(c, key, value)
	if err == nil {
		err = w.send(c, key, value, keyBytes, valueBytes)
	}
	if err != nil {
		return fmt.Errorf("write key %s: %w", state.Describe(key), err)
	}
	return nil
}

func (w *writer[K, V]) encode(c *flow.Context, key K, value V) (keyBytes, valueBytes []byte, err error) {
	data := w.scratch[:0]
	if !c.NullKey {
		if data, err = w.keys.Append(data, key); err != nil {
			return nil, nil, err
		}
		keyBytes = data
	}
	start := len(data)
	if w.clock != nil {
		data = flow.Stamp{Task: c.Partition, Clock: w.clock.Time}.Append(data)
	}
	envelope := len(data)
	if w.Internal {
		data = flow.AppendEnvelope(data, &c.Meta, false)
	}
	encoded, err := w.values.Append(data, value)
	switch {
	case err == nil:
		w.scratch = encoded
		return keyBytes, encoded[start:], nil
	case !errors.Is(err, serde.ErrNull):
		return nil, nil, err
	case w.Internal:
		return keyBytes, flow.AppendEnvelope(data[:envelope], &c.Meta, true)[start:], nil
	}
	return keyBytes, nil, nil
}

func (w *writer[K, V]) send(c *flow.Context, key K, value V, keyBytes, valueBytes []byte) error {
	var partition int32
	switch n := w.output.Partitions; {
	case c.NullKey:
		partition = c.Partition % n
	case w.Partition != nil:
		if partition = w.Partition(key, value, n); partition < 0 || partition >= n {
			return fmt.Errorf("the partitioner chose %d, and topic %s has %d partitions", partition, w.topic, n)
		}
	case n > 1:
		partition = w.murmur2.Partition(keyBytes, n)
	}
	timestamp := max(c.Time, 0)
	if w.Internal || timestamp > c.Now+maxTimestampLead {
		timestamp = c.Now
	}
	return w.output.Send(partition, timestamp, keyBytes, valueBytes, c.Headers)
}
