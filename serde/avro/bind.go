package avro

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	lib "github.com/twmb/avro"

	"github.com/millrace-io/millrace/internal/schemas/avroschema"
	"github.com/millrace-io/millrace/internal/schemas/jsontree"
)

// A binder makes the schema that the library is given, from a serde's own schema, its Go type and a writer's schema.
// Avro's encoding holds no names, so fields can take those by which the library finds them in the struct, with the
// writer's as aliases. To encode, the writer is the schema itself.
type binder struct {
	writing  bool
	derived  bool
	unitless map[*avroschema.Type]bool

	holdsBytes bool
	skips      bool
	skipping   bool
	bound      map[binding]*avroschema.Type
	names      map[string]bool
	fieldNames map[*avroschema.Field]string // what each bound field is called in the serde's own schema
}

type binding struct {
	own, writer *avroschema.Type
	goType      reflect.Type // nil below an interface
}

func (b *binder) root(own *avroschema.Type, goType reflect.Type, writer *avroschema.Type) (*avroschema.Type, error) {
	b.bound, b.names, b.fieldNames = map[binding]*avroschema.Type{}, map[string]bool{}, map[*avroschema.Field]string{}
	t, err := b.bind(own, goType, writer)
	for f := range b.fieldNames {
		f.Default = b.renamed(f.Default, f.Type)
	}
	return t, err
}

func (b *binder) bind(own *avroschema.Type, goType reflect.Type, writer *avroschema.Type) (*avroschema.Type, error) {
	if goType = indirect(goType); goType != nil && (goType.Kind() == reflect.Interface || goType == reflect.TypeFor[lib.ArrayRecord]()) {
		goType = nil
	}
	if own.Kind == avroschema.Union {
		return b.union(own, goType, writer)
	}
	if writer.Kind == avroschema.Union {
		writer = b.counterpart(own, writer, true)
	}
	if !holds(goType, own) {
		return nil, fmt.Errorf("%s cannot hold %s", goType, own)
	}
	b.holdsBytes = b.holdsBytes || goType == nil && own.Kind != avroschema.Null ||
		goType != nil && goType.Kind() == reflect.Slice && goType.Elem().Kind() == reflect.Uint8
	own, err := b.leaf(own, goType, writer)
	if err != nil {
		return nil, err
	}
	key := binding{own, writer, goType}
	if t := b.bound[key]; t != nil {
		return t, nil
	}
	t := &avroschema.Type{
		Kind: own.Kind, Symbols: own.Symbols, Fallback: own.Fallback, Size: own.Size,
		Logical: own.Logical, Precision: own.Precision, Scale: own.Scale,
	}
	if goType == timeType && t.Kind == avroschema.String {
		t.Logical = timeAsText
	}
	b.bound[key] = t
	if own.Kind != writer.Kind {
		writer = own // the library refuses the pair, or promotes
	}
	if own.Named() {
		for t.Name = own.Name; b.names[t.Name]; {
			t.Name += "_"
		}
		if b.names[t.Name] = true; t.Name != writer.Name && (b.derived || avroschema.SameName(own, writer)) {
			t.Aliases = []string{writer.Name}
		}
	}
	switch {
	case own.Kind == avroschema.Record:
		err = b.record(t, own, goType, writer)
	case own.Elem != nil:
		t.Elem, err = b.bind(own.Elem, elemOf(goType), writer.Elem)
	}
	return t, err
}

func elemOf(container reflect.Type) reflect.Type {
	if container == nil {
		return nil
	}
	return container.Elem()
}

// leaf returns the writer's type where the Go type holds that as well as its own, and Avro's rules would refuse it or
// misread it: they disregard logical types, and would take microseconds for milliseconds.
func (b *binder) leaf(own *avroschema.Type, goType reflect.Type, writer *avroschema.Type) (*avroschema.Type, error) {
	differs := own.Logical != writer.Logical || own.Scale != writer.Scale
	switch {
	case own.Logical != "" && writer.Logical != "" && own.Logical != "uuid":
		converts := goType == nil || goType == timeType || goType == durationType || goType == ratType
		if converts && family(own) == family(writer) || !differs && own.Kind == writer.Kind {
			return writer, nil
		} else if differs {
			return nil, fmt.Errorf("it is %s for the writer and %s for the reader; a time.Time, time.Duration or *big.Rat converts between units", writer, own)
		}
	case !b.derived:
	case b.unitless[own] && (writer.Kind == avroschema.Long || writer.Kind == avroschema.Int):
		return nil, fmt.Errorf("the writer's %s has no unit of time; tag the field timestamp-millis, timestamp-micros, timestamp-nanos or date", writer)
	case own.Kind == avroschema.String && (writer.Kind == avroschema.Enum || writer.Logical == "uuid") && holds(goType, writer),
		own.Kind == avroschema.Bytes && own.Logical == "" && writer.Kind == avroschema.Fixed && writer.Logical == "",
		goType == timeType && writer.Kind == avroschema.String && writer.Logical == "",
		goType == durationType && family(writer) == "time":
		return writer, nil
	}
	return own, nil
}

