package avroschema

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-io/millrace/internal/schemas"
	"github.com/millrace-io/millrace/internal/schemas/jsontree"
)

// Parse reads a schema that may name the types of its imports. It takes the bad names and defaults that registries
// have let through in the past, since records were written with them: [Schema.Validate] refuses those.
func Parse(text string, imports ...schemas.Import) (*Schema, error) {
	p := parser{named: map[string]*Type{}, imported: map[*Type]int{}}
	for i, imp := range imports {
		if _, err := p.document(imp.Text); err != nil {
			return nil, fmt.Errorf("reference %s: %w", imp.Name, err)
		}
		for t := range p.defined {
			p.imported[t] = i
		}
	}
	p.uses = nil
	root, err := p.document(text)
	if err != nil {
		return nil, err
	}
	slices.Sort(p.uses)
	return &Schema{Root: root, Uses: slices.Compact(p.uses), imported: p.imported}, nil
}

type parser struct {
	named    map[string]*Type
	defined  map[*Type]bool // to their end, by the current document
	imported map[*Type]int
	uses     []int
}

var stringOrComment = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|//[^\n]*|/\*(?s:.*?)\*/`)

func (p *parser) document(text string) (*Type, error) {
	p.defined = map[*Type]bool{}
	text = schemas.TrimBOM(text)
	if strings.Contains(text, "//") || strings.Contains(text, "/*") { // Java's parser allows comments
		text = stringOrComment.ReplaceAllStringFunc(text, func(s string) string {
			if s[0] == '"' {
				return s
			}
			return " " + strings.Repeat("\n", strings.Count(s, "\n"))
		})
	}
	doc, err := jsontree.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	return p.parse(doc, "")
}

func (p *parser) parse(v jsontree.Value, namespace string) (*Type, error) {
	switch v.Kind {
	case jsontree.String:
		return p.find(v.Text, namespace)
	case jsontree.Array:
		return p.union(v, namespace)
	case jsontree.Object:
		return p.object(v, namespace)
	default:
		return nil, fmt.Errorf("a type must be a name, an object or an array, and here is %s", v.Kind)
	}
}

func (p *parser) find(name, namespace string) (*Type, error) {
	if kind := slices.Index(kindNames[:Array], name); kind >= 0 {
		return &Type{Kind: Kind(kind)}, nil
	}
	for _, full := range []string{qualify(name, namespace), name} {
		if t := p.named[full]; t != nil {
			return p.use(t), nil
		}
	}
	return nil, fmt.Errorf("the type %q is not defined; define it before it is used, or name it as a reference", qualify(name, namespace))
}

func (p *parser) use(t *Type) *Type {
	if i, ok := p.imported[t]; ok {
		p.uses = append(p.uses, i)
	}
	return t
}

func (p *parser) union(v jsontree.Value, namespace string) (*Type, error) {
	t := &Type{Kind: Union}
	tags := map[string]bool{}
	for _, item := range v.Items {
		branch, err := p.parse(item, namespace)
		switch {
		case err != nil:
			return nil, err
		case branch.Kind == Union:
			return nil, errors.New("a union cannot hold a union")
		case tags[branch.Tag()]:
			return nil, fmt.Errorf("a union holds %s twice", branch.Tag())
		}
		tags[branch.Tag()] = true
		t.Branches = append(t.Branches, branch)
	}
	return t, nil
}

func (p *parser) object(v jsontree.Value, namespace string) (*Type, error) {
	name := v.Get("type")
	if name.Kind != jsontree.String {
		return nil, fmt.Errorf(`"type" must be a string, and here is %s`, name.Kind)
	}
	t := &Type{Kind: Record, isError: name.Text == "error"}
	if kind := slices.Index(kindNames, name.Text); kind >= 0 && Kind(kind) != Union {
		t.Kind = Kind(kind)
	} else if !t.isError {
		return p.find(name.Text, namespace)
	}
	reserved := []string{"type", "name", "namespace", "doc", "aliases", "fields", "symbols", "items", "values", "size"}
	if t.Kind == Enum {
		reserved = append(reserved, "default")
	}
	t.Props = otherMembers(v, reserved...)
	var err error
	switch {
	case t.Named():
		return p.define(t, v, namespace)
	case t.Kind == Array:
		t.Elem, err = p.member(v, "items", namespace)
	case t.Kind == Map:
		t.Elem, err = p.member(v, "values", namespace)
	}
	t.setLogical(v)
	return t, err
}

func (p *parser) member(v jsontree.Value, key, namespace string) (*Type, error) {
	member := v.Get(key)
	if member.Kind == jsontree.Absent {
		return nil, fmt.Errorf("%q is missing", key)
	}
	return p.parse(member, namespace)
}

func (p *parser) define(t *Type, v jsontree.Value, namespace string) (*Type, error) {
	name := v.Get("name")
	if name.Kind != jsontree.String || name.Text == "" {
		return nil, fmt.Errorf(`a %s needs a "name"`, t.Kind)
	}
	if own := v.Get("namespace"); own.Kind == jsontree.String {
		namespace = own.Text
	}
	t.Name, t.Doc = qualify(name.Text, namespace), docOf(v)
	if slices.Contains(kindNames[:Array], t.Name) {
		return nil, fmt.Errorf("a %s cannot be named %q", t.Kind, t.Name)
	}
	earlier := p.named[t.Name]
	if earlier == nil {
		p.named[t.Name] = t
	}
	if err := p.body(t, v); err != nil {
		return nil, err
	}
	t.setLogical(v)
	if earlier == nil {
		p.defined[t] = true
		return t, nil
	}
	// As in Java, a definition may be repeated, which happens when two imports spell out a type that they share.
	if _, imported := p.imported[earlier]; !imported && !p.defined[earlier] || earlier.layout() != t.layout() {
		return nil, fmt.Errorf("%s is defined twice, in different ways", t.Name)
	}
	return p.use(earlier), nil
}

