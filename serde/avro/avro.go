// Package avro encodes values as Avro in Confluent's wire format, with their schemas in a schema registry.
//
// [Of] takes the schema from a Go type, [FromSchema] and [FromFile] take it as given, and [Generic] is for records
// whose type is not known. All read records of any schema that can be resolved against their own, and serve as key,
// value and state serdes.
package avro

import (
	"fmt"
	"os"
	"reflect"
	"sync"

	"github.com/millrace-io/millrace/internal/schemas"
	"github.com/millrace-io/millrace/internal/schemas/avroschema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/internal/framed"
)

// A Serde is a [serde.Serde] for Avro. Its codecs share what they work out from schemas.
// A nil pointer is Kafka's null. A fault in the declaration shows in [Serde.Schema], and as [serde.ErrSetup] on use.
type Serde[T any] struct {
	options serde.SchemaOptions
	own     func() (*declared, error)
	format  framed.Format[encoder]
	exact   func() (framed.Target[encoder], error) // for changelogs and repartition topics, if not format.Own
	decoder func(*serde.Schema) (*decoder, error)
}

// A declared is a serde's own schema.
type declared struct {
	schema   *serde.Schema
	root     *avroschema.Type
	derived  bool                      // from a Go type, so that the names of its types and the spelling of its fields mean little
	unitless map[*avroschema.Type]bool // the times whose unit no tag names
}

// Of returns a serde whose schema comes from T.
//
// A field's name is that of its avro tag, else of its json tag, else its own. A pointer may be null. Pointers, slices
// and maps are empty in records that lack them; any other field needs a default to be added later, as in
// `avro:"tier,default=basic"`. A time.Time is a timestamp-micros unless a tag names another unit; in state and
// repartition topics it is kept exactly. The other tags are those of [github.com/twmb/avro.SchemaFor].
func Of[T any]() Serde[T] { return Named[T]("") }

// Named is [Of] with a full name for the record, such as "com.example.Payment". The default is the Go type's name, so
// name a record that should outlast a renaming of its type, or that Java reads into a generated class.
func Named[T any](fullName string) Serde[T] {
	s := newSerde[T](func() (*declared, error) { return derive[T](fullName, false) })
	s.exact = newSerde[T](func() (*declared, error) { return derive[T](fullName, true) }).format.Own
	return s
}

// FromSchema returns a serde with the given schema. references are schemas of the named types that it uses, each after
// those that it uses itself; each is registered under its full name.
//
// T's fields stand for the record's by their avro tag, json tag or name, in which case and underscores do not count.
// To read, T may leave some out. A union of several types needs a field of type any.
func FromSchema[T any](schema string, references ...string) Serde[T] {
	return newSerde[T](func() (*declared, error) { return declare(schema, references) })
}

// FromFile is [FromSchema] with the contents of .avsc files, which it reads at once.
func FromFile[T any](path string, references ...string) Serde[T] {
	var texts []string
	for _, name := range append([]string{path}, references...) {
		text, err := os.ReadFile(name)
		if err != nil {
			return newSerde[T](func() (*declared, error) { return nil, err })
		}
		texts = append(texts, string(text))
	}
	return FromSchema[T](texts[0], texts[1:]...)
}

func declare(text string, references []string) (*declared, error) {
	var imports []schemas.Import
	var earlier []serde.Reference
	var d *declared
	for _, text := range append(references[:len(references):len(references)], text) {
		parsed, err := avroschema.Parse(text, imports...)
		if err != nil {
			return nil, err
		}
		d = &declared{schema: &serde.Schema{Type: serde.Avro, Text: parsed.Print(false)}, root: parsed.Root}
		for _, i := range parsed.Uses {
			d.schema.References = append(d.schema.References, earlier[i])
		}
		imports = append(imports, schemas.Import{Name: d.root.Tag(), Text: text})
		earlier = append(earlier, serde.Reference{Name: d.root.Tag(), Schema: d.schema})
	}
	return d, nil
}

func newSerde[T any](declare func() (*declared, error)) Serde[T] {
	goType := reflect.TypeFor[T]()
	own := sync.OnceValues(func() (*declared, error) {
		d, err := declare()
		if err == nil {
			_, err = newDecoder(d, goType, d.root)
		}
		if err != nil {
			return nil, fmt.Errorf("the Avro schema of %s: %w", goType, err)
		}
		return d, nil
	})
	return Serde[T]{
		own: own,
		format: framed.Format[encoder]{
			Own: sync.OnceValues(func() (framed.Target[encoder], error) {
				d, err := own()
				if err != nil {
					return framed.Target[encoder]{}, err
				}
				return newTarget(d.schema, d.root, goType)
			}),
			Adopt: framed.Shared(func(s *serde.Schema) (framed.Target[encoder], error) {
				root, err := framed.ParseAvro(s)
				if err != nil {
					return framed.Target[encoder]{}, err
				}
				return newTarget(s, root, goType)
			}),
		},
		decoder: framed.Shared(func(s *serde.Schema) (*decoder, error) {
			d, err := own()
			if err != nil {
				return nil, framed.Setupf("%w", err)
			}
			writer, err := framed.ParseAvro(s)
			if err != nil {
				return nil, err
			}
			return newDecoder(d, goType, writer)
		}),
	}
}

// With returns a serde that writes as options say.
func (s Serde[T]) With(options serde.SchemaOptions) Serde[T] {
	s.options = options
	return s
}

// Schema returns the serde's own schema, for example to register it ahead of a deployment.
func (s Serde[T]) Schema() (*serde.Schema, error) {
	d, err := s.own()
	if err != nil {
		return nil, err
	}
	return d.schema, nil
}

// Codec implements [serde.Serde].
func (s Serde[T]) Codec(site serde.Site) serde.Codec[T] {
	if site.Internal && s.exact != nil {
		s.format.Own = s.exact
	}
	return newCodec(s, site)
}

// Loses implements [serde.Lossy]. It finds fields that are left out.
func (s Serde[T]) Loses() error {
	if _, err := s.format.Own(); err != nil {
		return err
	}
	return leftOut(reflect.TypeFor[T](), map[reflect.Type]bool{})
}

// Varies implements [serde.Varying]: the bytes hold a schema id.
func (Serde[T]) Varies() {}