// family groups the logical types that stand for one Go type.
func family(t *avroschema.Type) string {
	switch {
	case t.Logical == "date", strings.Contains(t.Logical, "timestamp"):
		return "timestamp"
	case strings.HasPrefix(t.Logical, "time-"):
		return "time"
	}
	return t.Logical
}

func (b *binder) union(own *avroschema.Type, goType reflect.Type, writer *avroschema.Type) (*avroschema.Type, error) {
	t := &avroschema.Type{Kind: avroschema.Union}
	for _, branch := range own.Branches {
		only := branch == own.NonNull()
		branchType := goType
		if !only && !holds(goType, branch) {
			branchType = nil
		}
		bound, err := b.bind(branch, branchType, b.counterpart(branch, writer, only))
		if err != nil {
			return nil, err
		}
		t.Branches = append(t.Branches, bound)
	}
	return t, nil
}

// counterpart returns what own reads of a writer's type, which may be a union. With only, own has no rival for it.
func (b *binder) counterpart(own, writer *avroschema.Type, only bool) *avroschema.Type {
	if only && writer.NonNull().Kind != avroschema.Union {
		return writer.NonNull()
	}
	branches := writer.Branches
	if writer.Kind != avroschema.Union {
		branches = []*avroschema.Type{writer}
	}
	if i := slices.IndexFunc(branches, func(w *avroschema.Type) bool { return w.Tag() == own.Tag() }); i >= 0 {
		return branches[i]
	}
	if i := slices.IndexFunc(branches, func(w *avroschema.Type) bool { return w.Named() && w.Kind == own.Kind && avroschema.SameName(own, w) }); i >= 0 {
		return branches[i]
	}
	return own
}

func (b *binder) record(t, own *avroschema.Type, goType reflect.Type, writer *avroschema.Type) error {
	isStruct := goType != nil && goType.Kind() == reflect.Struct
	var unused []goField
	if isStruct {
		unused = fieldsOf(goType)
	}
	written, readers := map[string]*avroschema.Field{}, map[*avroschema.Field]*avroschema.Field{}
	for _, f := range writer.Fields {
		written[f.Name] = f
	}
	for _, f := range own.Fields {
		target := goField{libraryName: f.Name}
		if isStruct {
			i := findField(unused, f, own)
			if i < 0 && b.writing {
				return fmt.Errorf("%s has no field for %s.%s", goType, own.ShortName(), f.Name)
			} else if i < 0 {
				continue
			}
			target = unused[i]
			unused = slices.Delete(unused, i, i+1)
		} else {
			target.goType = elemOf(goType)
		}
		bound := &avroschema.Field{Name: target.libraryName}
		source := b.source(f, own, writer, written)
		if source == nil && isStruct && leavesZero(f, target.goType) {
			continue
		}
		if source == nil || own == writer && !b.skipping {
			bound.Default = f.Default
		}
		if source == nil {
			source = f
		} else if source.Name != bound.Name {
			bound.Aliases = []string{source.Name}
		}
		var err error
		if bound.Type, err = b.bind(f.Type, target.goType, source.Type); err != nil {
			return fmt.Errorf("%s: %w", f.Name, err)
		}
		b.fieldNames[bound], readers[source] = f.Name, bound
		t.Fields = append(t.Fields, bound)
	}
	if len(unused) > 0 {
		return fmt.Errorf("%s has no field for %s of %s, whose value would be lost; tag it `avro:\"-\"` if that is meant", own, unused[0].name, goType)
	}
	if isStruct && len(readers) == len(t.Fields) {
		return b.follow(t, writer, readers)
	}
	return nil
}

// leavesZero reports whether a field's default is what a new struct holds anyway.
func leavesZero(f *avroschema.Field, goType reflect.Type) bool {
	empty := f.Type.Elem != nil && len(f.Default.Items) == 0 && (goType.Kind() == reflect.Slice || goType.Kind() == reflect.Map)
	return f.HasDefault() && (empty || f.Default.Kind == jsontree.Null)
}

