package state

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"time"
	"unsafe"

	"github.com/millrace-io/millrace/serde"
)

// MaxKeyBytes bounds a stored key, which is copied into every change's row and into indexes.
const MaxKeyBytes = 64_000

// Keys encodes keys of type K for stores. Equal keys give equal bytes, whichever serde they arrived in, and the bytes
// sort as the keys do. It is a [serde.Serde] too.
type Keys[K comparable] struct {
	parts []keyPart
	text  bool // K is a string, whose bytes serve as they are
}

// A keyPart is a string, an integer or a boolean somewhere in a key.
type keyPart struct {
	offset, size uintptr
	text, signed bool
}

// KeysOf returns the encoding of K. It refuses types whose equality would not survive being stored.
func KeysOf[K comparable]() (Keys[K], error) {
	t := reflect.TypeFor[K]()
	parts, err := keyParts(nil, t, 0)
	if err != nil {
		return Keys[K]{}, fmt.Errorf("%v cannot be a key: %w; use strings, integers and booleans, or a struct of them", t, err)
	}
	return Keys[K]{parts: parts, text: t.Kind() == reflect.String}, nil
}

func keyParts(parts []keyPart, t reflect.Type, offset uintptr) (_ []keyPart, err error) {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		return nil, errors.New("equal instants can be unequal time.Time values")
	case kind == reflect.String, kind >= reflect.Bool && kind <= reflect.Uint64:
		return append(parts, keyPart{offset, t.Size(), kind == reflect.String, kind >= reflect.Int && kind <= reflect.Int64}), nil
	case kind == reflect.Array:
		for i := 0; i < t.Len() && err == nil; i++ {
			parts, err = keyParts(parts, t.Elem(), offset+uintptr(i)*t.Elem().Size())
		}
		return parts, err
	case kind == reflect.Struct:
		for i := 0; i < t.NumField() && err == nil; i++ {
			parts, err = keyParts(parts, t.Field(i).Type, offset+t.Field(i).Offset)
		}
		return parts, err
	default:
		return nil, fmt.Errorf("a value of kind %v does not compare the same once stored", kind)
	}
}

// Bytes returns the encoding of key, which may refer to key or to *scratch and must not be changed.
func (k Keys[K]) Bytes(key K, scratch *[]byte) []byte {
	if k.text {
		s := *(*string)(unsafe.Pointer(&key))
		return unsafe.Slice(unsafe.StringData(s), len(s))
	}
	*scratch, _ = k.Append((*scratch)[:0], key)
	return *scratch
}

// Codec implements [serde.Serde].
func (k Keys[K]) Codec(serde.Site) serde.Codec[K] { return k }

// Append adds the encoding of key to dst. It never fails.
func (k Keys[K]) Append(dst []byte, key K) ([]byte, error) {
	for i, part := range k.parts {
		p := unsafe.Add(unsafe.Pointer(&key), part.offset)
		switch {
		case !part.text:
			n := load(p, part.size) ^ part.signBit()
			for shift := 8 * int(part.size-1); shift >= 0; shift -= 8 {
				dst = append(dst, byte(n>>shift))
			}
		case i == len(k.parts)-1:
			dst = append(dst, *(*string)(p)...)
		default: // 0 1 ends a string, and 0 255 is a zero within it
			for _, b := range []byte(*(*string)(p)) {
				if dst = append(dst, b); b == 0 {
					dst = append(dst, 0xff)
				}
			}
			dst = append(dst, 0, 1)
		}
	}
	return dst, nil
}

var errBadKey = errors.New("the stored key is not of the key type")

// Decode reads a key.
func (k Keys[K]) Decode(data []byte) (key K, err error) {
	for i, part := range k.parts {
		p := unsafe.Add(unsafe.Pointer(&key), part.offset)
		switch {
		case !part.text:
			if len(data) < int(part.size) {
				return key, errBadKey
			}
			var n uint64
			for _, b := range data[:part.size] {
				n = n<<8 | uint64(b)
			}
			store(p, part.size, n^part.signBit())
			data = data[part.size:]
		case i == len(k.parts)-1:
			*(*string)(p), data = string(data), nil
		default:
			text, rest, ok := bytes.Cut(data, []byte{0, 1})
			if !ok {
				return key, errBadKey
			}
			*(*string)(p), data = string(bytes.ReplaceAll(text, []byte{0, 0xff}, []byte{0})), rest
		}
	}
	if len(data) > 0 {
		return key, errBadKey
	}
	return key, nil
}

// signBit is flipped so that negative numbers sort first.
func (p keyPart) signBit() uint64 {
	if p.signed {
		return 1 << (8*p.size - 1)
	}
	return 0
}

func load(p unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 1:
		return uint64(*(*uint8)(p))
	case 2:
		return uint64(*(*uint16)(p))
	case 4:
		return uint64(*(*uint32)(p))
	}
	return *(*uint64)(p)
}

func store(p unsafe.Pointer, size uintptr, n uint64) {
	switch size {
	case 1:
		*(*uint8)(p) = uint8(n)
	case 2:
		*(*uint16)(p) = uint16(n)
	case 4:
		*(*uint32)(p) = uint32(n)
	default:
		*(*uint64)(p) = n
	}
}
