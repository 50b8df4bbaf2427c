package flow

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzEnvelope(f *testing.F) {
	f.Add([]byte("value"), int64(-1), int64(5), int64(9), true, false, false)
	f.Add([]byte{}, int64(NoTime), int64(0), int64(0), false, true, true)
	f.Fuzz(func(t *testing.T, value []byte, at, start, end int64, windowed, partial, null bool) {
		require.NotPanics(t, func() { _, _, _ = OpenEnvelope(value, &Meta{}); CutStamp(value) })
		stamp, rest := CutStamp(append(Stamp{int32(start), end}.Append(nil), value...))
		require.Equal(t, Stamp{int32(start), end}, stamp)
		require.Equal(t, string(value), string(rest))
		want, got := Meta{Time: at, Windowed: windowed, Partial: partial}, Meta{}
		if windowed {
			want.Window = Window{start, end}
		}
		content, mark, err := OpenEnvelope(append(AppendEnvelope(nil, &want, null), value...), &got)
		require.NoError(t, err)
		require.False(t, mark)
		require.Equal(t, want, got)
		require.Equal(t, null, content == nil)
		require.True(t, null || string(content) == string(value))
	})
}

func TestAnEnvelopeOfAnotherFormatIsRefused(t *testing.T) {
	_, _, err := OpenEnvelope([]byte{0x20, 0}, &Meta{})
	require.ErrorContains(t, err, "format 2")
}