// follow puts a record's fields in the writer's order, with one that the struct lacks for each that is not read. Then
// most old and foreign records need no resolving, which doubles the time to decode them.
func (b *binder) follow(t, writer *avroschema.Type, readers map[*avroschema.Field]*avroschema.Field) error {
	var ordered []*avroschema.Field
	for i, w := range writer.Fields {
		f := readers[w]
		if f == nil {
			holdsBytes := b.holdsBytes
			b.skipping = true // the library need not judge the writer's defaults
			skipped, err := b.bind(w.Type, nil, w.Type)
			if err != nil {
				return err
			}
			b.holdsBytes, b.skipping, b.skips = holdsBytes, false, true
			f = &avroschema.Field{Name: fmt.Sprint("_skipped", i), Type: skipped, Aliases: []string{w.Name}}
		}
		ordered = append(ordered, f)
	}
	for _, f := range t.Fields {
		if !slices.Contains(ordered, f) { // it is filled from its default
			ordered = append(ordered, f)
		}
	}
	t.Fields = ordered
	return nil
}

func alike(a, b string) bool {
	return strings.EqualFold(strings.ReplaceAll(a, "_", ""), strings.ReplaceAll(b, "_", ""))
}

func hasField(record *avroschema.Type, name string) bool {
	return slices.ContainsFunc(record.Fields, func(f *avroschema.Field) bool { return f.Name == name || slices.Contains(f.Aliases, name) })
}

func findField(fields []goField, f *avroschema.Field, record *avroschema.Type) int {
	if i := slices.IndexFunc(fields, func(g goField) bool { return g.name == f.Name }); i >= 0 {
		return i
	}
	return slices.IndexFunc(fields, func(g goField) bool {
		return (alike(g.name, f.Name) || slices.Contains(f.Aliases, g.name)) && (!hasField(record, g.name) || slices.Contains(f.Aliases, g.name))
	})
}

// source returns the writer's field that f reads, or nil.
func (b *binder) source(f *avroschema.Field, own, writer *avroschema.Type, written map[string]*avroschema.Field) *avroschema.Field {
	if sources := f.Sources(written); len(sources) > 0 {
		return sources[0]
	}
	for _, w := range writer.Fields {
		if b.derived && alike(w.Name, f.Name) && !hasField(own, w.Name) {
			return w
		}
	}
	return nil
}

// renamed returns a default with the fields of its records named as they are bound.
func (b *binder) renamed(v jsontree.Value, t *avroschema.Type) jsontree.Value {
	if t = t.NonNull(); t.Kind != avroschema.Record && t.Elem == nil {
		return v
	}
	items := v.Items
	v.Items = nil
	for _, item := range items {
		if t.Elem != nil {
			v.Items = append(v.Items, b.renamed(item, t.Elem))
		} else if i := slices.IndexFunc(t.Fields, func(f *avroschema.Field) bool { return b.fieldNames[f] == item.Key }); i >= 0 {
			item.Key = t.Fields[i].Name
			v.Items = append(v.Items, b.renamed(item, t.Fields[i].Type))
		}
	}
	return v
}

// holds reports whether values of a Go type can stand for those of t. The library finds that out only record by
// record, when the fault would be taken for the record's.
func holds(goType reflect.Type, t *avroschema.Type) bool {
	if goType == nil {
		return true
	}
	kind := goType.Kind()
	integer := reflect.Int <= kind && kind <= reflect.Uint64
	float := kind == reflect.Float32 || kind == reflect.Float64
	list := kind == reflect.Slice || kind == reflect.Array
	text := kind == reflect.String || list && goType.Elem().Kind() == reflect.Uint8
	switch t.Kind {
	case avroschema.Boolean:
		return kind == reflect.Bool
	case avroschema.Int, avroschema.Long:
		return integer || float || t.Logical != "" && (goType == timeType || kind == reflect.String)
	case avroschema.Float, avroschema.Double:
		return float || integer
	case avroschema.String, avroschema.Enum:
		return text || integer && t.Kind == avroschema.Enum || readsText(goType)
	case avroschema.Bytes, avroschema.Fixed:
		return text || t.Logical == "decimal" && (goType == ratType || float) || t.Logical == "duration" && goType == reflect.TypeFor[lib.Duration]()
	case avroschema.Array:
		return list
	case avroschema.Map:
		return kind == reflect.Map
	case avroschema.Record:
		return kind == reflect.Map || kind == reflect.Struct
	default:
		return true
	}
}
