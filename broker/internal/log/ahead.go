package log

import (
	"sync"
)

const (
	maxAheadBytes    = 16 << 20
	maxOneAheadBytes = 4 << 20
)

// A readAhead reads and checks what a lagging consumer will ask for next, while that is busy with its last reply.
type readAhead struct {
	mu    sync.Mutex
	reads map[place]*pendingRead
	bytes int // in reads, and taken but not finished
	wg    sync.WaitGroup
}

type place struct {
	file     *file
	position int64
}

type pendingRead struct {
	size  int
	stale bool // it was there at the last expire
	done  chan struct{}
	chunk chunk // empty if the read failed, which the consumer will find out for itself
}

// start begins to read what follows a span, if there is room.
func (r *readAhead) start(after *Span) {
	v := after.view
	next := Span{view: v, from: after.to, base: after.next, to: v.index.size}
	if next.from >= next.to {
		return
	}
	next.to = next.chunkEnd(next.from, int64(min(after.maxBytes, maxOneAheadBytes)))
	at, read := place{v.segment.file, next.from}, &pendingRead{size: next.Len(), done: make(chan struct{})}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A chunk must end at an index entry, for the next to start there.
	if next.to == v.index.size && !v.closed || r.reads[at] != nil || r.bytes+read.size > maxAheadBytes {
		return
	}
	if r.reads == nil {
		r.reads = map[place]*pendingRead{}
	}
	r.reads[at], r.bytes = read, r.bytes+read.size
	at.file.hold()
	r.wg.Go(func() {
		defer next.Release()
		defer close(read.done)
		read.chunk, _ = next.load(next.from, next.to)
	})
}

// take returns the start of a span, if that has been read ahead. The caller passes it to finish.
func (r *readAhead) take(s *Span) (chunk, bool) {
	at := place{s.view.segment.file, s.from}
	r.mu.Lock()
	read := r.reads[at]
	delete(r.reads, at)
	r.mu.Unlock()
	if read == nil {
		return chunk{}, false
	}
	if <-read.done; read.chunk.data == nil {
		r.free(read.size)
	}
	return read.chunk, read.chunk.data != nil
}

func (r *readAhead) finish(c chunk) {
	r.free(len(c.data))
	c.release()
}

func (r *readAhead) free(size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes -= size
}

// expire leaves to the collector what nobody has come for since the last call.
func (r *readAhead) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for at, read := range r.reads {
		if read.stale {
			delete(r.reads, at)
			r.bytes -= read.size
		}
		read.stale = true
	}
}
