package batch

import (
	"hash/crc32"
	"math"
	"sync"

	"golang.org/x/sys/cpu"
)

const foldBytes = 256

// A 16-byte lane is moved foldBytes on by multiplying its halves with these.
var foldFactors = [2]uint64{powerOfX(8*foldBytes + 32), powerOfX(8*foldBytes - 32)}

// Folded bytes would escape to the heap through crc32.Update.
var foldBuffers = sync.Pool{New: func() any { return new([foldBytes]byte) }}

// checksum returns the CRC-32C. With AVX-512 it takes one pass in order, as fast as memory can be read.
func checksum(data []byte) uint32 {
	if len(data) < 8*foldBytes || !cpu.X86.HasAVX512F || !cpu.X86.HasAVX512VPCLMULQDQ {
		return checksumInPieces(data)
	}
	whole, folded := len(data)/foldBytes*foldBytes, foldBuffers.Get().(*[foldBytes]byte)
	defer foldBuffers.Put(folded)
	fold(folded, data[:whole], &foldFactors)
	return crc32.Update(crc32.Update(math.MaxUint32, castagnoli, folded[:]), castagnoli, data[whole:])
}

// fold reduces data, which is two or more times foldBytes long, to bytes that leave a CRC begun at zero in the same
// state as data leaves one begun at all ones.
//
//go:noescape
func fold(folded *[foldBytes]byte, data []byte, factors *[2]uint64)

// powerOfX returns x^n modulo the polynomial, with its bits reversed and shifted as a carry-less product needs them.
func powerOfX(n int) uint64 {
	power := uint32(1) << 31
	for range n {
		power = power>>1 ^ crc32.Castagnoli*(power&1)
	}
	return uint64(power) << 1
}
