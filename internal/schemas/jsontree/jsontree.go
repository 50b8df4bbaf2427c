// Package jsontree holds a JSON document with its members in order and its numbers as written.
package jsontree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
	"unsafe"

	fastjson "github.com/segmentio/encoding/json"
)

// MaxDepth bounds how deep arrays and objects may nest.
const MaxDepth = 1000

// ErrTooDeep is the refusal of a document past [MaxDepth].
var ErrTooDeep = fmt.Errorf("it is nested more than %d deep", MaxDepth)

// A Kind is one of JSON's types.
type Kind uint8

// The zero Kind is that of a member that is not there.
const (
	Absent Kind = iota
	Null
	Bool
	Number
	String
	Array
	Object
)

func (k Kind) String() string {
	return [...]string{"nothing", "null", "a boolean", "a number", "a string", "an array", "an object"}[k]
}

// A Value is a JSON value, and its key if it is a member of an object.
type Value struct {
	Kind  Kind
	Key   string
	Text  string  // a string's content, or a literal as written
	Items []Value // of an array or an object
}

// Parse reads one JSON value.
func Parse(data []byte) (Value, error) {
	if !utf8.Valid(data) {
		return Value{}, errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	if !json.Valid(data) {
		return Value{}, syntaxError(data)
	}
	tokens := fastjson.NewTokenizer(bytes.Clone(data)) // one copy, which all the strings share
	defer tokens.Reset(nil)
	tokens.Next()
	return parse(tokens)
}

func syntaxError(data []byte) error {
	err := json.Unmarshal(data, new(json.RawMessage))
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	switch {
	case !ok:
		return err
	case strings.Contains(err.Error(), "max depth"):
		return ErrTooDeep
	}
	return fmt.Errorf("it is not JSON: line %d: %w", 1+strings.Count(string(data[:syntax.Offset]), "\n"), err)
}

func shared(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// parse reads the value that starts at the current token. The text is known to be valid.
func parse(tokens *fastjson.Tokenizer) (Value, error) {
	v := Value{Kind: Array}
	switch tokens.Value[0] {
	case '"':
		return Value{Kind: String, Text: shared(tokens.String())}, nil
	case 'n':
		return Value{Kind: Null, Text: "null"}, nil
	case 't', 'f':
		return Value{Kind: Bool, Text: shared(tokens.Value)}, nil
	case '{':
		v.Kind = Object
	case '[':
	default:
		return Value{Kind: Number, Text: shared(tokens.Value)}, nil
	}
	if tokens.Depth >= MaxDepth {
		return v, ErrTooDeep
	}
	for tokens.Next() && tokens.Delim != ']' && tokens.Delim != '}' {
		if tokens.Delim == ',' {
			continue
		}
		var key string
		if v.Kind == Object {
			key = shared(tokens.String())
			tokens.Next() // the colon
			tokens.Next()
		}
		item, err := parse(tokens)
		if err != nil {
			return v, err
		}
		item.Key = key
		if v.Items == nil && v.Kind == Object {
			v.Items = make([]Value, 0, 8)
		}
		v.Items = append(v.Items, item)
	}
	return v, tokens.Err
}

// Get returns an object's last member under key.
func (v Value) Get(key string) Value {
	for i := len(v.Items) - 1; i >= 0 && v.Kind == Object; i-- {
		if v.Items[i].Key == key {
			return v.Items[i]
		}
	}
	return Value{}
}

// Sorted returns a copy in which every object's members are in order of key.
func (v Value) Sorted() Value {
	v.Items = slices.Clone(v.Items)
	for i, item := range v.Items {
		v.Items[i] = item.Sorted()
	}
	if v.Kind == Object {
		slices.SortStableFunc(v.Items, func(a, b Value) int { return strings.Compare(a.Key, b.Key) })
	}
	return v
}

// Append adds the value's text, without white space, to dst.
func (v Value) Append(dst []byte) []byte {
	brackets := "[]"
	switch v.Kind {
	case String:
		return AppendString(dst, v.Text)
	case Object:
		brackets = "{}"
	case Array:
	default:
		return append(dst, v.Text...)
	}
	dst = append(dst, brackets[0])
	for i, item := range v.Items {
		if i > 0 {
			dst = append(dst, ',')
		}
		if v.Kind == Object {
			dst = append(AppendString(dst, item.Key), ':')
		}
		dst = item.Append(dst)
	}
	return append(dst, brackets[1])
}

// AppendString adds s to dst as a JSON string. Bytes that are not UTF-8 become U+FFFD.
func AppendString(dst []byte, s string) []byte { return fastjson.AppendEscape(dst, s, 0) }
