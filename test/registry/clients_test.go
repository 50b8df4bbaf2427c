// Package registry_test checks the schema registry and the serdes against other people's clients and libraries.
// The tests under the build tag external need what .ci/suites/registry.sh sets up.
package registry_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/schema"
)

// serve returns the URL of a registry on a broker.
func serve(t *testing.T, broker, topic string) string {
	registry, err := schema.Open(t.Context(), schema.Config{Cluster: schema.Cluster{Brokers: []string{broker}}, Topic: topic})
	require.NoError(t, err)
	t.Cleanup(registry.Close)
	server := httptest.NewServer(registry)
	t.Cleanup(server.Close)
	return server.URL
}

// must unwraps the result of a call that no test expects to fail.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func record(fields string) string { return `{"type":"record","name":"R","fields":[` + fields + `]}` }

func TestFranzGo(t *testing.T) { useFranzGo(t, serve(t, brokertest.Start(t).Addr(), "")) }

func useFranzGo(t *testing.T, url string) {
	ctx, client := t.Context(), must(sr.NewClient(sr.URLs(url)))
	require.Len(t, must(client.SupportedTypes(ctx)), 3)
	require.Equal(t, []string{"."}, must(client.Contexts(ctx)))
	require.Empty(t, must(client.AllSchemas(ctx)))

	base := must(client.CreateSchema(ctx, "dir/base.proto", sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message Base {}`}))
	user := must(client.CreateSchema(ctx, "user", sr.Schema{
		Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; import "dir/base.proto"; message User { Base base = 1; }`,
		References: []sr.SchemaReference{{Name: "dir/base.proto", Subject: base.Subject, Version: base.Version}},
	}))
	require.Equal(t, []sr.SubjectSchema{user}, must(client.SchemaReferences(ctx, base.Subject, 1)))
	require.Equal(t, user.Schema, must(client.SchemaByID(ctx, user.ID)))
	require.Equal(t, user.Schema, must(client.SchemaByGUID(ctx, user.GUID)).Schema)
	require.Equal(t, []sr.ContextID{{Context: ".", ID: user.ID}}, must(client.SchemaIDsByGUID(ctx, user.GUID)))
	require.Equal(t, user.Schema.Schema, must(client.SchemaTextByVersion(ctx, "user", -1)))

	first := must(client.CreateSchema(ctx, "s", sr.Schema{Schema: record("")}))
	require.Equal(t, first, must(client.LookupSchema(ctx, "s", sr.Schema{Schema: record(" ")})))
	breaking := sr.Schema{Schema: record(`{"name":"a","type":"int"}`)}
	verdict := must(client.CheckCompatibility(sr.WithParams(ctx, sr.Verbose), "s", -1, breaking))
	require.False(t, verdict.Is)
	require.Contains(t, verdict.Messages[0], "R.a")
	_, err := client.CreateSchema(ctx, "s", breaking)
	var refusal *sr.ResponseError
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, sr.ErrIncompatibleSchema, refusal.SchemaError())

	forward := []sr.CompatibilityResult{{Subject: "s", Level: sr.CompatForward}}
	require.Equal(t, forward, client.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatForward}, "s"))
	require.Equal(t, forward, client.Compatibility(ctx, "s"))
	require.Equal(t, 2, must(client.CreateSchema(ctx, "s", breaking)).Version)
	require.Equal(t, forward, client.ResetCompatibility(ctx, "s"))
	require.NoError(t, client.DeleteSchema(ctx, "s", 2, sr.SoftDelete))
	require.Equal(t, 3, must(client.CreateSchema(ctx, "s", sr.Schema{Schema: record(`{"name":"a","type":"int","default":0}`)})).Version)
	require.Len(t, must(client.Schemas(sr.WithParams(ctx, sr.ShowDeleted), "s")), 3)
	require.Equal(t, []int{1, 3}, must(client.DeleteSubject(ctx, "s", sr.SoftDelete)))
	require.Equal(t, []int{1, 2, 3}, must(client.DeleteSubject(ctx, "s", sr.HardDelete)))

	require.Equal(t, []sr.ModeResult{{Subject: "old", Mode: sr.ModeImport}}, client.SetMode(ctx, sr.ModeImport, "old"))
	imported := must(client.CreateSchemaWithIDAndVersion(ctx, "old", sr.Schema{Type: sr.TypeJSON, Schema: "{}"}, 100, 5))
	require.Equal(t, []sr.SubjectVersion{{Subject: "old", Version: 5}}, must(client.SchemaVersionsByID(ctx, imported.ID)))
	require.NoError(t, client.ResetMode(ctx, "old")[0].Err)
	require.Equal(t, []sr.ModeResult{{Mode: sr.ModeReadWrite}}, client.Mode(ctx))
	require.Equal(t, []string{"dir/base.proto", "old", "user"}, must(client.Subjects(ctx)))
}

