package framed

import (
	"encoding/binary"

	"github.com/millrace-io/millrace/internal/schemas/avroschema"
	"github.com/millrace-io/millrace/internal/schemas/jsonrules"
	"github.com/millrace-io/millrace/internal/schemas/protoschema"
	"github.com/millrace-io/millrace/serde"
)

// ParseAvro parses a registry's schema, with its references.
func ParseAvro(s *serde.Schema) (*avroschema.Type, error) {
	if err := Expect(s, serde.Avro); err != nil {
		return nil, err
	}
	parsed, err := avroschema.Parse(s.Text, Imports(s)...)
	if err != nil {
		return nil, err
	}
	return parsed.Root, nil
}

// ParseProtobuf parses a registry's schema, with its references.
func ParseProtobuf(s *serde.Schema) (*protoschema.Schema, error) {
	if err := Expect(s, serde.Protobuf); err != nil {
		return nil, err
	}
	return protoschema.Parse(s.Text, Imports(s)...)
}

// ParseJSONSchema parses a registry's schema, with its references.
func ParseJSONSchema(s *serde.Schema) (*jsonrules.Schema, error) {
	if err := Expect(s, serde.JSONSchema); err != nil {
		return nil, err
	}
	return jsonrules.Parse(s.Text, Imports(s)...)
}

// WithLength turns the payload of the schema "bytes", which has no length before it, into Avro's encoding.
func WithLength(payload []byte) []byte {
	return append(binary.AppendVarint(make([]byte, 0, binary.MaxVarintLen64+len(payload)), int64(len(payload))), payload...)
}

// WithoutLength is the reverse of [WithLength], for the payload that starts at record[start].
func WithoutLength(record []byte, start int) []byte {
	_, size := binary.Varint(record[start:])
	return append(record[:start], record[start+size:]...)
}
