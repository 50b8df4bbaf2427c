package serde

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/segmentio/encoding/json"
)

// maxJSONDepth is encoding/json's limit. The decoder recurses, so deeper input would exhaust the stack.
const maxJSONDepth = 10_000

// JSON encodes a value as encoding/json does, but leaves <, > and & as they are.
// Kafka's null and JSON's null are a nil pointer, map or slice, and [ErrNull] for other types.
func JSON[T any]() Serde[T] { return jsonSerde[T]{} }

type jsonSerde[T any] struct{}

func (jsonSerde[T]) Codec(site Site) Codec[T] {
	c := &jsonCodec[T]{}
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
	scratch  T // the library takes a pointer, which would move every value to the heap
	flags    json.ParseFlags
	nullable bool
}

func (c *jsonCodec[T]) Append(dst []byte, v T) ([]byte, error) {
	c.scratch = v
	out, err := json.Append(dst, &c.scratch, json.SortMapKeys)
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
	if data == nil || len(data) < 16 && string(bytes.TrimSpace(data)) == "null" {
		if c.nullable {
			return zero, nil
		}
		return zero, ErrNull
	}
	if len(data) > maxJSONDepth && nestedTooDeep(data) {
		return zero, fmt.Errorf("the JSON is nested more than %d deep", maxJSONDepth)
	}
	c.scratch = zero
	rest, err := json.Parse(data, &c.scratch, c.flags)
	if err != nil {
		return zero, err
	}
	if len(rest) > 0 {
		return zero, errors.New("json: more text follows the value")
	}
	return c.scratch, nil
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
