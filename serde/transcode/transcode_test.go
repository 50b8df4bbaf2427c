package transcode_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/schema/schematest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/transcode"
)

func newSite(t testing.TB) serde.Site {
	return serde.Site{Topic: "t", Registry: schematest.Registry(t)}
}

func encode(site serde.Site, kind serde.SchemaType, schema string, form transcode.Form, text string) ([]byte, error) {
	target := transcode.Target{Schema: &serde.Schema{Type: kind, Text: schema}}
	return transcode.NewEncoder(site, form, target).AppendRecord(nil, []byte(text))
}

func decode(t *testing.T, site serde.Site, form transcode.Form, record []byte) string {
	t.Helper()
	text, err := transcode.NewDecoder(site, form).AppendJSON(nil, record)
	require.NoError(t, err)
	return string(text)
}

func logical(base, name string) string { return `{"type":"` + base + `","logicalType":"` + name + `"}` }

const (
	money = `{"type":"bytes","logicalType":"decimal","precision":30,"scale":2}`
	point = `{"type":"record","name":"a.Point","fields":[{"name":"x","type":"int"},{"name":"label","type":["null","string"]},
		{"name":"tags","type":{"type":"array","items":"string"},"default":["new"]}]}`
)

func TestAvroInBothForms(t *testing.T) {
	for _, tc := range []struct{ schema, payload, plain, standard string }{
		{`"boolean"`, "\x01", `true`, `true`},
		{`"long"`, "\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01", `9223372036854775807`, `9223372036854775807`},
		{`"float"`, "\xcd\xcc\xcc\x3d", `0.1`, `0.1`},
		{`"double"`, "\x00\x00\x00\x00\x00\x00\x00\x40", `2.0`, `2.0`},
		{`"double"`, "\x00\x00\x00\x00\x00\x00\xf0\xff", `"-Infinity"`, `"-Infinity"`},
		{`"string"`, "\x0aé\n\x1b\"", `"é\n\u001b\""`, `"é\n\u001b\""`},
		{`"bytes"`, "a\xff", `"Yf8="`, `"a\u00ff"`},
		{`{"type":"enum","name":"E","symbols":["A","B"]}`, "\x02", `"B"`, `"B"`},
		{`{"type":"map","values":"int"}`, "\x02\x02k\x06\x00", `{"k":3}`, `{"k":3}`},
		{`["null","int","long"]`, "\x04\x80\x80\x80\x80\x10", `2147483648`, `{"long":2147483648}`},
		{`["float","double"]`, "\x02\x9a\x99\x99\x99\x99\x99\xb9\x3f", `0.1`, `{"double":0.1}`},
		{`["null",` + point + `]`, "\x02\x02\x00\x00", `{"x":1,"label":null,"tags":[]}`, `{"a.Point":{"x":1,"label":null,"tags":[]}}`},
		{logical("int", "date"), "\x01", `"1969-12-31"`, `-1`},
		{logical("int", "time-millis"), "\xd2\x0f", `"00:00:01.001"`, `1001`},
		{`["null",` + logical("long", "timestamp-millis") + `]`, "\x02\x01", `"1969-12-31T23:59:59.999Z"`, `{"long":-1}`},
		{logical("long", "local-timestamp-micros"), "\x02", `"1970-01-01T00:00:00.000001"`, `1`},
		{logical("long", "timestamp-millis"), "\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01", `9223372036854775807`, `9223372036854775807`},
		{logical("string", "date"), "\x02x", `"x"`, `"x"`},
		{`[` + money + `]`, "\x00\x02\x80", `-1.28`, `{"bytes":"\u0080"}`},
		{`[` + money + `]`, "\x00\x04\x00\x80", `1.28`, `{"bytes":"\u0000\u0080"}`},
		{`{"type":"fixed","name":"F","size":2,"logicalType":"decimal","precision":4,"scale":3}`, "\xff\xfb", `-0.005`, `"\u00ff\u00fb"`},
		{`{"type":"fixed","name":"F","size":16,"logicalType":"uuid"}`, "0123456789abcdef", `"30313233-3435-3637-3839-616263646566"`, `"0123456789abcdef"`},
	} {
		site := newSite(t)
		for form, text := range map[transcode.Form]string{transcode.Plain: tc.plain, transcode.Standard: tc.standard} {
			record, err := encode(site, serde.Avro, tc.schema, form, text)
			require.NoError(t, err, tc.schema)
			require.Equal(t, "\x00\x00\x00\x00\x01"+tc.payload, string(record), "%s %s", tc.schema, text)
			require.Equal(t, text, decode(t, site, form, record), tc.schema)
		}
	}
}

func TestMissingFieldsAreFilledIn(t *testing.T) {
	site := newSite(t)
	record, err := encode(site, serde.Avro, point, transcode.Plain, ` { "x" : 1 }`+"\r")
	require.NoError(t, err)
	require.Equal(t, `{"x":1,"label":null,"tags":["new"]}`, decode(t, site, transcode.Plain, record))
}

