package serde_test

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/serde"
)

func encode[T any](t require.TestingT, s serde.Serde[T], v T) string {
	data, err := s.Codec(serde.Site{}).Append([]byte("before"), v)
	require.NoError(t, err)
	require.True(t, bytes.HasPrefix(data, []byte("before")))
	return string(data[len("before"):])
}

func decode[T any](s serde.Serde[T], text string) (T, error) {
	return s.Codec(serde.Site{}).Decode([]byte(text))
}

func roundTrips[T any](t *testing.T, s serde.Serde[T], values *rapid.Generator[T]) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) {
		v := values.Draw(t, "value")
		back, err := decode(s, encode(t, s, v))
		require.NoError(t, err)
		require.Equal(t, v, back)
	})
}

type city string

type event struct {
	ID    int64             `json:"id"`
	Small int8              `json:"small"`
	Count uint64            `json:"count"`
	Name  string            `json:"name"`
	Score float64           `json:"score"`
	OK    bool              `json:"ok"`
	Tags  []string          `json:"tags"`
	Attrs map[string]uint16 `json:"attrs"`
	Blob  []byte            `json:"blob"`
	Maybe *int32            `json:"maybe"`
}

func TestValuesRoundTrip(t *testing.T) {
	roundTrips(t, serde.String(), rapid.String())
	roundTrips(t, serde.For[city](), rapid.Make[city]())
	roundTrips(t, serde.Bytes(), rapid.SliceOf(rapid.Byte()))
	roundTrips(t, serde.Int64(), rapid.Int64())
	roundTrips(t, serde.Decimal[uint64](), rapid.Uint64())
	roundTrips(t, serde.Decimal[int8](), rapid.Int8())
	roundTrips(t, serde.BigEndian[int16](), rapid.Int16())
	roundTrips(t, serde.BigEndian[uint64](), rapid.Uint64())
	roundTrips(t, serde.Float64(), rapid.Float64())
	roundTrips(t, serde.JSON[event](), rapid.Make[event]())
}

func TestEncodings(t *testing.T) {
	require.Equal(t, "\xff\xff\xff\xfe", encode(t, serde.BigEndian[int32](), -2))
	require.Equal(t, "-2", encode(t, serde.For[int](), -2))
	require.Equal(t, "Oslo", encode(t, serde.For[city](), "Oslo"))
	require.Equal(t, "+Inf", encode(t, serde.For[float64](), math.Inf(1)))
	require.Equal(t, `{"a":"<&>","b":""}`, encode(t, serde.For[map[string]string](), map[string]string{"b": "", "a": "<&>"}))
}

func TestNumbersThatDoNotFitAreRefused(t *testing.T) {
	for _, text := range []string{"", "128", "1.0", "0x1"} {
		_, err := decode(serde.Decimal[int8](), text)
		require.Error(t, err, text)
	}
	_, err := decode(serde.Decimal[uint8](), "-1")
	require.Error(t, err)
	_, err = decode(serde.BigEndian[int64](), "42")
	require.ErrorContains(t, err, "serde.Decimal")
}

func nullIsAnError[T any](t *testing.T, s serde.Serde[T]) {
	t.Helper()
	_, err := s.Codec(serde.Site{}).Decode(nil)
	require.ErrorIs(t, err, serde.ErrNull)
}

func nullIsNil[T any](t *testing.T, s serde.Serde[T]) {
	t.Helper()
	codec := s.Codec(serde.Site{})
	v, err := codec.Decode(nil)
	require.NoError(t, err)
	require.Nil(t, v)
	dst, err := codec.Append([]byte("x"), v)
	require.ErrorIs(t, err, serde.ErrNull)
	require.Equal(t, "x", string(dst))
}

func TestNullIsNeverAZeroValue(t *testing.T) {
	nullIsAnError(t, serde.String())
	nullIsAnError(t, serde.Int64())
	nullIsAnError(t, serde.JSON[event]())
	nullIsNil(t, serde.Bytes())
	nullIsNil(t, serde.JSON[*event]())
	nullIsNil(t, serde.JSON[[]int]())
	nullIsNil(t, serde.JSON[any]())
	for _, text := range []string{"null", " null\r\n", "null" + strings.Repeat(" ", 100), strings.Repeat("\t", 100) + "null"} {
		_, err := decode(serde.JSON[event](), text)
		require.ErrorIs(t, err, serde.ErrNull, "%q", text)
	}
}

func TestOnlyABorrowerRefersToTheRecord(t *testing.T) {
	type kept struct {
		Name   string
		Raw    json.RawMessage
		Number json.Number
	}
	for _, borrow := range []bool{false, true} {
		data := []byte(`{"Name":"abc","Raw":[1],"Number":2}`)
		v, err := serde.JSON[kept]().Codec(serde.Site{Borrow: borrow}).Decode(data)
		require.NoError(t, err)
		text, err := serde.String().Codec(serde.Site{Borrow: borrow}).Decode(data)
		require.NoError(t, err)
		clear(data)
		require.Equal(t, !borrow, v.Name == "abc")
		require.Equal(t, !borrow, text[0] == '{')
		require.Equal(t, "[1]2", string(v.Raw)+string(v.Number))
	}
}

