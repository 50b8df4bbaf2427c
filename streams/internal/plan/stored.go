package plan

import (
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/manifest"
)

// Stored returns the form of the plan that is kept on the broker. It leaves out marks and global tables, which are
// rebuilt and so may come and go.
func (p *Plan) Stored() *manifest.Plan {
	stored := &manifest.Plan{Format: manifest.Format, Retired: sorted(p.Retired), Steps: strings.Split(strings.TrimSpace(p.Text()), "\n")}
	for _, n := range p.Nodes {
		if n.Source != nil && n.Source.Table && !n.Source.Topic.Internal {
			stored.Tables = append(stored.Tables, n.Source.Topic.Name)
		}
		switch {
		case p.keepsState(n):
			store := manifest.Store{Name: n.Name, Layout: n.Store.Layout().stored(n.Kind)}
			for _, source := range p.Feeders(n) {
				if topic := source.Source.Topic; topic.Internal {
					store.Repartitions = append(store.Repartitions, topic.Name)
				} else {
					store.Inputs = append(store.Inputs, topic.Name)
				}
			}
			stored.Stores = append(stored.Stores, store)
		case n.Source != nil && n.Source.Topic.Internal:
			stored.Repartitions = append(stored.Repartitions, p.storedRepartition(n))
		case n.Source != nil:
			stored.Inputs = append(stored.Inputs, n.Source.Topic.Name)
		case output(n) != "":
			stored.Outputs = append(stored.Outputs, output(n))
		}
	}
	stored.Inputs, stored.Tables, stored.Outputs = sorted(stored.Inputs), sorted(stored.Tables), sorted(stored.Outputs)
	return stored
}

func (p *Plan) keepsState(n *Node) bool {
	return n.Store != nil && n.Store.Layout != nil && !p.PieceOf(n).Global
}

// output names the topic that a step writes for others to read, if it does.
func output(n *Node) string {
	switch {
	case n.Kind == "ToChosen":
		return "(chosen by each record)"
	case n.Sink != nil && !n.Sink.Internal:
		return n.Sink.Name
	}
	return ""
}

func (p *Plan) storedRepartition(source *Node) manifest.Repartition {
	r := manifest.Repartition{Name: source.Source.Topic.Name, Sorted: source.Source.Sorted, Layout: source.Source.Topic.Carries().stored("Repartition")}
	for id, reached := range p.reach(source) {
		if n := p.Nodes[id]; reached && p.keepsState(n) {
			r.Stores = append(r.Stores, n.Name)
		} else if reached && output(n) != "" {
			r.Outputs = append(r.Outputs, output(n))
		}
	}
	return r
}

func (l Layout) stored(kind string) manifest.Layout {
	stored := manifest.Layout{Kind: kind, Settings: l.Settings, Key: keyShape(l.Types[0].Type)}
	if l.Types[0].Serde != nil {
		stored.Key += ", " + serdeName(l.Types[0])
	}
	for _, t := range l.Types[1:] {
		stored.Values = append(stored.Values, shapeOf(t))
	}
	return stored
}

func sorted(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