func (p *parser) body(t *Type, v jsontree.Value) (err error) {
	if t.Aliases, err = stringsOf(v, "aliases"); err != nil {
		return fmt.Errorf("%s: %w", t, err)
	}
	for i, alias := range t.Aliases {
		t.Aliases[i] = qualify(alias, namespaceOf(t.Name))
	}
	switch t.Kind {
	case Record:
		return p.fields(t, v.Get("fields"))
	case Enum:
		if t.Symbols, err = stringsOf(v, "symbols"); err != nil || v.Get("symbols").Kind == jsontree.Absent {
			return fmt.Errorf(`%s needs "symbols", an array of strings`, t)
		}
		if sorted := slices.Sorted(slices.Values(t.Symbols)); len(slices.Compact(sorted)) < len(t.Symbols) {
			return fmt.Errorf("%s has a symbol twice", t)
		}
		if fallback := v.Get("default"); fallback.Kind == jsontree.String {
			if t.Fallback = fallback.Text; !slices.Contains(t.Symbols, t.Fallback) {
				return fmt.Errorf("the default %q of %s is not one of its symbols", t.Fallback, t)
			}
		}
	default:
		var ok bool
		if t.Size, ok = count(v.Get("size")); !ok {
			return fmt.Errorf(`%s needs a "size" in bytes`, t)
		}
	}
	return nil
}

func (p *parser) fields(t *Type, list jsontree.Value) error {
	if list.Kind != jsontree.Array {
		return fmt.Errorf(`%s needs "fields", an array`, t)
	}
	names := map[string]bool{}
	for _, v := range list.Items {
		name := v.Get("name")
		if name.Kind != jsontree.String {
			return fmt.Errorf(`a field of %s has no "name"`, t)
		}
		if names[name.Text] {
			return fmt.Errorf("%s has the field %q twice", t, name.Text)
		}
		names[name.Text] = true
		f, err := p.field(v, namespaceOf(t.Name))
		if err != nil {
			return inField(err, t, name.Text)
		}
		t.Fields = append(t.Fields, f)
	}
	return nil
}

func (p *parser) field(v jsontree.Value, namespace string) (f *Field, err error) {
	f = &Field{Name: v.Get("name").Text, Doc: docOf(v), Default: v.Get("default")}
	f.Props = otherMembers(v, "name", "type", "doc", "default", "order", "aliases")
	switch order := strings.ToLower(v.Get("order").Text); order {
	case "", "ascending":
	case "descending", "ignore":
		f.Order = order
	default:
		return nil, fmt.Errorf("the order %q is not ascending, descending or ignore", order)
	}
	if f.Aliases, err = stringsOf(v, "aliases"); err != nil {
		return nil, err
	}
	f.Type, err = p.member(v, "type", namespace)
	return f, err
}

func docOf(v jsontree.Value) jsontree.Value {
	if doc := v.Get("doc"); doc.Kind == jsontree.String {
		return doc
	}
	return jsontree.Value{}
}

func stringsOf(v jsontree.Value, key string) ([]string, error) {
	list := v.Get(key)
	ok := list.Kind == jsontree.Array || list.Kind == jsontree.Absent
	var texts []string
	for _, item := range list.Items {
		ok = ok && item.Kind == jsontree.String
		texts = append(texts, item.Text)
	}
	if !ok {
		return nil, fmt.Errorf("%q must be an array of strings", key)
	}
	return texts, nil
}

func otherMembers(v jsontree.Value, reserved ...string) []jsontree.Value {
	var others []jsontree.Value
	for _, member := range v.Items {
		if !slices.Contains(reserved, member.Key) {
			others = append(others, member)
		}
	}
	return others
}

func count(v jsontree.Value) (int, bool) {
	n, err := strconv.ParseUint(v.Text, 10, 31)
	return int(n), err == nil && v.Kind == jsontree.Number
}

// A fieldError names the innermost field that an error is about.
type fieldError struct {
	record *Type
	field  string
	err    error
}

func (e *fieldError) Error() string {
	return fmt.Sprintf("field %s.%s: %v", e.record.ShortName(), e.field, e.err)
}

func (e *fieldError) Unwrap() error { return e.err }

func inField(err error, record *Type, field string) error {
	if _, ok := errors.AsType[*fieldError](err); ok {
		return err
	}
	return &fieldError{record, field, err}
}

var validName = regexp.MustCompile(`^[\pL_][\pL\p{Nd}_]*$`)

// Validate refuses a name or a default that the specification does not allow.
func (s *Schema) Validate() error {
	defaults := encoder{form: defaultForm, budget: maxSteps}
	return s.Root.Walk(func(t *Type) error {
		if _, ok := s.imported[t]; ok || !t.Named() {
			return nil
		}
		names := append(strings.Split(t.Name, "."), t.Symbols...)
		for _, f := range t.Fields {
			names = append(names, f.Name)
			if f.HasDefault() {
				if _, err := defaults.value(nil, f.Type, f.Default, 0); err != nil {
					return &fieldError{t, f.Name, fmt.Errorf("bad default: %w", err)}
				}
			}
		}
		for _, name := range names {
			if !validName.MatchString(name) {
				return fmt.Errorf("%s: %q is not a name: use letters, digits and _, and no digit first", t, name)
			}
		}
		return nil
	})
}
