package batch

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}

func TestChecksumIsCRC32CAtEveryLengthAndAlignment(t *testing.T) {
	data := noise(1<<20 + 64)
	check := func(data []byte) {
		want := crc32.Checksum(data, castagnoli)
		if got, portable := checksum(data), checksumInPieces(data); got != want || portable != want {
			t.Fatalf("%d bytes: %08x and %08x, want %08x", len(data), got, portable, want)
		}
	}
	for length := range 5000 {
		check(data[length%64:][:length])
	}
	for start := range 64 {
		check(data[start:])
	}
}

// Each round takes bytes that have long left the processor's caches.
func BenchmarkChecksum(b *testing.B) {
	data := noise(512 << 20)
	for _, size := range []int{2 << 10, 16 << 10, 1 << 20} {
		for name, sum := range map[string]func([]byte) uint32{"best": checksum, "portable": checksumInPieces} {
			b.Run(fmt.Sprintf("%s/%d", name, size), func(b *testing.B) {
				b.SetBytes(int64(size))
				for at := 0; b.Loop(); at = (at + size) % len(data) {
					sum(data[at : at+size])
				}
			})
		}
	}
}
