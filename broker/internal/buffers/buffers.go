// Package buffers recycles the large, short-lived byte slices that requests and replies pass through.
package buffers

import (
	"io"
	"math/bits"
	"sync"
)

const (
	minBytes      = 4 << 10
	maxPooled     = 32 << 20
	stepsPerPower = 4
)

var pools [bits.UintSize * stepsPerPower]sync.Pool

// A Buffer's bytes are its holder's until Release. They start with arbitrary contents.
type Buffer struct {
	Bytes []byte
	pool  *sync.Pool

	arena     *Arena
	firstUnit int
}

// A Sink is a writer that can also take data with the buffer that it lies in, which it then releases.
type Sink interface {
	io.Writer
	Give(data []byte, buffer *Buffer) error
}

// Get returns a buffer of n bytes. It wastes a quarter at most.
func Get(n int) *Buffer {
	if n > maxPooled {
		return &Buffer{Bytes: make([]byte, n)}
	}
	last := uint(max(n, minBytes) - 1)
	shift := bits.Len(last) - 3
	pool := &pools[shift*stepsPerPower+int(last>>shift)%stepsPerPower]
	if b, ok := pool.Get().(*Buffer); ok {
		b.Bytes = b.Bytes[:n]
		return b
	}
	return &Buffer{Bytes: make([]byte, n, (last>>shift+1)<<shift), pool: pool}
}

// Release gives the buffer back.
func (b *Buffer) Release() {
	if b.arena != nil {
		b.arena.put(b)
	} else if b.pool != nil {
		b.pool.Put(b)
	}
}
