package avroschema

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-io/millrace/internal/schemas"
	"github.com/millrace-io/millrace/internal/schemas/jsontree"
)

var errTooComplex = errors.New("the value is too complex to match with the schema")

// AppendBinary adds the binary encoding of a JSON value to dst. A missing field takes its default, or null if it may
// be null, and one that the schema lacks is an error. A bare value goes to the first branch of a union that can hold it.
func (t *Type) AppendBinary(dst, json []byte, form Form) ([]byte, error) {
	v, err := jsontree.Parse(json)
	if err != nil {
		return dst, err
	}
	e := encoder{form: form, budget: maxSteps + 16*len(json)}
	out, err := e.value(dst, t, v, 0)
	if err != nil {
		return dst, err
	}
	return out, nil
}

type encoder struct {
	form   Form
	budget int // trying the branches of nested unions could take exponential time
}

// A mismatch is an error that costs little to make, since most are those of union branches that are passed over.
type mismatch struct {
	want *Type
	kind jsontree.Kind
	text string
}

func (m mismatch) Error() string {
	if m.kind == jsontree.String {
		return fmt.Sprintf("%s cannot hold %.40q", m.want, m.text)
	} else if m.text != "" {
		return fmt.Sprintf("%s cannot hold %.40s", m.want, m.text)
	}
	return fmt.Sprintf("%s cannot hold %s", m.want, m.kind)
}

func (e *encoder) value(dst []byte, t *Type, v jsontree.Value, depth int) ([]byte, error) {
	if e.budget--; e.budget < 0 {
		return nil, errTooComplex
	}
	if depth > jsontree.MaxDepth {
		return nil, jsontree.ErrTooDeep
	}
	switch {
	case t.Kind == Union:
		return e.union(dst, t, v, depth)
	case t.Kind == Null && v.Kind == jsontree.Null:
		return dst, nil
	case t.Kind == Boolean && v.Kind == jsontree.Bool:
		if v.Text == "true" {
			return append(dst, 1), nil
		}
		return append(dst, 0), nil
	case t.Kind == Int || t.Kind == Long:
		return e.integer(dst, t, v)
	case t.Kind == Float || t.Kind == Double:
		return appendFloat(dst, t, v)
	case t.Kind == String && v.Kind == jsontree.String:
		return appendCounted(dst, v.Text), nil
	case t.Kind == Bytes || t.Kind == Fixed:
		return e.bytes(dst, t, v)
	case t.Kind == Enum && v.Kind == jsontree.String:
		if i := slices.Index(t.Symbols, v.Text); i >= 0 {
			return binary.AppendVarint(dst, int64(i)), nil
		}
	case t.Kind == Array && v.Kind == jsontree.Array, t.Kind == Map && v.Kind == jsontree.Object:
		return e.block(dst, t, v, depth+1)
	case t.Kind == Record && v.Kind == jsontree.Object:
		return e.record(dst, t, v, depth+1)
	}
	return nil, mismatch{t, v.Kind, v.Text}
}

func appendCounted[B string | []byte](dst []byte, b B) []byte {
	return append(binary.AppendVarint(dst, int64(len(b))), b...)
}

func (e *encoder) integer(dst []byte, t *Type, v jsontree.Value) ([]byte, error) {
	if v.Kind == jsontree.String && t.Logical != "" && e.form == Plain {
		n, err := clocks[t.Logical].parse(v.Text)
		return binary.AppendVarint(dst, n), err
	}
	n, err := strconv.ParseInt(v.Text, 10, 64)
	if err != nil || v.Kind != jsontree.Number || t.Kind == Int && n != int64(int32(n)) {
		return nil, mismatch{t, v.Kind, v.Text}
	}
	return binary.AppendVarint(dst, n), nil
}

func appendFloat(dst []byte, t *Type, v jsontree.Value) ([]byte, error) {
	if v.Kind == jsontree.Number || v.Text == "NaN" || strings.TrimPrefix(v.Text, "-") == "Infinity" {
		if t.Kind == Float {
			if f, err := strconv.ParseFloat(v.Text, 32); err == nil {
				return binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(f))), nil
			}
		} else if f, err := strconv.ParseFloat(v.Text, 64); err == nil {
			return binary.LittleEndian.AppendUint64(dst, math.Float64bits(f)), nil
		}
	}
	return nil, mismatch{t, v.Kind, v.Text}
}

