// Package jsonschema encodes values as JSON in Confluent's wire format, with a JSON Schema in a schema registry.
package jsonschema

import (
	"fmt"
	"sync"

	"github.com/millrace-io/millrace/internal/schemas"
	"github.com/millrace-io/millrace/internal/schemas/jsonrules"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/internal/framed"
)

type target = framed.Target[*jsonrules.Schema]

// A Serde is a [serde.Serde] that encodes as [serde.JSON] does, and refuses to write a value that its schema does not
// allow. It reads the records of any JSON Schema, without validating them again.
type Serde[T any] struct {
	options   serde.SchemaOptions
	format    framed.Format[*jsonrules.Schema]
	unchecked bool
}

// A Reference is a schema that a $ref leads to. It is registered under Subject, or else under Name.
type Reference struct {
	Name, Subject, Schema string
	References            []Reference
}

// FromSchema returns a serde with the given schema, of any draft from 4 to 2020-12. Its title is the record's name for
// the subject strategies.
func FromSchema[T any](schema string, references ...Reference) Serde[T] {
	own := declare(schema, references)
	return Serde[T]{format: framed.Format[*jsonrules.Schema]{
		Own:   sync.OnceValues(func() (target, error) { return prepare(own) }),
		Adopt: framed.Shared(prepare),
	}}
}

func declare(text string, references []Reference) *serde.Schema {
	s := &serde.Schema{Type: serde.JSONSchema, Text: schemas.TrimBOM(text)}
	for _, ref := range references {
		s.References = append(s.References, serde.Reference{Name: ref.Name, Subject: ref.Subject, Schema: declare(ref.Schema, ref.References)})
	}
	return s
}

func prepare(s *serde.Schema) (target, error) {
	parsed, err := framed.ParseJSONSchema(s)
	if err != nil {
		return target{}, fmt.Errorf("the JSON Schema: %w", err)
	}
	return target{Schema: s, Name: parsed.Title(), Encoder: parsed}, nil
}

// With returns a serde that writes as options say.
func (s Serde[T]) With(options serde.SchemaOptions) Serde[T] {
	s.options = options
	return s
}

// Unchecked returns a serde that does not validate what it writes, and is many times faster for that.
func (s Serde[T]) Unchecked() Serde[T] {
	s.unchecked = true
	return s
}

// Schema returns the serde's own schema, for example to register it ahead of a deployment.
func (s Serde[T]) Schema() (*serde.Schema, error) {
	own, err := s.format.Own()
	return own.Schema, err
}

// Codec implements [serde.Serde].
func (s Serde[T]) Codec(site serde.Site) serde.Codec[T] {
	return &codec[T]{
		json:     serde.JSON[T]().Codec(site),
		validate: !s.unchecked && !site.Internal, // state may be on its way to being valid, and only its owner reads it
		writer:   framed.NewWriter(site, s.options, s.format),
		reader:   framed.NewReader(site, func(s *serde.Schema) (struct{}, error) { return struct{}{}, framed.Expect(s, serde.JSONSchema) }),
	}
}

type codec[T any] struct {
	json     serde.Codec[T]
	validate bool
	payload  []byte
	writer   framed.Writer[*jsonrules.Schema]
	reader   framed.Reader[struct{}]
}

func (c *codec[T]) Append(dst []byte, v T) (_ []byte, err error) {
	if c.payload, err = c.json.Append(c.payload[:0], v); err != nil { // first, since a null has no frame
		return dst, err
	}
	head, schema, err := c.writer.Begin(dst)
	if err == nil && c.validate {
		err = schema.Validate(c.payload)
	}
	if err != nil {
		return dst, err
	}
	return append(head, c.payload...), nil
}

func (c *codec[T]) Decode(data []byte) (v T, err error) {
	if data != nil {
		if _, data, err = c.reader.Open(data); err != nil {
			return v, err
		}
	}
	return c.json.Decode(data)
}

// Loses implements [serde.Lossy].
func (Serde[T]) Loses() error { return serde.JSON[T]().(serde.Lossy).Loses() }

// Varies implements [serde.Varying]: the bytes hold a schema id.
func (Serde[T]) Varies() {}
