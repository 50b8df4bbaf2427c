package buffers

import (
	"slices"
	"sync"
)

const (
	// ArenaBytes is the most that an arena holds.
	ArenaBytes = 64 << 20
	unitBytes  = 64 << 10 // a multiple of any system's page
)

// An Arena has buffers outside Go's heap, whose pages the kernel can be handed instead of a copy. It is on huge pages,
// which a disk fills and a socket takes with less work. It holds no memory until used.
type Arena struct {
	mu     sync.Mutex
	region []byte
	taken  [ArenaBytes / unitBytes]bool
	used   bool // since the last Expire
	closed bool
}

// Get returns a buffer of n bytes, from the heap if the arena is full or the system has none.
func (a *Arena) Get(n int) *Buffer {
	units := (n + unitBytes - 1) / unitBytes
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.region == nil {
		a.region = mapRegion(ArenaBytes)
	}
	a.used = true
	for end, free := 0, 0; end < len(a.region)/unitBytes; end++ {
		if free++; a.taken[end] {
			free = 0
		} else if free == units {
			first := end + 1 - units
			b := &Buffer{Bytes: a.region[first*unitBytes:][: n : units*unitBytes], arena: a, firstUnit: first}
			a.mark(b, true)
			return b
		}
	}
	return Get(n)
}

func (a *Arena) mark(b *Buffer, taken bool) {
	for i := range cap(b.Bytes) / unitBytes {
		a.taken[b.firstUnit+i] = taken
	}
}

func (a *Arena) put(b *Buffer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mark(b, false)
	a.unmapIf(a.closed)
}

// Expire returns the arena's memory to the system, if it has gone unused since the last call.
func (a *Arena) Expire() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unmapIf(!a.used)
	a.used = false
}

// Close returns the arena's memory to the system once its buffers are back.
func (a *Arena) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	a.unmapIf(true)
}

func (a *Arena) unmapIf(unwanted bool) {
	if unwanted && a.region != nil && !slices.Contains(a.taken[:], true) {
		unmapRegion(a.region)
		a.region = nil
	}
}

// Lendable reports whether the buffer is an arena's, and so can be abandoned.
func (b *Buffer) Lendable() bool { return b.arena != nil }

// Abandon gives back a lendable buffer that the kernel may still read. The kernel keeps the pages, and the arena gets
// new ones.
func (b *Buffer) Abandon() {
	if discard(b.Bytes[:cap(b.Bytes)]) == nil { // else it must never be written again
		b.Release()
	}
}
