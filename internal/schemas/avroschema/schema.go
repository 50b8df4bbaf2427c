// Package avroschema parses and prints Avro schemas, checks their compatibility as Apache Avro's Java library does,
// and turns records into JSON and back.
package avroschema

import (
	"fmt"
	"strings"

	"github.com/millrace-io/millrace/internal/schemas/jsontree"
)

// A Kind is one of Avro's types.
type Kind uint8

// The primitive kinds come first, and the named ones last.
const (
	Null Kind = iota
	Boolean
	Int
	Long
	Float
	Double
	Bytes
	String
	Array
	Map
	Union
	Record
	Enum
	Fixed
)

var kindNames = []string{"null", "boolean", "int", "long", "float", "double", "bytes", "string", "array", "map", "union", "record", "enum", "fixed"}

func (k Kind) String() string { return kindNames[k] }

// A Schema is a parsed schema. It is not changed after parsing.
type Schema struct {
	Root *Type
	// Uses holds the positions of the imports that the schema names.
	Uses []int

	imported map[*Type]int // the position of the import that defines each type
}

// A Type is a node of a schema. A named type is one node however often it is used, so types may form cycles.
type Type struct {
	Kind     Kind
	Name     string   // the full name of a named type
	Aliases  []string // full names
	Doc      jsontree.Value
	Fields   []*Field
	Symbols  []string
	Fallback string  // an enum's default symbol
	Size     int     // of a fixed
	Elem     *Type   // of an array or a map
	Branches []*Type // of a union
	Props    []jsontree.Value

	// Logical is the logical type, if it is one that the specification defines for this kind.
	Logical          string
	Precision, Scale int

	isError bool // declared as "error", which is a record in all else
}

// A Field is a field of a record.
type Field struct {
	Name    string
	Type    *Type
	Aliases []string
	Doc     jsontree.Value
	Default jsontree.Value
	Order   string // "" for ascending
	Props   []jsontree.Value
}

// HasDefault reports whether a reader can fill the field in.
func (f *Field) HasDefault() bool { return f.Default.Kind != jsontree.Absent }

// Named reports whether t is a record, an enum or a fixed.
func (t *Type) Named() bool { return t.Kind >= Record }

// Tag is what stands for t in a union: its full name, or else its kind.
func (t *Type) Tag() string {
	if t.Named() {
		return t.Name
	}
	return t.Kind.String()
}

// ShortName is the name without its namespace.
func (t *Type) ShortName() string { return shortName(t.Name) }

// String describes t for a message.
func (t *Type) String() string {
	switch {
	case t.Named():
		return fmt.Sprintf("%s %s", t.Kind, t.Name)
	case t.Kind == Union:
		tags := make([]string, 0, 8)
		for _, b := range t.Branches[:min(len(t.Branches), cap(tags))] {
			tags = append(tags, b.Tag())
		}
		if len(tags) < len(t.Branches) {
			tags = append(tags, "...")
		}
		return "[" + strings.Join(tags, ", ") + "]"
	case t.Logical != "":
		return fmt.Sprintf("%s (%s)", t.Kind, t.Logical)
	}
	return t.Kind.String()
}

// NonNull returns X for a union of null and X, and t itself for any other type.
func (t *Type) NonNull() *Type {
	if t.Kind == Union && len(t.Branches) == 2 {
		for i, b := range t.Branches {
			if b.Kind == Null {
				return t.Branches[1-i]
			}
		}
	}
	return t
}

// Walk calls visit once for t and each type below it, until it fails.
func (t *Type) Walk(visit func(*Type) error) error {
	seen := map[*Type]bool{}
	for pending := []*Type{t}; len(pending) > 0; pending = pending[1:] {
		t := pending[0]
		if t == nil || seen[t] {
			continue
		}
		seen[t] = true
		if err := visit(t); err != nil {
			return err
		}
		pending = append(append(pending, t.Elem), t.Branches...)
		for _, f := range t.Fields {
			pending = append(pending, f.Type)
		}
	}
	return nil
}

func shortName(fullName string) string { return fullName[strings.LastIndexByte(fullName, '.')+1:] }

func namespaceOf(fullName string) string {
	return fullName[:max(strings.LastIndexByte(fullName, '.'), 0)]
}

// qualify gives the full name that name has inside a namespace.
func qualify(name, namespace string) string {
	if strings.Contains(name, ".") || namespace == "" {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}
