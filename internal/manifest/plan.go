// Package manifest is what an application keeps on the broker about itself: the plan that its state was written under,
// and the records that an operator has asked it to get past. It also decides which changes to a plan are safe.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// Format is the version of everything that this package writes.
const Format = 1

// A Plan is what stored bytes depend on in a topology. Its names lack the application's id.
type Plan struct {
	Format int      `json:"format"`
	Inputs []string `json:"inputs"`
	// Tables are those of the inputs that are read as tables.
	Tables       []string      `json:"tables,omitempty"`
	Outputs      []string      `json:"outputs,omitempty"`
	Stores       []Store       `json:"stores,omitempty"`
	Repartitions []Repartition `json:"repartitions,omitempty"`
	// Retired names state that the program has said it no longer wants.
	Retired []string `json:"retired,omitempty"`
	// Steps lists the topology for people, a line each.
	Steps []string `json:"steps"`
}

// A Store is a step's state.
type Store struct {
	Name string `json:"name"`
	Layout
	// Inputs and Repartitions are the topics that its task reads for it, and so what places its keys.
	Inputs       []string `json:"inputs,omitempty"`
	Repartitions []string `json:"repartitions,omitempty"`
}

// A Repartition is an internal topic between two pieces of a topology.
type Repartition struct {
	Name string `json:"name"`
	Layout
	// Sorted means that records may be waiting for their turn in its reader's store.
	Sorted bool `json:"sorted,omitempty"`
	// Stores and Outputs are what its records lead to.
	Stores  []string `json:"stores,omitempty"`
	Outputs []string `json:"outputs,omitempty"`
}

// A Layout says what the rows of a store or the records of a repartition topic hold.
type Layout struct {
	Kind     string `json:"kind"`
	Settings string `json:"settings,omitempty"`
	Key      string `json:"key"`
	Values   []Type `json:"values,omitempty"`
}

// A Type is a Go type as a serde writes it.
type Type struct {
	Serde string `json:"serde"`
	// Fields gives the kind of the value at each path: "$" is the whole, "$.lines[].price" a part.
	Fields map[string]string `json:"fields"`
}

// ChangelogTopic returns the name of the topic that holds a store.
func ChangelogTopic(app, store string) string { return app + "-" + store + "-changelog" }

// RepartitionTopic returns the name of a repartition topic.
func RepartitionTopic(app, name string) string { return app + "-" + name + "-repartition" }

// JSON returns the plan as a file. Equal plans give equal bytes.
func (p *Plan) JSON() []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(p) // strings, slices and maps cannot fail
	return out.Bytes()
}

// ParsePlan reads what JSON wrote.
func ParsePlan(data []byte) (*Plan, error) {
	p := &Plan{}
	return p, decode(data, p)
}

func decode(data []byte, into any) error {
	var header struct{ Format int }
	switch err := json.Unmarshal(data, &header); {
	case err != nil:
		return err
	case header.Format == 0:
		return errors.New("it has no format version, so Millrace did not write it")
	case header.Format != Format:
		return fmt.Errorf("it has format %d, and this build reads format %d; use the build that wrote it, or a later one", header.Format, Format)
	}
	return json.Unmarshal(data, into)
}
