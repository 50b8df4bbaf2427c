// Package protoschema parses and prints Protobuf schemas, and checks their compatibility by Confluent's rules.
package protoschema

import (
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/linker"
	"github.com/bufbuild/protocompile/walk"
	"github.com/jhump/protoreflect/v2/protoprint"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/millrace-io/millrace/internal/schemas"
)

// A registry's schema has no file name. This is the one that Confluent's clients give it.
const rootName = "default"

// maxDescriptorDepth bounds the nesting of a descriptor. The compiler refuses text with messages 32 deep.
const maxDescriptorDepth = 100

// builtin declares the types that Confluent's clients import without a reference, beside Protobuf's own. Each
// paragraph is a path and the body of that file, whose package is its directory.
//
//go:embed builtin.proto.txt
var builtin string

// A Schema is a compiled .proto file.
type Schema struct {
	File   linker.File
	source string // "" if it came as a descriptor
}

// Parse reads .proto text, or a FileDescriptorProto in base64. It opens no file.
func Parse(text string, imports ...schemas.Import) (*Schema, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("it is empty")
	}
	files := map[string]string{}
	for _, imp := range imports {
		files[imp.Name] = imp.Text
	}
	files[rootName] = text
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(
		func(name string) (protocompile.SearchResult, error) { return find(files, name) },
	))}
	compiled, err := compiler.Compile(context.Background(), rootName)
	if err != nil {
		return nil, errors.New(strings.Replace(err.Error(), rootName+":", "line ", 1))
	}
	s := &Schema{File: compiled[0]}
	if _, ok := descriptorBytes(text); !ok {
		s.source = schemas.TrimBOM(text)
	}
	return s, nil
}

// descriptorBytes tells the two forms apart: .proto text has a brace or a semicolon, which base64 has not.
func descriptorBytes(text string) ([]byte, bool) {
	b, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	return b, err == nil
}

func find(files map[string]string, name string) (found protocompile.SearchResult, err error) {
	text, ok := files[name]
	if !ok {
		if text, ok = builtinFile(name); !ok {
			return found, fmt.Errorf("the import %q is not among the schema's references", name)
		}
	}
	b, ok := descriptorBytes(text)
	if !ok {
		found.Source = strings.NewReader(schemas.TrimBOM(text))
		return found, nil
	}
	found.Proto = &descriptorpb.FileDescriptorProto{}
	if err := (proto.UnmarshalOptions{RecursionLimit: maxDescriptorDepth}).Unmarshal(b, found.Proto); err != nil {
		return found, fmt.Errorf("it is neither .proto text nor a descriptor in base64: %w", err)
	}
	found.Proto.Name = &name
	return found, nil
}

func builtinFile(name string) (string, bool) {
	for file := range strings.SplitSeq(strings.ReplaceAll(builtin, "\r", ""), "\n\n") {
		if body, ok := strings.CutPrefix(file, name+"\n"); ok {
			return fmt.Sprintf(`syntax = "proto3"; package %s; %s`, strings.ReplaceAll(path.Dir(name), "/", "."), body), true
		}
	}
	return "", false
}

// Builtin reports whether every registry knows the file of that path, so that an import of it needs no reference.
func Builtin(name string) bool {
	_, ok := builtinFile(name)
	return ok || strings.HasPrefix(name, "google/protobuf/")
}

// Text returns the schema as .proto text.
func (s *Schema) Text() (string, error) {
	if s.source != "" {
		return s.source, nil
	}
	return (&protoprint.Printer{Compact: true}).PrintProtoToString(s.File)
}

// Serialized returns a file's descriptor in base64.
func Serialized(file protoreflect.FileDescriptor) (string, error) {
	return serialize(protodesc.ToFileDescriptorProto(file))
}

func serialize(file *descriptorpb.FileDescriptorProto) (string, error) {
	file.SourceCodeInfo = nil
	b, err := proto.MarshalOptions{Deterministic: true}.Marshal(file)
	return base64.StdEncoding.EncodeToString(b), err
}

// Identity is equal for two schemas that declare the same, as text or as a descriptor, whatever their comments and
// layout. To normalize is also to disregard the order of fields.
func (s *Schema) Identity(normalize bool) (string, error) {
	file := protodesc.ToFileDescriptorProto(s.File)
	_ = walk.DescriptorProtos(file, func(_ protoreflect.FullName, m proto.Message) error { // which never fails
		switch m := m.(type) {
		case *descriptorpb.FieldDescriptorProto:
			if m.GetJsonName() == defaultJSONName(m.GetName()) { // compilers differ on whether to spell it out
				m.JsonName = nil
			}
		case *descriptorpb.DescriptorProto:
			if normalize {
				slices.SortFunc(m.Field, func(a, b *descriptorpb.FieldDescriptorProto) int { return int(a.GetNumber() - b.GetNumber()) })
			}
		}
		return nil
	})
	return serialize(file)
}

func defaultJSONName(name string) string {
	words := strings.Split(name, "_")
	for i, word := range words[1:] {
		if word != "" {
			words[i+1] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}

// MessageAt returns the message that a record's indexes lead to.
func (s *Schema) MessageAt(indexes []int) (protoreflect.MessageDescriptor, error) {
	var message protoreflect.MessageDescriptor
	messages := s.File.Messages()
	for _, i := range indexes {
		if i < 0 || i >= messages.Len() {
			return nil, fmt.Errorf("the schema has no message at %v", indexes)
		}
		message = messages.Get(i)
		messages = message.Messages()
	}
	return message, nil
}

// Message returns the message of a full name, or the file's first for "".
func (s *Schema) Message(name string) (protoreflect.MessageDescriptor, error) {
	if name == "" {
		return s.MessageAt([]int{0})
	}
	if message, ok := s.File.FindDescriptorByName(protoreflect.FullName(name)).(protoreflect.MessageDescriptor); ok {
		return message, nil
	}
	return nil, fmt.Errorf("the schema has no message %s", name)
}

// Indexes returns the path to a message within its file.
func Indexes(message protoreflect.MessageDescriptor) []int {
	if parent, ok := message.Parent().(protoreflect.MessageDescriptor); ok {
		return append(Indexes(parent), message.Index())
	}
	return []int{message.Index()}
}
