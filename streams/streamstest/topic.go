package streamstest

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

// A Record is what a topic held.
type Record[K comparable, V any] struct {
	Key   K
	Value V
	// NullKey and Deleted say that the key or the value is null. It is then the zero value here.
	NullKey, Deleted bool
	Time             time.Time
	Partition        int32
	// Headers has the last value under each name.
	Headers map[string]string
}

// A Topic writes and reads one of the driver's topics. The methods that return a Topic leave the receiver as it is, so
// they chain: in.At(noon).WithHeader("trace", "1").Send("key", value).
type Topic[K comparable, V any] struct {
	d        *Driver
	declared streams.Topic[K, V]
	log      *topicLog
	read     *int // how many records Read has returned

	at        time.Time
	headers   batch.Headers
	partition *int32
}

// Open returns a topic that the driver's topology reads or writes.
func Open[K comparable, V any](d *Driver, topic streams.Topic[K, V]) Topic[K, V] {
	d.t.Helper()
	deployment := d.cluster.deployment
	if deployment.Partitions[topic.Name()] == 0 && !slices.ContainsFunc(deployment.Nodes, func(n *plan.Node) bool { return n.Kind == "ToChosen" }) {
		d.t.Fatalf("the topology neither reads nor writes topic %q; its topics are %q", topic.Name(), slices.Sorted(maps.Keys(deployment.Partitions)))
	}
	return Topic[K, V]{d: d, declared: topic, log: d.cluster.topic(topic.Name()), read: new(int)}
}

// At gives records a timestamp. The default is the driver's wall clock.
func (t Topic[K, V]) At(timestamp time.Time) Topic[K, V] {
	t.at = timestamp
	return t
}

// WithHeader gives records one more header.
func (t Topic[K, V]) WithHeader(name, value string) Topic[K, V] {
	t.headers = t.headers.Add(name, []byte(value))
	return t
}

// Partition sends records to one partition, whatever their keys.
func (t Topic[K, V]) Partition(partition int32) Topic[K, V] {
	t.d.t.Helper()
	if partition < 0 || int(partition) >= len(t.log.partitions) {
		t.d.t.Fatalf("topic %q has no partition %d, as it has %d", t.declared.Name(), partition, len(t.log.partitions))
	}
	t.partition = &partition
	return t
}

// Send writes a record.
func (t Topic[K, V]) Send(key K, value V) {
	t.d.t.Helper()
	t.send(&key, encode(&t, t.declared.Values(), false, value))
}

// SendUnkeyed writes a record with a null key. Such records go to the partitions in turn.
func (t Topic[K, V]) SendUnkeyed(value V) {
	t.d.t.Helper()
	t.send(nil, encode(&t, t.declared.Values(), false, value))
}

// Delete writes a record with a null value.
func (t Topic[K, V]) Delete(key K) {
	t.d.t.Helper()
	t.send(&key, nil)
}

// SendBytes writes a record whose value does not pass through the serde, such as a malformed one.
func (t Topic[K, V]) SendBytes(key K, value []byte) {
	t.d.t.Helper()
	t.send(&key, slices.Clone(value))
}

func (t Topic[K, V]) send(key *K, value []byte) {
	t.d.t.Helper()
	r, n := batch.Record{Time: t.d.cluster.now, Value: value}, int32(len(t.log.partitions))
	partition := int32(len(t.log.all)) % n
	if key != nil {
		if r.Key = encode(&t, t.declared.Keys(), true, *key); r.Key != nil {
			partition = t.declared.PartitionOf(*key, r.Key, n)
		}
	}
	if t.partition != nil {
		partition = *t.partition
	}
	if r.Headers = t.headers; !t.at.IsZero() {
		r.Time = t.at.UnixMilli()
	}
	t.log.append(partition, r)
	t.d.settle()
}

// encode returns nil for a null. The serde may add to t's headers.
func encode[K comparable, V, T any](t *Topic[K, V], s serde.Serde[T], key bool, v T) []byte {
	t.d.t.Helper()
	current := &flow.Context{Meta: flow.Meta{Headers: t.headers}}
	data, err := s.Codec(t.site(key, current)).Append([]byte{}, v)
	if t.headers = current.Headers; errors.Is(err, serde.ErrNull) {
		return nil
	}
	if err != nil {
		t.d.t.Fatalf("encode a record for topic %q: %v", t.declared.Name(), err)
	}
	return data
}

func (t Topic[K, V]) site(key bool, headers serde.Headers) serde.Site {
	return serde.Site{Topic: t.declared.Name(), Key: key, Headers: headers, Registry: t.d.cluster.options.Registry}
}

// Stall keeps the pipeline from fetching a partition, as a slow broker would, until resume is called.
func (t Topic[K, V]) Stall(partition int32) (resume func()) {
	t.d.t.Helper()
	log := t.log.partitions[*t.Partition(partition).partition]
	log.stalled = true
	return func() {
		t.d.t.Helper()
		log.stalled = false
		t.d.settle()
	}
}

// Read returns the records that were committed since the last Read or Values, in order of their commits.
func (t Topic[K, V]) Read() []Record[K, V] {
	t.d.t.Helper()
	records := t.decode(t.log.all[*t.read:])
	*t.read = len(t.log.all)
	return records
}

// Values is Read for the values alone. A delete fails the test, as it has no value.
func (t Topic[K, V]) Values() (values []V) {
	t.d.t.Helper()
	for _, r := range t.Read() {
		if r.Deleted {
			t.d.t.Fatalf("topic %q has a delete of key %v; use Read or Table", t.declared.Name(), r.Key)
		}
		values = append(values, r.Value)
	}
	return values
}

// Table returns each key's last value, from the topic's start. A deleted key is left out.
func (t Topic[K, V]) Table() map[K]V {
	t.d.t.Helper()
	table := map[K]V{}
	for _, r := range t.decode(t.log.all) {
		if table[r.Key] = r.Value; r.Deleted {
			delete(table, r.Key)
		}
	}
	return table
}

func (t Topic[K, V]) decode(stored []storedRecord) (records []Record[K, V]) {
	t.d.t.Helper()
	current := &flow.Context{}
	keys, values := t.declared.Keys().Codec(t.site(true, current)), t.declared.Values().Codec(t.site(false, current))
	for _, s := range stored {
		current.Headers = s.Headers
		r := Record[K, V]{NullKey: s.Key == nil, Deleted: s.Value == nil, Time: time.UnixMilli(s.Time).UTC(), Partition: s.partition}
		var keyErr, valueErr error
		if !r.NullKey {
			r.Key, keyErr = keys.Decode(s.Key)
		}
		if !r.Deleted {
			r.Value, valueErr = values.Decode(s.Value)
		}
		if err := errors.Join(keyErr, valueErr); err != nil {
			t.d.t.Fatalf("decode topic %q, partition %d, offset %d: %v", t.declared.Name(), s.partition, s.Offset, err)
		}
		for name, value := range s.Headers.All() {
			if r.Headers == nil {
				r.Headers = map[string]string{}
			}
			r.Headers[string(name)] = string(value)
		}
		records = append(records, r)
	}
	return records
}