// TestSrclientsCalls replays the requests of github.com/riferrei/srclient, which sends no Accept header, sends a
// Content-Type with no body, and leaves out the type of an Avro schema. Each reply must hold what that client reads.
func TestSrclientsCalls(t *testing.T) {
	url := serve(t, brokertest.Start(t).Addr(), "")
	const schema, longer = `{"schema":"{ \"type\": \"int\" }","references":[]}`, `{"schema":"\"long\"","schemaType":"AVRO"}`
	for _, call := range [][3]string{
		{"POST /subjects/a%2Fb/versions", schema, `{"id":1}`},
		{"GET /schemas/ids/1", "", `{"schema":"\"int\""}`},
		{"POST /subjects/a%2Fb", schema, `{"subject":"a/b","version":1,"id":1,"schema":"\"int\""}`},
		{"POST /compatibility/subjects/a%2Fb/versions/latest", longer, `{"is_compatible":true}`},
		{"POST /subjects/a%2Fb/versions", longer, `{"id":2}`},
		{"POST /compatibility/subjects/a%2Fb/versions/2", schema, `{"is_compatible":false}`},
		{"GET /subjects", "", `["a/b"]`},
		{"GET /subjects/a%2Fb/versions", "", `[1,2]`},
		{"GET /subjects/a%2Fb/versions/latest", "", `{"subject":"a/b","version":2,"id":2,"schema":"\"long\""}`},
		{"GET /subjects/a%2Fb/versions/1", "", `{"version":1,"id":1}`},
		{"GET /schemas/ids/2/versions", "", `[{"subject":"a/b","version":2}]`},
		{"GET /config", "", `{"compatibilityLevel":"BACKWARD"}`},
		{"GET /config/a%2Fb?defaultToGlobal=true", "", `{"compatibilityLevel":"BACKWARD"}`},
		{"GET /config/a%2Fb?defaultToGlobal=false", "", `{"error_code":40408}`},
		{"PUT /config/a%2Fb", `{"compatibility":"FULL"}`, `{"compatibility":"FULL"}`},
		{"DELETE /config/a%2Fb", "", `{"compatibility":"FULL"}`},
		{"DELETE /subjects/a%2Fb/versions/2", "", `2`},
		{"DELETE /subjects/a%2Fb/versions/2?permanent=true", "", `2`},
		{"DELETE /subjects/a%2Fb", "", `[1]`},
		{"GET /subjects?deleted=true", "", `["a/b"]`},
		{"DELETE /subjects/a%2Fb?permanent=true", "", `[1]`},
		{"GET /subjects/a%2Fb/versions/latest", "", `{"error_code":40401}`},
	} {
		method, path, _ := strings.Cut(call[0], " ")
		request := must(http.NewRequestWithContext(t.Context(), method, url+path, strings.NewReader(call[1])))
		request.Header.Set("Content-Type", "application/vnd.schemaregistry.v1+json")
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		body := must(io.ReadAll(response.Body))
		response.Body.Close()
		require.Equal(t, strings.Contains(call[2], "error_code"), response.StatusCode != http.StatusOK, "%s: %s", call[0], body)
		var want, got map[string]any
		if json.Unmarshal([]byte(call[2]), &want) != nil {
			require.JSONEq(t, call[2], string(body), call[0])
			continue
		}
		require.NoError(t, json.Unmarshal(body, &got))
		require.Subset(t, got, want, call[0])
	}
}
