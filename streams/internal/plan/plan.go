package plan

import (
	"fmt"
	"slices"
)

// A Plan is a checked graph, cut into pieces. It does not change.
type Plan struct {
	Nodes   []*Node
	Pieces  []*Piece
	Retired []string

	pieceOf []*Piece
	feeders [][]*Node   // by node, the sources in its piece that reach it
	clocks  [][]*Node   // by node, the inputs that give it time
	pacers  [][][]*Node // by node
}

// A Piece is a set of steps that call each other directly.
type Piece struct {
	Index   int
	Nodes   []*Node
	Sources []*Node
	Stores  []*Node
	Global  bool
}

// A TaskID is a piece on one partition number.
type TaskID struct{ Piece, Partition int32 }

func (id TaskID) String() string { return fmt.Sprintf("%d_%d", id.Piece, id.Partition) }

// Compile checks a graph and cuts it. It returns all mistakes together.
func Compile(g *Graph) (*Plan, error) {
	if err := g.check(); err != nil {
		return nil, err
	}
	p := &Plan{Nodes: copyNodes(g.nodes), Retired: slices.Clone(g.retired)}
	p.relayNeeds()
	p.trace()
	p.addMarks()
	p.findPacers()
	p.cut()
	return p, nil
}

// copyNodes lets one graph be compiled and run several times at once.
func copyNodes(nodes []*Node) []*Node {
	copies := make([]*Node, len(nodes))
	remap := func(list []*Node) (out []*Node) {
		for _, n := range list {
			out = append(out, copies[n.ID])
		}
		return out
	}
	for i, n := range nodes {
		c := *n
		c.Inputs, c.TimeFrom = remap(n.Inputs), remap(n.TimeFrom)
		if n.Source != nil && n.Source.From != nil {
			source := *n.Source
			source.From, c.Source = copies[source.From.ID], &source
		}
		copies[i] = &c
	}
	return copies
}

// upstream returns the nodes that feed n, also through a repartition topic.
func (n *Node) upstream() []*Node {
	if n.Source != nil && n.Source.From != nil {
		return []*Node{n.Source.From}
	}
	return n.Inputs
}

func (p *Plan) relayNeeds() {
	for _, n := range slices.Backward(p.Nodes) {
		for _, input := range n.upstream() {
			if n.Relays {
				input.Every = input.Every || n.Every || n.Exact && n.Store != nil
				input.Exact = input.Exact || n.Exact && n.Store == nil
			}
		}
	}
}

// trace finds each node's feeders and clocks. Tables give time only to a step that no stream feeds.
func (p *Plan) trace() {
	p.feeders, p.clocks = make([][]*Node, len(p.Nodes)), make([][]*Node, len(p.Nodes))
	streamFed := make([]bool, len(p.Nodes))
	for _, n := range p.Nodes {
		if n.Source != nil {
			p.feeders[n.ID] = []*Node{n}
			streamFed[n.ID] = !n.Source.Table
			if n.Source.From != nil {
				streamFed[n.ID] = streamFed[n.Source.From.ID]
			}
			continue
		}
		for _, input := range n.Inputs {
			p.feeders[n.ID] = union(p.feeders[n.ID], p.feeders[input.ID])
		}
		clocks := n.Inputs
		if n.TimeFrom != nil {
			clocks = n.TimeFrom
		}
		streams := slices.DeleteFunc(slices.Clone(clocks), func(input *Node) bool { return !streamFed[input.ID] })
		if streamFed[n.ID] = len(streams) > 0; streamFed[n.ID] {
			clocks = streams
		}
		p.clocks[n.ID] = clocks
	}
}

func union(a, b []*Node) []*Node {
	for _, n := range b {
		if !slices.Contains(a, n) {
			a = append(a, n)
		}
	}
	return a
}

// addMarks gives a store to each repartition topic's reader whose steps, or later ones, need time or order.
func (p *Plan) addMarks() {
	timed, serial := make([]bool, len(p.Nodes)), make([]bool, len(p.Nodes))
	for _, n := range slices.Backward(p.Nodes) {
		if n.Relays && n.Store != nil { // a table or windows: the way to their values shows only in every change
			serial[n.ID] = n.Every || n.Exact
		}
		moved := n.Source != nil && n.Source.From != nil
		serial[n.ID] = (serial[n.ID] || n.Serial) && (!moved || !n.Source.AnyOrder)
		timed[n.ID] = timed[n.ID] || n.Timed || n.Ordered && len(p.feeders[n.ID]) > 1 || serial[n.ID]
		for _, input := range n.upstream() {
			timed[input.ID], serial[input.ID] = timed[input.ID] || timed[n.ID], serial[input.ID] || serial[n.ID]
		}
		if timed[n.ID] && moved {
			n.Name, n.Store, n.Source.Sorted = n.Source.Topic.Name+"-marks", &Store{}, serial[n.ID]
		}
	}
}

