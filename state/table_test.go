package state

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATableFindsAndSeeksWhatItWasGiven(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 0))
	text := func(longest int) string { // of few letters, so that keys start with each other
		letters := make([]byte, random.IntN(longest+1))
		for i := range letters {
			letters[i] = "\x00a\xff"[random.IntN(3)]
		}
		return string(letters)
	}
	var builder tableBuilder
	for _, size := range []int{1, 2, 20_000, 300} {
		rows := map[string][]byte{}
		for len(rows) < size {
			rows[text(14)] = [][]byte{nil, {}, []byte(text(9)), []byte(text(9)), []byte(text(2 * blockBytes))}[random.IntN(5)]
		}
		keys := slices.Sorted(maps.Keys(rows))
		for _, key := range keys {
			builder.add([]byte(key), rows[key])
		}
		built, err := parseTable(builder.finish())
		require.NoError(t, err)
		last, err := built.lastKey()
		require.NoError(t, err)
		require.Equal(t, keys[size-1], string(last))

		for _, present := range keys {
			for _, key := range []string{present, text(14)} {
				want, exists := rows[key]
				value, found, err := built.get([]byte(key), keyHash([]byte(key)))
				if err != nil || found != exists || !bytes.Equal(value, want) || (value == nil) != (want == nil) {
					t.Fatalf("key %q has %q, %v, %v; want %q, %v", key, value, found, err, want, exists)
				}
				var c tableCursor
				at, _ := slices.BinarySearch(keys, key)
				if ok, err := c.seek(&built, []byte(key)); err != nil || ok != (at < size) || ok && string(c.key) != keys[at] {
					t.Fatalf("a seek to %q ends at %q, %v, %v", key, c.key, ok, err)
				}
			}
		}
	}
}

// FuzzTable gives its parts sound checksums, which would otherwise stop nearly every input.
func FuzzTable(f *testing.F) {
	f.Add([]byte("\x00\x01\x02ab\x01\x01\x00c"), []byte("\x01\x00\x00\x00"), []byte("ac"), uint32(0))
	f.Add([]byte("\x05\xff"), []byte("\xff\xff\xff\xff"), []byte(""), uint32(0xffffffff))
	f.Fuzz(func(t *testing.T, rows, slots, key []byte, hash uint32) {
		_, _ = parseTable(rows)
		data := appendSum(bytes.Clone(rows), 0)
		start, slots := len(data), slots[:len(slots)&^3]
		data = append(binary.LittleEndian.AppendUint32(append(data, 0, 0, 0, 0), uint32(start)), slots...)
		parsed, err := parseTable(appendSum(binary.LittleEndian.AppendUint32(append(data, 1, 0, 0, 0), uint32(len(slots)/4)), start))
		if err != nil {
			require.Empty(t, slots)
			return
		}
		_, _ = new(tableCursor).seek(&parsed, key)
		value, found, _ := parsed.get(key, uint64(hash))
		for c := (tableCursor{table: &parsed}); found; {
			ok, err := c.next()
			require.NoError(t, err)
			require.True(t, ok, "what get finds, a walk finds too")
			if bytes.Equal(c.key, key) {
				require.Equal(t, c.value, value)
				break
			}
		}
	})
}