func (e *encoder) bytes(dst []byte, t *Type, v jsontree.Value) (_ []byte, err error) {
	var b []byte
	switch {
	case e.form == Plain && t.Logical == "decimal" && (v.Kind == jsontree.Number || v.Kind == jsontree.String):
		b, err = parseDecimal(v.Text, t)
	case v.Kind != jsontree.String:
		err = mismatch{t, v.Kind, v.Text}
	case e.form != Plain:
		for _, r := range v.Text {
			if r > 0xff {
				return nil, fmt.Errorf("%q is not a byte: Avro's JSON writes each byte as a code point up to U+00FF", r)
			}
			b = append(b, byte(r))
		}
	case t.Logical == "uuid":
		var id [16]byte
		id, err = schemas.ParseUUID(v.Text)
		b = id[:]
	default:
		if b, err = base64.StdEncoding.DecodeString(v.Text); err != nil {
			err = fmt.Errorf("%.40q is not base64", v.Text)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case t.Kind == Bytes:
		return appendCounted(dst, b), nil
	case len(b) != t.Size:
		return nil, fmt.Errorf("%s takes %d bytes, not %d", t, t.Size, len(b))
	}
	return append(dst, b...), nil
}

func (e *encoder) block(dst []byte, t *Type, v jsontree.Value, depth int) (_ []byte, err error) {
	if len(v.Items) > 0 {
		dst = binary.AppendVarint(dst, int64(len(v.Items)))
	}
	for _, item := range v.Items {
		if t.Kind == Map {
			dst = appendCounted(dst, item.Key)
		}
		if dst, err = e.value(dst, t.Elem, item, depth); err != nil {
			return nil, err
		}
	}
	return append(dst, 0), nil
}

func (e *encoder) union(dst []byte, t *Type, v jsontree.Value, depth int) ([]byte, error) {
	if e.form == Tagged && v.Kind != jsontree.Null {
		if v.Kind == jsontree.Object && len(v.Items) == 1 {
			if i := slices.IndexFunc(t.Branches, func(b *Type) bool { return b.Tag() == v.Items[0].Key }); i >= 0 {
				return e.value(binary.AppendVarint(dst, int64(i)), t.Branches[i], v.Items[0], depth+1)
			}
		}
		return nil, fmt.Errorf(`a value of the union %s must be wrapped in the name of its branch, as in {"string": "text"}`, t)
	}
	var err error = mismatch{t, v.Kind, v.Text}
	for i, branch := range t.Branches {
		if (branch.Kind == Null) != (v.Kind == jsontree.Null) || branch.Kind == Float && needsDouble(t, v) {
			continue
		}
		out, branchErr := e.value(binary.AppendVarint(dst, int64(i)), branch, v, depth)
		if branchErr == nil || e.budget < 0 {
			return out, branchErr
		}
		if branch == t.NonNull() {
			err = branchErr
		}
	}
	return nil, err
}

// needsDouble reports whether a union's float would round a number that its double can take instead.
func needsDouble(union *Type, v jsontree.Value) bool {
	f, _ := strconv.ParseFloat(v.Text, 64)
	return float64(float32(f)) != f && slices.ContainsFunc(union.Branches, func(b *Type) bool { return b.Kind == Double })
}

func (e *encoder) record(dst []byte, t *Type, v jsontree.Value, depth int) (_ []byte, err error) {
	members := inFieldOrder(t, v)
	e.budget -= len(v.Items)
	if len(members) > len(t.Fields) && e.form != defaultForm {
		return nil, fmt.Errorf("%s has no field %.40q", t, members[len(t.Fields)].Key)
	}
	for i, f := range t.Fields {
		switch {
		case members[i].Kind != jsontree.Absent:
			dst, err = e.value(dst, f.Type, members[i], depth)
		case f.HasDefault():
			form := e.form
			e.form = defaultForm
			dst, err = e.value(dst, f.Type, f.Default, depth)
			e.form = form
		case e.form == Plain && slices.ContainsFunc(f.Type.Branches, func(b *Type) bool { return b.Kind == Null }):
			dst, err = e.value(dst, f.Type, jsontree.Value{Kind: jsontree.Null}, depth)
		default:
			err = errors.New("it is missing and has no default")
		}
		if err != nil {
			return nil, inField(err, t, f.Name)
		}
	}
	return dst, nil
}

// inFieldOrder returns a value for each field of a record, followed by the members that are no field.
func inFieldOrder(t *Type, v jsontree.Value) []jsontree.Value {
	if slices.EqualFunc(t.Fields, v.Items, func(f *Field, m jsontree.Value) bool { return f.Name == m.Key }) {
		return v.Items
	}
	position := make(map[string]int, len(t.Fields))
	for i, f := range t.Fields {
		position[f.Name] = i
	}
	ordered := make([]jsontree.Value, len(t.Fields))
	for _, member := range v.Items {
		if i, ok := position[member.Key]; ok {
			ordered[i] = member
		} else {
			ordered = append(ordered, member)
		}
	}
	return ordered
}
