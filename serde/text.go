package serde

import (
	"bytes"
	"fmt"
	"reflect"
	"strconv"
	"unsafe"
)

// String encodes a string as its bytes.
func String() Serde[string] { return text[string]{} }

// text serves every type whose underlying type is string.
type text[T any] struct{ borrow bool }

func (text[T]) Codec(site Site) Codec[T] { return &text[T]{borrow: site.Borrow} }

func (*text[T]) Append(dst []byte, v T) ([]byte, error) {
	return append(dst, *(*string)(unsafe.Pointer(&v))...), nil
}

func (t *text[T]) Decode(data []byte) (v T, err error) {
	switch s := (*string)(unsafe.Pointer(&v)); {
	case data == nil:
		return v, ErrNull
	case t.borrow:
		*s = unsafe.String(unsafe.SliceData(data), len(data))
	default:
		*s = string(data)
	}
	return v, nil
}

// Bytes passes bytes through. A nil slice is Kafka's null.
func Bytes() Serde[[]byte] { return raw{} }

type raw struct{}

func (raw) Codec(Site) Codec[[]byte] { return raw{} }

func (raw) Append(dst, v []byte) ([]byte, error) {
	if v == nil {
		return dst, ErrNull
	}
	return append(dst, v...), nil
}

// Decode never borrows: the caller could write to the result.
func (raw) Decode(data []byte) ([]byte, error) { return bytes.Clone(data), nil }

// Integer is any of Go's integer types.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Decimal encodes an integer as decimal text, which any tool can show.
func Decimal[T Integer]() Serde[T] {
	signed := ^T(0) < 0
	bits := reflect.TypeFor[T]().Bits()
	return New(func(dst []byte, v T) ([]byte, error) {
		if signed {
			return strconv.AppendInt(dst, int64(v), 10), nil
		}
		return strconv.AppendUint(dst, uint64(v), 10), nil
	}, func(data []byte) (T, error) {
		if signed {
			n, err := strconv.ParseInt(string(data), 10, bits)
			return T(n), err
		}
		n, err := strconv.ParseUint(string(data), 10, bits)
		return T(n), err
	})
}

// Int64 is [Decimal] for int64, the type of counts.
func Int64() Serde[int64] { return Decimal[int64]() }

// Float64 encodes a number as the shortest decimal text that reads back the same, infinities and NaN included.
func Float64() Serde[float64] {
	return New(func(dst []byte, v float64) ([]byte, error) {
		return strconv.AppendFloat(dst, v, 'g', -1, 64), nil
	}, func(data []byte) (float64, error) {
		return strconv.ParseFloat(string(data), 64)
	})
}

// BigEndian encodes an integer in its type's width, as Java's LongSerializer and IntegerSerializer do.
func BigEndian[T Integer]() Serde[T] {
	size := int(reflect.TypeFor[T]().Size())
	return New(func(dst []byte, v T) ([]byte, error) {
		for shift := 8 * (size - 1); shift >= 0; shift -= 8 {
			dst = append(dst, byte(uint64(v)>>shift))
		}
		return dst, nil
	}, func(data []byte) (T, error) {
		if len(data) != size {
			return 0, fmt.Errorf("a big-endian %T takes %d bytes, not %d; for decimal text use serde.Decimal", T(0), size, len(data))
		}
		var n uint64
		for _, b := range data {
			n = n<<8 | uint64(b)
		}
		return T(n), nil
	})
}

// For returns the serde that state and repartition topics use when none is named:
// text for strings and numbers, bytes as they are, and JSON for all else.
func For[T any]() Serde[T] {
	for _, candidate := range []any{Int64(), Decimal[int](), Float64(), Bytes()} {
		if s, ok := candidate.(Serde[T]); ok {
			return s
		}
	}
	if reflect.TypeFor[T]().Kind() == reflect.String {
		return text[T]{}
	}
	return JSON[T]()
}
