package avroschema

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-io/millrace/internal/schemas/jsontree"
)

// maxDecimalDigits bounds a decimal, whose conversion to text takes more than linear time.
const maxDecimalDigits = 1000

// A clock is a logical type that counts units of time from 1970 or from midnight.
type clock struct {
	kind      Kind
	perSecond int64 // 0 for days
	layout    string
}

const (
	localLayout     = "2006-01-02T15:04:05.999999999"
	timeOfDayLayout = "15:04:05.999999999"
	secondsPerDay   = 24 * 60 * 60
)

var clocks = map[string]clock{
	"date":                   {Int, 0, time.DateOnly},
	"time-millis":            {Int, 1e3, timeOfDayLayout},
	"time-micros":            {Long, 1e6, timeOfDayLayout},
	"timestamp-millis":       {Long, 1e3, time.RFC3339Nano},
	"timestamp-micros":       {Long, 1e6, time.RFC3339Nano},
	"timestamp-nanos":        {Long, 1e9, time.RFC3339Nano},
	"local-timestamp-millis": {Long, 1e3, localLayout},
	"local-timestamp-micros": {Long, 1e6, localLayout},
	"local-timestamp-nanos":  {Long, 1e9, localLayout},
}

// setLogical takes the logical type from a definition. The specification says to ignore one that is invalid.
func (t *Type) setLogical(v jsontree.Value) {
	name := v.Get("logicalType").Text
	c, valid := clocks[name]
	switch name {
	case "uuid":
		valid = t.Kind == String || t.Kind == Fixed && t.Size == 16
	case "duration":
		valid = t.Kind == Fixed && t.Size == 12
	case "decimal":
		precision, _ := count(v.Get("precision"))
		scale, ok := count(v.Get("scale"))
		valid = (ok || v.Get("scale").Kind == jsontree.Absent) && scale <= precision && precision > 0 && precision <= maxDecimalDigits &&
			(t.Kind == Bytes || t.Kind == Fixed && float64(precision) <= (8*float64(t.Size)-1)*math.Log10(2))
		if valid {
			t.Precision, t.Scale = precision, scale
		}
	default:
		valid = valid && c.kind == t.Kind
	}
	if valid {
		t.Logical = name
	}
}

func (t *Type) logicalProps() (m members) {
	if t.Logical != "" {
		m.add("logicalType", text(t.Logical))
	}
	if t.Logical == "decimal" {
		m.add("precision", number(t.Precision))
		m.add("scale", number(t.Scale))
	}
	return m
}

// appendJSON writes n as ISO 8601 text, or as a number if no such text stands for it.
func (c clock) appendJSON(dst []byte, n int64) []byte {
	var t time.Time
	if c.perSecond == 0 {
		t = time.Unix(n*secondsPerDay, 0).UTC()
	} else {
		t = time.Unix(n/c.perSecond, n%c.perSecond*(1e9/c.perSecond)).UTC()
	}
	if year := t.Year(); year < 0 || year > 9999 || c.layout == timeOfDayLayout && (n < 0 || n >= secondsPerDay*c.perSecond) {
		return strconv.AppendInt(dst, n, 10)
	}
	return append(t.AppendFormat(append(dst, '"'), c.layout), '"')
}

func (c clock) parse(s string) (int64, error) {
	if len(s) > 10 && s[10] == ' ' && c.layout != timeOfDayLayout { // RFC 3339 allows a space for the T
		s = s[:10] + "T" + s[11:]
	}
	t, err := time.Parse(c.layout, strings.ToUpper(s))
	if err != nil {
		example := time.Date(2030, 12, 31, 23, 59, 0, 0, time.UTC).Format(c.layout)
		return 0, fmt.Errorf("%.40q is not a time in the form %s", s, example)
	}
	seconds := t.Unix()
	switch {
	case c.perSecond == 0:
		return seconds / secondsPerDay, nil
	case c.layout == timeOfDayLayout:
		seconds = int64(t.Hour()*3600 + t.Minute()*60 + t.Second())
	case c.perSecond == 1e9 && !time.Unix(0, t.UnixNano()).Equal(t):
		return 0, fmt.Errorf("%.40q is outside the range of nanoseconds", s)
	}
	return seconds*c.perSecond + int64(t.Nanosecond())/(1e9/c.perSecond), nil
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// appendDecimal writes a big-endian two's complement number, divided by ten to the scale, with every digit.
func appendDecimal(dst, unscaled []byte, scale int) ([]byte, error) {
	if len(unscaled) > maxDecimalDigits {
		return dst, fmt.Errorf("a decimal takes more than %d bytes", maxDecimalDigits)
	}
	n := new(big.Int).SetBytes(unscaled)
	if len(unscaled) > 0 && unscaled[0] >= 0x80 {
		n.Sub(new(big.Int).Lsh(big.NewInt(1), uint(8*len(unscaled))), n)
		dst = append(dst, '-')
	}
	digits := n.String()
	if scale == 0 {
		return append(dst, digits...), nil
	}
	digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
	point := len(digits) - scale
	return append(append(append(dst, digits[:point]...), '.'), digits[point:]...), nil
}

var decimalText = regexp.MustCompile(`^[-+]?\d+(\.\d+)?([eE][-+]?\d{1,3})?$`)

func parseDecimal(s string, t *Type) ([]byte, error) {
	if len(s) > 2*maxDecimalDigits || !decimalText.MatchString(s) {
		return nil, fmt.Errorf("%.40q is not a decimal number", s)
	}
	r, _ := new(big.Rat).SetString(s)
	r.Mul(r, new(big.Rat).SetInt(powerOfTen(t.Scale)))
	if !r.IsInt() || r.Num().CmpAbs(powerOfTen(t.Precision)) >= 0 {
		return nil, fmt.Errorf("%.40s does not fit %d digits with %d after the point", s, t.Precision, t.Scale)
	}
	n, size := r.Num(), t.Size
	if t.Kind == Bytes {
		size = max(n.BitLen(), 1)/8 + 1
		if n.Sign() < 0 {
			size = new(big.Int).Not(n).BitLen()/8 + 1
		}
	}
	if size > maxDecimalDigits {
		return nil, fmt.Errorf("a decimal takes more than %d bytes", maxDecimalDigits)
	}
	if n.Sign() < 0 {
		n.Add(n, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
	}
	return n.FillBytes(make([]byte, size)), nil
}
