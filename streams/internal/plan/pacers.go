package plan

import "slices"

// timeSources returns the topics' sources that n's time comes from: in its own piece, and through repartition topics.
func (p *Plan) timeSources(n *Node) (direct, moved []*Node) {
	for _, keeper := range p.Timekeepers(n) {
		switch {
		case keeper.Source == nil:
		case keeper.Source.From == nil:
			direct = append(direct, keeper)
		default:
			near, far := p.timeSources(keeper.Source.From)
			moved = union(union(moved, near), far)
		}
	}
	return direct, moved
}

// findPacers notes, for each step that defers results, the sources that can take a later step's time past them while
// the step's own input is idle. Those that reach the step through a repartition topic are not among them: marks tell of
// those, in order with their records.
func (p *Plan) findPacers() {
	p.pacers = make([][][]*Node, len(p.Nodes))
	for _, n := range p.Nodes {
		if !n.Defers {
			continue
		}
		ownDirect, ownMoved := p.timeSources(n)
		for id, reached := range p.reach(n) {
			if !reached || id == n.ID || !p.Nodes[id].Timed {
				continue
			}
			direct, moved := p.timeSources(p.Nodes[id])
			direct = slices.DeleteFunc(direct, func(source *Node) bool { return slices.Contains(ownDirect, source) })
			sources := slices.DeleteFunc(union(direct, moved), func(source *Node) bool { return slices.Contains(ownMoved, source) })
			if len(sources) > 0 {
				p.pacers[n.ID] = append(p.pacers[n.ID], sources)
			}
		}
	}
}

// Pacers returns the sources that drive each of a step's later steps. While its own input is idle, it follows the set
// that is furthest, and so holds none of those steps up.
func (p *Plan) Pacers(n *Node) [][]*Node { return p.pacers[n.ID] }

// PacingTopics returns the topics of all steps' pacers.
func (d *Deployment) PacingTopics() (topics []string) {
	for _, source := range slices.Concat(slices.Concat(d.pacers...)...) {
		topics = append(topics, TopicName(d.App, source.Source.Topic))
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}
