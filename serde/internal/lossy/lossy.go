// Package lossy finds the fields of a struct that an encoding drops without an error.
package lossy

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"time"
)

// A Format is an encoding's view of structs.
type Format struct {
	Name string
	// Field returns the name that a field is written under, or "" if a tag leaves it out, and whether it is a struct
	// whose own fields take its place.
	Field func(reflect.StructField) (name string, inline bool)
}

// Fields returns an error for the first field of a struct that is left out, that another of its name hides, or whose
// type check refuses.
func (format Format) Fields(t reflect.Type, check func(reflect.Type) error) error {
	paths := map[string]string{}
	var visit func(path string, within ...reflect.Type) error
	visit = func(prefix string, within ...reflect.Type) (err error) {
		for f := range within[len(within)-1].Fields() {
			path, inner := prefix+f.Name, f.Type
			if inner.Kind() == reflect.Pointer {
				inner = inner.Elem()
			}
			switch name, inline := format.Field(f); {
			case f.Name == "_" || f.Type.Size() == 0:
			case !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct):
				return fmt.Errorf("%s leaves out the unexported field %s of %v; export it", format.Name, path, t)
			case name == "":
				return fmt.Errorf(`%s leaves out the field %s of %v; remove its "-" tag`, format.Name, path, t)
			case inline && !slices.Contains(within, inner):
				err = visit(path+".", append(slices.Clip(within), inner)...)
			case paths[name] != "":
				return fmt.Errorf("%s cannot keep both %s and %s of %v, which have one name; rename one with a tag, or do not embed its struct",
					format.Name, paths[name], path, t)
			default:
				paths[name], err = path, check(f.Type)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return visit("", t)
}

// EmbeddedTime returns an error if t has several fields and is written, by marshal, as the time.Time that it embeds.
// marshal takes a pointer.
func EmbeddedTime(t reflect.Type, marshal func(any) ([]byte, error)) error {
	if t.Kind() != reflect.Struct || t.NumField() < 2 {
		return nil
	}
	if f, ok := t.FieldByName("Time"); !ok || !f.Anonymous || f.Type != reflect.TypeFor[time.Time]() {
		return nil
	}
	defer func() { _ = recover() }() // a method of t's own need not take a zero value
	whole, _ := marshal(reflect.New(t).Interface())
	if part, _ := marshal(&time.Time{}); bytes.Equal(whole, part) {
		return fmt.Errorf("%v embeds a time.Time, and so is written as that alone; give the field a name", t)
	}
	return nil
}
