package avroschema

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unsafe"

	"github.com/millrace-io/millrace/internal/schemas"
	"github.com/millrace-io/millrace/internal/schemas/jsontree"
)

// A Form is a way to write Avro values as JSON.
type Form uint8

const (
	// Plain has bare unions, times as ISO 8601 text, decimals as numbers and bytes as base64.
	Plain Form = iota
	// Tagged is the specification's JSON encoding: a union's value is wrapped in an object that names the branch, a
	// byte is a code point, and logical types do not show.
	Tagged
	// defaultForm is that of a field's default: Tagged with bare unions.
	defaultForm
)

// Values such as null take no bytes, so a few bytes could stand for any amount of JSON. These bound it.
const (
	jsonAllowance = 1 << 20
	jsonPerByte   = 256
)

var (
	errShort    = errors.New("the record ends too soon")
	errTooLarge = errors.New("the record claims more values than its size allows")
)

// AppendJSON adds the JSON for one binary-encoded value to dst. It allocates nothing that the data merely claims.
func (t *Type) AppendJSON(dst, data []byte, form Form) ([]byte, error) {
	d := decoder{in: data, out: dst, form: form, limit: len(dst) + jsonAllowance + jsonPerByte*len(data)}
	if err := d.value(t, 0); err != nil {
		return dst, err
	}
	if len(d.in) > 0 {
		return dst, fmt.Errorf("%d bytes follow the record", len(d.in))
	}
	return d.out, nil
}

type decoder struct {
	in, out []byte
	form    Form
	limit   int
}

func (d *decoder) long() (int64, error) {
	n, size := binary.Varint(d.in)
	switch {
	case size == 0:
		return 0, errShort
	case size < 0:
		return 0, errors.New("a number has more than 64 bits")
	}
	d.in = d.in[size:]
	return n, nil
}

func (d *decoder) take(n int64) ([]byte, error) {
	if n < 0 || n > int64(len(d.in)) {
		return nil, fmt.Errorf("a value claims %d bytes where %d are left", n, len(d.in))
	}
	b := d.in[:n]
	d.in = d.in[n:]
	return b, nil
}

func (d *decoder) counted() ([]byte, error) {
	n, err := d.long()
	if err != nil {
		return nil, err
	}
	return d.take(n)
}

func (d *decoder) index(t *Type, choices int) (int64, error) {
	i, err := d.long()
	if err == nil && (i < 0 || i >= int64(choices)) {
		err = fmt.Errorf("%s has no choice number %d", t, i)
	}
	return i, err
}

func (d *decoder) value(t *Type, depth int) error {
	switch {
	case depth > jsontree.MaxDepth:
		return jsontree.ErrTooDeep
	case len(d.out) > d.limit:
		return errTooLarge
	}
	switch t.Kind {
	case Null:
		d.out = append(d.out, "null"...)
		return nil
	case Boolean:
		b, err := d.take(1)
		d.out = strconv.AppendBool(d.out, err == nil && b[0] == 1)
		return err
	case Int, Long:
		return d.integer(t)
	case Float, Double:
		return d.float(t)
	case String:
		return d.text()
	case Bytes, Fixed:
		return d.bytes(t)
	case Enum:
		i, err := d.index(t, len(t.Symbols))
		if err == nil {
			d.out = jsontree.AppendString(d.out, t.Symbols[i])
		}
		return err
	case Array, Map:
		return d.blocks(t, depth+1)
	case Union:
		return d.union(t, depth)
	default:
		return d.record(t, depth+1)
	}
}

func (d *decoder) integer(t *Type) error {
	n, err := d.long()
	switch {
	case t.Kind == Int && n != int64(int32(n)):
		return fmt.Errorf("%d is too large for an int", n)
	case t.Logical != "" && d.form == Plain:
		d.out = clocks[t.Logical].appendJSON(d.out, n)
	default:
		d.out = strconv.AppendInt(d.out, n, 10)
	}
	return err
}

