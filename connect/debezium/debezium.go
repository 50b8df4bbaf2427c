// Package debezium reads the topics of Debezium's change data capture as tables.
//
// Records may be JSON, with or without Kafka Connect's schema around them, or in a schema registry's framing.
package debezium

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/millrace-io/millrace/connect/internal/field"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/transcode"
)

// Row returns a serde for the values. It decodes the row after the change into T, as JSON. A delete is
// [serde.ErrNull], which deletes the key from a table. It encodes a row as a snapshot's change.
func Row[T any]() serde.Serde[T] { return format[T]{envelope: true} }

// Key returns a serde for the keys. K is a struct of the primary key's columns, in their order.
func Key[K any]() serde.Serde[K] { return format[K]{} }

type format[T any] struct{ envelope bool }

func (f format[T]) Codec(site serde.Site) serde.Codec[T] {
	return &codec[T]{format: f, site: site, framed: transcode.NewDecoder(site, transcode.Plain),
		row: serde.JSON[T]().Codec(serde.Site{}), changes: serde.JSON[wrappedChange[T]]().Codec(serde.Site{})}
}

type change[T any] struct {
	Op    string `json:"op"`
	After *T     `json:"after"`
}

// A wrappedChange reads a change in one pass, with or without Kafka Connect's schema around it.
type wrappedChange[T any] struct {
	change[T]
	Payload change[T] `json:"payload"`
}

type codec[T any] struct {
	format[T]
	site    serde.Site
	framed  *transcode.Decoder
	row     serde.Codec[T]
	changes serde.Codec[wrappedChange[T]]
	scratch []byte
}

func (c *codec[T]) Append(dst []byte, v T) ([]byte, error) {
	if !c.envelope {
		return c.row.Append(dst, v)
	}
	out, err := c.row.Append(append(dst, `{"op":"r","after":`...), v)
	if err != nil {
		return dst, err
	}
	return append(out, '}'), nil
}

func (c *codec[T]) Decode(data []byte) (zero T, err error) {
	if transcode.Framed(c.site, data) {
		if c.scratch, err = c.framed.AppendJSON(c.scratch[:0], data); err != nil {
			return zero, err
		}
		data = c.scratch
	}
	if data == nil { // the tombstone that follows a delete
		return zero, serde.ErrNull
	}
	if !c.envelope {
		if err := field.Check(data); err != nil {
			return zero, err
		}
		return c.row.Decode(unwrap(data))
	}
	decoded, err := c.changes.Decode(data)
	if decoded.Op == "" {
		decoded.change = decoded.Payload
	}
	switch decoded.Op {
	case "c", "u", "r":
		if decoded.After == nil {
			return zero, fmt.Errorf("the change %q has no row in after", decoded.Op)
		}
		if decoded.Op == "u" && bytes.Contains(data, placeholder) && c.lacksAValue(data, *decoded.After) {
			return zero, errors.New("the update has Debezium's placeholder for a long value that did not change: set REPLICA IDENTITY FULL " +
				"on the table and take a new snapshot, or leave the column out of the row's type")
		}
		return *decoded.After, nil
	case "d":
		return zero, serde.ErrNull
	case "":
		return zero, explain(data, err)
	}
	return zero, fmt.Errorf("the change %q, such as a truncation, is not one row's: list it in the connector's skipped.operations", decoded.Op)
}

// placeholder stands for an unchanged value that PostgreSQL keeps outside its row, unless the whole old row is logged.
var placeholder = []byte(`"__debezium_unavailable_value"`)

// lacksAValue reports whether a placeholder has reached the row. In a change that has the old row it is only text.
func (c *codec[T]) lacksAValue(data []byte, row T) bool {
	if field.Check(data) == nil && bytes.HasPrefix(field.Get(unwrap(data), "before"), []byte("{")) {
		return false
	}
	encoded, _ := c.row.Append(nil, row) // a type that cannot be encoded goes unchecked
	return bytes.Contains(encoded, placeholder)
}

// explain says why data gave no change. The decoder's error, if any, is the least helpful reason.
func explain(data []byte, decoding error) error {
	if err := field.Check(data); err != nil {
		return err
	}
	if data = unwrap(data); string(data) == "null" {
		return serde.ErrNull
	}
	if decoding != nil && field.Get(data, "op") != nil {
		return decoding
	}
	return errors.New("the value is no Debezium envelope, as it has no op; read a topic of flattened rows with a plain serde")
}

// unwrap takes off Kafka Connect's {"schema", "payload"}.
func unwrap(data []byte) []byte {
	var payload []byte
	wrapped := false
	for name, value := range field.All(data) {
		switch string(name) {
		case "schema":
			wrapped = !field.IsScalar(value)
		case "payload":
			payload = value
		default:
			return data
		}
	}
	if wrapped && payload != nil {
		return payload
	}
	return data
}
