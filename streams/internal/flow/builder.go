package flow

import (
	"slices"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
)

// A Port is one of a step's outputs.
type Port struct{ Step, Lane int }

// A Decoder is where an input's records enter. It holds one decoded record at a time.
type Decoder interface {
	// Decode reads a record, and may change c.Meta.
	Decode(c *Context, key, value []byte) error
	// Emit passes on the record that was decoded last.
	Emit(c *Context) error
}

// A Builder makes one task's steps, downstream first. The task sets the first fields before each step's turn, and
// reads the last ones after it.
type Builder struct {
	Context  *Context
	Registry *serde.Registry
	Globals  *Globals

	ID        int
	Topic     string       // that the step reads or writes
	Cache     *state.Cache // if it has a store
	Changelog string
	Clock     *Clock
	Every     bool // its consumers need each change of its table, not just an epoch's last
	Stamped   bool // the reader of the topic that it writes sorts its senders
	Placed    bool // a join relies on where its topic's keys lie
	Width     int32

	Step       Step
	NewDecoder func() Decoder

	emits map[Port][]any
	views map[int]any
}

// Connect makes emit, an [Emit] of the port's types, a consumer of the port.
func (b *Builder) Connect(from Port, emit any) {
	if b.emits == nil {
		b.emits = map[Port][]any{}
	}
	b.emits[from] = append(b.emits[from], emit)
}

// Connected reports whether a lane of the current step has a consumer.
func (b *Builder) Connected(lane int) bool { return len(b.emits[Port{b.ID, lane}]) > 0 }

// Outlet returns the emit that feeds all consumers of a lane of the current step, in the order of their declaration.
func Outlet[K, V any](b *Builder, lane int) Emit[K, V] {
	var emits []Emit[K, V]
	for _, emit := range slices.Backward(b.emits[Port{b.ID, lane}]) {
		emits = append(emits, emit.(Emit[K, V]))
	}
	switch len(emits) {
	case 0:
		return func(*Context, K, V) error { return nil }
	case 1:
		return emits[0]
	}
	unshare, last := typeinfo.Unshare[V](), emits[len(emits)-1]
	return func(c *Context, key K, value V) error {
		meta := c.Meta
		for _, emit := range emits[:len(emits)-1] {
			if err := emit(c, key, unshare.Of(value)); err != nil {
				return err
			}
			c.Meta = meta
		}
		return last(c, key, value)
	}
}

// A View reads a table. The table's step fills it in.
type View[K, V any] struct {
	// Get returns the key's value, which the caller must not change, and the time of that. A versioned table answers
	// as of c.Time.
	Get func(c *Context, key K) (value V, time int64, ok bool, err error)
	// Peek is Get for several goroutines at once, each with its own scratch. Only a table with a store has it, and it
	// knows only what is cached.
	Peek func(key K, scratch *[]byte) (value V, ok, known bool)
}

// ViewOf returns the view of a step's table.
func ViewOf[K, V any](b *Builder, step int) *View[K, V] {
	if b.views == nil {
		b.views = map[int]any{}
	}
	if b.views[step] == nil {
		b.views[step] = &View[K, V]{}
	}
	return b.views[step].(*View[K, V])
}

// TopicSite is where the current step's topic is read or written.
func (b *Builder) TopicSite(key bool) serde.Site {
	return serde.Site{Context: b.Context.Ctx, Registry: b.Registry, Topic: b.Topic, Key: key, Headers: b.Context}
}

// StoreSite is where the current step's state is stored.
func (b *Builder) StoreSite() serde.Site {
	return serde.Site{Context: b.Context.Ctx, Registry: b.Registry, Topic: b.Changelog, Internal: true}
}
