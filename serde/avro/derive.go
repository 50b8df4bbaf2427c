package avro

import (
	"cmp"
	"encoding"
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
	"github.com/millrace-io/millrace/serde/internal/lossy"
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

// derive makes the schema of T. With exact, each time.Time is RFC 3339 text, which unlike Avro's timestamps keeps both
// the nanoseconds and the zero time, and the offset from UTC too.
func derive[T any](fullName string, exact bool) (*declared, error) {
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
	a := adjuster{exact, map[*avroschema.Type]bool{}, map[*avroschema.Type]bool{}}
	a.adjust(root, goType, "")
	text := root.Whole()
	if _, err := avroschema.Parse(text); err != nil { // two json tags may be alike
		return nil, err
	}
	return &declared{schema: &serde.Schema{Type: serde.Avro, Text: text}, root: root, derived: true, unitless: a.unitless}, nil
}

// An adjuster changes what the library has inferred to what encoding/json would lead one to expect.
type adjuster struct {
	exact    bool
	seen     map[*avroschema.Type]bool
	unitless map[*avroschema.Type]bool
}

func (a adjuster) adjust(t *avroschema.Type, goType reflect.Type, tag string) {
	t, goType = t.NonNull(), indirect(goType)
	switch {
	case a.seen[t]:
	case goType == durationType && t.Logical == "time-millis" && !strings.Contains(tag, ",time-millis"):
		*t = avroschema.Type{Kind: avroschema.Long} // nanoseconds: time-millis is a time of day, and would round
	case goType == timeType && a.exact:
		*t = avroschema.Type{Kind: avroschema.String}
	case goType == timeType && t.Logical == "timestamp-millis" && !strings.Contains(tag, ",timestamp-millis"):
		// Nanoseconds would not reach to the zero time, and few other readers know them.
		*t, a.unitless[t] = avroschema.Type{Kind: avroschema.Long, Logical: "timestamp-micros"}, true
	case t.Elem != nil:
		a.adjust(t.Elem, goType.Elem(), tag)
	case t.Kind == avroschema.Record:
		a.record(t, goType)
	}
}

func (a adjuster) record(t *avroschema.Type, goType reflect.Type) {
	a.seen[t] = true
	fields := fieldsOf(goType)
	var kept []*avroschema.Field
	for _, f := range t.Fields {
		i := slices.IndexFunc(fields, func(g goField) bool { return g.libraryName == f.Name })
		if i < 0 {
			continue
		}
		f.Name, kept = fields[i].name, append(kept, f)
		if a.exact && indirect(fields[i].goType) == timeType && f.Default.Kind == jsontree.Number {
			f.Default = defaultAsText(f, fields[i].tag)
		}
		a.adjust(f.Type, fields[i].goType, fields[i].tag)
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

// defaultAsText returns the time that a field's default stands for on a user's topic.
func defaultAsText(f *avroschema.Field, tag string) jsontree.Value {
	t := *f.Type.NonNull()
	adjuster{unitless: map[*avroschema.Type]bool{}}.adjust(&t, timeType, tag)
	var at time.Time
	_ = lib.MustParse(t.Whole()).DecodeJSON([]byte(f.Default.Text), &at) // the library has accepted both
	return jsontree.Value{Kind: jsontree.String, Text: at.Format(time.RFC3339Nano)}
}

func indirect(t reflect.Type) reflect.Type {
	for depth := 0; t != nil && t.Kind() == reflect.Pointer && depth < 10; depth++ { // `type P *P` has no end
		t = t.Elem()
	}
	return t
}

// describe returns the name by which the library finds a field, or "" if it is left out, and whether it is a struct
// whose own fields take its place.
func describe(f reflect.StructField) (name string, inline bool) {
	tag := f.Tag.Get("avro")
	if tag == "-" || tag == "" && f.Tag.Get("json") == "-" {
		return "", false
	}
	name, options, _ := strings.Cut(tag, ",")
	inner := indirect(f.Type)
	inline = f.Anonymous && name == "" || slices.Contains(strings.Split(options, ","), "inline")
	return cmp.Or(name, f.Name), inline && inner.Kind() == reflect.Struct && inner != timeType
}

// leftOut names a field within a type that is not encoded.
func leftOut(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] {
		return nil
	} else if readsText(t) {
		return lossy.EmbeddedTime(t, func(v any) ([]byte, error) { return v.(encoding.TextMarshaler).MarshalText() })
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return leftOut(t.Elem(), seen)
	case reflect.Struct:
		return lossy.Format{Name: "Avro", Field: describe}.Fields(t, func(field reflect.Type) error { return leftOut(field, seen) })
	default:
		return nil
	}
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
			name, _, _ := strings.Cut(tag, ",")
			jsonName, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			switch libraryName, inline := describe(f); {
			case libraryName == "":
			case inline:
				if inner := indirect(f.Type); !slices.Contains(structs, inner) {
					structs = append(structs, inner)
				}
			case f.IsExported():
				if !avroName.MatchString(jsonName) {
					jsonName = ""
				}
				field := goField{cmp.Or(name, jsonName, f.Name), libraryName, f.Type, tag, name != ""}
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
