package journal

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAFrameIsReadOnlyIfWholeAndInItsPlace(f *testing.F) {
	f.Add([]byte("entries"), uint16(5), byte(1))
	f.Add(make([]byte, blockBytes-headerBytes), uint16(4095), byte(128))
	f.Fuzz(func(t *testing.T, entries []byte, at uint16, flip byte) {
		const salt = 77
		readFrame(entries, 0, 0, salt)
		h := header{generation: 3, previousBytes: 8192}
		file := h.seal(append(make([]byte, headerBytes), entries...), salt)
		require.Zero(t, len(file)%blockBytes)
		gotHeader, got, ok := readFrame(file, 3, 0, salt)
		require.True(t, ok && gotHeader == h && string(got) == string(entries))

		_, _, stale := readFrame(file, 5, 0, salt)
		_, _, foreign := readFrame(file, 3, 0, salt+1)
		_, _, moved := readFrame(append(file, file...), 3, int64(len(file)), salt)
		_, _, short := readFrame(file[:headerBytes+len(entries)-1], 3, 0, salt)
		file[int(at)%(headerBytes+len(entries))] ^= flip | 1
		_, _, changed := readFrame(file, 3, 0, salt)
		require.False(t, stale || foreign || moved || short || changed)
	})
}
