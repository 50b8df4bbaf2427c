package transcode

import (
	"bytes"
	"encoding/json"
	"fmt"
	"runtime"
	"sync"
	"weak"

	"github.com/bufbuild/protocompile/linker"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/millrace-io/millrace/internal/schemas/avroschema"
	"github.com/millrace-io/millrace/internal/schemas/jsonrules"
	"github.com/millrace-io/millrace/internal/schemas/jsontree"
	"github.com/millrace-io/millrace/internal/schemas/protoschema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/internal/framed"
)

// A language is a parsed schema.
type language interface {
	appendJSON(dst, payload []byte, indexes []int, form Form) ([]byte, error)
	target(message string) (framed.Target[appendPayload], error)
}

type appendPayload func(dst, json []byte, form Form) ([]byte, error)

// parsed holds a language for each schema that a registry remembers, so that a short-lived decoder parses nothing.
var parsed sync.Map

func languageOf(s *serde.Schema) (language, error) {
	key := weak.Make(s)
	if l, ok := parsed.Load(key); ok {
		return l.(language), nil
	}
	l, err := parse(s)
	if err != nil {
		return nil, err
	}
	parsed.Store(key, l)
	runtime.AddCleanup(s, parsed.Delete, any(key))
	return l, nil
}

func parse(s *serde.Schema) (language, error) {
	switch s.Type {
	case serde.Protobuf:
		file, err := framed.ParseProtobuf(s)
		if err != nil {
			return nil, err
		}
		return protobuf{file, linker.ResolverFromFile(file.File)}, nil
	case serde.JSONSchema: // parsed only to write: JSON can be read without its schema
		schema := *s
		return jsonSchema(sync.OnceValues(func() (*jsonrules.Schema, error) { return framed.ParseJSONSchema(&schema) })), nil
	default:
		root, err := framed.ParseAvro(s)
		return avro{root}, err
	}
}

type avro struct{ root *avroschema.Type }

func (a avro) appendJSON(dst, payload []byte, _ []int, form Form) ([]byte, error) {
	if a.root.Kind == avroschema.Bytes {
		payload = framed.WithLength(payload)
	}
	return a.root.AppendJSON(dst, payload, avroschema.Form(form))
}

func (a avro) target(string) (framed.Target[appendPayload], error) {
	return framed.Target[appendPayload]{Name: a.root.Name, Encoder: func(dst, json []byte, form Form) ([]byte, error) {
		out, err := a.root.AppendBinary(dst, json, avroschema.Form(form))
		if err == nil && a.root.Kind == avroschema.Bytes {
			out = framed.WithoutLength(out, len(dst))
		}
		return out, err
	}}, nil
}

// appendCompact also checks that text is JSON.
func appendCompact(dst, text []byte) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	if err := json.Compact(out, text); err != nil {
		return dst, fmt.Errorf("the record is not JSON: %w", err)
	}
	return out.Bytes(), nil
}

type jsonSchema func() (*jsonrules.Schema, error)

func (jsonSchema) appendJSON(dst, payload []byte, _ []int, _ Form) ([]byte, error) {
	return appendCompact(dst, payload)
}

func (j jsonSchema) target(string) (framed.Target[appendPayload], error) {
	schema, err := j()
	if err != nil {
		return framed.Target[appendPayload]{}, err
	}
	return framed.Target[appendPayload]{Name: schema.Title(), Encoder: func(dst, json []byte, _ Form) ([]byte, error) {
		if err := schema.Validate(json); err != nil {
			return dst, err
		}
		return appendCompact(dst, json)
	}}, nil
}

type protobuf struct {
	file  *protoschema.Schema
	types linker.Resolver
}

func (p protobuf) appendJSON(dst, payload []byte, indexes []int, form Form) ([]byte, error) {
	descriptor, err := p.file.MessageAt(indexes)
	if err != nil {
		return dst, err
	}
	message := dynamicpb.NewMessage(descriptor)
	if err := (proto.UnmarshalOptions{Resolver: p.types, RecursionLimit: jsontree.MaxDepth}).Unmarshal(payload, message); err != nil {
		return dst, err
	}
	text, err := protojson.MarshalOptions{Resolver: p.types, UseProtoNames: form == Plain, EmitDefaultValues: form == Plain}.Marshal(message)
	if err != nil {
		return dst, err
	}
	return appendCompact(dst, text) // the library varies its white space on purpose
}

func (p protobuf) target(name string) (framed.Target[appendPayload], error) {
	descriptor, err := p.file.Message(name)
	if err != nil {
		return framed.Target[appendPayload]{}, err
	}
	encode := func(dst, json []byte, _ Form) ([]byte, error) {
		message := dynamicpb.NewMessage(descriptor)
		if err := (protojson.UnmarshalOptions{Resolver: p.types, RecursionLimit: jsontree.MaxDepth}).Unmarshal(json, message); err != nil {
			return dst, err
		}
		return proto.MarshalOptions{Deterministic: true}.MarshalAppend(dst, message)
	}
	return framed.Target[appendPayload]{Name: string(descriptor.FullName()), Indexes: protoschema.Indexes(descriptor), Encoder: encode}, nil
}
