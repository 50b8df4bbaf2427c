package serde

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
)

// A Lossy serde can tell that values would not come back as they were. A topology refuses to keep state in it then.
type Lossy interface {
	// Loses returns what would be lost, or nil.
	Loses() error
}

// A Varying serde may write equal values as different bytes, such as under two schema ids. Keys in it are not in the
// partition that their value would give, so a topology moves them before it joins or aggregates.
type Varying interface{ Varies() }

// Loses implements [Lossy].
func (jsonSerde[T]) Loses() error { return jsonLoses(reflect.TypeFor[T](), map[reflect.Type]bool{}) }

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func jsonLoses(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] || implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t) {
		return nil
	}
	seen[t] = true
	if implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t) {
		return fmt.Errorf("%v writes itself but has no method to read that back; add UnmarshalJSON or UnmarshalText", t)
	}
	switch t.Kind() {
	case reflect.Map:
		if key := t.Key().Kind(); key != reflect.String && (key < reflect.Int || key > reflect.Uintptr) && !implements[encoding.TextUnmarshaler](t.Key()) {
			return fmt.Errorf("JSON has no form for the keys of %v; use strings or integers", t)
		}
		return jsonLoses(t.Elem(), seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return jsonLoses(t.Elem(), seen)
	case reflect.Struct:
		return jsonLosesFields(t, seen)
	case reflect.Interface:
		return fmt.Errorf("JSON does not keep the type behind %v; use a concrete type or json.RawMessage", t)
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("JSON has no form for %v; use another type", t)
	default:
		return nil
	}
}

func jsonLosesFields(t reflect.Type, seen map[reflect.Type]bool) error {
	for f := range t.Fields() {
		switch {
		case f.Name == "_" || f.Type.Size() == 0:
		case !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct):
			return fmt.Errorf("JSON leaves out the unexported field %s of %v; export it", f.Name, t)
		case f.Tag.Get("json") == "-":
			return fmt.Errorf("JSON leaves out the field %s of %v; remove its `json:\"-\"` tag", f.Name, t)
		default:
			if err := jsonLoses(f.Type, seen); err != nil {
				return err
			}
		}
	}
	return nil
}
