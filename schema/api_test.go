package schema_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/schema"
)

// A client calls a registry's handler as an HTTP client would.
type client struct {
	t       testing.TB
	handler http.Handler
}

func inMemory(t testing.TB) client {
	server := schema.InMemory()
	t.Cleanup(server.Close)
	return client{t, server}
}

type object = map[string]any

// call takes a request such as "GET /subjects", and a body that is text or is to be sent as JSON.
func (c client) call(request string, body ...any) (int, string) {
	method, path, _ := strings.Cut(request, " ")
	var content io.Reader
	for _, b := range body {
		text, ok := b.(string)
		if !ok {
			encoded, err := json.Marshal(b)
			require.NoError(c.t, err)
			text = string(encoded)
		}
		content = strings.NewReader(text)
	}
	r := httptest.NewRequestWithContext(c.t.Context(), method, path, content)
	r.Header.Set("Content-Type", "application/vnd.schemaregistry.v1+json")
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, r)
	return w.Code, strings.TrimSpace(w.Body.String())
}

func (c client) ok(request string, body ...any) string {
	c.t.Helper()
	status, reply := c.call(request, body...)
	require.Equal(c.t, http.StatusOK, status, "%s: %s", request, reply)
	return reply
}

func (c client) gives(want, request string, body ...any) {
	c.t.Helper()
	require.JSONEq(c.t, want, c.ok(request, body...), request)
}

// refuses returns the message.
func (c client) refuses(code int, request string, body ...any) string {
	c.t.Helper()
	status, text := c.call(request, body...)
	var reply struct {
		Code    int `json:"error_code"`
		Message string
	}
	require.NoError(c.t, json.Unmarshal([]byte(text), &reply), text)
	require.Equal(c.t, code, reply.Code, "%s: %.300s", request, text)
	require.Equal(c.t, fmt.Sprint(code)[:3], fmt.Sprint(status))
	return reply.Message
}

type version struct {
	ID, Version  int
	GUID, Schema string
}

func (c client) version(request string, body ...any) (v version) {
	c.t.Helper()
	require.NoError(c.t, json.Unmarshal([]byte(c.ok(request, body...)), &v))
	return v
}

func (c client) register(subject string, body object) version {
	c.t.Helper()
	return c.version("POST /subjects/"+subject+"/versions", body)
}

func avro(text string) object { return object{"schema": text} }

func record(fields ...string) object {
	return avro(`{"type":"record","name":"R","fields":[` + strings.Join(fields, ",") + `]}`)
}

// numbered returns one of many schemas that are all compatible.
func numbered(n int) object { return record(fmt.Sprintf(`{"name":"f%d","type":"int","default":0}`, n)) }

func with(body object, more ...any) object {
	for i := 0; i < len(more); i += 2 {
		body[more[i].(string)] = more[i+1]
	}
	return body
}

func TestRegisterAndRead(t *testing.T) {
	c := inMemory(t)
	c.gives(`[]`, "GET /subjects")
	first := c.register("a%2Fb", avro(` {"type": "int"} `))
	require.Equal(t, version{1, 1, first.GUID, `"int"`}, first)
	require.Equal(t, first, c.register("a%2Fb", avro(`"int"`)))
	require.Equal(t, 1, c.register("other", avro(`"int"`)).ID, "one schema has one id")
	require.Equal(t, 2, c.register("a%2Fb", avro(`"long"`)).Version)

	c.gives(`["a/b","other"]`, "GET /subjects/?offset=0&limit=-1")
	c.gives(`["other"]`, "GET /subjects?offset=1&limit=5")
	c.gives(`["a/b"]`, "GET /subjects?subjectPrefix=a")
	c.gives(`[1,2]`, "GET /subjects/a%2Fb/versions")
	c.gives(`"long"`, "GET /subjects/a%2Fb/versions/latest/schema")
	c.gives(`"int"`, "GET /schemas/ids/1/schema?subject=unrelated")
	c.gives(`["a/b","other"]`, "GET /schemas/ids/1/subjects")
	c.gives(`[{"subject":"a/b","version":1},{"subject":"other","version":1}]`, "GET /schemas/ids/1/versions")
	c.gives(`[{"context":".","id":1}]`, "GET /schemas/guids/"+first.GUID+"/ids")
	require.Equal(t, `"int"`, c.version("GET /schemas/guids/"+strings.ToUpper(first.GUID)).Schema)
	require.Equal(t, 2, c.version("GET /subjects/a%2Fb/versions/-1").ID)
	require.Equal(t, first, c.version("POST /subjects/a%2Fb?normalize=False", avro(`"int"`)))
	require.Equal(t, 2, strings.Count(c.ok("GET /schemas?latestOnly=True"), `"guid"`))
	c.gives(`{}`, "GET /")
}

