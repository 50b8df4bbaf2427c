package batch

import (
	"encoding/binary"
	"fmt"
	"iter"
)

// A Record refers to the bytes of its batch. A nil Key or Value is null.
type Record struct {
	Offset     int64
	Time       int64 // Unix milliseconds
	Key, Value []byte
	Headers    Headers
}

// A Reader walks the records of one batch. The zero Reader has none.
type Reader struct {
	data       []byte
	body       []byte
	left       int32
	baseOffset int64
	baseTime   int64
	fixedTime  bool
	err        error
}

// Records opens the batch. A compressed one is unpacked into scratch, which may be nil, and refused if it unpacks to
// more than limit bytes. The records of an uncompressed one refer to b itself.
func (b Batch) Records(scratch []byte, limit int) (Reader, error) {
	body, err := decompress(b.Codec(), scratch[:0], b[HeaderSize:], limit)
	if err != nil {
		return Reader{}, err
	}
	r := Reader{data: body, body: body, left: b.Count(), baseOffset: b.BaseOffset(), baseTime: b.FirstTime()}
	if b.LogAppendTime() {
		r.baseTime, r.fixedTime = b.MaxTime(), true
	}
	return r, nil
}

// Body returns all the records' bytes. For a compressed batch they can be the next call's scratch.
func (r *Reader) Body() []byte { return r.body }

// Unread returns how many bytes of the body lie after the last record read.
func (r *Reader) Unread() int { return len(r.data) }

// Err returns why Next stopped early.
func (r *Reader) Err() error { return r.err }

// Next reads a record into rec, and reports whether there was one.
func (r *Reader) Next(rec *Record) bool {
	if r.left <= 0 {
		return false
	}
	length, at := varint(r.data, 0)
	if length < 1 || length > int64(len(r.data)-at) {
		return r.fail()
	}
	data := r.data[:at+int(length)]
	timeDelta, at := varint(data, at+1) // after the unused attributes
	offsetDelta, at := varint(data, at)
	rec.Key, at = field(data, at)
	rec.Value, at = field(data, at)
	if at >= len(data) {
		return r.fail()
	}
	rec.Headers = nil
	if data[at] != 0 {
		rec.Headers = data[at:len(data):len(data)]
	}
	rec.Offset, rec.Time = r.baseOffset+offsetDelta, r.baseTime
	if !r.fixedTime {
		rec.Time += timeDelta
	}
	r.data = r.data[len(data):]
	r.left--
	return true
}

func (r *Reader) fail() bool {
	r.left, r.err = 0, fmt.Errorf("%w: a record runs past its end", ErrCorrupt)
	return false
}

// varint reads a zigzag number at data[at:] and returns where it ends, which is past the end of data on a fault.
func varint(data []byte, at int) (int64, int) {
	if at+1 < len(data) {
		if u := uint64(data[at]); u < 0x80 {
			return int64(u>>1) ^ -int64(u&1), at + 1
		} else if high := uint64(data[at+1]); high < 0x80 {
			u = u&0x7f | high<<7
			return int64(u>>1) ^ -int64(u&1), at + 2
		}
	}
	if at < len(data) {
		if v, n := binary.Varint(data[at:]); n > 0 {
			return v, at + n
		}
	}
	return 0, len(data) + 1
}

// field reads bytes that follow their length, and returns where they end as varint does.
func field(data []byte, at int) ([]byte, int) {
	n, at := varint(data, at)
	switch {
	case n < 0:
		return nil, at
	case n > int64(len(data)-at):
		return nil, len(data) + 1
	}
	end := at + int(n)
	return data[at:end:end], end
}

// Headers are a record's headers in wire format, count first. Nil means none. They are never changed in place.
type Headers []byte

// All yields each name and value in order, up to the first that is malformed.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		count, at := varint(h, 0)
		for ; count > 0; count-- {
			var name, value []byte
			name, at = field(h, at)
			value, at = field(h, at)
			if at > len(h) || !yield(name, value) {
				return
			}
		}
	}
}

// Valid reports whether h is exactly the headers that it counts, each with a name.
func (h Headers) Valid() bool {
	count, at := varint(h, 0)
	for ; count > 0 && at < len(h); count-- {
		var name []byte
		if name, at = field(h, at); name == nil {
			return false
		}
		_, at = field(h, at)
	}
	return h == nil || count == 0 && at == len(h)
}

// Get returns the last value under name, or nil.
func (h Headers) Get(name string) (value []byte) {
	for n, v := range h.All() {
		if string(n) == name {
			value = v
		}
	}
	return value
}

// Add returns a copy with one more header.
func (h Headers) Add(name string, value []byte) Headers {
	count, at := varint(h, 0)
	out := binary.AppendVarint(make([]byte, 0, len(h)+len(name)+len(value)+12), count+1)
	out = append(out, h[min(at, len(h)):]...)
	out = append(binary.AppendVarint(out, int64(len(name))), name...)
	return appendField(out, value)
}

// Without returns the headers that have another name: h itself if all do.
func (h Headers) Without(name string) Headers {
	var kept []byte
	count, found := int64(0), false
	for n := range h.All() {
		found = found || string(n) == name
	}
	if !found {
		return h
	}
	for n, v := range h.All() {
		if string(n) != name {
			kept, count = appendField(appendField(kept, n), v), count+1
		}
	}
	if count == 0 {
		return nil
	}
	return append(binary.AppendVarint(nil, count), kept...)
}
