package main

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/millrace-io/millrace/schema"
)

type schemaCLI struct {
	t   *testing.T
	url string
}

func newSchemaCLI(t *testing.T) schemaCLI {
	server := httptest.NewServer(schema.InMemory())
	t.Cleanup(server.Close)
	return schemaCLI{t, server.URL}
}

func (c schemaCLI) run(args ...string) (string, error) {
	var out strings.Builder
	cmd := rootCommand()
	cmd.SetArgs(append([]string{"schema", "--registry", c.url}, args...))
	cmd.SetIn(strings.NewReader(`{"type":"object"}`))
	cmd.SetOut(&out)
	err := cmd.ExecuteContext(c.t.Context())
	return out.String(), err
}

func (c schemaCLI) prints(want string, args ...string) {
	c.t.Helper()
	out, err := c.run(args...)
	require.NoError(c.t, err)
	require.Equal(c.t, want, out)
}

func (c schemaCLI) file(name, text string) string {
	path := filepath.Join(c.t.TempDir(), name)
	require.NoError(c.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestSchemaCommands(t *testing.T) {
	c := newSchemaCLI(t)
	c.prints("[]\n", "list", "--json")
	c.prints("color: version 1, id 1\n", "register", "color", c.file("color.avsc", `{"type":"enum","name":"Color","symbols":["RED"]}`))
	car := func(field string) []string {
		text := `{"type":"record","name":"Car","fields":[{"name":"color","type":"Color"}` + field + `]}`
		return []string{"cars", c.file("car.avsc", text), "--reference", "Color=color:1"}
	}
	c.prints("cars: version 1, id 2\n", append([]string{"register"}, car("")...)...)
	c.prints("compatible\n", append([]string{"check"}, car(`,{"name":"doors","type":"int","default":4}`)...)...)

	breaking := car(`,{"name":"doors","type":"int"}`)
	out, err := c.run(append([]string{"check"}, breaking...)...)
	require.ErrorContains(t, err, "not compatible")
	require.Contains(t, out, "field Car.doors")
	out, err = c.run(append([]string{"check", "--json"}, breaking...)...)
	require.Error(t, err)
	require.Contains(t, out, `"is_compatible":false`)
	_, err = c.run(append([]string{"register"}, breaking...)...)
	require.ErrorContains(t, err, "field Car.doors")
	c.prints("BACKWARD\n", "level", "cars")
	c.prints("FORWARD\n", "level", "cars", "--set", "forward")
	c.prints("cars: version 2, id 3\n", append([]string{"register"}, breaking...)...)

	c.prints("any: version 1, id 4\n", "register", "any", "-", "--type", "json")
	c.prints("SUBJECT  VERSION  ID  TYPE\nany      1        4   JSON\ncars     2        3   AVRO\ncolor    1        1   AVRO\n", "list")
	c.prints("SUBJECT  VERSION  ID  TYPE\ncars     1        2   AVRO\ncars     2        3   AVRO\n", "list", "ca", "--all")
	c.prints("{\n  \"type\": \"object\"\n}\n", "get", "any")
	c.prints("{\n  \"type\": \"object\"\n}\n", "get", "--id", "4")
	_, err = c.run("get", "cars", "--version", "9")
	require.ErrorContains(t, err, "Version 9 not found")
	_, err = c.run("register", "s", c.file("s.json", "{}"))
	require.ErrorContains(t, err, "--type")
}

func TestSchemaFilesAsPeopleSaveThem(t *testing.T) {
	c := newSchemaCLI(t)
	for name, text := range map[string]string{
		"a.AVSC":  "{\"type\": \"fixed\",\n\"name\": \"F\", \"size\": 1, \"doc\": \"café\"}\n",
		"a.proto": "syntax = \"proto3\";\n// café\nmessage M {}\n",
	} {
		want, err := c.run("register", name, c.file(name, text))
		require.NoError(t, err)
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		require.NoError(t, err)
		for _, variant := range []string{"\ufeff" + text, "\n" + strings.ReplaceAll(text, "\n", "\r\n\r\n"), wide} {
			c.prints(want, "register", name, c.file(name, variant))
		}
		_, err = c.run("register", name, c.file(name, strings.ReplaceAll(text, "é", "\xe9")))
		require.ErrorContains(t, err, "save it as UTF-8")
	}
}

func TestASchemaCannotCommandTheTerminal(t *testing.T) {
	c := newSchemaCLI(t)
	c.prints("s: version 1, id 1\n", "register", "s", c.file("s.proto", "// \x1b[2J \u009b\nmessage M {}"))
	c.prints("// \\u001b[2J \\u009b\nmessage M {}\n", "get", "s")
}