func TestRefusals(t *testing.T) {
	c := inMemory(t)
	c.register("s", avro(`"int"`))
	c.refuses(40401, "GET /subjects/none/versions")
	c.refuses(40401, "POST /subjects/none", avro(`"int"`))
	c.refuses(40402, "GET /subjects/s/versions/2")
	c.refuses(40403, "POST /subjects/s", avro(`"long"`))
	c.refuses(40403, "GET /schemas/ids/9")
	c.refuses(42202, "GET /subjects/s/versions/0")
	c.refuses(42202, "GET /subjects/s/versions/2147483648")
	c.refuses(42208, "POST /subjects/__GLOBAL/versions", avro(`"int"`))
	c.refuses(42208, "POST /subjects/a%0Ab/versions", avro(`"int"`))
	c.refuses(404, "GET /associations/resources/-/topic")
	c.refuses(405, "PUT /subjects")
	c.refuses(400, "POST /subjects/s/versions", `{"schema": {"type": "int"}}`)
	c.refuses(42201, "POST /subjects/s/versions", `{}`)
	c.refuses(42201, "POST /subjects/s/versions", with(avro(`"int"`), "schemaType", "XML"))
	require.Contains(t, c.refuses(42201, "POST /subjects/x/versions", record(`{"name":"a","type":"int","default":"x"}`)), "R.a")
	require.Contains(t, c.refuses(42201, "POST /subjects/x/versions", record(`{"name":"a-b","type":"int"}`)), "a-b")
	c.refuses(42209, "POST /subjects/x/versions", record(`{"name":"a","type":"int","doc":"`+strings.Repeat("x", 1<<20)+`"}`))
	c.refuses(42209, "POST /subjects/x/versions", avro(strings.Repeat(" ", 9<<20)))
}

func TestASchemaNested10000DeepIsRefused(t *testing.T) {
	c := inMemory(t)
	nest := func(open, middle, end string) string {
		return strings.Repeat(open, 10_000) + middle + strings.Repeat(end, 10_000)
	}
	for kind, text := range map[string]string{
		"AVRO":     nest(`{"type":"array","items":`, `"int"`, `}`),
		"JSON":     nest(`{"items":`, `{}`, `}`),
		"PROTOBUF": `syntax = "proto3";` + nest("message M {", "", "}"),
	} {
		message := c.refuses(42201, "POST /subjects/s/versions", object{"schemaType": kind, "schema": text})
		require.Regexp(t, "nested more than|nesting depth", message)
	}
}

func TestIdentity(t *testing.T) {
	c := inMemory(t)
	c.ok("PUT /config", object{"compatibility": "none"})
	id := func(query, text string) int { return c.version("POST /subjects/s/versions"+query, avro(text)).ID }
	require.Equal(t,
		id("", `{"type":"record","name":"C","namespace":"a.b","fields":[{"name":"next","type":["null","a.b.C"]}]}`),
		id("", `{"fields":[{"type":["null","C"],"name":"next"}],"name":"a.b.C","type":"record"}`),
		"C in namespace a.b and a.b.C are the same name")
	require.NotEqual(t, id("", `{"type":"fixed","name":"F","size":1}`), id("", `{"type":"fixed","name":"F","size":1,"doc":"x"}`))
	require.NotEqual(t, id("", `"long"`), id("", `{"type":"long","logicalType":"timestamp-millis"}`))
	require.NotEqual(t, id("", `{"type":"int","a":1,"b":2}`), id("", `{"type":"int","b":2,"a":1}`))
	require.Equal(t, id("", `{"type":"int","d":1,"c":2}`), id("?normalize=True", `{"type":"int","c":2,"d":1}`))
	c.ok("PUT /config/s", object{"normalize": true})
	require.Equal(t, id("", `{"type":"int","f":1,"e":2}`), id("", `{"type":"int","e":2,"f":1}`))
	require.NotEqual(t, id("", `"int"`), c.register("s", with(avro(`"int"`), "metadata", object{"properties": object{"owner": "me"}})).ID)
}

