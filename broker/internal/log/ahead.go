package log

import (
	"sync"

	"github.com/millrace-io/millrace/broker/internal/buffers"
)

const (
	maxAheadBytes    = buffers.ArenaBytes / 2 // the rest is for what has been sent
	maxOneAheadBytes = 4 << 20
)

// A readAhead has the disk read what a lagging consumer will ask for next, while that is busy with its last reply.
type readAhead struct {
	mu    sync.Mutex
	reads map[place]*diskRead
	bytes int // in reads, being started, or taken and not yet freed
}

type place struct {
	file     *file
	position int64
}

// start begins to read what follows a span, if there is room.
func (r *readAhead) start(after *Span) {
	v := after.view
	next := Span{view: v, from: after.to, to: v.index.size}
	if next.from >= next.to {
		return
	}
	next.to = next.chunkEnd(next.from, int64(min(after.maxBytes, maxOneAheadBytes)))
	at := place{v.segment.file, next.from}
	// A chunk must end at an index entry, for the next to start there.
	if next.to == v.index.size && !v.closed || !r.reserve(at, next.Len()) {
		return
	}
	read := v.startRead(next.from, next.to)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reads[at] = read; read == nil {
		delete(r.reads, at)
		r.bytes -= next.Len()
	}
}

// reserve marks a place with nil, as starting a read takes too long to hold the lock.
func (r *readAhead) reserve(at place, size int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, taken := r.reads[at]; taken || r.bytes+size > maxAheadBytes {
		return false
	}
	r.reads[at], r.bytes = nil, r.bytes+size
	return true
}

// take returns the read that begins where a span does, or nil. The caller passes it to free when done.
func (r *readAhead) take(s *Span) *diskRead {
	if s.from >= s.view.written { // only a later view can have read it, and this one has it in its tail
		return nil
	}
	at := place{s.view.segment.file, s.from}
	r.mu.Lock()
	defer r.mu.Unlock()
	read := r.reads[at]
	if read != nil {
		delete(r.reads, at)
	}
	return read
}

func (r *readAhead) free(read *diskRead) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes -= len(read.data)
}

// expire releases what nobody has come for since the last call.
func (r *readAhead) expire() {
	var unwanted []*diskRead
	r.mu.Lock()
	for at, read := range r.reads {
		if read == nil {
			continue
		} else if read.stale {
			unwanted = append(unwanted, read)
			delete(r.reads, at)
		}
		read.stale = true
	}
	r.mu.Unlock()
	for _, read := range unwanted {
		if r.free(read); read.finish() {
			read.release()
		}
	}
}

func (r *readAhead) close() {
	r.expire()
	r.expire()
}
