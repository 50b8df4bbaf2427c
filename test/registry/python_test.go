//go:build external

package registry_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/bufbuild/protocompile"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/serde/jsonschema"
	"github.com/millrace-io/millrace/serde/protobuf"
	"github.com/millrace-io/millrace/serde/transcode"
)

type payment struct {
	CardID string           `json:"card_id"`
	Amount *big.Rat         `avro:"amount,decimal(12,2)"`
	At     time.Time        `avro:"at,timestamp-micros"`
	Status string           `json:"status"`
	Place  *place           `json:"place"`
	Counts map[string]int64 `json:"counts"`
}

type place struct {
	City string `json:"city"`
}

type order struct {
	Item  string `json:"item"`
	Count int    `json:"count"`
}

// An exchanged is a record as it passes between the two programs.
type exchanged struct {
	Format string
	Value  []byte
	Frame  []byte `json:"Header"`
}

func (e *exchanged) Header(string) []byte             { return e.Frame }
func (e *exchanged) SetHeader(_ string, value []byte) { e.Frame = value }

// A sample is a value that both programs know, with one of Go's serdes for it.
type sample struct {
	format, plain string
	write         func(serde.Site, serde.SchemaOptions) []byte
	check         func(serde.Site, []byte)
}

func newSample[T any, S serde.Serde[T]](t *testing.T, format string, with func(serde.SchemaOptions) S, v T, plain string) sample {
	return sample{
		format: format, plain: plain,
		write: func(site serde.Site, options serde.SchemaOptions) []byte {
			return must(with(options).Codec(site).Append(nil, v))
		},
		check: func(site serde.Site, data []byte) {
			got := must(with(serde.SchemaOptions{}).Codec(site).Decode(data))
			if message, ok := any(v).(proto.Message); ok {
				require.True(t, proto.Equal(message, any(got).(proto.Message)), "%v", got)
			} else {
				require.Equal(t, v, got)
			}
		},
	}
}

func TestConfluentsPythonClient(t *testing.T) { usePython(t, serve(t, brokertest.Start(t).Addr(), "")) }

func usePython(t *testing.T, url string) {
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: []string{"testdata"}})}
	files := must(compiler.Compile(t.Context(), "geo/stop.proto", "trip.proto"))
	leg := dynamicpb.NewMessage(files[1].Messages().ByName("Trip").Messages().ByName("Leg"))
	const legJSON = `{"to_stop":{"name":"Oslo"},"at":"2030-01-02T03:04:05Z","delay":"-4"}`
	require.NoError(t, protojson.Unmarshal([]byte(legJSON), leg))
	paid := payment{"kårt", big.NewRat(-1999, 100), time.Date(2030, 1, 2, 3, 4, 5, 678901000, time.UTC), "PAID", &place{"Oslo"}, map[string]int64{"a": 1 << 40}}
	const paidJSON = `{"card_id":"kårt","amount":-19.99,"at":"2030-01-02T03:04:05.678901Z","status":"PAID","place":{"city":"Oslo"},"counts":{"a":1099511627776}}`
	orders := jsonschema.FromSchema[order](string(must(os.ReadFile("testdata/order.schema.json"))),
		jsonschema.Reference{Name: "count.json", Schema: `{"type":"integer","minimum":1}`})
	samples := []sample{
		newSample(t, "avro", avro.FromFile[payment]("testdata/payment.avsc", "testdata/place.avsc").With, paid, paidJSON),
		newSample(t, "avro", avro.Of[payment]().With, paid, paidJSON),
		newSample(t, "bytes", avro.Of[[]byte]().With, []byte("\x00raw bytes"), `"AHJhdyBieXRlcw=="`),
		newSample(t, "json", orders.With, order{"té", 3}, `{"item":"té","count":3}`),
		newSample(t, "protobuf", protobuf.Like(leg).With, leg, legJSON),
	}

	var input struct {
		Descriptors [][]byte
		Records     []*exchanged
	}
	for _, file := range files {
		input.Descriptors = append(input.Descriptors, must(proto.Marshal(protodesc.ToFileDescriptorProto(file))))
	}
	registry := must(serde.NewRegistry(serde.RegistryConfig{URL: url, AutoRegister: true}))
	for i, s := range samples {
		for _, inHeader := range []bool{false, true} {
			r := &exchanged{Format: s.format}
			site := serde.Site{Context: t.Context(), Topic: fmt.Sprint("go-", i), Headers: r, Registry: registry}
			r.Value = s.write(site, serde.SchemaOptions{IDInHeader: inHeader})
			input.Records = append(input.Records, r)
		}
	}

	python := exec.CommandContext(t.Context(), environment(t, "CONFLUENT_PYTHON"), "testdata/client.py", url)
	python.Stdin, python.Stderr = bytes.NewReader(must(json.Marshal(input))), t.Output()
	output, err := python.Output()
	require.NoError(t, err)
	var records []*exchanged
	require.NoError(t, json.Unmarshal(output, &records))
	require.Len(t, records, 8)
	for _, r := range records {
		site := serde.Site{Context: t.Context(), Headers: r, Registry: registry}
		for _, s := range samples {
			if s.format == r.Format {
				s.check(site, r.Value)
				require.JSONEq(t, s.plain, string(must(transcode.NewDecoder(site, transcode.Plain).AppendJSON(nil, r.Value))))
			}
		}
	}
}