func TestJSONValuesDoNotLeakIntoTheNext(t *testing.T) {
	codec := serde.JSON[event]().Codec(serde.Site{})
	first, err := codec.Decode([]byte(`{"id":1,"tags":["a"],"attrs":{"a":1}}`))
	require.NoError(t, err)
	second, err := codec.Decode([]byte(`{"tags":["b"],"attrs":{"b":2}}`))
	require.NoError(t, err)
	require.Equal(t, event{ID: 1, Tags: []string{"a"}, Attrs: map[string]uint16{"a": 1}}, first)
	require.Equal(t, event{Tags: []string{"b"}, Attrs: map[string]uint16{"b": 2}}, second)
}

func TestJSONNesting(t *testing.T) {
	_, err := decode(serde.JSON[any](), strings.Repeat("[", 1_000_000))
	require.ErrorContains(t, err, "nested")
	_, err = decode(serde.JSON[string](), `"\"`+strings.Repeat("[", 100_000)+`"`)
	require.NoError(t, err)
}

func TestJSONEncodesAsTheStandardLibraryDoes(t *testing.T) {
	type options struct {
		When   time.Time       `json:"when,omitzero"`
		Inner  struct{ A int } `json:"inner,omitzero"`
		Wait   time.Duration   `json:"wait"`
		Quoted int64           `json:"quoted,string"`
		Empty  []int           `json:"empty,omitempty"`
		ByID   map[int]bool    `json:"by_id"`
	}
	for _, v := range []options{{}, {When: time.Unix(1, 5).UTC(), Wait: time.Second, Quoted: 7, ByID: map[int]bool{10: true, 9: false}}} {
		want, err := json.Marshal(v)
		require.NoError(t, err)
		require.JSONEq(t, string(want), encode(t, serde.JSON[options](), v))
	}
}

func TestAnIntegerThatOverflowsIsRefusedWhereverItLies(t *testing.T) {
	codec := serde.JSON[[]int64]().Codec(serde.Site{})
	for spaces := range 30 {
		for _, before := range []string{"", "1234567890123456789,", "12345678,1,"} {
			_, err := codec.Decode([]byte("[" + before + strings.Repeat(" ", spaces) + "30000000000000000000]"))
			require.Error(t, err)
		}
	}
}

// FuzzJSON holds the decoder to the standard library's verdicts and values.
func FuzzJSON(f *testing.F) {
	for _, seed := range []string{
		`{"id":1,"name":"a\u00e9\n","tags":["x"],"attrs":{"k":2},"blob":"AQ==","maybe":null,"other":[{}]} `,
		`{"id":9223372036854775808}`, `{"id":18446744073709551617}`, `{"id":-9223372036854775809}`, `{"count":36893488147419103232}`,
		`{"id":25000000000000000000}`, `{"count":25000000000000000000}`, `{"small":300}`, `{"id":1.5}`, `{"id":01}`, `{"score":1e999}`,
		`{"ID":1}`, `{"id":1}{}`, `{"id":1,}`, `{"other":tru}`, "{\"name\":\"\xff\"}", `{"name":"\ud800"}`, ``, `[]`,
	} {
		f.Add([]byte(seed))
	}
	codec := serde.JSON[*event]().Codec(serde.Site{})
	f.Fuzz(func(t *testing.T, data []byte) {
		var want *event
		wantErr := json.Unmarshal(data, &want)
		got, err := codec.Decode(append([]byte{}, data...))
		require.Equal(t, wantErr == nil, err == nil, "%q: the standard library: %v; the serde: %v", data, wantErr, err)
		if err == nil {
			require.Equal(t, want, got, "%q", data)
		}
	})
}

type inner struct{ Name city }

func TestJSONStateKeepsStringsThatAreNotUTF8(t *testing.T) {
	type row struct {
		inner
		Seen  map[string][]string
		Next  *string
		Pair  [2]string
		When  time.Time
		Bytes []byte
	}
	type standard struct {
		Row row `json:",omitzero"`
	}
	text := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "é", "\xc3", "\xff", "\ufffd", `\ufffd`, "\ufdd0", "YQ=="}), 0, 3),
		func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		v := row{
			inner{city(text.Draw(t, "name"))}, rapid.MapOf(text, rapid.SliceOf(text)).Draw(t, "seen"), rapid.Ptr(text, true).Draw(t, "next"),
			[2]string{1: text.Draw(t, "pair")}, time.Unix(1, 0).UTC(), []byte{0xff},
		}
		keepsInState(t, v)
		keepsInState(t, standard{v})
	})
	require.Equal(t, `"\ufffd"`, encode(t, serde.JSON[string](), "\xff"), "others read a topic")
}

func keepsInState[T any](t require.TestingT, v T) {
	before := encode(t, serde.JSON[T](), v)
	codec := serde.JSON[T]().Codec(serde.Site{Internal: true})
	data, err := codec.Append(nil, v)
	require.NoError(t, err)
	require.True(t, json.Valid(data))
	require.Equal(t, before, encode(t, serde.JSON[T](), v), "the value itself is left alone")
	back, err := codec.Decode(data)
	require.NoError(t, err)
	require.Equal(t, v, back)
}
