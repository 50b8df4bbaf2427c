package state

import (
	"bytes"
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/serde"
)

func FuzzKeysRoundTripAndKeepOrder(f *testing.F) {
	type key struct {
		First  string
		Number int16
		Last   string
	}
	keys, err := KeysOf[key]()
	require.NoError(f, err)
	f.Add("a\x00", int16(-1), "", "a", int16(1), "\x00\x01")
	f.Add("\x00\x01", int16(-5), "x", "\x00\x01", int16(5), "")
	f.Fuzz(func(t *testing.T, a1 string, a2 int16, a3, b1 string, b2 int16, b3 string) {
		a, _ := keys.Append(nil, key{a1, a2, a3})
		b, _ := keys.Append(nil, key{b1, b2, b3})
		decoded, err := keys.Decode(a)
		require.NoError(t, err)
		require.Equal(t, key{a1, a2, a3}, decoded)
		require.Equal(t, cmp.Or(cmp.Compare(a1, b1), cmp.Compare(a2, b2), cmp.Compare(a3, b3)), bytes.Compare(a, b))
		require.NotPanics(t, func() { _, _ = keys.Decode([]byte(a1)) })
	})
}

func refusal[K comparable]() error {
	_, err := KeysOf[K]()
	return err
}

func TestKeysThatWouldNotCompareOnceStoredAreRefused(t *testing.T) {
	for _, err := range []error{refusal[float64](), refusal[*int](), refusal[any](), refusal[struct{ At time.Time }](), refusal[[2]float32]()} {
		require.ErrorContains(t, err, "cannot be a key")
	}
	require.NoError(t, refusal[[16]byte]())
}

func FuzzRow(f *testing.F) {
	f.Add(rowHeader{time: -5, wake: 7, first: true}.append(nil))
	f.Add(append(rowHeader{time: 1 << 40, wake: Never}.append(nil), "value"...))
	f.Add([]byte{0x20, 0})
	f.Fuzz(func(t *testing.T, row []byte) {
		h, value, err := parseRow(row)
		if err != nil {
			return
		}
		require.EqualValues(t, rowVersion, row[0]>>4)
		again, sameValue, err := parseRow(append(h.append(nil), value...))
		require.NoError(t, err)
		require.Equal(t, h, again)
		require.Equal(t, value, sameValue)
	})
}

func FuzzPage(f *testing.F) {
	codec := pageCodec[[]byte]{serde.Bytes().Codec(serde.Site{})}
	for _, p := range []page[[]byte]{
		{rows: []Row[[]byte]{{-3, nil}, {5, []byte{}}, {5, make([]byte, 200)}}},
		{links: &links{pages: []link{{1, 0}, {9, 1}}, nextID: 2}},
	} {
		data, err := codec.Append(nil, p)
		require.NoError(f, err)
		decoded, err := codec.Decode(data)
		require.NoError(f, err)
		require.Equal(f, p, decoded)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := codec.Decode(data)
		if err != nil {
			return
		}
		data, err = codec.Append(nil, p)
		require.NoError(t, err)
		again, err := codec.Decode(data)
		require.NoError(t, err)
		require.Equal(t, p, again)
	})
}
