package serde

import (
	"encoding"
	"encoding/base64"
	"encoding/json"
	"reflect"
	"strings"
	"unicode/utf8"
)

// JSON has no form for a string that is not UTF-8, such as one cut inside a character. State must come back as it was,
// so there such a string is written as stringMark and base64, and a value that holds one starts with valueMark.
const (
	stringMark = "\ufdd0" // Unicode keeps it for programs' own use
	valueMark  = '\t'     // white space, so the value is still JSON
)

// replacedByte is what the encoders write for a byte that is not UTF-8. They do not escape a real U+FFFD.
var replacedByte = []byte(`\ufffd`)

func markString(s string) string {
	if utf8.ValidString(s) && !strings.HasPrefix(s, stringMark) {
		return s
	}
	return stringMark + base64.StdEncoding.EncodeToString([]byte(s))
}

func unmarkString(s string) string {
	if text, marked := strings.CutPrefix(s, stringMark); marked {
		if raw, err := base64.StdEncoding.DecodeString(text); err == nil {
			return string(raw)
		}
	}
	return s
}

// replaceStrings applies f to the strings that JSON writes of v. It changes v alone, and copies what that refers to.
func replaceStrings(v reflect.Value, f func(string) string) {
	t := v.Type()
	if implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t) {
		return
	}
	replaced := func(old reflect.Value) reflect.Value {
		fresh := reflect.New(old.Type()).Elem()
		fresh.Set(old)
		replaceStrings(fresh, f)
		return fresh
	}
	switch kind := t.Kind(); {
	case v.IsZero():
	case kind == reflect.String:
		v.SetString(f(v.String()))
	case kind == reflect.Pointer:
		v.Set(replaced(v.Elem()).Addr())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if field.Tag.Get("json") != "-" && (field.IsExported() || field.Anonymous && field.Type.Kind() == reflect.Struct) {
				replaceStrings(v.FieldByIndex(field.Index), f)
			}
		}
	case kind == reflect.Map:
		fresh := reflect.MakeMapWithSize(t, v.Len())
		for key, value := range v.Seq2() {
			fresh.SetMapIndex(replaced(key), replaced(value))
		}
		v.Set(fresh)
	case kind == reflect.Slice, kind == reflect.Array:
		if kind == reflect.Slice {
			v.Set(reflect.AppendSlice(reflect.MakeSlice(t, 0, v.Len()), v))
		}
		for i := range v.Len() {
			replaceStrings(v.Index(i), f)
		}
	}
}
