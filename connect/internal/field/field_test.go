package field

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGet(t *testing.T) {
	object := []byte(`{"a": {"b": "x\ty", "c": [1]}, "a.c": 2, "n": null}`)
	for path, want := range map[string]string{"a.b": "x\ty", "a.c": "2", "n": "null", "a.b.c": "", "z": ""} {
		require.Equal(t, want, string(Text(Get(object, path))), path)
	}
}

func TestCheckBoundsDepthButNotWidth(t *testing.T) {
	require.NoError(t, Check([]byte(`{"a":[`+strings.Repeat("{},", 50_000)+`{}]}`)))
	require.ErrorContains(t, Check([]byte(`{"a":`+strings.Repeat("[", 400_000)+strings.Repeat("]", 400_000)+`}`)), "depth")
}

// FuzzAll holds All to the standard library, on whatever Check lets through.
func FuzzAll(f *testing.F) {
	for _, seed := range []string{`{}`, ` { "a" : 1 , "b":[{"}":"]"}],"\u0063\\":"\\\"\ud83d\ude00","":true} `, `{"a":{"b":{}},"a":-1e3}`, `{"\ud800":1,"\ud800\u0041\udc00\/":2}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if Check(data) != nil {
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