func TestLevels(t *testing.T) {
	a, optionalA, b := `{"name":"a","type":"int"}`, `{"name":"a","type":"int","default":0}`, `{"name":"b","type":"int","default":0}`
	histories := map[string][]object{ // the last is the candidate
		"adds a required field":           {record(b), record(a, b)},
		"removes a required field":        {record(a, b), record(b)},
		"requires what the first lacks":   {record(b), record(optionalA, b), record(a, b)},
		"removes what the first requires": {record(a, b), record(optionalA, b), record(b)},
	}
	for level, refused := range map[string]string{
		"NONE":                "",
		"BACKWARD":            "adds a required field",
		"FORWARD":             "removes a required field",
		"FULL":                "adds a required field, removes a required field",
		"BACKWARD_TRANSITIVE": "adds a required field, requires what the first lacks",
		"FORWARD_TRANSITIVE":  "removes a required field, removes what the first requires",
		"FULL_TRANSITIVE":     "adds a required field, removes a required field, requires what the first lacks, removes what the first requires",
	} {
		for change, history := range histories {
			t.Run(level+" "+change, func(t *testing.T) {
				c := inMemory(t)
				c.ok("PUT /config/s", object{"compatibility": level})
				for _, s := range history[:len(history)-1] {
					c.register("s", s)
				}
				last, fine := history[len(history)-1], !strings.Contains(refused, change)
				require.Contains(t, c.ok("POST /compatibility/subjects/s/versions?verbose=true", last), fmt.Sprintf(`"is_compatible":%v`, fine))
				if fine {
					c.register("s", last)
				} else {
					require.Contains(t, c.refuses(409, "POST /subjects/s/versions", last), "field R.a")
				}
			})
		}
	}
}

func TestCheck(t *testing.T) {
	c := inMemory(t)
	c.gives(`{"is_compatible":true,"messages":[]}`, "POST /compatibility/subjects/s/versions/latest", avro(`"int"`))
	c.refuses(40402, "POST /compatibility/subjects/s/versions/1", avro(`"int"`))
	c.register("s", avro(`"int"`))
	c.register("s", avro(`"double"`))
	require.Contains(t, c.ok("POST /compatibility/subjects/s/versions/1", avro(`"long"`)), "true")
	require.Contains(t, c.ok("POST /compatibility/subjects/s/versions/latest", avro(`"long"`)), "false")
	require.Contains(t, c.ok("POST /compatibility/subjects/s/versions", avro(`"int"`)), "true", "it would be found, not checked")
	require.Contains(t, c.refuses(409, "POST /subjects/s/versions", object{"schemaType": "JSON", "schema": "{}"}), "type cannot change")
}

func TestConfig(t *testing.T) {
	c := inMemory(t)
	level := func(name string) string {
		return `{"compatibility":"` + name + `","compatibilityLevel":"` + name + `"}`
	}
	c.gives(level("BACKWARD"), "GET /config")
	c.refuses(40408, "GET /config/s")
	c.refuses(40401, "DELETE /config/s")
	c.refuses(42203, "PUT /config", object{"compatibility": "SIDEWAYS"})
	c.refuses(42203, "PUT /config/s", object{"alias": "other"})
	c.gives(level("FULL"), "PUT /config", object{"compatibility": "FULL"})
	c.gives(level("FULL"), "GET /config/s?defaultToGlobal=true")
	c.gives(level("NONE"), "PUT /config/s", object{"compatibility": "NONE"})
	c.gives(level("NONE"), "DELETE /config/s")
	c.gives(level("FULL"), "DELETE /config")
	c.gives(level("BACKWARD"), "GET /config/s?defaultToGlobal=true")
}

