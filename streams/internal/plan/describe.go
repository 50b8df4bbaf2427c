package plan

import (
	"fmt"
	"strings"
)

// Text lists the plan's steps, piece by piece.
func (p *Plan) Text() string {
	var b strings.Builder
	for _, piece := range p.Pieces {
		fmt.Fprintf(&b, "piece %d\n", piece.Index)
		for _, n := range piece.Nodes {
			fmt.Fprintf(&b, "  %2d %s", n.ID, n.Label())
			for i, from := range n.Feeds() {
				fmt.Fprintf(&b, "%s%d", []string{" <- ", ", "}[min(i, 1)], from.ID)
			}
			if n.Store != nil && n.Source == nil {
				b.WriteString(" [state]")
			}
			b.WriteByte('\n')
		}
	}
	return b.String()
}

// Feeds returns every node that n gets data from.
func (n *Node) Feeds() []*Node {
	if n.Reads != nil {
		return append([]*Node{n.Inputs[0]}, n.Reads)
	}
	return n.upstream()
}

// Mermaid draws the plan as a Mermaid flowchart. Names hold nothing that Mermaid would read as syntax.
func (p *Plan) Mermaid() string {
	var b strings.Builder
	b.WriteString("flowchart TD\n")
	for _, piece := range p.Pieces {
		fmt.Fprintf(&b, "  subgraph piece%d [\"piece %d\"]\n", piece.Index, piece.Index)
		for _, n := range piece.Nodes {
			shape := `["%s"]`
			if n.Source != nil || n.Sink != nil {
				shape = `(["%s"])`
			} else if n.Store != nil {
				shape = `[("%s")]`
			}
			fmt.Fprintf(&b, "    n%d"+shape+"\n", n.ID, strings.ReplaceAll(n.Label(), `"`, ""))
		}
		b.WriteString("  end\n")
	}
	for _, n := range p.Nodes {
		for _, from := range n.Feeds() {
			arrow := "-->"
			if p.PieceOf(from) != p.PieceOf(n) || n.Source != nil {
				arrow = "-.->"
			}
			fmt.Fprintf(&b, "  n%d %s n%d\n", from.ID, arrow, n.ID)
		}
	}
	return b.String()
}
