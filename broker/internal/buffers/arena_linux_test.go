package buffers

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBuffersOfAnArenaNeverShareBytes(t *testing.T) {
	var arena Arena
	defer arena.Close()
	random, held, fromHeap := rand.New(rand.NewPCG(1, 1)), []*Buffer{}, 0
	for i := range 600 {
		if len(held) > 0 && random.IntN(5) < 2 {
			at := random.IntN(len(held))
			b := held[at]
			require.Equal(t, len(b.Bytes), bytes.Count(b.Bytes, b.Bytes[:1]))
			if held = slices.Delete(held, at, at+1); b.Lendable() && i%2 == 0 {
				b.Abandon()
			} else {
				b.Release()
			}
			continue
		}
		size := 1 + random.IntN(2<<20)
		b := arena.Get(size)
		require.Len(t, b.Bytes, size)
		copy(b.Bytes, bytes.Repeat([]byte{byte(i)}, size))
		if held = append(held, b); !b.Lendable() {
			fromHeap++
		}
	}
	require.Positive(t, fromHeap, "the arena never filled")
	for _, b := range held {
		b.Release()
	}
	whole := arena.Get(ArenaBytes)
	require.True(t, whole.Lendable())
	whole.Release()
}

func TestAnArenaGivesUpItsMemoryOnceUnused(t *testing.T) {
	var arena Arena
	b := arena.Get(1)
	arena.Expire()
	arena.Expire()
	b.Bytes[0] = 1
	b.Release()
	require.NotNil(t, arena.region)
	arena.Expire()
	require.Nil(t, arena.region)

	b = arena.Get(1)
	arena.Close()
	b.Bytes[0] = 1
	b.Release()
	require.Nil(t, arena.region)
}