func TestJSONThatDoesNotFitIsRefused(t *testing.T) {
	const ambiguous = `{"type":"record","name":"A","fields":[{"name":"n","type":["A",{"type":"map","values":["A","null"]},
		{"type":"record","name":"B","fields":[{"name":"n","type":["A","B"]}]}]}]}`
	for _, tc := range []struct{ schema, text, want string }{
		{point, `{"x":1,"y":2}`, `no field "y"`},
		{point, `{}`, "field Point.x: it is missing"},
		{point, `{"x":2147483648}`, "field Point.x: int cannot hold 2147483648"},
		{point, `{"x":1,"label":5}`, "field Point.label: string cannot hold 5"},
		{point, `{"x":1} x`, "not JSON"},
		{point, "{\"x\":1,\"label\":\"caf\xe9\"}", "not UTF-8"},
		{money, `0.001`, "does not fit"},
		{money, `1e999999999`, "not a decimal"},
		{logical("int", "date"), `"31/12/2030"`, "2030-12-31"},
		{logical("long", "timestamp-millis"), `"2030-12-31T10:00:00"`, "2030-12-31T23:59:00Z"},
		{ambiguous, strings.Repeat(`{"n":`, 100) + "1" + strings.Repeat("}", 100), "too complex"},
	} {
		_, err := encode(newSite(t), serde.Avro, tc.schema, transcode.Plain, tc.text)
		require.ErrorContains(t, err, tc.want)
		require.NotErrorIs(t, err, serde.ErrSetup)
	}
	_, err := encode(newSite(t), serde.Avro, point, transcode.Standard, `{"x":1,"label":"bare"}`)
	require.ErrorContains(t, err, "wrapped")
}

func TestAFewBytesCannotBecomeEndlessJSON(t *testing.T) {
	site := newSite(t)
	record, err := encode(site, serde.Avro, `{"type":"array","items":"null"}`, transcode.Plain, `[]`)
	require.NoError(t, err)
	_, err = transcode.NewDecoder(site, transcode.Plain).AppendJSON(nil, append(record[:5], "\xfe\xff\xff\xff\x0f\x00"...))
	require.ErrorContains(t, err, "claims more")
}

func TestProtobuf(t *testing.T) {
	site := newSite(t)
	schema := &serde.Schema{Type: serde.Protobuf, Text: `syntax = "proto3"; package p; message First {}
		message Outer { message Inner { int32 unit_count = 1; string note = 2; } }`}
	record, err := transcode.NewEncoder(site, transcode.Plain, transcode.Target{Schema: schema, Message: "p.Outer.Inner"}).AppendRecord(nil, []byte(`{"unitCount":3}`))
	require.NoError(t, err)
	require.Equal(t, "\x00\x00\x00\x00\x01\x04\x02\x00\x08\x03", string(record))
	require.Equal(t, `{"unit_count":3,"note":""}`, decode(t, site, transcode.Plain, record))
	require.Equal(t, `{"unitCount":3}`, decode(t, site, transcode.Standard, record))
	for _, indexes := range []string{"", "\x02\x08", "\x02\x01", "\xfe\xff\xff\xff\x0f"} {
		_, err = transcode.NewDecoder(site, transcode.Plain).AppendJSON(nil, append(record[:5:5], indexes...))
		require.Error(t, err)
	}
}

func TestTheSerdeWritesByTheLatestSchema(t *testing.T) {
	site := newSite(t)
	_, err := encode(site, serde.JSONSchema, `{"required":["a"]}`, transcode.Plain, `{"a":1}`)
	require.NoError(t, err)
	codec := transcode.JSON().Codec(site)
	record, err := codec.Append(nil, json.RawMessage("{\n\"a\": 2}"))
	require.NoError(t, err)
	require.True(t, transcode.Framed(site, record))
	text, err := codec.Decode(record)
	require.NoError(t, err)
	require.Equal(t, `{"a":2}`, string(text))
	require.False(t, transcode.Framed(site, text))
	_, err = codec.Append(nil, json.RawMessage(`{}`))
	require.ErrorContains(t, err, "missing property 'a'")
	_, err = codec.Append(nil, nil)
	require.ErrorIs(t, err, serde.ErrNull)
}

// FuzzAvro checks that whatever decodes is JSON, and that what the encoder makes of it decodes to the same.
func FuzzAvro(f *testing.F) {
	site := newSite(f)
	target := transcode.Target{Schema: &serde.Schema{Type: serde.Avro, Text: `{"type":"record","name":"R","fields":[
		{"name":"v","type":{"type":"array","items":["null","R","boolean","double",` + money + `,` + point + `]}},
		{"name":"m","type":{"type":"map","values":` + logical("long", "timestamp-micros") + `}}]}`}}
	seed, err := transcode.NewEncoder(site, transcode.Plain, target).AppendRecord(nil, []byte(`{"v":[null,1.5,"2.50",{"x":1}],"m":{"k":5}}`))
	require.NoError(f, err)
	f.Add(seed[5:])
	f.Add([]byte(`{"v":[{"v":[],"m":{}}],"m":{"k":"2030-01-01T00:00:00Z"}}`))
	plain, standard := transcode.NewDecoder(site, transcode.Plain), transcode.NewDecoder(site, transcode.Standard)
	fromPlain, fromStandard := transcode.NewEncoder(site, transcode.Plain, target), transcode.NewEncoder(site, transcode.Standard, target)
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := fromPlain.AppendRecord(nil, data)
		if err != nil {
			record = append(seed[:5:5], data...)
		}
		if text, err := plain.AppendJSON(nil, record); err == nil {
			require.True(t, json.Valid(text), "%s", text)
		}
		text, err := standard.AppendJSON(nil, record)
		if err != nil {
			return
		}
		again, err := fromStandard.AppendRecord(nil, text)
		require.NoError(t, err)
		require.JSONEq(t, string(text), decode(t, site, transcode.Standard, again))
	})
}
