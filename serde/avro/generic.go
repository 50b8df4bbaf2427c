package avro

import (
	"bytes"

	"github.com/linkedin/goavro/v2"

	"github.com/millrace-io/millrace/internal/schemas/avroschema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/internal/framed"
)

// A Record is an Avro value with its schema. The zero Record is Kafka's null.
type Record struct {
	// Schema is the text of the schema, with the types that it refers to spelled out.
	Schema string
	// Value is in goavro's native form: a record is a map[string]any, and the value of a union is nil or a map from
	// the branch's name to the value.
	Value any
}

// A GenericSerde is a [serde.Serde] for records of any schema.
type GenericSerde struct {
	options serde.SchemaOptions
	byText  func(string) (*generic, error)
	byID    func(*serde.Schema) (*generic, error)
}

// Generic returns a serde that reads each record by the schema that wrote it, and writes each by the schema that it
// carries. It is several times slower than [Of]. For JSON, see the package transcode.
func Generic() GenericSerde {
	return GenericSerde{
		byText: framed.Shared(func(text string) (*generic, error) { return newGeneric(&serde.Schema{Type: serde.Avro, Text: text}) }),
		byID:   framed.Shared(newGeneric),
	}
}

// With returns a serde that writes as options say.
func (s GenericSerde) With(options serde.SchemaOptions) GenericSerde {
	s.options = options
	return s
}

// Codec implements [serde.Serde].
func (s GenericSerde) Codec(site serde.Site) serde.Codec[Record] {
	return &genericCodec{serde: s, site: site, reader: framed.NewReader(site, s.byID), writers: map[string]*framed.Writer[*generic]{}}
}

type generic struct {
	schema *serde.Schema
	text   string
	root   *avroschema.Type
	codec  *goavro.Codec
}

func newGeneric(s *serde.Schema) (*generic, error) {
	root, err := framed.ParseAvro(s)
	if err != nil {
		return nil, err
	}
	g := &generic{schema: s, text: root.Whole(), root: root}
	options := &goavro.CodecOption{EnableDecimalBinarySpecCompliantEncoding: true}
	if g.codec, err = goavro.NewCodecWithOptions(g.text, options); err != nil { // it refuses defaults that Java allows
		g.codec, err = goavro.NewCodecWithOptions(root.AsWriter(), options)
	}
	return g, err
}

func targetOf(g *generic, err error) (framed.Target[*generic], error) {
	if err != nil {
		return framed.Target[*generic]{}, err
	}
	return framed.Target[*generic]{Schema: g.schema, Name: g.root.Name, Encoder: g}, nil
}

type genericCodec struct {
	serde   GenericSerde
	site    serde.Site
	reader  framed.Reader[*generic]
	writers map[string]*framed.Writer[*generic] // by schema
	scratch []byte
}

func (c *genericCodec) writer(text string) *framed.Writer[*generic] {
	if c.writers[text] == nil {
		format := framed.Format[*generic]{Adopt: func(s *serde.Schema) (framed.Target[*generic], error) { return targetOf(c.serde.byID(s)) }}
		if text != "" {
			format.Own = func() (framed.Target[*generic], error) { return targetOf(c.serde.byText(text)) }
		}
		c.writers[text] = new(framed.NewWriter(c.site, c.serde.options, format))
	}
	return c.writers[text]
}

// Append writes a record that has no schema with the subject's latest.
func (c *genericCodec) Append(dst []byte, r Record) ([]byte, error) {
	if r.Schema == "" && r.Value == nil {
		return dst, serde.ErrNull
	}
	head, g, err := c.writer(r.Schema).Begin(dst)
	if err != nil {
		return dst, err
	}
	out, err := g.codec.BinaryFromNative(head, r.Value)
	switch {
	case err != nil:
		return dst, err
	case g.root.Kind == avroschema.Bytes:
		return framed.WithoutLength(out, len(head)), nil
	}
	return out, nil
}

func (c *genericCodec) Decode(data []byte) (Record, error) {
	if data == nil {
		return Record{}, nil
	}
	g, payload, err := c.reader.Open(data)
	if err != nil {
		return Record{}, err
	}
	if g.root.Kind == avroschema.Bytes {
		payload = framed.WithLength(payload)
	}
	// goavro allocates whatever length an array claims and recurses without limit, so it gets only sound records.
	if c.scratch, err = g.root.AppendJSON(c.scratch[:0], payload, avroschema.Tagged); err != nil {
		return Record{}, err
	}
	value, _, err := g.codec.NativeFromBinary(bytes.Clone(payload)) // its byte slices point into what it is given
	if err != nil {
		return Record{}, err
	}
	return Record{Schema: g.text, Value: value}, nil
}
