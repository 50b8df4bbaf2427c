package schema

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/millrace-io/millrace/internal/schemas"
	"github.com/millrace-io/millrace/internal/schemas/avroschema"
	"github.com/millrace-io/millrace/internal/schemas/jsonrules"
	"github.com/millrace-io/millrace/internal/schemas/protoschema"
)

const (
	typeAvro     = "AVRO"
	typeJSON     = "JSON"
	typeProtobuf = "PROTOBUF"
)

// A content is what an id stands for.
type content struct {
	Type       string         `json:"schemaType,omitempty"` // "" is Avro
	Schema     string         `json:"schema"`
	References []reference    `json:"references,omitempty"`
	Metadata   map[string]any `json:"metadata,omitempty"`
	RuleSet    map[string]any `json:"ruleSet,omitempty"`
}

type reference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int    `json:"version"`
}

func (c content) language() string { return cmp.Or(c.Type, typeAvro) }

// guid is equal for contents that should share an id, given the identity of the parsed schema.
func (c content) guid(identity string, normalize bool) string {
	c.Type, c.Schema = c.language(), identity
	if normalize {
		c.References = sortedReferences(c.References)
	}
	text, _ := json.Marshal(c) // it came from JSON
	sum := sha256.Sum256(text)
	return schemas.FormatUUID([16]byte(sum[:16]))
}

func sortedReferences(references []reference) []reference {
	return slices.Compact(slices.SortedFunc(slices.Values(references), func(a, b reference) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Version, b.Version))
	}))
}

// A parsed is a schema in one of the languages.
type parsed interface {
	// identity is equal for two schemas that say the same.
	identity(normalize bool) (string, error)
	// faults lists why this schema cannot read all that writer, of the same language, can write.
	faults(writer parsed) []string
}

func parse(c content, imports []schemas.Import) (parsed, error) {
	switch c.language() {
	case typeAvro:
		s, err := avroschema.Parse(c.Schema, imports...)
		return avro{s}, err
	case typeJSON:
		s, err := jsonrules.Parse(c.Schema, imports...)
		return jsonSchema{s}, err
	case typeProtobuf:
		s, err := protoschema.Parse(c.Schema, imports...)
		return protobuf{s}, err
	}
	return nil, fmt.Errorf("the schemaType %.40q is not AVRO, JSON or PROTOBUF", c.Type)
}

type avro struct{ *avroschema.Schema }

func (s avro) identity(normalize bool) (string, error) { return s.Print(normalize), nil }
func (s avro) faults(writer parsed) []string           { return avroschema.Faults(s.Root, writer.(avro).Root) }

type jsonSchema struct{ *jsonrules.Schema }

func (s jsonSchema) identity(normalize bool) (string, error) { return s.Print(normalize), nil }

func (s jsonSchema) faults(writer parsed) []string {
	return jsonrules.Faults(s.Schema, writer.(jsonSchema).Schema)
}

type protobuf struct{ *protoschema.Schema }

func (s protobuf) identity(normalize bool) (string, error) { return s.Identity(normalize) }

func (s protobuf) faults(writer parsed) []string {
	return protoschema.Faults(s.Schema, writer.(protobuf).Schema)
}
