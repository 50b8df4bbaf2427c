package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
)

// maxInternalBytes is the largest record of a changelog or repartition topic, and so the largest state of one key.
const maxInternalBytes = 8 << 20

// ErrPartitions is wrapped by errors about topics whose partition counts do not fit together.
var ErrPartitions = errors.New("partition counts do not fit")

// A Deployment is a plan under an application's id, with a partition count for every topic.
type Deployment struct {
	*Plan
	App        string
	Topics     []kafka.TopicSpec // all that it uses, as they should be created
	Partitions map[string]int32
	Widths     []int32 // by piece, its number of tasks; of a global one, its topic's partitions
}

// TopicName returns a topic's name on the broker.
func TopicName(app string, t *Topic) string {
	if t.Internal {
		return manifest.RepartitionTopic(app, t.Name)
	}
	return t.Name
}

// Changelog returns the name of the topic that holds a node's store.
func Changelog(app string, n *Node) string { return manifest.ChangelogTopic(app, n.Name) }

// TopicNames returns every topic that the plan uses under an application's id.
func (p *Plan) TopicNames(app string) []string {
	names := []string{deadletter.Topic(app).Name}
	for _, n := range p.Nodes {
		if n.Source != nil {
			names = append(names, TopicName(app, n.Source.Topic))
		}
		if n.Sink != nil {
			names = append(names, TopicName(app, n.Sink))
		}
		if n.Store != nil && !p.PieceOf(n).Global {
			names = append(names, Changelog(app, n))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Deploy fits the plan to the topics that exist. A new topic gets the count that it is declared with, or that of the
// topics it is joined with, or for a repartition topic that of its input, or else the default.
func (p *Plan) Deploy(app string, existing map[string]int32, defaultPartitions int32) (*Deployment, error) {
	for _, name := range p.TopicNames(app) {
		if err := CheckName(name); err != nil {
			return nil, fmt.Errorf("application %q: %w", app, err)
		}
	}
	d := &Deployment{Plan: p, App: app, Partitions: map[string]int32{}, Widths: make([]int32, len(p.Pieces))}
	if err := d.fitSources(existing, defaultPartitions); err != nil {
		return nil, err
	}
	for _, n := range p.Nodes {
		if n.Sink != nil {
			name := TopicName(app, n.Sink)
			d.add(n.Sink.spec(app), cmp.Or(existing[name], n.Sink.Partitions, defaultPartitions))
		}
		if piece := p.PieceOf(n); n.Store != nil && !piece.Global {
			name, width := Changelog(app, n), d.Widths[piece.Index]
			if had := existing[name]; had != 0 && had != width {
				return nil, fmt.Errorf("%w: %s keeps state for %d partitions, but its input %q now has %d, which would part keys from their state; "+
					"read a topic with %d partitions, or rebuild the state under a new application id",
					ErrPartitions, n.Label(), had, TopicName(app, p.Feeders(n)[0].Source.Topic), width, had)
			}
			d.add(kafka.TopicSpec{Name: name, Settings: internalSettings("cleanup.policy", "compact")}, width)
		}
	}
	letters := deadletter.Topic(app)
	d.add(letters, cmp.Or(existing[letters.Name], letters.Partitions))
	return d, nil
}

func (d *Deployment) add(spec kafka.TopicSpec, partitions int32) {
	if d.Partitions[spec.Name] == 0 {
		spec.Partitions, d.Partitions[spec.Name] = partitions, partitions
		d.Topics = append(d.Topics, spec)
	}
}

func (d *Deployment) fitSources(existing map[string]int32, defaultPartitions int32) error {
	together := newSets(len(d.Nodes)) // sources that meet at a keyed step
	for _, n := range d.Nodes {
		for _, source := range d.Feeders(n) {
			if n.Keyed {
				together.join(source.ID, d.Feeders(n)[0].ID)
			}
		}
	}
	name := func(n *Node) string { return TopicName(d.App, n.Source.Topic) }
	given := func(n *Node) int32 { return cmp.Or(existing[name(n)], n.Source.Topic.Partitions) }
	fixedBy, counts := map[int]*Node{}, map[int]int32{}
	for _, n := range d.Nodes {
		if n.Source == nil || given(n) == 0 {
			continue
		}
		set := together.find(n.ID)
		if first := fixedBy[set]; first != nil && given(first) != given(n) {
			return fmt.Errorf("%s: %w: %q has %d and %q has %d, but one step needs each key's records from both; "+
				"call Repartition on the first of them before that step, or read topics with equal counts",
				n.Where, ErrPartitions, name(n), given(n), name(first), given(first))
		}
		fixedBy[set], counts[set] = n, given(n)
	}
	for _, n := range d.Nodes {
		if n.Source == nil {
			continue
		}
		set := together.find(n.ID)
		if counts[set] == 0 && n.Source.From != nil {
			for _, source := range d.Feeders(n.Source.From) {
				counts[set] = max(counts[set], d.Partitions[name(source)])
			}
		}
		counts[set] = cmp.Or(counts[set], defaultPartitions)
		d.add(n.Source.Topic.spec(d.App), counts[set])
		piece := d.PieceOf(n).Index
		d.Widths[piece] = max(d.Widths[piece], counts[set])
	}
	return nil
}

func (t *Topic) spec(app string) kafka.TopicSpec {
	spec := kafka.TopicSpec{Name: TopicName(app, t), Settings: kafka.KeptForEver()}
	switch {
	case t.Internal: // the runtime deletes what it has read
		spec.Settings = internalSettings("retention.ms", "-1")
	case t.Retention > 0:
		spec.Settings["retention.ms"] = strconv.FormatInt(t.Retention.Milliseconds(), 10)
	case t.Compact:
		spec.Settings["cleanup.policy"] = "compact"
	}
	return spec
}

// internalSettings has small segments, as only closed ones are compacted or deleted.
func internalSettings(name, value string) map[string]string {
	return map[string]string{name: value, "segment.bytes": strconv.Itoa(64 << 20), "max.message.bytes": strconv.Itoa(maxInternalBytes)}
}

// Tasks returns the tasks that the application's copies share.
func (d *Deployment) Tasks() (tasks []TaskID) {
	for _, piece := range d.Pieces {
		for partition := range d.Widths[piece.Index] {
			if !piece.Global {
				tasks = append(tasks, TaskID{int32(piece.Index), partition})
			}
		}
	}
	return tasks
}

// An Input is a partition that a task reads.
type Input struct {
	Node      *Node
	Topic     string
	Partition int32
}

// Inputs returns what a task reads. The one task of a global piece reads every partition.
func (d *Deployment) Inputs(id TaskID) (inputs []Input) {
	piece := d.Pieces[id.Piece]
	for _, n := range piece.Sources {
		topic := TopicName(d.App, n.Source.Topic)
		for partition := range d.Partitions[topic] {
			if piece.Global || partition == id.Partition {
				inputs = append(inputs, Input{n, topic, partition})
			}
		}
	}
	return inputs
}

// Repartitions reports whether the piece writes a repartition topic.
func (p *Piece) Repartitions() bool {
	return slices.ContainsFunc(p.Nodes, func(n *Node) bool { return n.Sink != nil && n.Sink.Internal })
}
