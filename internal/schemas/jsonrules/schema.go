// Package jsonrules parses and prints JSON Schemas, and checks their compatibility.
package jsonrules

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/millrace-io/millrace/internal/schemas"
	"github.com/millrace-io/millrace/internal/schemas/jsontree"
)

const (
	// A registry's schema has no address, and a relative $ref needs one to start from.
	rootURL = "registry:///schema"
	// matchTimeout bounds a pattern that needs backtracking. A match that takes longer fails.
	matchTimeout = 100 * time.Millisecond
	// maxNumberText and maxExponentText bound a number, which the validator expands to all its digits.
	maxNumberText   = 1000
	maxExponentText = len("e+308")
	// maxSubschemas bounds the compiler, whose time grows with the square of their number.
	maxSubschemas = 25_000
)

// A Schema is a compiled JSON Schema.
type Schema struct {
	root *jsonschema.Schema
	doc  jsontree.Value
}

// Parse reads a schema of any draft from 4 to 2020-12; one that names none is draft 7. A $ref can lead only to an
// import: no file is opened and no address is fetched.
func Parse(text string, imports ...schemas.Import) (*Schema, error) {
	documents := &loader{imports: imports}
	doc, value, err := documents.read(text)
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	compiler.UseLoader(documents)
	compiler.UseRegexpEngine(compilePattern)
	if err := compiler.AddResource(rootURL, value); err != nil {
		return nil, err
	}
	root, err := compiler.Compile(rootURL)
	if err != nil {
		return nil, oneLine(err)
	}
	return &Schema{root: root, doc: doc}, nil
}

func read(data []byte) (jsontree.Value, any, error) {
	doc, err := jsontree.Parse(data)
	if err != nil {
		return doc, nil, err
	}
	value, err := native(doc)
	return doc, value, err
}

// native returns a value in the form that the validator takes.
func native(v jsontree.Value) (_ any, err error) {
	switch v.Kind {
	case jsontree.Bool:
		return v.Text == "true", nil
	case jsontree.String:
		return v.Text, nil
	case jsontree.Number:
		if e := strings.IndexAny(v.Text, "eE"); len(v.Text) > maxNumberText || e >= 0 && len(v.Text)-e > maxExponentText {
			return nil, fmt.Errorf("a number has more than %d digits", maxNumberText)
		}
		return json.Number(v.Text), nil
	case jsontree.Array:
		items := make([]any, len(v.Items))
		for i, item := range v.Items {
			if items[i], err = native(item); err != nil {
				return nil, err
			}
		}
		return items, nil
	case jsontree.Object:
		members := make(map[string]any, len(v.Items))
		for _, item := range v.Items {
			if members[item.Key], err = native(item); err != nil {
				return nil, err
			}
		}
		return members, nil
	default:
		return nil, nil
	}
}

func oneLine(err error) error {
	text := strings.NewReplacer(rootURL, "", "registry:///", "").Replace(err.Error())
	return fmt.Errorf("%.2000s", strings.Join(strings.Fields(text), " "))
}

// A loader finds the import that a $ref names, once that has been made absolute.
type loader struct {
	imports    []schemas.Import
	subschemas int // in what it has read
}

func (l *loader) read(text string) (jsontree.Value, any, error) {
	doc, value, err := read([]byte(schemas.TrimBOM(text)))
	if l.subschemas += countSubschemas(doc); l.subschemas > maxSubschemas {
		err = fmt.Errorf("with its references it has more than %d objects and booleans; split it by subject", maxSubschemas)
	}
	return doc, value, err
}

// countSubschemas counts the values that could be one.
func countSubschemas(v jsontree.Value) (n int) {
	if v.Kind == jsontree.Object || v.Kind == jsontree.Bool {
		n++
	}
	for _, item := range v.Items {
		n += countSubschemas(item)
	}
	return n
}

func (l *loader) Load(address string) (any, error) {
	var best *schemas.Import
	for i, imp := range l.imports {
		name, err := url.Parse(imp.Name)
		if err != nil {
			continue
		}
		name.Fragment = ""
		tail := (&url.URL{Path: "/"}).ResolveReference(name).String()
		if (address == tail || !name.IsAbs() && strings.HasSuffix(address, tail)) && (best == nil || len(imp.Name) > len(best.Name)) {
			best = &l.imports[i]
		}
	}
	if best == nil {
		return nil, errors.New("it is not among the schema's references")
	}
	_, value, err := l.read(best.Text)
	return value, err
}

// compilePattern prefers the engine that runs in linear time, which lacks ECMAScript's look-ahead.
func compilePattern(pattern string) (jsonschema.Regexp, error) {
	if re, err := regexp.Compile(pattern); err == nil {
		return re, nil
	}
	re, err := regexp2.Compile(pattern, regexp2.ECMAScript)
	if err != nil {
		return nil, err
	}
	re.MatchTimeout = matchTimeout
	return backtracking{re}, nil
}

type backtracking struct{ re *regexp2.Regexp }

func (b backtracking) String() string { return b.re.String() }

func (b backtracking) MatchString(s string) bool {
	matched, err := b.re.MatchString(s)
	return matched && err == nil
}

// Print writes the schema without white space. To normalize is also to sort the members of every object.
func (s *Schema) Print(normalize bool) string {
	if normalize {
		return string(s.doc.Sorted().Append(nil))
	}
	return string(s.doc.Append(nil))
}

// Title is what the subject strategies take as the name of the schema's type.
func (s *Schema) Title() string { return s.doc.Get("title").Text }

// Validate checks a JSON document against the schema.
func (s *Schema) Validate(data []byte) error {
	_, value, err := read(data)
	if err != nil {
		return err
	}
	if err := s.root.Validate(value); err != nil {
		_, reasons, _ := strings.Cut(err.Error(), "\n")
		return oneLine(errors.New("the value does not match its JSON Schema: " + reasons))
	}
	return nil
}
