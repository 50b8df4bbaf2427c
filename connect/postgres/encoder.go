package postgres

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/internal/field"
)

const (
	// maxKnownFields bounds the memory of field names, and maxLoggedFields the mentions of those that have no column.
	maxKnownFields, maxLoggedFields = 4096, 20
	// maxArrayDepth is PostgreSQL's limit.
	maxArrayDepth = 6
	noColumn      = -1
)

// A row is a message, its place in the batch, and its line of the encoder's buffer.
type row struct {
	message           *connect.Message
	place, start, end int
}

// An encoder turns JSON objects into lines of COPY's text format, for the stage. The server parses the values.
type encoder struct {
	table    *table
	log      *slog.Logger
	columnOf map[string]int
	ignored  int
	values   [][]byte // each column's JSON in the current record
	rows     []row
	buffer   []byte
}

func newEncoder(t *table, log *slog.Logger) *encoder {
	return &encoder{table: t, log: log, columnOf: map[string]int{}, values: make([][]byte, len(t.columns))}
}

// encode returns rows that are valid until the next call, and rejects the messages that cannot be one.
func (e *encoder) encode(batch *connect.Batch) []row {
	e.rows, e.buffer = e.rows[:0], e.buffer[:0]
	for i := range batch.Messages {
		m := &batch.Messages[i]
		line, err := e.appendLine(e.buffer, m, i)
		if err != nil {
			batch.Reject(m, err)
			continue
		}
		e.rows, e.buffer = append(e.rows, row{m, i, len(e.buffer), len(line)}), line
	}
	return e.rows
}

func (e *encoder) reader(rows []row) io.Reader {
	return bytes.NewReader(e.buffer[rows[0].start:rows[len(rows)-1].end])
}

func (e *encoder) appendLine(dst []byte, m *connect.Message, place int) (_ []byte, err error) {
	clear(e.values)
	matched := false
	for name, value := range field.All(m.Value) {
		if i := e.column(name); i != noColumn && e.prefers(i, name, e.values[i]) {
			e.values[i], matched = value, true
		}
	}
	switch {
	case m.Value == nil && !e.table.keyed:
		return nil, errors.New("a null value deletes a row only in a table with a key")
	case len(m.Value) > len("{}") && !matched:
		return nil, fmt.Errorf("none of the value's fields is a column of %s", e.table.name)
	}
	dst = appendBool(strconv.AppendInt(dst, int64(place), 10), m.Value == nil)
	for i, c := range e.table.columns {
		value := e.values[i]
		if c.Primary && isNull(value) {
			// A column that can number the rows itself takes only a field: a whole key may mean something else.
			needed := c.Default == "" || m.Value == nil
			if value = e.keyField(m.Key, i); value == nil && needed {
				value = e.wholeKey(m.Key, i)
			}
			if isNull(value) && needed {
				return nil, fmt.Errorf("neither the value nor the key gives the key column %q", c.Name)
			}
		}
		if dst, err = appendValue(append(dst, '\t'), value, c); err != nil {
			return nil, fmt.Errorf("column %q: %w", c.Name, err)
		}
		if c.Default != "" {
			dst = appendBool(dst, value == nil)
		}
	}
	return append(dst, '\n'), nil
}

// keyField returns the JSON of the field of a record's key that a column takes, or nil.
func (e *encoder) keyField(key []byte, index int) (found []byte) {
	if bytes.HasPrefix(key, []byte("{")) && field.Check(key) == nil {
		for name, value := range field.All(key) {
			if e.column(name) == index && e.prefers(index, name, found) {
				found = value
			}
		}
	}
	return found
}

// prefers reports whether a field replaces what a column has found so far: "_id" must not replace "id".
func (e *encoder) prefers(index int, name, found []byte) bool {
	return found == nil || string(name) == e.table.columns[index].Name
}

// wholeKey returns a record's key as the JSON of a lone key column, or nil.
func (e *encoder) wholeKey(key []byte, index int) []byte {
	columns := e.table.columns
	isKey := func(c column) bool { return c.Primary }
	if key == nil || slices.ContainsFunc(columns[:index], isKey) || slices.ContainsFunc(columns[index+1:], isKey) {
		return nil
	}
	var text []byte
	if columns[index].Kind == bytesKind {
		text, _ = json.Marshal(key)
	} else if utf8.Valid(key) {
		text, _ = json.Marshal(string(key))
	}
	return text
}

func (e *encoder) column(name []byte) int {
	i, ok := e.columnOf[string(name)]
	if ok {
		return i
	}
	if i = slices.IndexFunc(e.table.columns, func(c column) bool { return c.Name == string(name) }); i == noColumn {
		folded := fold(string(name))
		i = slices.IndexFunc(e.table.columns, func(c column) bool { return fold(c.Name) == folded })
	}
	if len(e.columnOf) < maxKnownFields {
		e.columnOf[string(name)] = i
	}
	if i == noColumn && e.ignored < maxLoggedFields {
		e.ignored++
		e.log.Info("a field has no column, and is left out", "field", string(name), "table", e.table.name)
	}
	return i
}

func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

func isNull(value []byte) bool { return value == nil || value[0] == 'n' }

func appendBool(dst []byte, b bool) []byte {
	if b {
		return append(dst, "\tt"...)
	}
	return append(dst, "\tf"...)
}

func appendValue(dst, value []byte, c column) ([]byte, error) {
	if isNull(value) {
		return append(dst, `\N`...), nil
	}
	text, err := textOf(value, c.Kind)
	if c.Kind == arrayKind && value[0] == '[' {
		text, err = appendArray(nil, value, c.Element, 1)
	}
	start := 0
	for i, b := range text {
		if escape := copyEscapes[b]; escape != 0 {
			dst, start = append(append(dst, text[start:i]...), '\\', escape), i+1
		}
	}
	return append(dst, text[start:]...), err
}

var copyEscapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

func textOf(value []byte, k kind) ([]byte, error) {
	switch k {
	case jsonKind:
		return value, nil
	case bytesKind:
		raw, err := base64.StdEncoding.AppendDecode(nil, field.Text(value))
		return hex.AppendEncode([]byte(`\x`), raw), err
	default:
		return field.Text(value), nil
	}
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// appendArray writes a JSON array as an array literal.
func appendArray(dst, array []byte, element kind, depth int) (_ []byte, err error) {
	var values []json.RawMessage
	if depth > maxArrayDepth {
		return nil, fmt.Errorf("the array has more than %d dimensions", maxArrayDepth)
	} else if err := json.Unmarshal(array, &values); err != nil {
		return nil, err
	}
	dst = append(dst, '{')
	for i, value := range values {
		if i > 0 {
			dst = append(dst, ',')
		}
		switch {
		case isNull(value):
			dst = append(dst, "NULL"...)
		case value[0] == '[' && element != jsonKind:
			dst, err = appendArray(dst, value, element, depth+1)
		default:
			value, err = textOf(value, element)
			dst = append(append(append(dst, '"'), arrayEscaper.Replace(string(value))...), '"')
		}
		if err != nil {
			return nil, err
		}
	}
	return append(dst, '}'), nil
}
