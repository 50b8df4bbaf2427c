package avro

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"

	lib "github.com/twmb/avro"

	"github.com/millrace-io/millrace/internal/schemas/avroschema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/internal/framed"
)

// A codec keeps to a copy in and a copy out of scratch. The rest is in an untyped struct, where calls can be inlined.
type codec[T any] struct {
	scratch T // the library takes a pointer, which would move every value to the heap
	untyped
}

type untyped struct {
	target   any // &scratch
	nullable bool
	site     serde.Site
	header   string

	reader  framed.Reader[*decoder]
	decoder *decoder // the last record's
	options []lib.Opt
	writer  framed.Writer[encoder]
	encoder encoder
}

func newCodec[T any](s Serde[T], site serde.Site) *codec[T] {
	kind := reflect.TypeFor[T]().Kind()
	c := &codec[T]{}
	c.untyped = untyped{
		target: &c.scratch, nullable: kind == reflect.Pointer || kind == reflect.Interface,
		site: site, header: framed.HeaderName(site),
		reader: framed.NewReader(site, s.decoder), writer: framed.NewWriter(site, s.options, s.format),
	}
	return c
}

func (c *codec[T]) Append(dst []byte, v T) ([]byte, error) {
	c.scratch = v
	if c.nullable && *(*unsafe.Pointer)(unsafe.Pointer(&c.scratch)) == nil { // the first word of a nil interface is nil too
		return dst, serde.ErrNull
	}
	if !c.writer.Fixed.Set || c.encoder.bareBytes {
		return c.appendAny(dst)
	}
	out, err := c.encoder.schema.AppendEncode(c.writer.Fixed.Append(dst), c.target)
	if err != nil {
		return dst, err
	}
	return out, nil
}

func (c *untyped) appendAny(dst []byte) ([]byte, error) {
	head, e, err := c.writer.Begin(dst)
	if err != nil {
		return dst, err
	}
	c.encoder = e
	out, err := e.schema.AppendEncode(head, c.target)
	switch {
	case err != nil:
		return dst, err
	case e.bareBytes:
		return framed.WithoutLength(out, len(head)), nil
	}
	return out, nil
}

func (c *codec[T]) Decode(data []byte) (v T, err error) {
	c.scratch = v // or the library would fill the last value's maps and slices
	if err := c.decode(data); err != nil {
		return v, err
	}
	return c.scratch, nil
}

func (c *untyped) decode(data []byte) (err error) {
	payload, same := c.reader.Last.Cut(data)
	if !same || c.decoder.bareBytes || c.site.Headers != nil && c.site.Headers.Header(c.header) != nil {
		if data == nil && c.nullable {
			return nil
		} else if data == nil {
			return serde.ErrNull
		}
		if payload, err = c.open(data); err != nil {
			return err
		}
	}
	rest, err := c.decoder.schema.Decode(payload, c.target, c.options...)
	if err == nil && len(rest) > 0 {
		return fmt.Errorf("%d bytes follow the record", len(rest))
	}
	return err
}

func (c *untyped) open(data []byte) ([]byte, error) {
	d, payload, err := c.reader.Open(data)
	if err != nil {
		return nil, err
	}
	c.decoder, c.options = d, c.options[:0]
	if d.mayBorrow && c.site.Borrow {
		c.options = append(c.options, lib.AliasInput())
	}
	if d.skips {
		c.options = append(c.options, lib.SkipUnknown())
	}
	if d.bareBytes {
		return framed.WithLength(payload), nil
	}
	return payload, nil
}

type encoder struct {
	schema    *lib.Schema
	bareBytes bool
}

// timeAsText marks, for the library alone, a string that is bound to a time.Time. Left to itself, the library spends
// most of a record's time on finding the type's text methods.
const timeAsText = "millrace-time-as-text"

func compile(text string) (*lib.Schema, error) {
	if !strings.Contains(text, timeAsText) {
		return lib.Parse(text, lib.WithLaxNames(nil))
	}
	return lib.Parse(text, lib.WithLaxNames(nil), lib.NewCustomType(timeAsText, func(t time.Time, _ *lib.SchemaNode) (string, error) {
		formatted, err := t.MarshalText()
		return string(formatted), err
	}, func(s string, _ *lib.SchemaNode) (time.Time, error) {
		return time.Parse(time.RFC3339Nano, s)
	}))
}

func newTarget(s *serde.Schema, root *avroschema.Type, goType reflect.Type) (framed.Target[encoder], error) {
	target := framed.Target[encoder]{Schema: s, Name: root.Name, Encoder: encoder{bareBytes: root.Kind == avroschema.Bytes}}
	bound, err := (&binder{writing: true}).root(root, goType, root)
	if err == nil {
		target.Encoder.schema, err = compile(bound.Whole())
	}
	return target, err
}

// A decoder reads the records of one writer's schema into one Go type.
type decoder struct {
	schema    *lib.Schema
	bareBytes bool
	skips     bool // the struct lacks some of the writer's fields
	mayBorrow bool // the result holds no []byte, through which the caller could write to the record
}

func newDecoder(own *declared, goType reflect.Type, writer *avroschema.Type) (*decoder, error) {
	b := &binder{derived: own.derived, unitless: own.unitless}
	reader, err := b.root(own.root, goType, writer)
	if err != nil {
		return nil, err
	}
	d := &decoder{bareBytes: writer.Kind == avroschema.Bytes, mayBorrow: !b.holdsBytes, skips: b.skips}
	if d.schema, err = compile(reader.Whole()); err != nil || sameEncoding(reader, writer, map[[2]*avroschema.Type]bool{}) {
		return d, err
	}
	written, err := compile(writer.AsWriter())
	if err == nil {
		d.schema, err = lib.Resolve(written, d.schema)
	}
	if err != nil {
		if faults := avroschema.Faults(reader, writer); len(faults) > 0 {
			return nil, fmt.Errorf("%s cannot read it: %s", goType, strings.Join(faults, "; "))
		}
		return nil, fmt.Errorf("%s cannot read it: %w", goType, err)
	}
	return d, nil
}

// sameEncoding reports whether a reader can take a writer's bytes as its own, which is faster than resolving them.
func sameEncoding(r, w *avroschema.Type, seen map[[2]*avroschema.Type]bool) bool {
	if seen[[2]*avroschema.Type{r, w}] {
		return true
	}
	seen[[2]*avroschema.Type{r, w}] = true
	same := r.Kind == w.Kind && r.Size == w.Size && r.Scale == w.Scale && (!r.Named() || avroschema.SameName(r, w)) &&
		slices.Equal(r.Symbols, w.Symbols) && (r.Elem == nil || sameEncoding(r.Elem, w.Elem, seen))
	return same && slices.EqualFunc(r.Branches, w.Branches, func(r, w *avroschema.Type) bool { return sameEncoding(r, w, seen) }) &&
		slices.EqualFunc(r.Fields, w.Fields, func(r, w *avroschema.Field) bool {
			return (r.Name == w.Name || slices.Contains(r.Aliases, w.Name)) && sameEncoding(r.Type, w.Type, seen)
		})
}
