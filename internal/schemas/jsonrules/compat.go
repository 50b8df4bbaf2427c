package jsonrules

import (
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/millrace-io/millrace/internal/schemas"
)

// maxSteps bounds the work of one check.
const maxSteps = 500_000

type node = jsonschema.Schema

var (
	anything = &node{}
	nothing  = &node{Bool: new(false)}
)

// Faults lists why reader may refuse a document that writer allows. As in Confluent's registry, a new property is a
// fault where the writer allows any others, and a newly required one is not if it has a default. What cannot be shown
// to be safe, such as another pattern, is a fault.
func Faults(reader, writer *Schema) []string {
	c := checker{verdicts: map[[2]*node][]fault{}}
	faults := c.check(reader.root, writer.root)
	if c.steps > maxSteps {
		return []string{"the schemas are too complex to compare"}
	}
	var messages []string
	for _, f := range faults {
		if f.property != "" {
			f.text = fmt.Sprintf("property %s: %s", f.property, f.text)
		}
		messages = append(messages, f.text)
	}
	return messages
}

type fault struct{ property, text string }

type faults []fault

func (f *faults) addf(format string, args ...any) {
	f.add("", fault{text: fmt.Sprintf(format, args...)})
}

// add puts faults that were found below a property under its name.
func (f *faults) add(property string, more ...fault) {
	for _, m := range more {
		if m.property == "" {
			m.property = property
		} else if property != "" && len(m.property) < 200 {
			m.property = property + "." + m.property
		}
		*f = schemas.AddFaults(*f, m)
	}
}

type checker struct {
	verdicts map[[2]*node][]fault // a pair under way has no faults, which ends recursion
	steps    int
}

func (c *checker) check(reader, writer *node) []fault {
	pair := [2]*node{reader, writer}
	found, ok := c.verdicts[pair]
	if c.steps++; ok || c.steps > maxSteps {
		return found
	}
	c.verdicts[pair] = nil
	found = c.compare(reader, writer)
	c.verdicts[pair] = found
	return found
}

// conjuncts returns s and the schemas that a document must match along with it.
func conjuncts(s *node) []*node {
	all, seen := []*node{s}, map[*node]bool{s: true, nil: true}
	for i := 0; i < len(all); i++ {
		parts := append([]*node{all[i].Ref, all[i].RecursiveRef}, all[i].AllOf...)
		if dynamic := all[i].DynamicRef; dynamic != nil {
			parts = append(parts, dynamic.Ref)
		}
		for _, part := range parts {
			if !seen[part] {
				all, seen[part] = append(all, part), true
			}
		}
	}
	return all
}

// compare has each of the reader's conjuncts follow from one of the writer's, or from all of them taken as one.
func (c *checker) compare(reader, writer *node) (found faults) {
	writers := conjuncts(writer)
	if slices.ContainsFunc(writers, func(w *node) bool { return w.Bool != nil && !*w.Bool }) {
		return nil
	}
	if len(writers) > 1 {
		writers = append(writers, merged(writers))
	}
	for _, r := range conjuncts(reader) {
		var last []fault
		for _, w := range writers {
			if last = c.conjunct(r, w); len(last) == 0 {
				break
			}
		}
		found.add("", last...)
	}
	return found
}

// merged returns a schema that allows at least what all of parts allow together: each keyword is that of the first
// part to have it, but properties and required ones add up.
func merged(parts []*node) *node {
	m := &node{Properties: map[string]*node{}}
	for _, part := range slices.Backward(parts) {
		properties, required := m.Properties, slices.Concat(m.Required, part.Required)
		maps.Copy(properties, part.Properties)
		for field, value := range reflect.ValueOf(part).Elem().Fields() {
			if field.IsExported() && !value.IsZero() {
				reflect.ValueOf(m).Elem().FieldByIndex(field.Index).Set(value)
			}
		}
		m.Properties, m.Required = properties, required
	}
	m.Ref, m.RecursiveRef, m.DynamicRef, m.AllOf = nil, nil, nil, nil
	return m
}

// conjunct compares two schemas by their own keywords, leaving out $ref and allOf.
func (c *checker) conjunct(r, w *node) (found faults) {
	if c.steps++; c.steps > maxSteps {
		return nil
	}
	if r.Bool != nil && !*r.Bool {
		found.addf("the writer allows it and the reader does not (PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL)")
		return found
	}
	found = c.keywords(r, w)
	if options := slices.Concat(w.AnyOf, w.OneOf); len(found) > 0 && len(options) > 0 {
		// The writer's own keywords do not suffice, so each of its alternatives must.
		found = nil
		own := *r
		own.Ref, own.RecursiveRef, own.DynamicRef, own.AllOf = nil, nil, nil, nil
		for _, option := range options {
			found.add("", c.check(&own, option)...)
		}
	}
	for _, options := range [][]*node{r.AnyOf, r.OneOf} {
		if len(options) > 0 {
			found.add("", c.alternatives(options, w)...)
		}
	}
	return found
}

// alternatives has one of the reader's options take each of the writer's.
func (c *checker) alternatives(options []*node, w *node) (found faults) {
	takes := func(part *node) (closest []fault) {
		for _, option := range options {
			f := c.check(option, part)
			if len(f) == 0 {
				return nil
			}
			if closest == nil || closest[0].property == "" && f[0].property != "" {
				closest = f
			}
		}
		return closest
	}
	parts := slices.Concat(w.AnyOf, w.OneOf)
	if types := typesOf(w); len(parts) == 0 && w.Types != nil && len(types) > 1 {
		for _, name := range types {
			part := *w
			part.Types = new(jsonschema.Types)
			part.Types.Add(name)
			parts = append(parts, &part)
		}
	} else if len(parts) == 0 {
		parts = []*node{w}
	}
	for _, part := range parts {
		found.add("", takes(part)...)
	}
	return found
}

