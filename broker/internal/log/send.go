package log

import (
	"fmt"
	"io"

	"github.com/millrace-io/millrace/broker/internal/buffers"
	"github.com/millrace-io/millrace/internal/batch"
)

const (
	chunkBytes = 512 << 10
	// A read this large is worth making ahead of time, and past the page cache.
	largeReadBytes = 128 << 10
	// Once slow clients hold this much in chunks, further ones are sent in pieces, at the cost of a second read.
	maxWaitingBytes = 16 << 20
	pieceBytes      = 16 << 10
)

// A chunk is whole batches.
type chunk struct {
	data   []byte
	buffer *buffers.Buffer // nil if data is part of a tail
}

func (c chunk) release() {
	if c.buffer != nil {
		c.buffer.Release()
	}
}

// chunkEnd returns a batch boundary after from, and within size of it if there is one.
func (s *Span) chunkEnd(from, size int64) int64 {
	if s.to-from <= size {
		return s.to
	}
	x := &s.view.index
	i := x.last(func(e indexEntry) bool { return e.position <= from+size })
	if x.entries[i].position <= from {
		i++
	}
	end, _ := x.boundary(i)
	return min(end, s.to)
}

// load reads and checks from the span's start, or from an index entry, to a batch boundary. It finishes read, which may
// be nil.
func (s *Span) load(from, to int64, read *diskRead) (c chunk, err error) {
	v := s.view
	if from >= v.written {
		return chunk{data: v.tail[from-v.written : to-v.written]}, nil
	}
	next := s.base
	if from != s.from {
		next = v.index.entries[v.index.last(func(e indexEntry) bool { return e.position <= from })].offset
	}
	if read == nil {
		read = v.startRead(from, to)
	}
	if read != nil && read.finish() {
		c = chunk{read.data[:to-from], read.buffer}
	} else {
		c, err = v.readCached(from, to)
	}
	if err != nil {
		err = v.fault(from, true, err)
	} else if err = v.verify(c.data, from, next); err == nil {
		return c, nil
	}
	c.release()
	return chunk{}, err
}

func (v *view) readCached(from, to int64) (c chunk, err error) {
	if size := int(to - from); size >= largeReadBytes {
		c.buffer = v.partition.log.arena.Get(size)
	} else {
		c.buffer = buffers.Get(size)
	}
	c.data, err = v.bytes(c.buffer.Bytes, from, to)
	return c, err
}

// verify checks batches that were read at a position, the first of which has offset next.
func (v *view) verify(data []byte, from, next int64) error {
	for position := from; len(data) > 0; {
		if err := v.checkHeader(data, position, next); err != nil {
			return v.fault(position, true, err)
		}
		b, rest, err := batch.Split(data)
		if err != nil || b.BaseOffset() != next && (v.version == 0 || position == from) {
			return v.fault(position, true, fmt.Errorf("%w: its length or offset has changed", batch.ErrCorrupt))
		}
		if err := b.Verify(); err != nil {
			return v.fault(position, false, err)
		}
		position, next, data = position+int64(len(b)), b.NextOffset(), rest
	}
	return nil
}

// Send writes the span's batches, checking each before any of it is written.
func (s *Span) Send(w buffers.Sink) error {
	from, ahead := s.from, &s.view.partition.log.ahead
	if s.More && s.Len() >= largeReadBytes {
		ahead.start(s)
	}
	if read := ahead.take(s); read != nil {
		from = min(s.from+int64(len(read.data)), s.to)
		err := s.sendWhole(w, s.from, from, read)
		if ahead.free(read); err != nil {
			return err
		}
	}
	for from < s.to {
		to := s.chunkEnd(from, chunkBytes)
		if err := s.sendChunk(w, from, to); err != nil {
			return err
		}
		from = to
	}
	return nil
}

func (s *Span) sendChunk(w buffers.Sink, from, to int64) error {
	l := s.view.partition.log
	if l.waitingBytes.Add(to-from) > maxWaitingBytes && to-from > pieceBytes {
		l.waitingBytes.Add(from - to)
		return s.sendPieces(w, from, to)
	}
	defer l.waitingBytes.Add(from - to)
	return s.sendWhole(w, from, to, nil)
}

func (s *Span) sendWhole(w buffers.Sink, from, to int64, read *diskRead) error {
	c, err := s.load(from, to, read)
	if err != nil {
		return err
	} else if c.buffer != nil {
		return w.Give(c.data, c.buffer)
	}
	_, err = w.Write(c.data)
	return err
}

func (s *Span) sendPieces(w io.Writer, from, to int64) error {
	l := s.view.partition.log
	l.verifying.Lock()
	c, err := s.load(from, to, nil)
	c.release()
	l.verifying.Unlock()
	buffer := buffers.Get(pieceBytes)
	defer buffer.Release()
	for ; from < to && err == nil; from += pieceBytes {
		var piece []byte
		if piece, err = s.view.bytes(buffer.Bytes, from, min(from+pieceBytes, to)); err == nil {
			_, err = w.Write(piece)
		}
	}
	return err
}

// each lends visit the span's batches in turn, until it fails.
func (s *Span) each(visit func(batch.Batch) error) error {
	for from, size := s.from, int64(indexIntervalBytes); from < s.to; size = min(4*size, chunkBytes) { // a search often ends early
		to := s.chunkEnd(from, size)
		c, err := s.load(from, to, nil)
		for data := c.data; len(data) > 0 && err == nil; {
			length := batch.Batch(data).Size()
			err, data = visit(data[:length]), data[length:]
		}
		if c.release(); err != nil {
			return err
		}
		from = to
	}
	return nil
}
