package state

import "unsafe"

// Prefix returns the bytes that start every key whose leading parts are those of key, up to its last that is not zero.
// If that is a key's final part and a string, it matches the strings that start with it.
func (k Keys[K]) Prefix(key K) []byte {
	whole, _ := k.Append(nil, key)
	for i := len(k.parts) - 1; i >= 0; i-- {
		part := k.parts[i]
		switch p := unsafe.Add(unsafe.Pointer(&key), part.offset); {
		case part.text && *(*string)(p) != "", !part.text && load(p, part.size) != 0:
			return whole
		case !part.text:
			whole = whole[:len(whole)-int(part.size)]
		case i < len(k.parts)-1:
			whole = whole[:len(whole)-2] // the end of an empty string
		}
	}
	return whole
}
