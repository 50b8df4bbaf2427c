// Package protobuf encodes generated Protobuf messages in Confluent's wire format, with their .proto files in a schema
// registry.
package protobuf

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/millrace-io/millrace/internal/schemas/protoschema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/internal/framed"
)

type target = framed.Target[struct{}]

// A Serde is a [serde.Serde] for one type of message. A nil message is Kafka's null.
//
// It refuses a record of a message with another name, or one whose fields it would misread, where Protobuf alone would
// return a message with nothing or nonsense in it.
type Serde[T proto.Message] struct {
	options serde.SchemaOptions
	message protoreflect.MessageType
	format  framed.Format[struct{}]
	parse   func(*serde.Schema) (*protoschema.Schema, error)
}

// Of returns a serde for a generated message, as in Of[*orderpb.Order](). The files that its file imports are
// registered under their paths, apart from the well-known ones.
func Of[T proto.Message]() Serde[T] {
	var none T
	return Like(none)
}

// Like is [Of] for a message whose Go type does not tell its schema, such as a dynamicpb.Message.
func Like[T proto.Message](example T) Serde[T] {
	s := Serde[T]{message: example.ProtoReflect().Type(), parse: framed.Shared(framed.ParseProtobuf)}
	own := s.message.Descriptor()
	s.format.Own = sync.OnceValues(func() (target, error) {
		schema, err := declare(own.ParentFile(), map[string]*serde.Schema{})
		return target{Schema: schema, Name: string(own.FullName()), Indexes: protoschema.Indexes(own)}, err
	})
	s.format.Adopt = func(schema *serde.Schema) (target, error) {
		file, err := s.parse(schema)
		if err != nil {
			return target{}, err
		}
		theirs, err := file.Message(string(own.FullName()))
		if err != nil {
			return target{}, err
		}
		return target{Schema: schema, Indexes: protoschema.Indexes(theirs)}, readable(theirs, own)
	}
	return s
}

func declare(file protoreflect.FileDescriptor, declared map[string]*serde.Schema) (*serde.Schema, error) {
	if s := declared[file.Path()]; s != nil {
		return s, nil
	}
	text, err := protoschema.Serialized(file)
	if err != nil {
		return nil, err
	}
	s := &serde.Schema{Type: serde.Protobuf, Text: text}
	declared[file.Path()] = s
	for i := range file.Imports().Len() {
		if imported := file.Imports().Get(i); !protoschema.Builtin(imported.Path()) {
			ref := serde.Reference{Name: imported.Path()}
			if ref.Schema, err = declare(imported.FileDescriptor, declared); err != nil {
				return nil, err
			}
			s.References = append(s.References, ref)
		}
	}
	return s, nil
}

func readable(reader, writer protoreflect.MessageDescriptor) error {
	if reader.Name() != writer.Name() {
		return fmt.Errorf("the record is a %s, not a %s", writer.FullName(), reader.FullName())
	}
	if faults := protoschema.MessageFaults(reader, writer); len(faults) > 0 {
		return fmt.Errorf("%s would be misread: %s", writer.FullName(), strings.Join(faults, "; "))
	}
	return nil
}

// With returns a serde that writes as options say.
func (s Serde[T]) With(options serde.SchemaOptions) Serde[T] {
	s.options = options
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
		message: s.message,
		writer:  framed.NewWriter(site, s.options, s.format),
		reader: framed.NewReader(site, func(schema *serde.Schema) (*source, error) {
			file, err := s.parse(schema)
			return &source{file: file}, err
		}),
	}
}

// A source is a writer's file, with the path to the message of it that was last found readable.
type source struct {
	file    *protoschema.Schema
	checked []int
}

type codec[T proto.Message] struct {
	message protoreflect.MessageType
	writer  framed.Writer[struct{}]
	reader  framed.Reader[*source]
}

func (c *codec[T]) Append(dst []byte, v T) ([]byte, error) {
	var none T
	if any(v) == any(none) {
		return dst, serde.ErrNull
	}
	out, _, err := c.writer.Begin(dst)
	if err == nil { // deterministic, so that equal keys go to one partition
		out, err = proto.MarshalOptions{Deterministic: true}.MarshalAppend(out, v)
	}
	if err != nil {
		return dst, err
	}
	return out, nil
}

func (c *codec[T]) Decode(data []byte) (none T, err error) {
	if data == nil {
		return none, nil
	}
	from, payload, err := c.reader.Open(data)
	if err != nil {
		return none, err
	}
	if !slices.Equal(from.checked, c.reader.Indexes) {
		written, err := from.file.MessageAt(c.reader.Indexes)
		if err == nil {
			err = readable(c.message.Descriptor(), written)
		}
		if err != nil {
			return none, err
		}
		from.checked = slices.Clone(c.reader.Indexes)
	}
	v := c.message.New().Interface()
	if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(payload, v); err != nil { // it is new, and needs no reset
		return none, err
	}
	return v.(T), nil
}

// Varies implements [serde.Varying]: the bytes hold a schema id.
func (Serde[T]) Varies() {}
