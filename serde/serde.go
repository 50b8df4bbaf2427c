// Package serde turns keys, values and state into bytes and back.
//
// A [Serde] is a declaration, safe to keep in a package variable. The runtime makes a [Codec] from it for each place
// where it is used, and calls that codec from one goroutine.
package serde

import (
	"context"
	"errors"
)

// A Serde describes how values of type T are encoded.
type Serde[T any] interface {
	// Codec returns a codec for one site. It is cheap and does no I/O.
	Codec(Site) Codec[T]
}

// A Codec encodes and decodes values for one goroutine.
//
// A codec that depends on a service waits for it, until the site's context ends. An error wraps [ErrSetup], or wraps
// the context's error, or else means that the value or the bytes are bad.
type Codec[T any] interface {
	// Append adds the encoding of v to dst. It returns dst and [ErrNull] if v stands for Kafka's null.
	Append(dst []byte, v T) ([]byte, error)
	// Decode reads a value. A nil data is Kafka's null, which is [ErrNull] unless T can hold it.
	// The result does not refer to data unless the site allows that.
	Decode(data []byte) (T, error)
}

// ErrNull stands for Kafka's null, which is not the same as an empty value.
var ErrNull = errors.New("the value is null")

// ErrSetup marks an error that is not the record's fault: a schema that the registry refuses or lacks, credentials that
// it refuses, or no registry at all. Every other record would fail too, so stop rather than skip the record.
var ErrSetup = errors.New("serde setup")

// A Site is where a codec is used. The zero Site suits every serde that needs no schema registry.
type Site struct {
	// Context bounds the codec's calls to services. Nil means no bound.
	Context context.Context
	// Topic holds the encoded values. For a store it is the changelog.
	Topic string
	// Key is true for record keys.
	Key bool
	// Internal is true for changelogs and repartition topics, which only the application itself reads.
	Internal bool
	// Borrow promises that the bytes given to Decode never change, and lets the result refer to them.
	Borrow bool
	// Headers are those of the record being decoded or encoded. Nil where there are none, as in a store.
	Headers Headers
	// Registry is nil when the program has no schema registry.
	Registry *Registry
}

// Headers gives a codec the current record's headers.
type Headers interface {
	// Header returns the last value under name, or nil.
	Header(name string) []byte
	// SetHeader replaces every value under name. It keeps value, so the caller must not change it.
	SetHeader(name string, value []byte)
}

// New makes a Serde from two functions, which must be safe for concurrent use.
// decode must not keep its argument, and is never called for a null.
func New[T any](encode func(dst []byte, v T) ([]byte, error), decode func(data []byte) (T, error)) Serde[T] {
	return funcs[T]{encode, decode}
}

type funcs[T any] struct {
	encode func([]byte, T) ([]byte, error)
	decode func([]byte) (T, error)
}

func (f funcs[T]) Codec(Site) Codec[T] { return f }

func (f funcs[T]) Append(dst []byte, v T) ([]byte, error) { return f.encode(dst, v) }

func (f funcs[T]) Decode(data []byte) (v T, err error) {
	if data == nil {
		return v, ErrNull
	}
	return f.decode(data)
}