func (p *Plan) cut() {
	sets := newSets(len(p.Nodes))
	for _, n := range p.Nodes {
		for _, input := range n.Inputs {
			sets.join(n.ID, input.ID)
		}
	}
	p.pieceOf = make([]*Piece, len(p.Nodes))
	for _, n := range p.Nodes {
		piece := p.pieceOf[sets.find(n.ID)]
		if piece == nil {
			piece = &Piece{Index: len(p.Pieces)}
			p.Pieces = append(p.Pieces, piece)
		}
		p.pieceOf[n.ID], piece.Nodes = piece, append(piece.Nodes, n)
		if n.Source != nil {
			piece.Sources, piece.Global = append(piece.Sources, n), n.Source.Global
		}
		if n.Store != nil {
			piece.Stores = append(piece.Stores, n)
		}
	}
}

// sets is a union-find structure. A set's root is its least member.
type sets []int

func newSets(n int) sets {
	s := make(sets, n)
	for i := range s {
		s[i] = i
	}
	return s
}

func (s sets) find(i int) int {
	for s[i] != i {
		i = s[i]
	}
	return i
}

func (s sets) join(a, b int) {
	a, b = s.find(a), s.find(b)
	s[max(a, b)] = min(a, b)
}

// PieceOf returns the piece that holds a node.
func (p *Plan) PieceOf(n *Node) *Piece { return p.pieceOf[n.ID] }

// Feeders returns the sources in n's piece whose records reach it.
func (p *Plan) Feeders(n *Node) []*Node { return p.feeders[n.ID] }

// Clocks returns the inputs that give n its time.
func (p *Plan) Clocks(n *Node) []*Node { return p.clocks[n.ID] }

// Timekeepers returns n and the nodes in its piece that its time comes through, back to their sources.
func (p *Plan) Timekeepers(n *Node) []*Node {
	keepers := []*Node{n}
	for i := 0; i < len(keepers); i++ {
		keepers = union(keepers, p.clocks[keepers[i].ID])
	}
	return keepers
}

// Marked reports whether n writes a repartition topic that carries marks.
func (p *Plan) Marked(n *Node) bool {
	return n.Sink != nil && n.Sink.Internal && p.Nodes[n.ID+1].Store != nil // its reader is declared next
}

// Stamped reports whether n writes a repartition topic whose reader sorts its senders.
func (p *Plan) Stamped(n *Node) bool { return p.Marked(n) && p.Nodes[n.ID+1].Source.Sorted }

// Placed reports whether a join relies on where the keys of a source's topic lie.
func (p *Plan) Placed(source *Node) bool {
	return !source.Source.Topic.Internal && slices.ContainsFunc(p.Nodes, func(n *Node) bool {
		return n.Joins && len(p.feeders[n.ID]) > 1 && slices.Contains(p.feeders[n.ID], source)
	})
}

// reach returns, by id, the nodes that n's records lead to, across repartition topics too. n is among them.
func (p *Plan) reach(n *Node) []bool {
	reached := make([]bool, len(p.Nodes))
	reached[n.ID] = true
	for _, later := range p.Nodes[n.ID+1:] {
		reached[later.ID] = slices.ContainsFunc(later.upstream(), func(input *Node) bool { return reached[input.ID] })
	}
	return reached
}

// holdsUp returns, by id, the nodes that may stand still while source n does: those that it reaches, and in other
// pieces the inputs that may be waiting beside those.
func (p *Plan) holdsUp(n *Node) []bool {
	held := p.reach(n)
	for grown := true; grown; {
		grown = false
		for _, piece := range p.Pieces {
			if piece == p.PieceOf(n) || !slices.ContainsFunc(piece.Sources, func(source *Node) bool { return held[source.ID] }) {
				continue
			}
			for _, source := range piece.Sources {
				for id, reached := range p.reach(source) {
					grown, held[id] = grown || reached && !held[id], held[id] || reached
				}
			}
		}
	}
	return held
}

// Waits reports whether a task holds back source x's records for earlier ones of source y. It does where their order
// matters, unless x holds up the task's own input in a way that y does not: then y could be waiting for x.
func (p *Plan) Waits(x, y *Node) bool {
	byX, byY := p.holdsUp(x), p.holdsUp(y)
	for _, source := range p.PieceOf(x).Sources {
		if source != x && byX[source.ID] && (source == y || !byY[source.ID]) {
			return false
		}
	}
	fromX, fromY := p.reach(x), p.reach(y)
	return x != y && slices.ContainsFunc(p.Nodes, func(n *Node) bool { return n.Ordered && fromX[n.ID] && fromY[n.ID] })
}
