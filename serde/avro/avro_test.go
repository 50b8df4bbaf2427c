package avro_test

import (
	"encoding/binary"
	"math/big"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/schema/schematest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
)

func newSite(t testing.TB) serde.Site {
	return serde.Site{Context: t.Context(), Topic: "t", Registry: schematest.Registry(t)}
}

func write[T any](t testing.TB, site serde.Site, s serde.Serde[T], v T) []byte {
	t.Helper()
	data, err := s.Codec(site).Append(nil, v)
	require.NoError(t, err)
	return data
}

func read[T any](t testing.TB, site serde.Site, s serde.Serde[T], data []byte) T {
	t.Helper()
	v, err := s.Codec(site).Decode(data)
	require.NoError(t, err)
	return v
}

func roundTrip[T any](t *testing.T, s serde.Serde[T], v T) []byte {
	t.Helper()
	site := newSite(t)
	data := write(t, site, s, v)
	require.Equal(t, v, read(t, site, s, data))
	return data
}

// foreign writes a record as a producer with another schema would.
func foreign(t testing.TB, site serde.Site, schema string, v any) []byte {
	t.Helper()
	return write(t, site, avro.FromSchema[any](schema), v)
}

func record(name, fields string) string {
	return `{"type":"record","name":"` + name + `","fields":[` + fields + `]}`
}

type Address struct {
	City string `json:"city"`
}

type Audit struct {
	By string `json:"by"`
}

type Order struct {
	Audit
	ID       int64          `json:"id"`
	Note     *string        `json:"note,omitempty"`
	Tags     []string       `json:"tags"`
	Counts   map[string]int `avro:"counts" json:"other"`
	Home     Address        `json:"home"`
	Work     *Address       `json:"work-address"`
	Placed   time.Time      `avro:"placed,timestamp-micros"`
	Day      time.Time      `avro:"day,date"`
	Wait     time.Duration
	Total    *big.Rat `avro:"total,decimal(10,2)"`
	Key      [16]byte `avro:"key,uuid"`
	Blob     []byte
	Next     *Order
	Password string `json:"-"`
}

func TestSchemaComesFromTheStruct(t *testing.T) {
	s, err := avro.Named[Order]("shop.Order").Schema()
	require.NoError(t, err)
	require.JSONEq(t, `{"type":"record","name":"Order","namespace":"shop","fields":[
		{"name":"by","type":"string"},
		{"name":"id","type":"long"},
		{"name":"note","type":["null","string"],"default":null},
		{"name":"tags","type":{"type":"array","items":"string"},"default":[]},
		{"name":"counts","type":{"type":"map","values":"long"},"default":{}},
		{"name":"home","type":{"type":"record","name":"Address","fields":[{"name":"city","type":"string"}]}},
		{"name":"Work","type":["null","Address"],"default":null},
		{"name":"placed","type":{"type":"long","logicalType":"timestamp-micros"}},
		{"name":"day","type":{"type":"int","logicalType":"date"}},
		{"name":"Wait","type":"long"},
		{"name":"total","type":["null",{"type":"bytes","logicalType":"decimal","precision":10,"scale":2}],"default":null},
		{"name":"key","type":{"type":"fixed","name":"uuid","size":16,"logicalType":"uuid"}},
		{"name":"Blob","type":"bytes","default":""},
		{"name":"Next","type":["null","Order"],"default":null}]}`, s.Text)
}

func TestValuesRoundTrip(t *testing.T) {
	order := Order{
		Audit: Audit{"me"}, ID: -7, Note: new("é"), Tags: []string{"a"}, Counts: map[string]int{"x": 1}, Home: Address{"Oslo"},
		Work: &Address{"Bergen"}, Placed: time.UnixMicro(-1234567).UTC(), Day: time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC),
		Wait: 1500, Total: big.NewRat(-1999, 100), Key: [16]byte{1, 2}, Blob: []byte{0, 255},
	}
	order.Next = new(order)
	roundTrip(t, avro.Of[Order](), order)
	roundTrip(t, avro.Of[*Order](), &order)
	roundTrip(t, avro.Of[[]Address](), []Address{{"Oslo"}})
	roundTrip(t, avro.Of[map[string]*Address](), map[string]*Address{"a": {"Oslo"}, "b": nil})
	roundTrip(t, avro.Of[*int64](), new(int64(3)))
	roundTrip(t, avro.Of[time.Time](), time.UnixMilli(5).UTC())
	roundTrip(t, avro.Of[pair[Address]](), pair[Address]{Address{"a"}, Address{"b"}})
	roundTrip(t, avro.Of[struct{ A int }](), struct{ A int }{1})
}

