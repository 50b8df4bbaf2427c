package avro_test

import (
	"testing"

	"github.com/linkedin/goavro/v2"
	"github.com/stretchr/testify/require"
	lib "github.com/twmb/avro"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/serde/transcode"
)

type Bid struct {
	Auction int64  `avro:"auction" json:"auction"`
	Bidder  int64  `avro:"bidder" json:"bidder"`
	Price   int64  `avro:"price" json:"price"`
	Channel string `avro:"channel" json:"channel"`
	URL     string `avro:"url" json:"url"`
	Time    int64  `avro:"time" json:"time"`
}

var bid = Bid{123456, 7654321, 99999, "channel-17", "https://example.com/item/123456?from=search", 1_800_000_000_000}

// BenchmarkRecord decodes a record and encodes it again, through the serde and through each library alone.
func BenchmarkRecord(b *testing.B) {
	site := newSite(b)
	data := write(b, site, avro.Of[Bid](), bid)
	schema, err := avro.Of[Bid]().Schema()
	require.NoError(b, err)
	out := make([]byte, 0, 1024)

	for _, borrow := range []bool{false, true} {
		site.Borrow = borrow
		suffix, options := "/copy", []lib.Opt(nil)
		if borrow {
			suffix, options = "/borrow", []lib.Opt{lib.AliasInput()}
		}
		b.Run("serde"+suffix, func(b *testing.B) { benchmarkCodec(b, avro.Of[Bid]().Codec(site), data) })
		b.Run("twmb"+suffix, func(b *testing.B) {
			bare, v := lib.MustParse(schema.Text), new(Bid)
			for b.Loop() {
				_, err := bare.Decode(data[5:], v, options...)
				if err == nil {
					_, err = bare.AppendEncode(out, v)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	b.Run("serde/evolved", func(b *testing.B) {
		type later struct {
			Bid
			Note *string
		}
		benchmarkCodec(b, avro.Named[later]("Bid").Codec(site), data)
	})
	b.Run("serde/subset", func(b *testing.B) {
		type part struct{ Price, Time int64 }
		other := site
		other.Topic = "parts"
		benchmarkCodec(b, avro.Of[part]().Codec(other), data)
	})
	b.Run("goavro", func(b *testing.B) {
		bare, err := goavro.NewCodec(schema.Text)
		require.NoError(b, err)
		for b.Loop() {
			v, _, err := bare.NativeFromBinary(data[5:])
			if err == nil {
				_, err = bare.BinaryFromNative(out, v)
			}
			if err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("generic", func(b *testing.B) { benchmarkCodec(b, avro.Generic().Codec(site), data) })
	b.Run("json", func(b *testing.B) {
		benchmarkCodec(b, serde.JSON[Bid]().Codec(site), write(b, site, serde.JSON[Bid](), bid))
	})
	b.Run("transcode/to-json", func(b *testing.B) {
		decoder := transcode.NewDecoder(site, transcode.Plain)
		for b.Loop() {
			if _, err := decoder.AppendJSON(out, data); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("transcode/from-json", func(b *testing.B) {
		encoder, text := transcode.NewEncoder(site, transcode.Plain, transcode.Target{Schema: schema}), write(b, site, serde.JSON[Bid](), bid)
		for b.Loop() {
			if _, err := encoder.AppendRecord(out, text); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func benchmarkCodec[T any](b *testing.B, codec serde.Codec[T], data []byte) {
	out := make([]byte, 0, 1024)
	for b.Loop() {
		v, err := codec.Decode(data)
		if err == nil {
			_, err = codec.Append(out, v)
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
