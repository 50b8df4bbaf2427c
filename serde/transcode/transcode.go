// Package transcode turns records that were written with a schema registry into JSON and back, whatever their schema
// and whether it is Avro, JSON Schema or Protobuf. It is for sinks and tools, which know no Go type for what they move.
package transcode

import (
	"bytes"
	"encoding/json"

	"github.com/millrace-io/millrace/internal/schemas/avroschema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/internal/framed"
)

// A Form is a way to write records as JSON.
type Form uint8

const (
	// Plain is for people and for other systems. Avro's unions are bare, its dates and times are ISO 8601 text, its
	// decimals are numbers with every digit, and its bytes are base64. Protobuf's fields keep their declared names, and
	// show when they are zero.
	Plain = Form(avroschema.Plain)
	// Standard is each format's own JSON encoding, as Confluent's REST Proxy uses it. Avro's unions are wrapped, as in
	// {"string": "text"}, and its logical types do not show.
	Standard = Form(avroschema.Tagged)
)

// Framed reports whether a record looks as if it was written with a schema registry. Other binary data can look so,
// such as a small big-endian number; text never does.
func Framed(site serde.Site, data []byte) bool {
	return data != nil && (framed.IDLength(data) > 0 || framed.IDLength(framed.Header(site)) > 0)
}

// JSON returns a serde that reads any record as [Plain] JSON, and writes JSON by the latest schema of the topic's
// subject. Nil is Kafka's null.
func JSON() serde.Serde[json.RawMessage] { return jsonSerde{} }

type jsonSerde struct{}

func (jsonSerde) Codec(site serde.Site) serde.Codec[json.RawMessage] {
	if site.Internal { // which has no schema to write by, and no other reader
		return serde.JSON[json.RawMessage]().Codec(site)
	}
	return &jsonCodec{decoder: NewDecoder(site, Plain), encoder: NewEncoder(site, Plain, Target{})}
}

type jsonCodec struct {
	decoder *Decoder
	encoder *Encoder
	scratch []byte
}

func (c *jsonCodec) Append(dst []byte, v json.RawMessage) ([]byte, error) {
	return c.encoder.AppendRecord(dst, v)
}

func (c *jsonCodec) Decode(data []byte) (_ json.RawMessage, err error) {
	if data == nil {
		return nil, nil
	}
	if c.scratch, err = c.decoder.AppendJSON(c.scratch[:0], data); err != nil {
		return nil, err
	}
	return bytes.Clone(c.scratch), nil
}

// A Decoder turns records into JSON, for one goroutine. Like a codec, it waits for the registry until the site's
// context ends.
type Decoder struct {
	form   Form
	reader framed.Reader[language]
}

// NewDecoder returns a decoder for a site's records.
func NewDecoder(site serde.Site, form Form) *Decoder {
	return &Decoder{form: form, reader: framed.NewReader(site, languageOf)}
}

// AppendJSON adds a record's JSON to dst, on one line. Kafka's null is [serde.ErrNull].
func (d *Decoder) AppendJSON(dst, record []byte) ([]byte, error) {
	if record == nil {
		return dst, serde.ErrNull
	}
	l, payload, err := d.reader.Open(record)
	if err != nil {
		return dst, err
	}
	return l.appendJSON(dst, payload, d.reader.Indexes, d.form)
}

// A Target says which schema an [Encoder] writes with. The zero Target is the latest of the topic's subject.
type Target struct {
	// Schema is registered or looked up, as the site's registry allows.
	Schema *serde.Schema
	// Message is the full name of a Protobuf message. The default is the first in the file.
	Message string
	serde.SchemaOptions
}

// An Encoder turns JSON into records, for one goroutine.
type Encoder struct {
	form   Form
	writer framed.Writer[appendPayload]
}

// NewEncoder returns an encoder for a site's records.
func NewEncoder(site serde.Site, form Form, target Target) *Encoder {
	prepare := func(s *serde.Schema, parse func(*serde.Schema) (language, error)) (framed.Target[appendPayload], error) {
		l, err := parse(s)
		if err != nil {
			return framed.Target[appendPayload]{}, err
		}
		prepared, err := l.target(target.Message)
		prepared.Schema = s
		return prepared, err
	}
	format := framed.Format[appendPayload]{
		Adopt: func(s *serde.Schema) (framed.Target[appendPayload], error) { return prepare(s, languageOf) },
	}
	if target.Schema != nil {
		format.Own = func() (framed.Target[appendPayload], error) { return prepare(target.Schema, parse) }
	}
	return &Encoder{form: form, writer: framed.NewWriter(site, target.SchemaOptions, format)}
}

// AppendRecord adds to dst the record for one JSON value. Nil is [serde.ErrNull].
// A field that the schema lacks is an error, and one that the JSON lacks takes its default.
func (e *Encoder) AppendRecord(dst, json []byte) ([]byte, error) {
	if json == nil {
		return dst, serde.ErrNull
	}
	out, appendPayload, err := e.writer.Begin(dst)
	if err == nil {
		out, err = appendPayload(out, json, e.form)
	}
	if err != nil {
		return dst, err
	}
	return out, nil
}

// SchemaID returns the id of the schema that records are written with.
func (e *Encoder) SchemaID() (int, error) { return e.writer.ID() }