func TestDelete(t *testing.T) {
	c := inMemory(t)
	c.register("s", numbered(1))
	c.register("s", numbered(2))
	c.ok("PUT /config/s", object{"compatibility": "FULL"})
	c.refuses(40407, "DELETE /subjects/s/versions/2?permanent=true")
	c.gives(`2`, "DELETE /subjects/s/versions/latest")
	c.refuses(40406, "DELETE /subjects/s/versions/2")
	c.refuses(40402, "GET /subjects/s/versions/2")
	c.refuses(40403, "POST /subjects/s", numbered(2))
	c.ok("POST /subjects/s?deleted=true", numbered(2))
	c.gives(`[1,2]`, "GET /subjects/s/versions?deleted=true")
	c.gives(`[2]`, "GET /subjects/s/versions?deleted_only=true")
	c.gives(`[]`, "GET /schemas/ids/2/versions")
	c.ok("GET /schemas/ids/2")
	again := c.register("s", numbered(2))
	require.Equal(t, [2]int{2, 3}, [2]int{again.ID, again.Version})

	c.refuses(40405, "DELETE /subjects/s?permanent=true")
	c.gives(`[1,3]`, "DELETE /subjects/s")
	c.refuses(40404, "DELETE /subjects/s")
	c.refuses(40401, "GET /subjects/s/versions")
	c.gives(`[]`, "GET /subjects")
	c.gives(`["s"]`, "GET /subjects?deletedOnly=true")
	c.gives(`[1,2,3]`, "DELETE /subjects/s?permanent=true")
	c.refuses(40403, "GET /schemas/ids/2")
	c.refuses(40408, "GET /config/s")
	anew := c.register("s", numbered(2))
	require.Equal(t, [2]int{3, 1}, [2]int{anew.ID, anew.Version})
}

func TestReferences(t *testing.T) {
	c := inMemory(t)
	refs := func(version int) []object { return []object{{"name": "x.E", "subject": "e", "version": version}} }
	user := func(version int) object {
		return with(record(`{"name":"e","type":"x.E"}`), "references", refs(version))
	}
	c.refuses(42201, "POST /subjects/s/versions", user(1))
	c.register("e", avro(`{"type":"enum","name":"x.E","symbols":["A"]}`))
	c.register("e", avro(`{"type":"enum","name":"x.E","symbols":["A","B"]}`))
	registered := c.register("s", user(-1))
	require.NotContains(t, registered.Schema, "symbols")
	require.Equal(t, registered, c.register("s", user(2)))
	require.Contains(t, c.version("GET /schemas/ids/3?format=resolved").Schema, "symbols")
	require.Contains(t, c.refuses(409, "POST /subjects/s/versions", user(1)), "[B]")
	c.gives(`[3]`, "GET /subjects/e/versions/2/referencedby")
	c.refuses(42206, "DELETE /subjects/e")
	c.ok("DELETE /subjects/s")
	c.ok("DELETE /subjects/e")
	c.refuses(42206, "DELETE /subjects/e?permanent=true")
	c.ok("DELETE /subjects/s?permanent=true")
	c.ok("DELETE /subjects/e?permanent=true")
}

func TestModes(t *testing.T) {
	c := inMemory(t)
	c.register("s", numbered(1))
	c.gives(`{"mode":"READWRITE"}`, "GET /mode")
	c.refuses(40409, "GET /mode/s")
	c.refuses(42204, "PUT /mode", object{"mode": "WRITEONLY"})
	c.refuses(42205, "POST /subjects/s/versions", with(numbered(2), "id", 50))

	c.ok("PUT /mode/s", object{"mode": "READONLY"})
	c.register("s", numbered(1))
	c.refuses(42205, "POST /subjects/s/versions", numbered(2))
	c.refuses(42205, "DELETE /subjects/s")
	c.refuses(42205, "PUT /config/s", object{"compatibility": "NONE"})
	c.gives(`{"mode":"READONLY"}`, "DELETE /mode/s")

	c.refuses(42205, "PUT /mode", object{"mode": "IMPORT"})
	c.ok("PUT /mode?force=true", object{"mode": "IMPORT"})
	c.refuses(42205, "POST /subjects/s/versions", numbered(2))
	c.refuses(42205, "POST /subjects/s/versions", with(numbered(2), "id", 1))
	c.refuses(42205, "POST /subjects/s/versions", with(numbered(2), "id", 9, "version", 1))
	const guid = "00112233-4455-6677-8899-aabbccddeeff"
	require.Equal(t, version{50, 7, guid, `"string"`}, c.register("s", with(avro(`"string"`), "id", 50, "version", 7, "guid", guid)))
	c.register("s", with(numbered(3), "id", 20, "version", 3))
	c.gives(`[1,3,7]`, "GET /subjects/s/versions")
	c.ok("DELETE /mode")
	require.Equal(t, 50, c.register("s", avro(`"string"`)).ID)
	require.Equal(t, 51, c.register("t", numbered(4)).ID)
}

