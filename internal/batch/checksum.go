package batch

import (
	"bytes"
	"hash/crc32"
	"slices"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksumInPieces is the CRC-32C for any processor. The library's reads three places at once, which defeats
// prefetching: a batch fresh from a disk or a socket is checked twice as fast if each piece is first read in order.
func checksumInPieces(data []byte) (sum uint32) {
	const pieceBytes = 4 * 3 * 1344 // whole rounds of the library's
	for piece := range slices.Chunk(data, pieceBytes) {
		bytes.Count(piece, []byte{0})
		sum = crc32.Update(sum, castagnoli, piece)
	}
	return sum
}
