package batch

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"
)

func build(codec Codec, records ...Record) Batch {
	var b Builder
	for _, r := range records {
		b.AddAt(int32(r.Offset), r.Time, r.Key, r.Value, r.Headers)
	}
	return b.Finish(nil, codec)
}

func readAll(t require.TestingT, b Batch) (all []Record) {
	reader, err := b.Records(nil, 1<<24)
	require.NoError(t, err)
	for r := new(Record); reader.Next(r); {
		all = append(all, *r)
	}
	require.NoError(t, reader.Err())
	require.Zero(t, reader.Unread())
	return all
}

func TestBatchesReadBackAndFranzGoAgrees(t *testing.T) {
	field := rapid.Custom(func(t *rapid.T) []byte {
		if size := rapid.SampledFrom([]int{-1, 0, 1, 63, 64, 8191, 8192, 70_000}).Draw(t, "size"); size >= 0 {
			return bytes.Repeat([]byte{byte(size)}, size)
		}
		return nil
	})
	rapid.Check(t, func(t *rapid.T) {
		records := make([]Record, rapid.IntRange(1, 6).Draw(t, "count"))
		for i := range records {
			records[i] = Record{Offset: int64(i * 70), Time: rapid.Int64Range(0, 1<<42).Draw(t, "time"), Key: field.Draw(t, "key"), Value: field.Draw(t, "value")}
			if rapid.Bool().Draw(t, "header") {
				records[i].Headers = Headers(nil).Add("name", field.Draw(t, "header value"))
			}
		}
		b := build(Codec(rapid.IntRange(0, 4).Draw(t, "codec")), records...)
		require.NoError(t, b.Verify())
		require.Equal(t, records, readAll(t, b))

		theirs, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, &kmsg.FetchResponseTopicPartition{RecordBatches: b}, kgo.DefaultDecompressor(), nil)
		require.NoError(t, theirs.Err)
		require.Equal(t, b.NextOffset(), next)
		require.Len(t, theirs.Records, len(records))
		for i, r := range theirs.Records {
			got := Record{Offset: r.Offset, Time: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
			for _, h := range r.Headers {
				got.Headers = got.Headers.Add(h.Key, h.Value)
			}
			require.Equal(t, records[i], got)
			require.LessOrEqual(t, got.Time, b.MaxTime())
		}
	})
}

var large = Record{Time: 5, Value: bytes.Repeat([]byte("value"), 30_000)}

func TestJavasSnappyFramingIsRead(t *testing.T) {
	plain := build(None, large)
	framed := Batch(slices.Concat(plain[:HeaderSize], xerial.Encode(nil, plain[HeaderSize:])))
	framed[atAttributes+1] = byte(Snappy)
	require.Equal(t, []Record{large}, readAll(t, framed))
	_, err := framed.Records(nil, 100_000)
	require.ErrorIs(t, err, ErrTooLarge)
	_, err = framed[:len(framed)-1].Records(nil, 1<<20)
	require.ErrorIs(t, err, ErrCorrupt)
}

func TestUnpackingStopsAtTheLimit(t *testing.T) {
	size := len(build(None, large)) - HeaderSize
	for codec := Gzip; codec <= Zstd; codec++ {
		_, err := build(codec, large).Records(nil, size-1)
		require.ErrorIs(t, err, ErrTooLarge)
		_, err = build(codec, large).Records(nil, size)
		require.NoError(t, err)
	}
}

func TestSplit(t *testing.T) {
	one := build(None, Record{Value: []byte("a")})
	first, rest, err := Split(slices.Concat(one, one[:20]))
	require.NoError(t, err)
	require.Equal(t, one, first)
	_, _, err = Split(rest)
	require.ErrorIs(t, err, ErrShort)
	for magic, want := range map[byte]error{1: ErrOldFormat, 3: ErrCorrupt} {
		one[atMagic] = magic
		_, _, err = Split(one)
		require.ErrorIs(t, err, want)
	}
}

func TestACompactedBatchKeepsItsPlace(t *testing.T) {
	original := build(LZ4, large, Record{Offset: 1, Time: 9, Key: []byte("k")}, Record{Offset: 2})
	original.SetProducer(7, 3, 40)
	original.SetBaseOffset(100)
	var builder Builder
	builder.SetDeleteHorizon(5000)
	builder.AddAt(1, 9, []byte("k"), nil, nil)
	kept := builder.FinishAs(nil, original)
	require.Equal(t, []Record{{Offset: 101, Time: 9, Key: []byte("k")}}, readAll(t, kept))
	horizon, set := kept.DeleteHorizon()
	require.True(t, set && horizon == 5000)
	for _, b := range []Batch{kept, builder.FinishAs(nil, original)} {
		require.NoError(t, b.Verify())
		require.True(t, b.Transactional() && b.ProducerID() == 7 && b.ProducerEpoch() == 3 && b.BaseSequence() == 40 && b.NextOffset() == 103)
	}
}

func TestMarkersAndSequences(t *testing.T) {
	require.True(t, Marker(1, 2, false, 3).Aborts())
	require.False(t, Marker(1, 2, true, 3).Aborts() || build(None, Record{Key: make([]byte, 4)}).Aborts())
	require.EqualValues(t, 1, NextSequence(math.MaxInt32, 2))
}

func TestHeaders(t *testing.T) {
	h := Headers(nil).Add("a", []byte("1")).Add("", nil).Add("a", []byte("2"))
	require.Equal(t, "2", string(h.Get("a")))
	require.Equal(t, Headers(nil).Add("", nil), h.Without("a"))
	require.Nil(t, h.Without("a").Without(""))
	require.True(t, h.Valid() && !h[:len(h)-1].Valid() && !append(h, 0).Valid())
}

func FuzzRead(f *testing.F) {
	for codec := range Zstd + 1 {
		f.Add([]byte(build(codec, Record{Key: []byte("k"), Value: make([]byte, 300), Headers: Headers(nil).Add("h", nil)}, Record{Offset: 1, Time: 1 << 40})))
	}
	f.Add([]byte(Marker(1, 2, false, 3)))
	f.Fuzz(func(t *testing.T, data []byte) {
		b, rest, err := Split(data)
		if err != nil {
			return
		}
		require.Equal(t, len(data), len(b)+len(rest))
		b.Aborts()
		reader, _ := b.Records(nil, 1<<16) // one that failed has no records
		for r := new(Record); reader.Next(r); {
			if r.Offset = 0; r.Headers.Valid() {
				require.Equal(t, []Record{*r}, readAll(t, build(None, *r)))
			}
			r.Headers.Add("h", nil).Without("h").Get("h")
		}
	})
}
