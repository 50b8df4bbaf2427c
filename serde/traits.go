package serde

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/millrace-io/millrace/serde/internal/lossy"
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
		return lossy.EmbeddedTime(t, json.Marshal)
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
		return jsonFormat.Fields(t, func(field reflect.Type) error { return jsonLoses(field, seen) })
	case reflect.Interface:
		return fmt.Errorf("JSON does not keep the type behind %v; use a concrete type or json.RawMessage", t)
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("JSON has no form for %v; use another type", t)
	default:
		return nil
	}
}

var jsonFormat = lossy.Format{Name: "JSON", Field: func(f reflect.StructField) (string, bool) {
	if f.Tag.Get("json") == "-" {
		return "", false
	}
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	isStruct := f.Type.Kind() == reflect.Struct || f.Type.Kind() == reflect.Pointer && f.Type.Elem().Kind() == reflect.Struct
	return cmp.Or(name, f.Name), f.Anonymous && name == "" && isStruct
}}
