// Package field picks values out of JSON objects without decoding the rest.
package field

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/segmentio/encoding/json"
)

// safeDepth is how deep the fast validator, which recurses, may go. The standard library's refuses anything deeper.
const safeDepth = 10_000

// Check says why data is not a JSON object in UTF-8. The other functions take only what has passed it, or parts of that.
func Check(data []byte) error {
	if rest := skipSpace(data); len(rest) == 0 || rest[0] != '{' || !utf8.Valid(data) {
		return errors.New("not a JSON object in UTF-8")
	}
	shallow := len(data) <= safeDepth || bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= safeDepth
	if shallow && json.Valid(data) {
		return nil
	}
	if err := stdjson.Unmarshal(data, new(struct{})); err != nil {
		return fmt.Errorf("not valid JSON: %w", err)
	}
	return nil
}

// All yields the name and the JSON of each field of an object. Any other value has none.
func All(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		rest, ok := bytes.CutPrefix(skipSpace(object), []byte("{"))
		for ok {
			var name, value []byte
			if rest = skipSpace(rest); len(rest) == 0 || rest[0] != '"' {
				return
			}
			name, rest = cut(rest)
			rest = skipSpace(rest)[1:] // the colon
			value, rest = cut(skipSpace(rest))
			rest = skipSpace(rest)
			ok, rest = yield(Text(name), value) && rest[0] == ',', rest[1:]
		}
	}
}

// Get returns the JSON of a field, or nil. Dots in the path lead into nested objects, unless a field has that name.
func Get(object []byte, path string) (value []byte) {
	first, rest, nested := strings.Cut(path, ".")
	var inner []byte
	for name, v := range All(object) {
		if string(name) == path {
			value = v
		} else if nested && string(name) == first {
			inner = v
		}
	}
	if value == nil && inner != nil {
		return Get(inner, rest)
	}
	return value
}

// Text returns what a JSON string says, and any other value as it is written. It may refer to value.
func Text(value []byte) []byte {
	switch {
	case len(value) < 2 || value[0] != '"':
		return value
	case bytes.IndexByte(value, '\\') < 0:
		return value[1 : len(value)-1]
	}
	return json.RawValue(value).Unquote()
}

// IsScalar reports whether a value is a string, a number or a boolean.
func IsScalar(value []byte) bool {
	return len(value) > 0 && value[0] != '{' && value[0] != '[' && value[0] != 'n'
}

func skipSpace(data []byte) []byte {
	for len(data) > 0 && data[0] <= ' ' {
		data = data[1:]
	}
	return data
}

// cut splits data after its first value.
func cut(data []byte) (value, rest []byte) {
	depth := 0
	for i := 0; i < len(data); i++ {
		switch b := data[i]; {
		case b == '"':
			if i += stringLength(data[i:]) - 1; depth == 0 {
				return data[:i+1], data[i+1:]
			}
		case b == '{' || b == '[':
			depth++
		case depth == 0 && (b == ',' || b == '}' || b <= ' '):
			return data[:i], data[i:]
		case b == '}' || b == ']':
			if depth--; depth == 0 {
				return data[:i+1], data[i+1:]
			}
		}
	}
	return data, nil
}

func stringLength(data []byte) int {
	for end := 1; ; {
		end += bytes.IndexByte(data[end:], '"') + 1
		backslashes := 0
		for data[end-2-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return end
		}
	}
}
