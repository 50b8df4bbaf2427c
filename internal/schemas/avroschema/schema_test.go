package avroschema

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/internal/schemas"
)

func record(name string, fields ...string) string {
	return `{"type":"record","name":"` + name + `","fields":[` + strings.Join(fields, ",") + `]}`
}

func field(name, typ string) string { return `{"name":"` + name + `","type":` + typ + `}` }

func mustParse(t *testing.T, text string, imports ...schemas.Import) *Schema {
	t.Helper()
	s, err := Parse(text, imports...)
	require.NoError(t, err, text)
	return s
}

const md5 = `{"type":"fixed","name":"MD5","size":16}`

func TestBadSchemasAreRefusedWithTheCause(t *testing.T) {
	for want, text := range map[string]string{
		"line 2":                         "{\n,}",
		`field R.a: the type "n.Absent"`: record("n.R", field("a", `"Absent"`)),
		"holds int twice":                `["int",{"type":"int","logicalType":"date"}]`,
		"cannot hold a union":            `[["int"]]`,
		`field "a" twice`:                record("R", field("a", `"int"`), field("a", `"int"`)),
		"R is defined twice":             record("R", field("a", record("R"))),
		"MD5 is defined twice":           record("R", field("a", md5), field("b", strings.Replace(md5, "16", "8", 1))),
		"not one of its symbols":         `{"type":"enum","name":"E","symbols":["A"],"default":"B"}`,
		`"items" is missing`:             `{"type":"array"}`,
		`needs a "size"`:                 `{"type":"fixed","name":"F","size":-1}`,
	} {
		_, err := Parse(text)
		require.ErrorContains(t, err, want)
	}
	endless := mustParse(t, record("R", `{"name":"a","type":"R","default":{}}`))
	require.ErrorContains(t, endless.Validate(), "nested")
}

func TestATypeThatTwoImportsSpellOutIsOneType(t *testing.T) {
	s := mustParse(t, record("R", field("a", `"A"`), field("b", `"B"`)),
		schemas.Import{Text: record("Unused")}, schemas.Import{Text: record("A", field("sum", md5))}, schemas.Import{Text: record("B", field("sum", md5))})
	require.Equal(t, []int{1, 2}, s.Uses)
	require.Equal(t, 1, strings.Count(s.Root.Whole(), "fixed"))
}

func TestNamesSurvivePrinting(t *testing.T) {
	text := record("a.Outer",
		field("none", `{"type":"fixed","name":"F","namespace":"","size":1}`),
		field("other", `{"type":"enum","name":"b.E","symbols":[],"aliases":["Near","c.Far",".Bare"]}`),
		field("keyword", record("map")), field("again", `["b.E","Outer","a.map"]`))
	for _, normalize := range []bool{false, true} {
		again := mustParse(t, mustParse(t, text).Print(normalize)).Root
		require.Equal(t, "F", again.Fields[0].Type.Name)
		require.ElementsMatch(t, []string{"b.Near", "c.Far", "Bare"}, again.Fields[1].Type.Aliases)
		require.Equal(t, "[b.E, a.Outer, a.map]", again.Fields[3].Type.String())
	}
}

func TestFaultsNameTheField(t *testing.T) {
	enum := func(symbols string) string { return `{"type":"enum","name":"E","symbols":[` + symbols + `]}` }
	for _, tc := range []struct{ reader, writer, want string }{
		{`"double"`, `["int","float"]`, ""},
		{`"string"`, `"bytes"`, ""},
		{record("x.In"), record("y.In", field("extra", `"int"`)), ""},
		{`"int"`, `"long"`, "field R.f: the reader's int cannot read the writer's long"},
		{`["null","int"]`, `"string"`, "field R.f: the reader's union [null, int] has no branch for the writer's string"},
		{enum(`"A"`), enum(`"A","B"`), "field R.f: the reader's enum E lacks the symbols [B]"},
		{record("New"), record("Old"), "field R.f: the reader's record New is named Old"},
		{`["null",` + record("In", field("g", `"int"`)) + `]`, record("In"), "field In.g: the writer lacks it"},
	} {
		faults := Faults(mustParse(t, record("R", field("f", tc.reader))).Root, mustParse(t, record("R", field("f", tc.writer))).Root)
		require.Equal(t, tc.want == "", len(faults) == 0, "%v", faults)
		require.Contains(t, strings.Join(faults, "\n"), tc.want)
	}
}

func TestLargeSchemasCanBeCompared(t *testing.T) {
	var events, fields []string
	for i := range 20 {
		fields = append(fields, field(fmt.Sprint("f", i), `["null","long"]`))
	}
	for i := range 1000 {
		events = append(events, record(fmt.Sprint("Event", i), fields...))
	}
	union := "[" + strings.Join(events, ",") + "]"
	require.Empty(t, Faults(mustParse(t, union).Root, mustParse(t, union).Root))
}

func TestAWideUnionFindsEachBranch(t *testing.T) {
	var fixed []string
	for i := range 2 * wideUnion {
		fixed = append(fixed, fmt.Sprintf(`{"type":"fixed","name":"a.F%d","size":1,"aliases":["b.Old%[1]d"]}`, i))
	}
	union, err := Parse(`["long",` + strings.Join(fixed, ",") + `]`)
	require.NoError(t, err)
	for text, readable := range map[string]bool{
		`"int"`: true, `"string"`: false,
		`{"type":"fixed","name":"c.F7","size":1}`: true, `{"type":"fixed","name":"c.F7","size":2}`: false,
		`{"type":"fixed","name":"b.Old7","size":1}`: true, `{"type":"fixed","name":"c.Old7","size":1}`: false,
	} {
		writer, err := Parse(text)
		require.NoError(t, err)
		require.Equal(t, readable, len(Faults(union.Root, writer.Root)) == 0, text)
	}
}