type pair[T any] struct{ A, B T }

func TestWireFormat(t *testing.T) {
	require.Equal(t, []byte{0, 0, 0, 0, 1, 4, 'h', 'i'}, roundTrip(t, avro.Of[string](), "hi"))
	require.Equal(t, []byte{0, 0, 0, 0, 1, 'h', 'i'}, roundTrip(t, avro.Of[[]byte](), []byte("hi")), "bytes have no length")
}

func TestNull(t *testing.T) {
	site := newSite(t)
	dst, err := avro.Of[*Address]().Codec(site).Append([]byte("x"), nil)
	require.ErrorIs(t, err, serde.ErrNull)
	require.Equal(t, "x", string(dst))
	require.Nil(t, read(t, site, avro.Of[*Address](), nil))
	_, err = avro.Of[Address]().Codec(site).Decode(nil)
	require.ErrorIs(t, err, serde.ErrNull)
}

func TestDecodedValuesShareNothing(t *testing.T) {
	site := newSite(t)
	site.Borrow = true
	type value struct {
		M map[string]int
		B []byte
	}
	s := avro.Of[value]()
	first, second := write(t, site, s, value{map[string]int{"a": 1}, []byte("one")}), write(t, site, s, value{M: map[string]int{"b": 2}})
	codec := s.Codec(site)
	a, err := codec.Decode(first)
	require.NoError(t, err)
	b, err := codec.Decode(second)
	require.NoError(t, err)
	require.Equal(t, map[string]int{"a": 1}, a.M)
	require.Equal(t, map[string]int{"b": 2}, b.M)
	a.B[0] = 'X'
	require.Contains(t, string(first), "one", "a byte slice must not lie in the record")

	site.Borrow, site.Topic = false, "other"
	data := write(t, site, avro.Of[Address](), Address{"Oslo"})
	address := read(t, site, avro.Of[Address](), data)
	clear(data)
	require.Equal(t, "Oslo", address.City)
}

func TestOldDataReadsIntoANewStruct(t *testing.T) {
	type before struct {
		Name    string
		Age     int32
		Dropped []string
	}
	type after struct {
		Age      int64
		FullName string `avro:"full_name,alias=Name"`
		Tier     string `avro:"tier,default=basic"`
		Home     *Address
		Tags     []string
	}
	site := newSite(t)
	old := write(t, site, avro.Named[before]("User"), before{"Ada", 36, []string{"x"}})
	user := read(t, site, avro.Named[after]("User"), old)
	require.Equal(t, after{Age: 36, FullName: "Ada", Tier: "basic"}, user)
	require.Equal(t, byte(2), write(t, site, avro.Named[after]("User"), user)[4], "the registry takes the change")

	type broken struct{ Age string }
	_, err := avro.Named[broken]("User").Codec(site).Append(nil, broken{})
	require.ErrorIs(t, err, serde.ErrSetup)
	require.ErrorContains(t, err, "User.Age")
	_, err = avro.Of[broken]().Codec(site).Decode(old)
	require.ErrorContains(t, err, "broken.Age")
	require.NotErrorIs(t, err, serde.ErrSetup, "one stray record must not stop a pipeline for good")
}

