package serde

import (
	"bytes"
	"encoding/binary"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/segmentio/encoding/json"
	"golang.org/x/sys/cpu"
)

// maxJSONDepth is encoding/json's limit. The decoder recurses, so deeper input would exhaust the stack.
const maxJSONDepth = 10_000

// JSON encodes a value as encoding/json does, but leaves <, > and & as they are.
// Kafka's null and JSON's null are a nil pointer, map or slice, and [ErrNull] for other types.
func JSON[T any]() Serde[T] {
	return jsonSerde[T]{standard: needsStandardEncoder(reflect.TypeFor[T](), map[reflect.Type]bool{})}
}

type jsonSerde[T any] struct{ standard bool }

// needsStandardEncoder finds what the fast encoder writes otherwise: it ignores omitzero, and writes a duration as text.
func needsStandardEncoder(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return needsStandardEncoder(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if (f.IsExported() || f.Anonymous) && (strings.Contains(f.Tag.Get("json"), ",omitzero") || needsStandardEncoder(f.Type, seen)) {
				return true
			}
		}
	default:
	}
	return t == reflect.TypeFor[time.Duration]()
}

func (s jsonSerde[T]) Codec(site Site) Codec[T] {
	c := &jsonCodec[T]{keepsBytes: site.Internal && !site.Key}
	if s.standard {
		c.standard = stdjson.NewEncoder(&c.buffer)
		c.standard.SetEscapeHTML(false)
	}
	if site.Borrow {
		c.flags = json.DontCopyString
	}
	switch reflect.TypeFor[T]().Kind() {
	case reflect.Pointer, reflect.Map, reflect.Slice, reflect.Interface:
		c.nullable = true
	default:
	}
	return c
}

type jsonCodec[T any] struct {
	scratch    T // the library takes a pointer, which would move every value to the heap
	flags      json.ParseFlags
	nullable   bool
	keepsBytes bool             // of strings that are not UTF-8
	standard   *stdjson.Encoder // nil unless T needs it
	buffer     bytes.Buffer
	_          cpu.CacheLinePad // or it could share a line with another task's, on another core
}

func (c *jsonCodec[T]) encode(dst []byte) ([]byte, error) {
	if c.standard == nil {
		return json.Append(dst, &c.scratch, json.SortMapKeys)
	}
	c.buffer.Reset()
	err := c.standard.Encode(&c.scratch)
	return append(dst, bytes.TrimSuffix(c.buffer.Bytes(), []byte("\n"))...), err
}

func (c *jsonCodec[T]) Append(dst []byte, v T) ([]byte, error) {
	c.scratch = v
	out, err := c.encode(dst)
	if c.keepsBytes && err == nil && bytes.Contains(out[len(dst):], replacedByte) {
		replaceStrings(reflect.ValueOf(&c.scratch).Elem(), markString)
		out, err = c.encode(append(dst, valueMark))
	}
	switch {
	case err != nil:
		return dst, err
	case c.nullable && string(out[len(dst):]) == "null":
		return dst, ErrNull
	}
	return out, nil
}

func (c *jsonCodec[T]) Decode(data []byte) (T, error) {
	var zero T
	if data == nil || len(data) > 0 && data[0] != '{' && string(bytes.Trim(data, " \t\r\n")) == "null" {
		if c.nullable {
			return zero, nil
		}
		return zero, ErrNull
	}
	if len(data) > maxJSONDepth && nestedTooDeep(data) {
		return zero, fmt.Errorf("the JSON is nested more than %d deep", maxJSONDepth)
	}
	c.scratch = zero
	var rest []byte
	var err error
	if hasLongInteger(data) {
		err = stdjson.Unmarshal(data, &c.scratch)
	} else {
		rest, err = json.Parse(data, &c.scratch, c.flags)
	}
	if err != nil {
		return zero, err
	}
	if len(rest) > 0 {
		return zero, errors.New("json: more text follows the value")
	}
	if c.keepsBytes && data[0] == valueMark {
		replaceStrings(reflect.ValueOf(&c.scratch).Elem(), unmarkString)
	}
	return c.scratch, nil
}

// hasLongInteger looks for 20 digits in a row, which the fast decoder can wrap around into an integer without an
// error. Such a run covers one of the words that it tests, so it skips most bytes.
func hasLongInteger(data []byte) bool {
	const digits, word, highHalves, threes = 20, 8, 0xf0f0f0f0f0f0f0f0, 0x3030303030303030
	for at := 0; at+word <= len(data); at += digits - word + 1 {
		if binary.LittleEndian.Uint64(data[at:])&highHalves != threes {
			continue
		}
		start, end := at, at
		for start > 0 && data[start-1]-'0' <= 9 {
			start--
		}
		for end < len(data) && data[end]-'0' <= 9 {
			end++
		}
		if end-start >= digits && (start == 0 || data[start-1] != '.') { // a fraction may be long
			return true
		}
		at = max(at, end-word)
	}
	return false
}

func nestedTooDeep(data []byte) bool {
	if bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) <= maxJSONDepth {
		return false
	}
	depth, quoted := 0, false
	for i := 0; i < len(data) && depth <= maxJSONDepth; i++ {
		switch b := data[i]; {
		case b == '\\':
			i++
		case b == '"':
			quoted = !quoted
		case quoted:
		case b == '[' || b == '{':
			depth++
		case b == ']' || b == '}':
			depth--
		}
	}
	return depth > maxJSONDepth
}
