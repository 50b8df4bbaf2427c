// Package debezium reads the topics of Debezium's change data capture as tables.
//
// Records may be JSON, with or without Kafka Connect's schema around them, or in a schema registry's framing.
package debezium

import (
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
	return &codec[T]{format: f, site: site, framed: transcode.NewDecoder(site, transcode.Plain), row: serde.JSON[T]().Codec(serde.Site{})}
}

type codec[T any] struct {
	format[T]
	site    serde.Site
	framed  *transcode.Decoder
	row     serde.Codec[T]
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
	} else if err := field.Check(data); err != nil {
		return zero, err
	}
	if data = unwrap(data); !c.envelope {
		return c.row.Decode(data)
	}
	var op, after []byte
	for name, value := range field.All(data) {
		switch string(name) {
		case "op":
			op = field.Text(value)
		case "after":
			after = value
		}
	}
	switch string(op) {
	case "c", "u", "r":
		if len(after) == 0 || after[0] != '{' {
			return zero, fmt.Errorf("the change %q has no row in after", op)
		}
		return c.row.Decode(after)
	case "d":
		return zero, serde.ErrNull
	case "":
		if string(data) == "null" {
			return zero, serde.ErrNull
		}
		return zero, errors.New("the value is no Debezium envelope, as it has no op; read a topic of flattened rows with a plain serde")
	}
	return zero, fmt.Errorf("the change %q, such as a truncation, is not one row's: list it in the connector's skipped.operations", op)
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
