package journal

import (
	"encoding/binary"
	"hash/crc32"
)

// A frame is one group on disk: a header, the entries, and zeros up to a whole block, so that a torn write cannot touch
// an acknowledged frame. The header is the CRC of all that follows it (4 bytes), then 8 bytes each for the entries'
// length, the generation, the frame's position, and the length of the generation before.
const (
	blockBytes  = 4096
	headerBytes = 36
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	be         = binary.BigEndian
)

type header struct{ generation, position, previousBytes int64 }

func padded(n int) int { return (n + blockBytes - 1) / blockBytes * blockBytes }

// seal fills in the header at the start of frame and pads it. The salt starts the CRC, so that a client cannot send a
// record that would pass for a frame once the file is recycled.
func (h header) seal(frame []byte, salt uint32) []byte {
	for i, v := range [...]int64{int64(len(frame) - headerBytes), h.generation, h.position, h.previousBytes} {
		be.PutUint64(frame[4+8*i:], uint64(v))
	}
	be.PutUint32(frame, crc32.Update(salt, castagnoli, frame[4:]))
	return append(frame, make([]byte, padded(len(frame))-len(frame))...)
}

// readFrame returns the frame of a generation at a position in file, if a whole one is there.
func readFrame(file []byte, generation, position int64, salt uint32) (h header, entries []byte, ok bool) {
	if position+headerBytes > int64(len(file)) {
		return h, nil, false
	}
	frame := file[position:]
	length := be.Uint64(frame[4:])
	h = header{int64(be.Uint64(frame[12:])), int64(be.Uint64(frame[20:])), int64(be.Uint64(frame[28:]))}
	if h.generation != generation || h.position != position || length > uint64(len(frame)-headerBytes) {
		return h, nil, false
	}
	frame = frame[:headerBytes+length]
	return h, frame[headerBytes:], crc32.Update(salt, castagnoli, frame[4:]) == be.Uint32(frame)
}
