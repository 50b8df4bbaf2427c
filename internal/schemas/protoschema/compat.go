package protoschema

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/millrace-io/millrace/internal/schemas"
)

// Faults lists why reader cannot read all that writer can write.
func Faults(reader, writer *Schema) []string {
	c := checker{seen: map[[2]protoreflect.FullName]bool{}}
	if r, w := reader.File.Package(), writer.File.Package(); r != w {
		c.fault("the package is %q for the reader and %q for the writer (PACKAGE_CHANGED)", r, w)
	}
	c.messages(reader.File.Messages(), writer.File.Messages())
	return c.faults
}

// MessageFaults lists the fields that reader would misread in a record of writer, whatever the two are named.
func MessageFaults(reader, writer protoreflect.MessageDescriptor) []string {
	c := checker{seen: map[[2]protoreflect.FullName]bool{}, wireOnly: true}
	c.message(reader, writer)
	return c.faults
}

type checker struct {
	wireOnly bool
	seen     map[[2]protoreflect.FullName]bool
	faults   []string
}

func (c *checker) fault(format string, args ...any) {
	c.faults = schemas.AddFaults(c.faults, fmt.Sprintf(format, args...))
}

func (c *checker) messages(readers, writers protoreflect.MessageDescriptors) {
	byName := map[protoreflect.Name]protoreflect.MessageDescriptor{}
	for i := range readers.Len() {
		byName[readers.Get(i).Name()] = readers.Get(i)
	}
	for i := range writers.Len() {
		writer := writers.Get(i)
		switch reader := byName[writer.Name()]; {
		case writer.IsMapEntry(): // compared through its field, whose name may change
		case reader == nil:
			c.fault("the reader lacks the message %s (MESSAGE_REMOVED)", writer.FullName())
		default:
			c.message(reader, writer)
			c.messages(reader.Messages(), writer.Messages())
		}
	}
}

type fieldsByNumber map[protoreflect.FieldNumber]protoreflect.FieldDescriptor

func byNumber(fields protoreflect.FieldDescriptors) fieldsByNumber {
	index := fieldsByNumber{}
	for i := range fields.Len() {
		index[fields.Get(i).Number()] = fields.Get(i)
	}
	return index
}

func (c *checker) message(reader, writer protoreflect.MessageDescriptor) {
	pair := [2]protoreflect.FullName{reader.FullName(), writer.FullName()}
	if c.seen[pair] {
		return
	}
	c.seen[pair] = true
	read, written := byNumber(reader.Fields()), byNumber(writer.Fields())
	for i := range reader.Fields().Len() {
		r := reader.Fields().Get(i)
		w := written[r.Number()]
		if w != nil {
			c.field(r, w)
		}
		if r.Cardinality() == protoreflect.Required && (w == nil || w.Cardinality() != protoreflect.Required) && !c.wireOnly {
			c.fault("field %s: the reader requires it and the writer does not (REQUIRED_FIELD_ADDED)", r.FullName())
		}
	}
	if c.wireOnly {
		return
	}
	for i := range writer.Fields().Len() {
		w := writer.Fields().Get(i)
		switch oneof := w.ContainingOneof(); {
		case read[w.Number()] != nil:
		case w.Cardinality() == protoreflect.Required:
			c.fault("field %s: the writer requires it and the reader lacks it (REQUIRED_FIELD_REMOVED)", w.FullName())
		case oneof != nil && !oneof.IsSynthetic() && reader.Oneofs().ByName(oneof.Name()) != nil:
			c.fault("field %s: the reader's oneof %s lacks it (ONEOF_FIELD_REMOVED)", w.FullName(), oneof.Name())
		}
	}
	for i := range reader.Oneofs().Len() {
		c.oneof(reader.Oneofs().Get(i), written)
	}
}

// oneof refuses to make two fields exclusive that the writer can set together: the reader would keep only one.
func (c *checker) oneof(oneof protoreflect.OneofDescriptor, written fieldsByNumber) {
	var first protoreflect.FieldDescriptor
	for i := range oneof.Fields().Len() {
		switch w := written[oneof.Fields().Get(i).Number()]; {
		case w == nil:
		case first == nil:
			first = w
		case w.ContainingOneof() == nil || w.ContainingOneof() != first.ContainingOneof():
			c.fault("field %s: the writer can set it together with %s, and the reader's oneof %s holds only one (MULTIPLE_FIELDS_MOVED_TO_ONEOF)",
				w.FullName(), first.Name(), oneof.Name())
		}
	}
}

func (c *checker) field(r, w protoreflect.FieldDescriptor) {
	switch {
	case encoding(r.Kind()) != encoding(w.Kind()), r.IsMap() != w.IsMap() && !c.wireOnly:
		c.fault("field %s: the reader's %s cannot read the writer's %s (FIELD_KIND_CHANGED)", r.FullName(), typeName(r), typeName(w))
	case r.Message() != nil:
		if !r.IsMap() && !c.wireOnly && !sameName(r.Message(), w.Message()) {
			c.fault("field %s: it is %s for the reader and %s for the writer (FIELD_NAMED_TYPE_CHANGED)", r.FullName(), typeName(r), typeName(w))
			return
		}
		c.message(r.Message(), w.Message())
	case r.IsList() != w.IsList() && encoding(r.Kind()) != protoreflect.BytesKind && (!c.wireOnly || w.IsList()):
		c.fault("field %s: a number is repeated for only one of reader and writer (FIELD_NUMERIC_LABEL_CHANGED)", r.FullName())
	}
}

// encoding returns one kind for all that are written alike.
func encoding(kind protoreflect.Kind) protoreflect.Kind {
	switch kind {
	case protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.BoolKind, protoreflect.EnumKind:
		return protoreflect.Int64Kind
	case protoreflect.Sint32Kind:
		return protoreflect.Sint64Kind
	case protoreflect.Sfixed32Kind:
		return protoreflect.Fixed32Kind
	case protoreflect.Sfixed64Kind:
		return protoreflect.Fixed64Kind
	case protoreflect.StringKind:
		return protoreflect.BytesKind
	default:
		return kind
	}
}

func typeName(f protoreflect.FieldDescriptor) string {
	switch {
	case f.IsMap():
		return "map"
	case f.Message() != nil:
		return string(f.Message().FullName())
	}
	return f.Kind().String()
}

// sameName disregards the package of the schema's own messages, since a change of package is reported once.
func sameName(a, b protoreflect.MessageDescriptor) bool {
	local := func(m protoreflect.MessageDescriptor) string {
		return strings.TrimPrefix(string(m.FullName()), string(m.ParentFile().Package())+".")
	}
	return a.FullName() == b.FullName() || a.ParentFile().Path() == rootName && b.ParentFile().Path() == rootName && local(a) == local(b)
}