func TestAnotherLanguagesRecordReadsIntoAPlainStruct(t *testing.T) {
	type payment struct {
		CardID string
		Status string
		At     time.Time
		Amount *big.Rat `avro:"amount,decimal(10,2)"`
		Where  *Address
		Took   time.Duration
	}
	site := newSite(t)
	at := time.UnixMicro(1_700_000_000_123_456).UTC()
	data := foreign(t, site, record("com.example.PaymentEvent", `
		{"name":"extra","type":"double"},
		{"name":"card_id","type":{"type":"string","avro.java.string":"String"}},
		{"name":"status","type":{"type":"enum","name":"Status","symbols":["NEW","PAID"]}},
		{"name":"at","type":{"type":"long","logicalType":"timestamp-micros"}},
		{"name":"amount","type":{"type":"bytes","logicalType":"decimal","precision":20,"scale":4}},
		{"name":"where","type":[`+record("Place", `{"name":"city","type":"string"}`)+`,"null"]},
		{"name":"took","type":{"type":"int","logicalType":"time-millis"}}`),
		map[string]any{
			"extra": 1.5, "card_id": "c1", "status": "PAID", "at": at, "amount": big.NewRat(12345, 10000),
			"where": map[string]any{"city": "Oslo"}, "took": 2 * time.Second,
		})
	require.Equal(t, payment{"c1", "PAID", at, big.NewRat(12345, 10000), &Address{"Oslo"}, 2 * time.Second}, read(t, site, avro.Of[payment](), data))

	type raw struct {
		At int64 `avro:"at,timestamp-millis"`
	}
	_, err := avro.Of[raw]().Codec(site).Decode(data)
	require.ErrorContains(t, err, "timestamp-micros", "microseconds must not pass for milliseconds")
	type strict struct{ Where Address }
	_, err = avro.Of[strict]().Codec(site).Decode(data)
	require.ErrorContains(t, err, "strict.Where")
}

func TestSchemaFromFiles(t *testing.T) {
	type person struct {
		FirstName string
		Home      Address
		Either    any
	}
	dir := t.TempDir()
	save := func(name, text string) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, []byte("\ufeff/* a licence */\r\n"+text+" // the end\r\n"), 0o600))
		return path
	}
	s := avro.FromFile[person](
		save("person.avsc", record("a.Person", `{"name":"first_name","type":"string","doc":"see http://x"},
			{"name":"home","type":"b.Address","default":{"city":"Rome"}},{"name":"either","type":["int","string"],"default":1}`)),
		save("address.avsc", record("b.Address", `{"name":"city","type":"string"}`)))
	site := newSite(t)
	old := foreign(t, site, record("Person", `{"name":"first_name","type":"string"}`), map[string]any{"first_name": "Bo"})
	require.Equal(t, person{"Bo", Address{"Rome"}, int32(1)}, read(t, site, s, old))
	v := person{"Ada", Address{"Oslo"}, "x"}
	data := write(t, site, s, v)
	require.Equal(t, v, read(t, site, s, data))
	subjects, err := site.Registry.Client().Subjects(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"b.Address", "t-value"}, subjects)
}

func TestFaultsOfTheDeclarationAreSetupErrors(t *testing.T) {
	site := newSite(t)
	valid := write(t, site, avro.Of[Address](), Address{})
	for want, s := range map[string]serde.Serde[Address]{
		"not JSON":                avro.FromSchema[Address]("{"),
		"missing.avsc":            avro.FromFile[Address]("missing.avsc"),
		"string cannot hold long": avro.FromSchema[Address](record("A", `{"name":"city","type":"long"}`)),
		"would be lost":           avro.FromSchema[Address](record("A", `{"name":"town","type":"string"}`)),
	} {
		_, err := s.Codec(site).Append(nil, Address{})
		require.ErrorIs(t, err, serde.ErrSetup)
		require.ErrorContains(t, err, want)
		_, err = s.Codec(site).Decode(valid)
		require.ErrorIs(t, err, serde.ErrSetup)
	}
	_, err := avro.Of[struct{ C chan int }]().Schema()
	require.ErrorContains(t, err, "chan int")
	_, err = avro.Of[Address]().Codec(serde.Site{}).Decode(valid)
	require.ErrorIs(t, err, serde.ErrSetup)
	require.ErrorContains(t, err, "--registry")
}

