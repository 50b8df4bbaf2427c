package bytemap

import (
	"iter"
	"unsafe"
)

// A Layout is what a [Table] knows of its items' type.
type Layout struct {
	stride   uintptr
	newChunk func() unsafe.Pointer
	assign   func(to, from unsafe.Pointer) // a nil from is the zero value
}

// LayoutOf returns the layout of items of type T.
func LayoutOf[T any]() Layout {
	type cell struct {
		_ slot // its size is a multiple of any alignment
		_ T
	}
	return Layout{
		stride:   unsafe.Sizeof(cell{}),
		newChunk: func() unsafe.Pointer { return unsafe.Pointer(new([chunkSize]cell)) },
		assign: func(to, from unsafe.Pointer) {
			var item T
			if from != nil {
				item = *(*T)(from)
			}
			*(*T)(to) = item
		},
	}
}

// A Map is a [Table] with typed items. The zero Map is empty.
type Map[T any] struct{ Table }

// Find is [Table.Find].
func (m *Map[T]) Find(key []byte) (*T, ID) {
	item, id := m.Table.Find(key)
	return (*T)(item), id
}

// Upsert is [Table.Upsert].
func (m *Map[T]) Upsert(key []byte) (*T, ID, bool) {
	if m.layout.stride == 0 {
		m.layout = LayoutOf[T]()
	}
	item, id, found := m.Table.Upsert(key)
	return (*T)(item), id, found
}

// At is [Table.At].
func (m *Map[T]) At(id ID) *T { return (*T)(m.Table.At(id)) }

// All is [Table.All].
func (m *Map[T]) All() iter.Seq2[ID, *T] {
	return func(yield func(ID, *T) bool) {
		m.Table.All()(func(id ID, item unsafe.Pointer) bool { return yield(id, (*T)(item)) })
	}
}
