// Package codec encodes journal entries and snapshots. One function describes a type for both directions, so that its
// reader and its writer cannot disagree. Numbers are zigzag varints; text, bytes and lists follow their length.
package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// ErrMalformed means bytes that no writer made.
var ErrMalformed = errors.New("malformed entry")

// A Coder writes the values it is shown or, if made by [Reader], fills them in. The zero Coder writes.
type Coder struct {
	Data    []byte // written so far, or left to read
	reading bool
	err     error
}

// Reader returns a Coder that reads data. After a fault it reads zeros.
func Reader(data []byte) *Coder { return &Coder{Data: data, reading: true} }

func (c *Coder) Reading() bool { return c.reading }
func (c *Coder) Err() error    { return c.err }

// Fail stops a reader.
func (c *Coder) Fail() { c.Data, c.err = nil, ErrMalformed }

// Int codes any signed number.
func Int[T ~int | ~int8 | ~int16 | ~int32 | ~int64](c *Coder, v *T) {
	if !c.reading {
		c.Data = binary.AppendVarint(c.Data, int64(*v))
		return
	}
	value, n := binary.Varint(c.Data)
	if *v = T(value); n <= 0 {
		c.Fail()
		return
	}
	c.Data = c.Data[n:]
}

// Int64s codes each number in turn.
func (c *Coder) Int64s(values ...*int64) {
	for _, v := range values {
		Int(c, v)
	}
}

func (c *Coder) Bool(v *bool) {
	n := 0
	if *v {
		n = 1
	}
	if Int(c, &n); c.reading {
		*v = n != 0
	}
}

// length codes a count of things that each take a byte or more.
func (c *Coder) length(n int) int {
	if Int(c, &n); c.reading && (n < 0 || n > len(c.Data)) {
		c.Fail()
		return 0
	}
	return n
}

// View codes bytes. Those read refer to the reader's data.
func (c *Coder) View(v *[]byte) {
	if n := c.length(len(*v)); c.reading {
		*v, c.Data = c.Data[:n:n], c.Data[n:]
	} else {
		c.Data = append(c.Data, *v...)
	}
}

// Bytes codes bytes. Those read are a copy.
func (c *Coder) Bytes(v *[]byte) {
	if c.View(v); c.reading {
		*v = bytes.Clone(*v)
	}
}

func (c *Coder) String(v *string) {
	if n := c.length(len(*v)); c.reading {
		*v, c.Data = string(c.Data[:n]), c.Data[n:]
	} else {
		c.Data = append(c.Data, *v...)
	}
}

// ID codes 16 bytes.
func (c *Coder) ID(v *[16]byte) {
	switch {
	case !c.reading:
		c.Data = append(c.Data, v[:]...)
	case len(c.Data) < len(v):
		c.Fail()
	default:
		c.Data = c.Data[copy(v[:], c.Data):]
	}
}

// Slice codes a list.
func Slice[T any](c *Coder, v *[]T, code func(*T, *Coder)) {
	if n := c.length(len(*v)); c.reading {
		*v = make([]T, n)
	}
	for i := range *v {
		code(&(*v)[i], c)
	}
}

// Map codes a map, in no particular order.
func Map[K comparable, V any](c *Coder, m *map[K]V, code func(*K, *V)) {
	n := c.length(len(*m))
	var k, noKey K
	var v, noValue V
	if !c.reading {
		for k, v = range *m {
			code(&k, &v)
		}
		return
	}
	*m = make(map[K]V, n)
	for range n {
		k, v = noKey, noValue
		code(&k, &v)
		(*m)[k] = v
	}
}
