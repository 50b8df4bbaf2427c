package state

import (
	"encoding/binary"
	"errors"

	"github.com/millrace-io/millrace/serde"
)

// Fields reads the parts of a compound value, as written by binary.AppendVarint and [AppendField].
// After a fault it returns zeros, and Err says why.
type Fields struct {
	Rest []byte
	Err  error
}

// Int reads a number.
func (f *Fields) Int() int64 {
	v, n := binary.Varint(f.Rest)
	if n <= 0 {
		f.fail(errBadRow)
		return 0
	}
	f.Rest = f.Rest[n:]
	return v
}

// Count reads how many items follow, each of at least a byte.
func (f *Fields) Count() int {
	n := f.Int()
	if n < 0 || n > int64(len(f.Rest)) {
		f.fail(errBadRow)
		return 0
	}
	return int(n)
}

// Bytes reads a field without copying it. A null is nil.
func (f *Fields) Bytes() []byte {
	n, width := binary.Uvarint(f.Rest)
	if width <= 0 || n > uint64(len(f.Rest)-width)+1 {
		f.fail(errBadRow)
		return nil
	}
	f.Rest = f.Rest[width:]
	if n == 0 {
		return nil
	}
	field := f.Rest[: n-1 : n-1]
	f.Rest = f.Rest[n-1:]
	return field
}

func (f *Fields) fail(err error) {
	if f.Rest = nil; f.Err == nil {
		f.Err = err
	}
}

// ReadField reads and decodes a field.
func ReadField[T any](f *Fields, codec serde.Codec[T]) (v T) {
	data := f.Bytes()
	if f.Err != nil {
		return v
	}
	v, err := codec.Decode(data)
	if err != nil {
		f.fail(err)
	}
	return v
}

// AppendField adds v after its length + 1, or a 0 if it encodes as null.
func AppendField[T any](dst []byte, codec serde.Codec[T], v T) ([]byte, error) {
	start := len(dst)
	out, err := codec.Append(append(dst, 0), v)
	if err != nil {
		if errors.Is(err, serde.ErrNull) {
			return append(dst, 0), nil
		}
		return dst, err
	}
	n := len(out) - start // the length + 1
	if n < 0x80 {
		out[start] = byte(n)
		return out, nil
	}
	var length [binary.MaxVarintLen64]byte
	width := binary.PutUvarint(length[:], uint64(n))
	out = append(out, length[1:width]...)
	copy(out[start+width:], out[start+1:start+n])
	copy(out[start:], length[:width])
	return out, nil
}

// AppendBytes adds data as a field.
func AppendBytes(dst, data []byte) []byte {
	if data == nil {
		return append(dst, 0)
	}
	return append(binary.AppendUvarint(dst, uint64(len(data))+1), data...)
}
