package avro

import (
	"cmp"
	"encoding"
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	lib "github.com/twmb/avro"

	"github.com/millrace-io/millrace/internal/schemas/avroschema"
	"github.com/millrace-io/millrace/internal/schemas/jsontree"
	"github.com/millrace-io/millrace/serde"
)

var (
	timeType     = reflect.TypeFor[time.Time]()
	durationType = reflect.TypeFor[time.Duration]()
	ratType      = reflect.TypeFor[big.Rat]()

	avroName       = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	notPartOfAName = regexp.MustCompile(`[^,\[\]]*\.|\W`) // in the name of a generic type: packages and punctuation
)

// holder lets the library, which derives schemas only for structs, derive one for any type.
type holder[T any] struct{ Value T }

func derive[T any](fullName string) (*declared, error) {
	goType := indirect(reflect.TypeFor[T]())
	isRecord := goType.Kind() == reflect.Struct && goType != timeType
	var inferred *lib.Schema
	var err error
	if isRecord {
		dot := strings.LastIndexByte(fullName, '.')
		name := cmp.Or(fullName[dot+1:], notPartOfAName.ReplaceAllString(goType.Name(), ""), "Record")
		inferred, err = lib.SchemaFor[T](lib.WithName(name), lib.WithNamespace(fullName[:max(dot, 0)]))
	} else {
		inferred, err = lib.SchemaFor[holder[T]](lib.WithName("_holder"))
	}
	if err != nil {
		return nil, err
	}
	parsed, err := avroschema.Parse(inferred.String())
	if err != nil {
		return nil, err
	}
	root := parsed.Root
	if !isRecord {
		root = root.Fields[0].Type.NonNull() // a nil pointer is Kafka's null, not Avro's
	}
	adjust(root, goType, "", map[*avroschema.Type]bool{})
	text := root.Whole()
	if _, err := avroschema.Parse(text); err != nil { // two json tags may be alike
		return nil, err
	}
	return &declared{schema: &serde.Schema{Type: serde.Avro, Text: text}, root: root, derived: true}, nil
}

// adjust changes what the library has inferred to what encoding/json would lead one to expect.
func adjust(t *avroschema.Type, goType reflect.Type, tag string, seen map[*avroschema.Type]bool) {
	t, goType = t.NonNull(), indirect(goType)
	switch {
	case seen[t]:
	case goType == durationType && t.Logical == "time-millis" && !strings.Contains(tag, ",time-millis"):
		*t = avroschema.Type{Kind: avroschema.Long} // nanoseconds: time-millis is a time of day, and would round
	case t.Elem != nil:
		adjust(t.Elem, goType.Elem(), tag, seen)
	case t.Kind == avroschema.Record:
		seen[t] = true
		fields := fieldsOf(goType)
		var kept []*avroschema.Field
		for _, f := range t.Fields {
			i := slices.IndexFunc(fields, func(g goField) bool { return g.libraryName == f.Name })
			if i < 0 {
				continue
			}
			f.Name, kept = fields[i].name, append(kept, f)
			adjust(f.Type, fields[i].goType, fields[i].tag, seen)
			if f.Type.Kind == avroschema.Array && fields[i].goType.Kind() == reflect.Slice {
				f.Default = jsontree.Value{Kind: jsontree.Array}
			} else if f.Type.Kind == avroschema.Map {
				f.Default = jsontree.Value{Kind: jsontree.Object}
			} else if f.Type.Kind == avroschema.Bytes && f.Type.Logical == "" && !f.HasDefault() {
				f.Default = jsontree.Value{Kind: jsontree.String}
			}
		}
		t.Fields = kept
	}
}

func indirect(t reflect.Type) reflect.Type {
	for depth := 0; t != nil && t.Kind() == reflect.Pointer && depth < 10; depth++ { // `type P *P` has no end
		t = t.Elem()
	}
	return t
}

func excluded(f reflect.StructField) bool {
	return f.Tag.Get("avro") == "-" || f.Tag.Get("avro") == "" && f.Tag.Get("json") == "-"
}

// leftOut names a field within a type that is not encoded.
func leftOut(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] || readsText(t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return leftOut(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if f.Name == "_" || f.Type.Size() == 0 {
				continue
			}
			if excluded(f) || !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct) {
				return fmt.Errorf(`the field %s of %v is left out of Avro; export it, without a "-" tag`, f.Name, t)
			}
			if err := leftOut(f.Type, seen); err != nil {
				return err
			}
		}
	default:
	}
	return nil
}

func readsText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// A goField is a field of a struct that is encoded.
type goField struct {
	name        string // in schemas
	libraryName string // by which the library finds it: it knows nothing of json tags
	goType      reflect.Type
	tag         string
	tagged      bool // the avro tag names it
}

// fieldsOf lists a struct's fields with those of the structs that it embeds. Of two with one name, the library takes
// the tagged one, and else the shallower.
func fieldsOf(goType reflect.Type) []goField {
	var fields []goField
	structs := []reflect.Type{goType}
	for next := 0; next < len(structs); next++ {
		for f := range structs[next].Fields() {
			tag := f.Tag.Get("avro")
			name, options, _ := strings.Cut(tag, ",")
			jsonName, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			inner := indirect(f.Type)
			switch {
			case excluded(f):
			case inner.Kind() == reflect.Struct && (f.Anonymous && name == "" || slices.Contains(strings.Split(options, ","), "inline")):
				if !slices.Contains(structs, inner) {
					structs = append(structs, inner)
				}
			case f.IsExported():
				if !avroName.MatchString(jsonName) {
					jsonName = ""
				}
				field := goField{cmp.Or(name, jsonName, f.Name), cmp.Or(name, f.Name), f.Type, tag, name != ""}
				if i := slices.IndexFunc(fields, func(g goField) bool { return g.libraryName == field.libraryName }); i < 0 {
					fields = append(fields, field)
				} else if field.tagged && !fields[i].tagged {
					fields[i] = field
				}
			}
		}
	}
	return fields
}
