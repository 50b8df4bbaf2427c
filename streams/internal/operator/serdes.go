package operator

import (
	"errors"
	"unsafe"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// compound is a serde made of others.
type compound[T any] func(serde.Site) codec[T]

func (c compound[T]) Codec(site serde.Site) serde.Codec[T] { return c(site) }

type codec[T any] struct {
	encode func([]byte, T) ([]byte, error)
	decode func([]byte) (T, error)
}

func (c codec[T]) Append(dst []byte, v T) ([]byte, error) { return c.encode(dst, v) }
func (c codec[T]) Decode(data []byte) (T, error)          { return c.decode(data) }

// Changes encodes a table's changes: a delete is a null.
func Changes[V any](values serde.Serde[V]) serde.Serde[flow.Change[V]] {
	return compound[flow.Change[V]](func(site serde.Site) codec[flow.Change[V]] {
		inner := values.Codec(site)
		return codec[flow.Change[V]]{
			func(dst []byte, change flow.Change[V]) ([]byte, error) {
				if change.Deleted {
					return dst, serde.ErrNull
				}
				return inner.Append(dst, change.Value)
			},
			func(data []byte) (change flow.Change[V], err error) {
				if data != nil {
					change.Value, err = inner.Decode(data)
				}
				if data == nil || err != nil && errors.Is(err, serde.ErrNull) {
					return flow.Change[V]{Deleted: true}, nil
				}
				return change, err
			},
		}
	})
}

// Deferred is whichever serde *s is once tasks start, since a topology may name it after the step.
func Deferred[T any](s *serde.Serde[T]) serde.Serde[T] { return deferred[T]{s} }

type deferred[T any] struct{ s *serde.Serde[T] }

func (d deferred[T]) Codec(site serde.Site) serde.Codec[T] { return (*d.s).Codec(site) }

// Resolve returns the serde that a deferred one stands for.
func Resolve[T any](s serde.Serde[T]) serde.Serde[T] {
	if d, ok := s.(deferred[T]); ok {
		return Resolve(*d.s)
	}
	return s
}

// nothing encodes the value of a row whose time says it all.
var nothing = codec[struct{}]{
	func(dst []byte, _ struct{}) ([]byte, error) { return dst, nil },
	func([]byte) (struct{}, error) { return struct{}{}, nil },
}

func number(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// passive is a Step that holds nothing back. Steps embed it for the methods they do not need.
type passive struct{}

func (passive) Advance(*flow.Context) error { return nil }
func (passive) Flush(*flow.Context) error   { return nil }
func (passive) Passes(t int64) int64        { return t }

// borrowed returns bytes as a key for a store, which copies it.
func borrowed(key []byte) string { return unsafe.String(unsafe.SliceData(key), len(key)) }