func TestBadRecordsAreRefusedAtOnce(t *testing.T) {
	type node struct {
		Text string
		List []int64
		Next *node
	}
	site := newSite(t)
	frame := string(write(t, site, avro.Of[node](), node{})[:5])
	huge := string(binary.AppendVarint(nil, 2<<30-1))
	typed, generic := avro.Of[node]().Codec(site), avro.Generic().Codec(site)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for rule, data := range map[string]string{
		"empty":                   "",
		"not framed":              `{"Text":"x"}`,
		"short frame":             frame[:3],
		"unknown id":              "\x00\x00\x00\x01\x00",
		"negative id":             "\x00\xff\xff\xff\xff",
		"no payload":              frame,
		"a 2 GiB string":          frame + huge + "abc",
		"two billion items":       frame + "\x00" + huge + "abc",
		"nested 10,000 deep":      frame + strings.Repeat("\x00\x00\x02", 10_000) + "\x00\x00\x00",
		"bytes after the record":  frame + "\x00\x00\x00\x00",
		"a branch that is no one": frame + "\x00\x00\x08",
	} {
		_, err := typed.Decode([]byte(data))
		require.Error(t, err, rule)
		require.NotErrorIs(t, err, serde.ErrSetup, rule)
		require.Less(t, len(err.Error()), 10_000, rule)
		_, err = generic.Decode([]byte(data))
		require.Error(t, err, rule)
		require.NotErrorIs(t, err, serde.ErrSetup, rule)
	}
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<20))
}

func TestGeneric(t *testing.T) {
	site := newSite(t)
	data := write(t, site, avro.Of[Order](), Order{ID: 4, Note: new("null"), Total: big.NewRat(5, 4), Placed: time.Unix(1, 0), Day: time.Unix(0, 0)})
	r := read(t, site, avro.Generic(), data)
	fields := r.Value.(map[string]any)
	require.Equal(t, int64(4), fields["id"])
	require.Equal(t, map[string]any{"string": "null"}, fields["note"])
	require.Equal(t, data, write(t, site, avro.Generic(), r))
	require.Equal(t, data, write(t, site, avro.Generic(), avro.Record{Value: r.Value}), "with the subject's latest schema")
	require.Zero(t, read(t, site, avro.Generic(), nil))
	roundTrip(t, avro.Generic(), avro.Record{Schema: `"bytes"`, Value: []byte("raw")})
}

func TestAnyBidRoundTrips(t *testing.T) {
	codec := avro.Of[Bid]().Codec(newSite(t))
	rapid.Check(t, func(t *rapid.T) {
		bid := rapid.Make[Bid]().Draw(t, "bid")
		data, err := codec.Append([]byte("before"), bid)
		require.NoError(t, err)
		back, err := codec.Decode(data[len("before"):])
		require.NoError(t, err)
		require.Equal(t, bid, back)
	})
}

func TestARecordAllocatesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector makes sync.Pool allocate")
	}
	site := newSite(t)
	site.Borrow = true
	codec := avro.Of[Bid]().Codec(site)
	data := write(t, site, avro.Of[Bid](), bid)
	require.Zero(t, testing.AllocsPerRun(1000, func() {
		v, err := codec.Decode(data)
		if err == nil {
			_, err = codec.Append(data[:0], v)
		}
		if err != nil {
			t.Fatal(err)
		}
	}))
}

func FuzzDecode(f *testing.F) {
	site := newSite(f)
	seed := write(f, site, avro.Of[Order](), Order{Tags: []string{"a"}, Next: &Order{}, Total: big.NewRat(1, 2)})
	f.Add(seed[5:])
	typed, generic := avro.Of[Order]().Codec(site), avro.Generic().Codec(site)
	f.Fuzz(func(t *testing.T, payload []byte) {
		data := append(seed[:5:5], payload...)
		_, err := typed.Decode(data)
		require.NotErrorIs(t, err, serde.ErrSetup)
		_, err = generic.Decode(data)
		require.NotErrorIs(t, err, serde.ErrSetup)
	})
}
