package plan

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/millrace-io/millrace/internal/manifest"
	"github.com/millrace-io/millrace/serde"
)

// keyShape describes a key type, whose parts are stored in order. The type's own name does not count.
func keyShape(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), keyShape(t.Elem()))
	case reflect.Struct:
		var fields []string
		for f := range t.Fields() {
			fields = append(fields, f.Name+" "+keyShape(f.Type))
		}
		return "{" + strings.Join(fields, "; ") + "}"
	default:
		return kindName(t)
	}
}

func kindName(t reflect.Type) string {
	if t.Kind() == reflect.Int || t.Kind() == reflect.Uint {
		return fmt.Sprint(t.Kind(), t.Bits())
	}
	return t.Kind().String()
}

// serdeName tells encodings apart without relying on the names of Go types, which programs are free to change.
func serdeName(s Stored) string {
	if registered, ok := s.Serde.(interface{ Schema() (*serde.Schema, error) }); ok {
		if schema, err := registered.Schema(); err == nil && schema != nil {
			return "registry " + strings.ToLower(string(cmp.Or(schema.Type, "avro")))
		}
	}
	if sample := encodeSample(s); sample != "" {
		return sample
	}
	if _, ok := s.Serde.(serde.Lossy); ok && reflect.TypeOf(s.Serde).PkgPath() == reflect.TypeFor[serde.Site]().PkgPath() {
		return "JSON"
	}
	return "custom"
}

// encodeSample shows how a serde writes a number or a string, or returns nothing.
func encodeSample(s Stored) (text string) {
	defer func() { _ = recover() }() // a user's serde need not take our sample
	sample := reflect.New(s.Type).Elem()
	switch {
	case sample.CanInt(), sample.CanUint(), sample.CanFloat():
		sample.Set(reflect.ValueOf(1).Convert(s.Type))
	case sample.Kind() == reflect.String:
		sample.SetString("1")
	default:
		return ""
	}
	codec := reflect.ValueOf(s.Serde).MethodByName("Codec").Call([]reflect.Value{reflect.ValueOf(serde.Site{Internal: true})})[0]
	encode := func() []reflect.Value {
		return codec.MethodByName("Append").Call([]reflect.Value{reflect.ValueOf([]byte{}), sample})
	}
	first, second := encode(), encode()
	if !first[1].IsNil() || string(first[0].Bytes()) != string(second[0].Bytes()) { // as when it encrypts
		return ""
	}
	if s.Type.Kind() == reflect.String && len(first[0].Bytes()) > 3 || len(first[0].Bytes()) > 8 { // more than the value, such as a key's id
		return ""
	}
	return fmt.Sprintf("one that writes 1 as %q", first[0].Bytes())
}

func shapeOf(s Stored) manifest.Type {
	w := shapeWalk{Type: manifest.Type{Serde: serdeName(s), Fields: map[string]string{}}, tag: "json", open: map[reflect.Type]bool{}}
	switch w.Serde {
	case "registry avro":
		w.tag = "avro"
	case "registry protobuf": // fields go by number, and the registry checks those
		w.Fields["$"] = "message"
		return w.Type
	}
	w.value("$", s.Type)
	return w.Type
}

// maxPaths bounds a shape: types that refer to each other in many ways have very many paths.
const maxPaths = 2000

type shapeWalk struct {
	manifest.Type
	tag  string
	open map[reflect.Type]bool
}

func (w shapeWalk) value(path string, t reflect.Type) {
	if w.open[t] {
		w.Fields[path] = "recursive"
		return
	}
	w.open[t] = true
	defer delete(w.open, t)
	switch pointer, kind := reflect.PointerTo(t), t.Kind(); {
	case len(w.Fields) >= maxPaths:
	case kind == reflect.Pointer:
		w.value(path, t.Elem())
	case pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		w.Fields[path] = "self-encoded"
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		w.Fields[path] = "bytes"
	case kind == reflect.Slice:
		w.Fields[path] = "list"
		w.value(path+"[]", t.Elem())
	case kind == reflect.Array:
		w.Fields[path] = fmt.Sprintf("array of %d", t.Len())
		w.value(path+"[]", t.Elem())
	case kind == reflect.Map:
		w.Fields[path] = "map by " + kindName(t.Key())
		w.value(path+"[]", t.Elem())
	case kind == reflect.Struct:
		w.Fields[path] = "struct"
		w.fields(path, t)
	default:
		w.Fields[path] = kindName(t)
	}
}

func (w shapeWalk) fields(path string, t reflect.Type) {
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get(w.tag), ",")
		switch at := path + "." + cmp.Or(name, f.Name); {
		case name == "-" || f.Name == "_":
		case f.Anonymous && name == "" && f.Type.Kind() == reflect.Struct:
			w.fields(path, f.Type)
		case strings.Contains(","+options+",", ",string,"):
			w.Fields[at] = "quoted " + kindName(f.Type)
		default:
			w.value(at, f.Type)
		}
	}
}
