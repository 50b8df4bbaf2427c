// Package typeinfo answers questions about users' types: whether their values hold references, and how to copy them.
package typeinfo

import (
	"reflect"
	"strings"
	"sync"
	"time"
	"unsafe"

	"google.golang.org/protobuf/proto"
)

// maxDepth turns a value that refers to itself into a panic that can be recovered; a stack overflow cannot.
const maxDepth = 10_000

// A Copy makes a value independent of the one it was assigned from. It is nil for types where assignment does that.
// It is for one goroutine.
type Copy[T any] func(T) T

// Of returns a copy of v.
func (c Copy[T]) Of(v T) T {
	if c == nil {
		return v
	}
	return c(v)
}

// Unshare copies whatever can be changed in place: slices, maps and pointers' targets.
func Unshare[T any]() Copy[T] { return newCopy[T](false) }

// Detach is Unshare for values that are kept: it also copies strings, which may lie in a large fetch buffer.
func Detach[T any]() Copy[T] { return newCopy[T](true) }

// HoldsReferences reports whether a T can point to other memory, strings included.
func HoldsReferences[T any]() bool { return planFor(reflect.TypeFor[T](), true) != nil }

// Strings returns where the strings lie in a value, and whether they are all that it points to.
func Strings(t reflect.Type) (offsets []uintptr, only bool) {
	switch {
	case t.Kind() == reflect.String:
		return []uintptr{0}, true
	case t == reflect.TypeFor[time.Time]():
		return nil, true
	case t.Kind() != reflect.Struct:
		return nil, planFor(t, true) == nil
	}
	for field := range t.Fields() {
		within, only := Strings(field.Type)
		if !only {
			return nil, false
		}
		for _, offset := range within {
			offsets = append(offsets, field.Offset+offset)
		}
	}
	return offsets, true
}

// IsNil returns the test for a nil pointer, slice or map. No value of another kind passes it.
func IsNil[T any]() func(T) bool {
	switch reflect.TypeFor[T]().Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return func(v T) bool { return *(*unsafe.Pointer)(unsafe.Pointer(&v)) == nil } // each starts with its address
	default:
		return func(T) bool { return false }
	}
}

func newCopy[T any](detach bool) Copy[T] {
	fix := planFor(reflect.TypeFor[T](), detach)
	if fix == nil {
		return nil
	}
	var scratch, zero T // taking the argument's address would move it to the heap
	return func(v T) T {
		scratch = v
		fix(unsafe.Pointer(&scratch), 0)
		v, scratch = scratch, zero
		return v
	}
}

// A plan replaces the references in the value at p with references to copies.
type plan func(p unsafe.Pointer, depth int)

type planKey struct {
	t      reflect.Type
	detach bool
}

var plans sync.Map

func planFor(t reflect.Type, detach bool) plan {
	if known, ok := plans.Load(planKey{t, detach}); ok {
		return known.(plan)
	}
	p := compile(t, detach)
	plans.Store(planKey{t, detach}, p)
	return p
}

func compile(t reflect.Type, detach bool) plan {
	if t.Kind() == reflect.Pointer && t.Implements(reflect.TypeFor[proto.Message]()) { // it points to its type's description
		return func(p unsafe.Pointer, _ int) {
			if v := reflect.NewAt(t, p).Elem(); !v.IsNil() {
				v.Set(reflect.ValueOf(proto.Clone(v.Interface().(proto.Message))))
			}
		}
	}
	switch t.Kind() {
	case reflect.String:
		if detach {
			return func(p unsafe.Pointer, _ int) { *(*string)(p) = strings.Clone(*(*string)(p)) }
		}
	case reflect.Struct:
		if offsets, only := Strings(t); detach && only && len(offsets) > 1 {
			return cloneTogether(offsets)
		}
		if t != reflect.TypeFor[time.Time]() { // its location never changes, and is compared by address
			return compileStruct(t, detach)
		}
	case reflect.Array:
		if fix := planFor(t.Elem(), detach); fix != nil {
			return func(p unsafe.Pointer, depth int) { fix.each(p, t.Len(), t.Elem().Size(), depth) }
		}
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		return func(p unsafe.Pointer, depth int) {
			if depth > maxDepth {
				panic("a value of type " + t.String() + " refers to itself, so it cannot be copied or stored")
			}
			if v := reflect.NewAt(t, p).Elem(); !v.IsNil() {
				v.Set(copyReferred(v, detach, depth+1))
			}
		}
	default:
	}
	return nil
}

// cloneTogether puts a value's strings in one allocation, which is less work for the collector too.
func cloneTogether(offsets []uintptr) plan {
	return func(p unsafe.Pointer, _ int) {
		size := 0
		for _, at := range offsets {
			size += len(*(*string)(unsafe.Add(p, at)))
		}
		var all strings.Builder
		all.Grow(size)
		for _, at := range offsets {
			s, start := (*string)(unsafe.Add(p, at)), all.Len()
			all.WriteString(*s)
			*s = all.String()[start:]
		}
	}
}

func compileStruct(t reflect.Type, detach bool) plan {
	var offsets []uintptr
	var fixes []plan
	for field := range t.Fields() {
		if fix := planFor(field.Type, detach); fix != nil {
			offsets, fixes = append(offsets, field.Offset), append(fixes, fix)
		}
	}
	if fixes == nil {
		return nil
	}
	return func(p unsafe.Pointer, depth int) {
		for i, fix := range fixes {
			fix(unsafe.Add(p, offsets[i]), depth)
		}
	}
}

func (fix plan) each(p unsafe.Pointer, n int, size uintptr, depth int) {
	for i := 0; fix != nil && i < n; i++ {
		fix(unsafe.Add(p, uintptr(i)*size), depth)
	}
}

// copyReferred looks up its elements' plans as it runs, which lets types be recursive.
func copyReferred(v reflect.Value, detach bool, depth int) reflect.Value {
	t := v.Type()
	switch t.Kind() {
	case reflect.Slice:
		out := reflect.MakeSlice(t, v.Len(), v.Len())
		reflect.Copy(out, v)
		planFor(t.Elem(), detach).each(out.UnsafePointer(), v.Len(), t.Elem().Size(), depth)
		return out
	case reflect.Map:
		out, key, elem := reflect.MakeMapWithSize(t, v.Len()), reflect.New(t.Key()), reflect.New(t.Elem())
		fixKey, fixElem := planFor(t.Key(), detach), planFor(t.Elem(), detach)
		for it := v.MapRange(); it.Next(); {
			key.Elem().SetIterKey(it)
			elem.Elem().SetIterValue(it)
			fixKey.each(key.UnsafePointer(), 1, 0, depth)
			fixElem.each(elem.UnsafePointer(), 1, 0, depth)
			out.SetMapIndex(key.Elem(), elem.Elem())
		}
		return out
	default:
		target := reflect.New(v.Elem().Type())
		target.Elem().Set(v.Elem())
		planFor(v.Elem().Type(), detach).each(target.UnsafePointer(), 1, 0, depth)
		if t.Kind() == reflect.Interface {
			return target.Elem()
		}
		return target
	}
}
