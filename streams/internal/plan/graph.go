// Package plan is a topology without its types: a graph of steps, cut at repartition topics into pieces, each of which
// runs as one task for every partition.
package plan

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A Graph is a topology as it is declared. Its nodes are in order: each comes after all that feed it.
type Graph struct {
	nodes    []*Node
	mistakes []error
	retired  []string
}

// A Node is a step.
type Node struct {
	ID    int
	Kind  string // the call that made it
	Name  string // the user's; stateless steps have none
	Where string // the user's file and line

	Inputs   []*Node
	TimeFrom []*Node // the inputs that give it time, if not all
	Reads    *Node   // a global table

	Source *Source
	Sink   *Topic // nil also where each record names its topic
	Store  *Store

	Keyed   bool // a key's records must all reach one task
	Joins   bool // and from all its inputs
	Ordered bool // its result depends on the order of its inputs' records
	Serial  bool // and on that of a key's records from several senders
	Timed   bool // it has a clock
	Defers  bool // and emits results when that reaches them
	AsOf    bool // it reads the past of its second input, whose clock therefore waits for the first
	// CloseWhenIdle lets its clock follow the wall clock after this long without input.
	CloseWhenIdle time.Duration

	// Every is as in flow.Builder, and Exact means that something reads its table between changes. A node that Relays
	// passes those needs on to its inputs.
	Every, Exact, Relays bool

	Build func(*flow.Builder)
	// Check finds mistakes that later calls on the step could have mended. It may be nil.
	Check func() error
}

// A Topic is one that a topology reads or writes.
type Topic struct {
	Name       string // of an internal one, without the application's id
	Internal   bool
	Partitions int32         // 0 if left open
	Retention  time.Duration // 0 for ever
	Compact    bool
	// Carries describes the records of an internal one.
	Carries func() Layout
}

// A Source reads a topic.
type Source struct {
	Topic     *Topic
	Table     bool // its records are changes
	Global    bool // every process reads all of it
	IdleAfter time.Duration
	From      *Node // the sink that writes it, if it is internal
	// AnyOrder means that its senders are never sorted, and Sorted, which Compile sets, that they are.
	AnyOrder, Sorted bool
}

// A Store is a step's state.
type Store struct {
	// Layout describes what is stored: a change to it may make stored state unreadable.
	Layout func() Layout
	// Reader is what package streams needs to answer queries. It may be nil.
	Reader any
}

// A Layout is what stored bytes depend on.
type Layout struct {
	Settings string   // such as a window's size
	Types    []Stored // the key's first
}

// Stored is a type as a serde writes it.
type Stored struct {
	Type  reflect.Type
	Serde any
}

// Add gives a node its place, and notes the user's line.
func (g *Graph) Add(n *Node) *Node {
	n.ID, n.Where = len(g.nodes), caller()
	g.nodes = append(g.nodes, n)
	return n
}

// Mistake notes one at the user's current line, to be reported with all the others.
func (g *Graph) Mistake(format string, args ...any) {
	g.mistakes = append(g.mistakes, fmt.Errorf("%s: %w", caller(), fmt.Errorf(format, args...)))
}

// Retire says that the state under a name is no longer wanted.
func (g *Graph) Retire(name string) { g.retired = append(g.retired, name) }

const streamsPackage = "github.com/millrace-io/millrace/streams"

// caller returns the first line on the stack outside Millrace's streams.
func caller() string {
	var counters [32]uintptr
	frames := runtime.CallersFrames(counters[:runtime.Callers(2, counters[:])])
	for {
		frame, more := frames.Next()
		ours := strings.HasPrefix(frame.Function, streamsPackage+".") || strings.HasPrefix(frame.Function, streamsPackage+"/internal/")
		if !more || !ours {
			return fmt.Sprintf("%s:%d", frame.File, frame.Line)
		}
	}
}

// Label names a node for people.
func (n *Node) Label() string {
	switch {
	case n.Source != nil:
		return fmt.Sprintf("%s %q", n.Kind, n.Source.Topic.Name)
	case n.Sink != nil:
		return fmt.Sprintf("%s %q", n.Kind, n.Sink.Name)
	case n.Name != "":
		return fmt.Sprintf("%s %q", n.Kind, n.Name)
	}
	return n.Kind
}

// Kafka allows 249 bytes in a topic's name, which has to hold an application's id, a step's name and our suffixes.
const maxTopicBytes = 249

var legalName = regexp.MustCompile(`^[a-zA-Z0-9._-]+$`)

// CheckName refuses what cannot be, or be part of, a topic's name.
func CheckName(name string) error {
	if !legalName.MatchString(name) || len(name) > maxTopicBytes || name == "." || name == ".." {
		return fmt.Errorf("%q cannot be used in a topic's name: use 1 to %d letters, digits, '.', '_' and '-'", name, maxTopicBytes)
	}
	return nil
}

func (g *Graph) check() error {
	mistakes := append([]error(nil), g.mistakes...)
	named, read := map[string]*Node{}, map[string]*Node{}
	for _, n := range g.nodes {
		add := func(err error) {
			if err != nil {
				mistakes = append(mistakes, fmt.Errorf("%s: %s: %w", n.Where, n.Kind, err))
			}
		}
		if n.Check != nil {
			add(n.Check())
		}
		if n.Store != nil {
			add(CheckName(n.Name))
			if first := named[n.Name]; first != nil {
				add(fmt.Errorf("the name %q is taken at %s; each step with state needs its own", n.Name, first.Where))
			}
			named[n.Name] = n
		}
		if n.Sink != nil && n.Store == nil && (!n.Sink.Internal || n.Kind == "Repartition") {
			add(CheckName(n.Sink.Name))
		}
		if n.Source == nil {
			continue
		}
		topic := n.Source.Topic
		key := fmt.Sprint(topic.Internal, topic.Name)
		switch first := read[key]; {
		case first != nil && topic.Internal:
			add(fmt.Errorf("the name of topic %q is taken at %s; give this step another", topic.Name, first.Where))
		case first != nil:
			add(fmt.Errorf("topic %q is already read at %s; use that stream or table again, as any number of steps can", topic.Name, first.Where))
		case !topic.Internal:
			add(CheckName(topic.Name))
		}
		read[key] = n
	}
	if len(g.nodes) == 0 {
		mistakes = append(mistakes, errors.New("the topology is empty; start it from a topic's Stream or Table"))
	}
	return errors.Join(mistakes...)
}
