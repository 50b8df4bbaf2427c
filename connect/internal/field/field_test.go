package field

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/serde"
)

func TestGet(t *testing.T) {
	object := []byte(`{"a": {"b": "x\ty", "c": [1]}, "a.c": 2, "n": null}`)
	for path, want := range map[string]string{"a.b": "x\ty", "a.c": "2", "n": "null", "a.b.c": "", "z": ""} {
		require.Equal(t, want, string(Text(Get(object, path))), path)
	}
}

// FuzzAll holds All to the standard library, on whatever the sinks' check lets through.
func FuzzAll(f *testing.F) {
	for _, seed := range []string{`{}`, ` { "a" : 1 , "b":[{"}":"]"}],"\u0063\\":"\\\"\ud83d\ude00","":true} `, `{"a":{"b":{}},"a":-1e3}`} {
		f.Add([]byte(seed))
	}
	check := serde.JSON[struct{}]().Codec(serde.Site{})
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := check.Decode(data); err != nil || !utf8.Valid(data) {
			return
		}
		want, got := map[string]json.RawMessage{}, map[string]json.RawMessage{}
		require.NoError(t, json.Unmarshal(data, &want))
		for name, value := range All(data) {
			got[string(name)] = value
		}
		require.Equal(t, want, got)
	})
}
