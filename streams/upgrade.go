package streams

import (
	"reflect"
	"strings"

	"github.com/millrace-io/millrace/streams/internal/plan"
)

// Retire says that the state and the unread records under these steps' names are no longer wanted. Without it, a
// version that drops one store and adds another is refused as a renaming. It deletes nothing, so a roll-back finds the
// state as it was left.
func (t *Topology) Retire(names ...string) {
	for _, name := range names {
		t.graph().Retire(name)
	}
}

// Plan returns, as JSON, what the topology's stored state depends on. "millrace app diff" compares two such files.
func (t *Topology) Plan() ([]byte, error) {
	p, err := plan.Compile(t.graph())
	if err != nil {
		return nil, err
	}
	return p.Stored().JSON(), nil
}

// layout describes a repartition topic's records.
func (m move[K, V]) layout() plan.Layout {
	l := plan.Layout{Settings: "values", Types: []plan.Stored{storedAs(m.to.keys)()}}
	if wrapper := reflect.TypeFor[V](); strings.Contains(wrapper.PkgPath(), "/streams/internal/") {
		l.Settings, _, _ = strings.Cut(wrapper.Name(), "[")
	}
	for _, t := range m.carries {
		l.Types = append(l.Types, t())
	}
	return l
}