func (d *decoder) float(t *Type) error {
	bits := 64
	if t.Kind == Float {
		bits = 32
	}
	b, err := d.take(int64(bits / 8))
	if err != nil {
		return err
	}
	f := float64(math.Float32frombits(binary.LittleEndian.Uint32(b)))
	if t.Kind == Double {
		f = math.Float64frombits(binary.LittleEndian.Uint64(b))
	}
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		d.out = append(d.out, `"NaN"`...)
	case math.IsInf(f, 1):
		d.out = append(d.out, `"Infinity"`...)
	case math.IsInf(f, -1):
		d.out = append(d.out, `"-Infinity"`...)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		d.out = strconv.AppendFloat(d.out, f, 'e', -1, bits)
	case f == math.Trunc(f): // a reader that guesses types from the first document must not take it for an integer
		d.out = append(strconv.AppendFloat(d.out, f, 'f', -1, bits), ".0"...)
	default:
		d.out = strconv.AppendFloat(d.out, f, 'f', -1, bits)
	}
	return nil
}

func (d *decoder) text() error {
	b, err := d.counted()
	d.out = jsontree.AppendString(d.out, unsafe.String(unsafe.SliceData(b), len(b)))
	return err
}

func (d *decoder) bytes(t *Type) (err error) {
	var b []byte
	if t.Kind == Fixed {
		b, err = d.take(int64(t.Size))
	} else {
		b, err = d.counted()
	}
	switch {
	case err != nil:
		return err
	case d.form == Plain && t.Logical == "decimal":
		d.out, err = appendDecimal(d.out, b, t.Scale)
		return err
	}
	d.out = append(d.out, '"')
	switch {
	case d.form != Plain:
		d.out = appendCodePoints(d.out, b)
	case t.Logical == "uuid":
		d.out = append(d.out, schemas.FormatUUID([16]byte(b))...)
	default:
		d.out = base64.StdEncoding.AppendEncode(d.out, b)
	}
	d.out = append(d.out, '"')
	return nil
}

func appendCodePoints(dst, b []byte) []byte {
	const digits = "0123456789abcdef"
	for _, c := range b {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			dst = append(dst, '\\', 'u', '0', '0', digits[c>>4], digits[c&15])
		} else {
			dst = append(dst, c)
		}
	}
	return dst
}

func (d *decoder) blocks(t *Type, depth int) error {
	brackets := "[]"
	if t.Kind == Map {
		brackets = "{}"
	}
	d.out = append(d.out, brackets[0])
	for first := true; ; {
		n, err := d.long()
		if n < 0 { // the block's size in bytes follows
			n = -n
			_, err = d.long()
		}
		switch {
		case err != nil:
			return err
		case n == 0:
			d.out = append(d.out, brackets[1])
			return nil
		case n < 0 || n > int64(d.limit):
			return errTooLarge
		}
		for range n {
			if !first {
				d.out = append(d.out, ',')
			}
			first = false
			if t.Kind == Map {
				if err := d.text(); err != nil {
					return err
				}
				d.out = append(d.out, ':')
			}
			if err := d.value(t.Elem, depth); err != nil {
				return err
			}
		}
	}
}

func (d *decoder) union(t *Type, depth int) error {
	i, err := d.index(t, len(t.Branches))
	if err != nil {
		return err
	}
	branch := t.Branches[i]
	if d.form != Tagged || branch.Kind == Null {
		return d.value(branch, depth)
	}
	d.out = append(jsontree.AppendString(append(d.out, '{'), branch.Tag()), ':')
	err = d.value(branch, depth+1)
	d.out = append(d.out, '}')
	return err
}

func (d *decoder) record(t *Type, depth int) error {
	d.out = append(d.out, '{')
	for i, f := range t.Fields {
		if i > 0 {
			d.out = append(d.out, ',')
		}
		d.out = append(jsontree.AppendString(d.out, f.Name), ':')
		if err := d.value(f.Type, depth); err != nil {
			return inField(err, t, f.Name)
		}
	}
	d.out = append(d.out, '}')
	return nil
}
