package avroschema

import (
	"slices"
	"strconv"

	"github.com/millrace-io/millrace/internal/schemas/jsontree"
)

// Print writes the schema in a form that does not depend on white space, the order of standard keys or the way that
// names are spelled, with imported types left as names. To normalize is also to write full names, and to sort custom
// properties and aliases.
func (s *Schema) Print(normalize bool) string {
	p := printer{normalize: normalize, known: map[*Type]bool{}}
	for t := range s.imported {
		p.known[t] = true
	}
	return string(p.typ(s.Root, "").Append(nil))
}

// Whole writes t with every type that it uses spelled out.
func (t *Type) Whole() string {
	p := printer{known: map[*Type]bool{}}
	return string(p.typ(t, "").Append(nil))
}

// layout writes only what decides the encoding, to compare two definitions of a name.
func (t *Type) layout() string {
	p := printer{known: map[*Type]bool{}, bare: true, normalize: true, shallow: true}
	return string(p.typ(t, "").Append(nil))
}

// AsWriter writes what a decoder needs to know of the schema that wrote a record, and none of the docs, defaults,
// aliases and properties that a strict library could refuse.
func (t *Type) AsWriter() string {
	p := printer{known: map[*Type]bool{}, bare: true}
	return string(p.typ(t, "").Append(nil))
}

type printer struct {
	normalize bool
	bare      bool
	shallow   bool // only the outermost type is spelled out
	known     map[*Type]bool
}

func text(s string) jsontree.Value { return jsontree.Value{Kind: jsontree.String, Text: s} }

func number(n int) jsontree.Value {
	return jsontree.Value{Kind: jsontree.Number, Text: strconv.Itoa(n)}
}

func list[T any](items []T, each func(T) jsontree.Value) jsontree.Value {
	v := jsontree.Value{Kind: jsontree.Array}
	for _, item := range items {
		v.Items = append(v.Items, each(item))
	}
	return v
}

type members []jsontree.Value

func (m *members) add(key string, v jsontree.Value) {
	if v.Kind != jsontree.Absent {
		v.Key = key
		*m = append(*m, v)
	}
}

func (m members) object() jsontree.Value { return jsontree.Value{Kind: jsontree.Object, Items: m} }

// typ writes keys in the order that Java does, so that the text equals what Confluent's registry keeps.
func (p *printer) typ(t *Type, namespace string) jsontree.Value {
	if t.Kind == Union {
		return list(t.Branches, func(b *Type) jsontree.Value { return p.typ(b, namespace) })
	}
	if p.known[t] || p.shallow && t.Named() && len(p.known) > 0 {
		if namespaceOf(t.Name) == namespace && !p.normalize && !slices.Contains(kindNames, t.ShortName()) {
			return text(t.ShortName())
		}
		return text(t.Name)
	}
	var m members
	if t.isError && !p.bare {
		m.add("type", text("error"))
	} else {
		m.add("type", text(t.Kind.String()))
	}
	if t.Named() {
		p.known[t] = true
		p.name(&m, t, namespace)
		namespace = namespaceOf(t.Name)
	}
	switch t.Kind {
	case Record:
		m.add("fields", list(t.Fields, func(f *Field) jsontree.Value { return p.field(f, namespace) }))
	case Enum:
		m.add("symbols", list(t.Symbols, text))
		if t.Fallback != "" && !p.bare {
			m.add("default", text(t.Fallback))
		}
	case Fixed:
		m.add("size", number(t.Size))
	case Array:
		m.add("items", p.typ(t.Elem, namespace))
	case Map:
		m.add("values", p.typ(t.Elem, namespace))
	default:
	}
	if p.bare || t.Props == nil {
		m = append(m, t.logicalProps()...)
	} else {
		m = append(m, p.props(t.Props)...)
	}
	m.add("aliases", p.aliases(t.Aliases, namespace))
	if len(m) == 1 {
		return m[0]
	}
	return m.object()
}

func (p *printer) name(m *members, t *Type, enclosing string) {
	own := namespaceOf(t.Name)
	if p.normalize && own != "" {
		m.add("name", text(t.Name))
	} else {
		m.add("name", text(t.ShortName()))
		if own != enclosing {
			m.add("namespace", text(own))
		}
	}
	if !p.bare {
		m.add("doc", t.Doc)
	}
}

func (p *printer) field(f *Field, namespace string) jsontree.Value {
	var m members
	m.add("name", text(f.Name))
	m.add("type", p.typ(f.Type, namespace))
	if p.bare {
		return m.object()
	}
	m.add("doc", f.Doc)
	if p.normalize {
		m.add("default", f.Default.Sorted())
	} else {
		m.add("default", f.Default)
	}
	if f.Order != "" {
		m.add("order", text(f.Order))
	}
	m.add("aliases", p.aliases(f.Aliases, ""))
	return append(m, p.props(f.Props)...).object()
}

func (p *printer) props(props members) members {
	if p.normalize {
		return props.object().Sorted().Items
	}
	return props
}

func (p *printer) aliases(aliases []string, namespace string) jsontree.Value {
	if len(aliases) == 0 || p.bare {
		return jsontree.Value{}
	}
	if p.normalize {
		aliases = slices.Sorted(slices.Values(aliases))
	}
	return list(aliases, func(alias string) jsontree.Value {
		switch own := namespaceOf(alias); {
		case own == "" && namespace != "":
			return text("." + alias)
		case own != "" && own == namespace && !p.normalize:
			return text(alias[len(own)+1:])
		}
		return text(alias)
	})
}
