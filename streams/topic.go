package streams

import (
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

const defaultIdleAfter = 30 * time.Second

// A Topic is a Kafka topic with the types of its keys and values. Declare it once, and share it with tests.
// A topic that a topology uses is created if it is missing.
type Topic[K comparable, V any] struct {
	spec      plan.Topic
	place     *placement[K]
	values    serde.Serde[V]
	idleAfter time.Duration
}

// NewTopic declares a topic.
func NewTopic[K comparable, V any](name string, keys serde.Serde[K], values serde.Serde[V]) Topic[K, V] {
	return Topic[K, V]{spec: plan.Topic{Name: name}, place: &placement[K]{keys: keys}, values: values, idleAfter: defaultIdleAfter}
}

// Name returns the topic's name.
func (t Topic[K, V]) Name() string { return t.spec.Name }

// Keys returns the serde of the topic's keys.
func (t Topic[K, V]) Keys() serde.Serde[K] { return t.place.keys }

// Values returns the serde of the topic's values.
func (t Topic[K, V]) Values() serde.Serde[V] { return t.values }

// Partitions sets how many partitions the topic gets if it has to be created. The default is that of the topics it is
// joined with, or else Config.Partitions.
func (t Topic[K, V]) Partitions(n int32) Topic[K, V] {
	t.spec.Partitions = n
	return t
}

// Retention sets how long the topic keeps records, by their timestamps, if it has to be created.
// The default is for ever; a table's topic keeps each key's last record.
func (t Topic[K, V]) Retention(d time.Duration) Topic[K, V] {
	t.spec.Retention = d
	return t
}

// IdleAfter sets how long a partition with nothing to read holds event time back. The default is 30 s.
// Less closes windows sooner, and makes records late that come after such a silence.
func (t Topic[K, V]) IdleAfter(d time.Duration) Topic[K, V] {
	t.idleAfter = d
	return t
}

// PartitionBy replaces murmur2 as the way to place a key in one of n partitions. Records are written that way, and a
// join expects to find them that way.
func (t Topic[K, V]) PartitionBy(partition func(key K, n int32) int32) Topic[K, V] {
	t.place = &placement[K]{keys: t.place.keys, partition: partition}
	return t
}

// PartitionOf returns the partition, among n, to which a key belongs. encoded is the key as its serde writes it.
func (t Topic[K, V]) PartitionOf(key K, encoded []byte, n int32) int32 {
	if t.place.partition != nil {
		return t.place.partition(key, n)
	}
	return new(operator.Murmur2).Partition(encoded, n)
}

// read adds the step that decodes a topic.
func read[K comparable, V, R any](g *plan.Graph, t Topic[K, V], values serde.Serde[R], source plan.Source) (edge[K, R], *operator.Source[K, R]) {
	if t.spec.Partitions < 0 || t.idleAfter < 0 {
		g.Mistake("topic %q: Partitions and IdleAfter cannot be negative", t.spec.Name)
	}
	t.spec.Compact = source.Table
	source.Topic, source.IdleAfter = &t.spec, t.idleAfter
	decoder := &operator.Source[K, R]{Keys: t.place.keys, Values: values, Partition: t.place.partition}
	e := edge[K, R]{g: g, node: g.Add(&plan.Node{Kind: "Read", Source: &source, Build: decoder.Build}), values: values, place: t.place}
	if _, varies := t.place.keys.(serde.Varying); varies && t.place.partition == nil {
		e.place = nil // equal keys under two schema ids hash to different partitions
	}
	return e, decoder
}

// Stream reads the topic as a stream of events. A record that cannot be decoded goes to the dead letters.
func (t Topic[K, V]) Stream(top *Topology) Stream[K, V] {
	keysOf[K](top.graph())
	e, decoder := read(top.graph(), t, t.values, plan.Source{})
	return Stream[K, V]{e: e, source: decoder}
}

// changes reads the topic as a table's changes, with each key's in one partition.
func changes[K comparable, V any](g *plan.Graph, t Topic[K, V], name string) (edge[K, flow.Change[V]], *operator.Source[K, flow.Change[V]]) {
	e, decoder := read(g, t, operator.Changes(t.values), plan.Source{Table: true})
	if e.place == nil {
		e = repartition(e, move[K, flow.Change[V]]{name: name, table: true})
	}
	return e, decoder
}

// Table reads the topic as a table: each key's last value, where a null value is a delete.
// A record that cannot be decoded stops the pipeline.
func (t Topic[K, V]) Table(top *Topology) Table[K, V] {
	name := t.spec.Name + "-table"
	e, decoder := changes(top.graph(), t, name)
	table := materialize(e, "Table", name, t.values)
	table.source = decoder
	return table
}

// A GlobalTable is a table of which every copy of the program has all rows, so that any record can look up any key
// without a repartition. It is read to its end before processing starts, and follows its topic after that, apart from
// event time and transactions. It suits small tables that change slowly.
type GlobalTable[K comparable, V any] struct {
	g    *plan.Graph
	node *plan.Node
}

// Global reads a topic as a [GlobalTable].
func Global[K comparable, V any](t Topic[K, V], top *Topology) GlobalTable[K, V] {
	g := top.graph()
	e, _ := read(g, t, operator.Changes(t.values), plan.Source{Table: true, Global: true})
	storage := operator.Storage[K, V]{Keys: keysOf[K](g), Values: t.values}
	n := stateful[K]("GlobalTable", t.spec.Name+"-global", "", storedAs(t.values))
	follow[K, flow.Change[V], V](e, n, func(b *flow.Builder) flow.Emit[K, flow.Change[V]] {
		table := operator.NewTable(b, storage)
		b.Globals.Views[b.ID] = flow.ViewOf[K, V](b, b.ID)
		return table.Put
	})
	allowQueries(n, &storage, nil)
	return GlobalTable[K, V]{g, n}
}

// Versioned reads a topic as a table that also knows its past. A stream joined with it gets each key's value as of
// the record's own time, whatever the order of arrival. A record is late if it lies more than history behind both the
// table and its own stream. The table serves joins from streams only.
func Versioned[K comparable, V any](t Topic[K, V], top *Topology, history time.Duration) VersionedTable[K, V] {
	g, name := top.graph(), t.spec.Name+"-versions"
	if history <= 0 {
		g.Mistake("Versioned: history must be positive, not %v", history)
	}
	e, decoder := changes(g, t, name)
	storage := operator.Storage[K, flow.Change[V]]{Keys: keysOf[K](g), Values: e.values}
	n := stateful[K]("Versioned", name, "", storedAs(t.values))
	n.Timed = true
	rows := follow[K, flow.Change[V], flow.Change[V]](e, n, func(b *flow.Builder) flow.Emit[K, flow.Change[V]] {
		return operator.Versioned(b, storage, history.Milliseconds())
	})
	return VersionedTable[K, V]{rows, decoder}
}

// A VersionedTable is a table with a history. See [Versioned].
type VersionedTable[K comparable, V any] struct {
	e      edge[K, flow.Change[V]]
	source *operator.Source[K, flow.Change[V]]
}

// EventTime takes each version's time from its value. A delete keeps its Kafka timestamp.
func (t VersionedTable[K, V]) EventTime(of func(V) time.Time) VersionedTable[K, V] {
	t.source.EventTime = changeTime(of)
	return t
}

func changeTime[V any](of func(V) time.Time) func(flow.Change[V]) (int64, bool) {
	return func(change flow.Change[V]) (int64, bool) {
		if change.Deleted {
			return 0, false
		}
		return millis(of(change.Value)), true
	}
}

func millis(t time.Time) int64 {
	if t.IsZero() {
		return flow.NoTime
	}
	return t.UnixMilli()
}

func timeAt(millis int64) time.Time {
	if millis <= flow.NoTime {
		return time.Time{}
	}
	return time.UnixMilli(millis).UTC()
}

// write adds the step that encodes records to a topic.
func write[K comparable, V, R any](e edge[K, R], t Topic[K, V], values serde.Serde[R], compact bool) {
	t.spec.Compact = compact
	sink := operator.Sink[K, R]{Keys: t.place.keys, Values: values, Partition: byKey[K, R](t.place.partition)}
	follow[K, R, R](e, &plan.Node{Kind: "To", Sink: &t.spec}, sink.Build)
}
