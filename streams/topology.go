// Package streams builds typed topologies and runs them, exactly once, on a Kafka-protocol broker.
//
// A program declares its topics with [NewTopic], reads them as a [Stream] or a [Table] of a [Topology], and chains
// steps from there. A step that keeps its types is a method; one that brings in a new type, or stores values, is a
// function. Steps with state take a name, from which their topics are named: keep it, and the state survives changes to the program.
//
// Callbacks are called for one record at a time within a partition, and for several partitions at once. They own the
// values they are given, except rows of a table in a join, which they must not change. A string in a record may share
// memory with the batch it came in, so copy one with strings.Clone before keeping it outside Millrace's own state.
//
// Most programs hand the topology to app.Main; [Run] is the call beneath that. Package streamstest runs one in a test.
package streams

import (
	"fmt"
	"reflect"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

// A Topology is a graph of steps. Mistakes in building it are kept, and reported together by [Topology.Check] and [Run].
type Topology plan.Graph

// NewTopology returns an empty topology.
func NewTopology() *Topology { return &Topology{} }

func (t *Topology) graph() *plan.Graph { return (*plan.Graph)(t) }

// Check returns every mistake in the topology, each with its file and line, or nil.
func (t *Topology) Check() error {
	_, err := plan.Compile(t.graph())
	return err
}

// String lists the steps, grouped into the pieces that run as one task for each partition.
func (t *Topology) String() string { return t.describe((*plan.Plan).Text) }

// Mermaid draws the topology as a Mermaid flowchart.
func (t *Topology) Mermaid() string { return t.describe((*plan.Plan).Mermaid) }

func (t *Topology) describe(as func(*plan.Plan) string) string {
	p, err := plan.Compile(t.graph())
	if err != nil {
		return err.Error()
	}
	return as(p)
}

// An edge is a step's output. It has no methods, so that a Table can hold one of changes without an instantiation cycle.
type edge[K comparable, V any] struct {
	g      *plan.Graph
	node   *plan.Node
	lane   int
	values serde.Serde[V]
	// place is how the keys are spread over partitions, or nil if they changed and have not been moved yet.
	place *placement[K]
	// adapt, if set, turns an emit of V into one of the type that the step really puts out.
	adapt func(emit any) any
}

type placement[K comparable] struct {
	keys      serde.Serde[K]
	partition func(K, int32) int32 // nil for murmur2
}

// agrees reports whether two placements surely put each key in the same partition.
func (p *placement[K]) agrees(other *placement[K]) bool {
	if p == other || p == nil || other == nil {
		return p == other && p != nil
	}
	var zero K
	a, errA := p.keys.Codec(serde.Site{}).Append(nil, zero)
	b, errB := other.keys.Codec(serde.Site{}).Append(nil, zero)
	return p.partition == nil && other.partition == nil && errA == nil && errB == nil && string(a) == string(b) &&
		reflect.TypeOf(p.keys) == reflect.TypeOf(other.keys)
}

func keysOf[K comparable](g *plan.Graph) state.Keys[K] {
	keys, err := state.KeysOf[K]()
	if err != nil {
		g.Mistake("%w", err)
	}
	return keys
}

// defaultPlacement writes strings and integers as text, so that they meet the keys of most topics without another move.
func defaultPlacement[K comparable]() *placement[K] {
	switch any(*new(K)).(type) {
	case string, int, int64:
		return &placement[K]{keys: serde.For[K]()}
	}
	keys, _ := state.KeysOf[K]() // the step that made the key has reported a bad type
	return &placement[K]{keys: keys}
}

func connect[K comparable, V any](b *flow.Builder, from edge[K, V], emit flow.Emit[K, V]) {
	if emit == nil {
		return
	}
	var adapted any = emit
	if from.adapt != nil {
		adapted = from.adapt(emit)
	}
	b.Connect(flow.Port{Step: from.node.ID, Lane: from.lane}, adapted)
}

// follow adds a step with one input. Its output has the same keys in the same places, and the default serde.
func follow[K comparable, V, R any](from edge[K, V], n *plan.Node, build func(*flow.Builder) flow.Emit[K, V]) edge[K, R] {
	n.Inputs = []*plan.Node{from.node}
	n.Build = func(b *flow.Builder) { connect(b, from, build(b)) }
	return edge[K, R]{g: from.g, node: from.g.Add(n), values: serde.For[R](), place: from.place}
}

// meet adds a keyed step with two inputs, which the caller has placed alike.
func meet[K comparable, L, R, O any](left edge[K, L], right edge[K, R], n *plan.Node, build func(*flow.Builder) (flow.Emit[K, L], flow.Emit[K, R])) edge[K, O] {
	n.Inputs, n.Keyed = []*plan.Node{left.node, right.node}, true
	n.Build = func(b *flow.Builder) {
		toLeft, toRight := build(b)
		connect(b, right, toRight)
		connect(b, left, toLeft)
	}
	return edge[K, O]{g: left.g, node: left.g.Add(n), values: serde.For[O](), place: left.place}
}

// ours returns e if it belongs to g. Otherwise it notes the mistake, and returns a stand-in so that building can go on.
func ours[K comparable, V any](g *plan.Graph, e edge[K, V]) edge[K, V] {
	if e.g == g {
		return e
	}
	g.Mistake("this step's inputs belong to different topologies")
	return edge[K, V]{g: g, node: g.Add(&plan.Node{}), values: serde.For[V](), place: defaultPlacement[K]()}
}

// A move is a trip through a repartition topic.
type move[K comparable, V any] struct {
	name       string
	to         *placement[K] // nil for the default
	route      operator.Partitioner[K, V]
	partitions int32
	table      bool     // the records are changes that keep a table
	anyOrder   bool     // no result depends on how its senders interleave
	carries    []stored // the user's types among the values
}

func repartition[K comparable, V any](from edge[K, V], m move[K, V]) edge[K, V] {
	if m.to == nil {
		m.to = defaultPlacement[K]()
	}
	if m.route == nil {
		m.route = byKey[K, V](m.to.partition)
	}
	topic := &plan.Topic{Name: m.name, Internal: true, Partitions: m.partitions, Carries: m.layout}
	write := &plan.Node{Kind: "Repartition", Sink: topic, Relays: true, Check: checkStored(m.carries...)}
	follow[K, V, V](from, write, operator.Sink[K, V]{Keys: m.to.keys, Values: from.values, Partition: m.route, Internal: true}.Build)
	read := &plan.Node{Kind: "Repartitioned", Source: &plan.Source{Topic: topic, Table: m.table, From: write, AnyOrder: m.anyOrder}, Relays: true}
	read.Build = (&operator.Source[K, V]{Keys: m.to.keys, Values: from.values, Internal: true}).Build
	return edge[K, V]{g: from.g, node: from.g.Add(read), values: from.values, place: m.to}
}

func byKey[K comparable, V any](partition func(K, int32) int32) operator.Partitioner[K, V] {
	if partition == nil {
		return nil
	}
	return func(key K, _ V, n int32) int32 { return partition(key, n) }
}

// placed returns a stream whose keys lie as to says, or with a nil to in any settled way. It moves them if it must.
func placed[K comparable, V any](e edge[K, V], name string, to *placement[K]) edge[K, V] {
	if e.place != nil && (to == nil || to.agrees(e.place)) {
		return e
	}
	return repartition(e, move[K, V]{name: name, to: to, carries: []stored{storedAs(e.values)}})
}

// A stored is a type and the serde that writes it, once the topology is complete.
type stored func() plan.Stored

func storedAs[T any](s serde.Serde[T]) stored {
	if e, ok := any(s).(erasedSerde); ok {
		return e.stored
	}
	return func() plan.Stored { return plan.Stored{Type: reflect.TypeFor[T](), Serde: operator.Resolve(s)} }
}

// checkStored refuses types that would not come back whole. The cache would hide that until the first restart.
func checkStored(types ...stored) func() error {
	return func() error {
		for _, t := range types {
			if lossy, ok := t().Serde.(serde.Lossy); ok && lossy.Loses() != nil {
				return fmt.Errorf("%v cannot be stored: %w; or name another serde with WithSerde", t().Type, lossy.Loses())
			}
		}
		return nil
	}
}

// stateful returns a node that keeps types under keys of type K.
func stateful[K comparable](kind, name string, settings string, types ...stored) *plan.Node {
	layout := func() plan.Layout {
		l := plan.Layout{Settings: settings, Types: []plan.Stored{{Type: reflect.TypeFor[K]()}}}
		for _, t := range types {
			l.Types = append(l.Types, t())
		}
		return l
	}
	return &plan.Node{Kind: kind, Name: name, Keyed: true, Store: &plan.Store{Layout: layout}, Check: checkStored(types...)}
}
