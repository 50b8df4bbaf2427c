package serde

// A SchemaType is a schema language.
type SchemaType string

// The languages that a registry takes.
const (
	Avro       SchemaType = "AVRO"
	JSONSchema SchemaType = "JSON"
	Protobuf   SchemaType = "PROTOBUF"
)

// A Schema is a schema with all that it refers to. One that a [Registry] returns is shared, and must not be changed.
type Schema struct {
	Type SchemaType
	// Text is JSON, or for Protobuf either .proto text or a FileDescriptorProto in base64.
	Text       string
	References []Reference
	// ID and GUID are set by the registry. An older registry gives no GUID, and a search by GUID gives no ID.
	ID   int
	GUID [16]byte
}

// A Reference is a schema that another one uses.
type Reference struct {
	// Name is an Avro full name, a Protobuf import path or a JSON Schema $ref.
	Name string
	// Subject holds the schema in the registry. The default is Name.
	Subject string
	// Version is that of Subject. With 0, Schema is looked up or registered there.
	Version int
	Schema  *Schema
}

// SchemaOptions say how a serde that uses a schema registry writes records. They do not matter for reading, nor for
// changelogs and repartition topics, which are always written in the default way.
type SchemaOptions struct {
	// Subject names the subject that holds the schema. The default is [TopicName].
	Subject SubjectStrategy
	// UseLatest writes with the subject's newest schema rather than the serde's own, and registers nothing. A new
	// version takes effect within a minute.
	UseLatest bool
	// UseID writes with the schema of that id rather than the serde's own, and registers nothing.
	UseID int
	// Normalize has the registry disregard more of how the schema is spelled, such as the order of custom properties.
	Normalize bool
	// IDInHeader puts the schema's GUID in a record header, and nothing before the payload. Older clients cannot read that.
	IDInHeader bool
}

// A SubjectStrategy names a subject, given a record's topic, whether it is a key, and the full name of its type.
type SubjectStrategy func(topic string, key bool, record string) string

// TopicName is the strategy "<topic>-key" and "<topic>-value": a topic has one type.
func TopicName(topic string, key bool, _ string) string {
	if key {
		return topic + "-key"
	}
	return topic + "-value"
}

// RecordName is the strategy "<full name>": a type evolves in one way, in whichever topics it is.
func RecordName(_ string, _ bool, record string) string { return record }

// TopicRecordName is the strategy "<topic>-<full name>": a topic has several types, which evolve apart from other topics'.
func TopicRecordName(topic string, _ bool, record string) string { return topic + "-" + record }

// The headers that can hold a record's schema id. They are wrong for a record that is encoded again.
const (
	KeySchemaHeader   = "__key_schema_id"
	ValueSchemaHeader = "__value_schema_id"
)