func typesOf(s *node) []string {
	if s.Types == nil {
		return []string{"null", "boolean", "number", "string", "array", "object"}
	}
	return s.Types.ToStrings()
}

func valuesOf(s *node) []any {
	switch {
	case s.Const != nil:
		return []any{*s.Const}
	case s.Enum != nil:
		return s.Enum.Values
	}
	return nil
}

func (c *checker) keywords(r, w *node) (found faults) {
	if values := valuesOf(w); values != nil {
		return c.values(r, w, values)
	}
	if valuesOf(r) != nil {
		found.addf("the reader allows only some values (ENUM_ARRAY_NARROWED)")
	}
	readable := typesOf(r)
	for _, name := range typesOf(w) {
		switch {
		case !slices.Contains(readable, name) && (name != "integer" || !slices.Contains(readable, "number")):
			found.addf("the writer allows the type %s and the reader only %v (TYPE_NARROWED)", name, readable)
			return found
		case name == "string":
			found.text(r, w)
		case name == "number" || name == "integer":
			found.number(r, w)
		case name == "array":
			found.add("", c.array(r, w)...)
		case name == "object":
			found.add("", c.object(r, w)...)
		}
	}
	if r.Not != nil && (w.Not == nil || len(c.check(w.Not, r.Not)) > 0) {
		found.addf(`the reader's "not" excludes more (NOT_TYPE_EXTENDED)`)
	}
	if r.If != nil {
		if w.If == nil || len(c.check(r.If, w.If))+len(c.check(w.If, r.If)) > 0 {
			found.addf(`the reader has another "if" (CONDITION_CHANGED)`)
		}
		found.add("", slices.Concat(c.optional(r.Then, w.Then), c.optional(r.Else, w.Else))...)
	}
	return found
}

// values has the reader allow each of the values that the writer does.
func (c *checker) values(r, w *node, values []any) (found faults) {
	listed, unlisted := map[any]bool{}, *r // the validator would search the reader's enum for each value
	if unlisted.Enum = nil; r.Enum != nil {
		for _, v := range r.Enum.Values {
			if isScalar(v) {
				listed[v] = true
			}
		}
		c.steps += len(listed) / 10
	}
	for _, v := range values {
		reader := &unlisted
		if c.steps++; !isScalar(v) || !listed[v] {
			reader, c.steps = r, c.steps+len(valuesOf(r))/100
		}
		if c.steps <= maxSteps && len(found) < schemas.MaxFaults && reader.Validate(v) != nil && w.Validate(v) == nil {
			found.addf("the writer allows %.40s and the reader does not (ENUM_ARRAY_NARROWED)", fmt.Sprint(v))
		}
	}
	return found
}

func isScalar(v any) bool { return v == nil || reflect.TypeOf(v).Comparable() }

// optional compares the values of a keyword: nil, a boolean or a schema.
func (c *checker) optional(r, w any) []fault {
	if schemaOf(r) == anything {
		return nil
	}
	return c.check(schemaOf(r), schemaOf(w))
}

func schemaOf(keyword any) *node {
	if s, ok := keyword.(*node); ok && s != nil {
		return s
	}
	if keyword == false {
		return nothing
	}
	return anything
}

// counts compares the limits on a length.
func (f *faults) counts(what string, readerMin, readerMax, writerMin, writerMax *int) {
	if readerMin != nil && *readerMin > 0 && (writerMin == nil || *writerMin < *readerMin) {
		f.addf("the reader's min%s is higher (LIMIT_NARROWED)", what)
	}
	if readerMax != nil && (writerMax == nil || *writerMax > *readerMax) {
		f.addf("the reader's max%s is lower (LIMIT_NARROWED)", what)
	}
}

func (f *faults) text(r, w *node) {
	f.counts("Length", r.MinLength, r.MaxLength, w.MinLength, w.MaxLength)
	if r.Pattern != nil && (w.Pattern == nil || w.Pattern.String() != r.Pattern.String()) {
		f.addf("the reader has a pattern that the writer has not (PATTERN_CHANGED)")
	}
}

func (f *faults) number(r, w *node) {
	// within reports whether a bound of the writer's lies at least margin inside one of the reader's.
	within := func(reader, writer *big.Rat, inward, margin int) bool {
		return reader == nil || writer != nil && writer.Cmp(reader)*inward >= margin
	}
	if !within(r.Minimum, w.Minimum, 1, 0) && !within(r.Minimum, w.ExclusiveMinimum, 1, 0) ||
		!within(r.ExclusiveMinimum, w.Minimum, 1, 1) && !within(r.ExclusiveMinimum, w.ExclusiveMinimum, 1, 0) {
		f.addf("the reader's minimum is higher (LIMIT_NARROWED)")
	}
	if !within(r.Maximum, w.Maximum, -1, 0) && !within(r.Maximum, w.ExclusiveMaximum, -1, 0) ||
		!within(r.ExclusiveMaximum, w.Maximum, -1, 1) && !within(r.ExclusiveMaximum, w.ExclusiveMaximum, -1, 0) {
		f.addf("the reader's maximum is lower (LIMIT_NARROWED)")
	}
	if r.MultipleOf != nil && (w.MultipleOf == nil || !new(big.Rat).Quo(w.MultipleOf, r.MultipleOf).IsInt()) {
		f.addf("the reader's multipleOf does not divide the writer's (MULTIPLE_OF_CHANGED)")
	}
}