func TestProtobufIsOneSchemaAsTextAndAsADescriptor(t *testing.T) {
	c := inMemory(t)
	proto := func(text string) object { return object{"schemaType": "PROTOBUF", "schema": text} }
	text := `syntax = "proto3"; import "google/type/money.proto"; // what it costs
		message M { google.type.Money unit_price = 1; map<string, int32> m = 2; }`
	first := c.register("s", proto(text))
	require.Equal(t, text, first.Schema)
	descriptor := c.version("GET /schemas/ids/1?format=serialized").Schema
	require.Equal(t, first, c.register("s", proto(descriptor)))

	other := inMemory(t)
	printed := other.register("s", proto(descriptor)).Schema
	require.Contains(t, printed, "google.type.Money unit_price = 1;")
	require.Equal(t, first.GUID, other.register("s", proto(printed)).GUID)
	require.Contains(t, c.refuses(42201, "POST /subjects/s/versions", proto(`import "api_test.go";`)), "references")
}

func TestAJSONSchemaReachesOnlyItsReferences(t *testing.T) {
	c := inMemory(t)
	outside := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the registry fetched a $ref") }))
	defer outside.Close()
	ref := func(to string) object { return object{"schemaType": "JSON", "schema": `{"$ref":"` + to + `"}`} }
	file := filepath.Join(t.TempDir(), "s.json")
	require.NoError(t, os.WriteFile(file, []byte("{}"), 0o600))
	for _, to := range []string{outside.URL + "/s.json", "file://" + filepath.ToSlash(file), "s.json"} {
		c.refuses(42201, "POST /subjects/s/versions", ref(to))
	}
	c.register("base", object{"schemaType": "JSON", "schema": `{"definitions":{"a":{"type":"string"}}}`})
	for i, name := range []string{outside.URL + "/s.json", "s.json", "./dir/s.json"} {
		c.register(fmt.Sprint(i), with(ref(name+"#/definitions/a"), "references", []object{{"name": name, "subject": "base", "version": 1}}))
	}
}

func FuzzRegister(f *testing.F) {
	f.Add(uint8(0), `{"type":"record","name":"a.R","fields":[{"name":"f","type":["null","R",{"type":"map","values":"int"}],"default":null}]}`)
	f.Add(uint8(1), `{"properties":{"a":{"oneOf":[{"$ref":"#"},{"enum":[1]}]}},"allOf":[{"required":["a"]}],"items":[true]}`)
	f.Add(uint8(2), `syntax = "proto3"; message M { oneof o { M m = 1; } map<string, int32> n = 2; }`)
	f.Fuzz(func(t *testing.T, kind uint8, text string) {
		c := inMemory(t)
		body := object{"schemaType": []string{"AVRO", "JSON", "PROTOBUF"}[kind%3], "schema": text}
		if status, reply := c.call("POST /subjects/s/versions", body); status != http.StatusOK {
			require.Equal(t, http.StatusUnprocessableEntity, status, reply)
			return
		}
		body["schema"] = c.version("GET /schemas/ids/1").Schema
		if kind%3 != 2 { // a descriptor can say what no text can
			require.Equal(t, 1, c.register("s", body).ID, "what the registry serves is the schema that it was given")
		}
	})
}
