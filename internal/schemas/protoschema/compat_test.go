package protoschema

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func mustParse(t *testing.T, text string) *Schema {
	if !strings.HasPrefix(text, "syntax") {
		text = `syntax = "proto3"; ` + text
	}
	s, err := Parse(text)
	require.NoError(t, err, text)
	return s
}

func TestRules(t *testing.T) {
	m := func(body string) string { return "message M { " + body + " }" }
	const proto2 = `syntax = "proto2"; `
	for _, tc := range []struct{ writer, reader, fault string }{
		{m("int32 a = 1; string b = 2;"), m("uint64 renamed = 1; bytes c = 3;"), ""},
		{m("string a = 1;"), m("repeated bytes a = 1;"), ""},
		{m("int32 a = 1;"), m("enum E { X = 0; } E a = 1;"), ""},
		{m("int32 a = 1;"), m("optional int32 a = 1;"), ""},
		{m("int32 a = 1;"), m("oneof o { int32 a = 1; string b = 2; }"), ""},
		{m("map<string, int32> a = 1;"), m("map<string, int64> b = 1;"), ""},
		{m("M next = 1;"), "message First {} " + m("M next = 1;"), ""},
		{m("int32 a = 1;"), m("string a = 1;"), "field M.a: the reader's string cannot read the writer's int32"},
		{m("int32 a = 1;"), m("sint32 a = 1;"), "FIELD_KIND_CHANGED"},
		{m("float a = 1;"), m("double a = 1;"), "FIELD_KIND_CHANGED"},
		{m("map<string, int32> a = 1;"), m("map<string, string> a = 1;"), "FIELD_KIND_CHANGED"},
		{m("repeated int32 a = 1;"), m("int32 a = 1;"), "FIELD_NUMERIC_LABEL_CHANGED"},
		{m("message A {} message B {} A a = 1;"), m("message A {} message B {} B a = 1;"), "FIELD_NAMED_TYPE_CHANGED"},
		{m("message A {}"), m(""), "MESSAGE_REMOVED"},
		{"package a; " + m(""), "package b; " + m(""), "PACKAGE_CHANGED"},
		{m("oneof o { int32 a = 1; int32 b = 2; }"), m("oneof o { int32 a = 1; }"), "ONEOF_FIELD_REMOVED"},
		{m("int32 a = 1; int32 b = 2;"), m("oneof o { int32 a = 1; int32 b = 2; }"), "MULTIPLE_FIELDS_MOVED_TO_ONEOF"},
		{m("oneof o { int32 a = 1; } int32 b = 2;"), m("oneof o { int32 a = 1; int32 b = 2; }"), "MULTIPLE_FIELDS_MOVED_TO_ONEOF"},
		{proto2 + m(""), proto2 + m("required int32 a = 1;"), "REQUIRED_FIELD_ADDED"},
		{proto2 + m("required int32 a = 1;"), proto2 + m(""), "REQUIRED_FIELD_REMOVED"},
	} {
		faults := Faults(mustParse(t, tc.reader), mustParse(t, tc.writer))
		if tc.fault == "" {
			require.Empty(t, faults, "%s reads %s", tc.reader, tc.writer)
		} else {
			require.Contains(t, strings.Join(faults, "\n"), tc.fault, "%s reads %s", tc.reader, tc.writer)
		}
	}
}

func TestEveryBuiltinFileCompiles(t *testing.T) {
	for line := range strings.Lines(builtin) {
		if name := strings.TrimSpace(line); strings.HasSuffix(name, ".proto") {
			mustParse(t, `import "`+name+`";`)
		}
	}
	mustParse(t, `import "confluent/meta.proto"; message M { string a = 1 [(confluent.field_meta) = {tags: "PII"}]; }`)
}
