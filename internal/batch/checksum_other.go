//go:build !amd64

package batch

func checksum(data []byte) uint32 { return checksumInPieces(data) }
