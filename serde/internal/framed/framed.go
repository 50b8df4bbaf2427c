// Package framed is what the serdes that use a schema registry share: Confluent's wire format, and the choice of the
// schema to write with.
//
// A record is the byte 0 and a big-endian 32-bit id, or the byte 1 and a 16-byte GUID; then, for Protobuf, the path to
// the message within its file; then the payload. All but the payload may be in a header instead.
package framed

import (
	"context"
	"fmt"
	"sync"

	"github.com/millrace-io/millrace/internal/schemas"
	"github.com/millrace-io/millrace/serde"
)

const (
	magicID    = 0
	magicGUID  = 1
	idLength   = 1 + 4
	guidLength = 1 + 16
)

// A Prefix is the usual frame, the byte 0 and an id. With it a codec can do without a call for most records, which
// counts where a whole record takes a hundred nanoseconds.
type Prefix struct {
	bytes [idLength]byte
	Set   bool
}

func prefixOf(frame []byte) Prefix {
	if len(frame) != idLength {
		return Prefix{}
	}
	return Prefix{[idLength]byte(frame), true}
}

// Cut returns what follows the prefix in data, if data starts with it.
func (p *Prefix) Cut(data []byte) ([]byte, bool) {
	if p.Set && len(data) >= idLength && [idLength]byte(data) == p.bytes {
		return data[idLength:], true
	}
	return nil, false
}

// Append adds the prefix to dst.
func (p *Prefix) Append(dst []byte) []byte {
	return append(dst, p.bytes[0], p.bytes[1], p.bytes[2], p.bytes[3], p.bytes[4])
}

// Setupf returns an error that is not a record's fault.
func Setupf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", serde.ErrSetup, fmt.Errorf(format, args...))
}

func connection(site serde.Site) (context.Context, *serde.Registry, error) {
	if site.Registry == nil {
		return nil, nil, Setupf("topic %q needs a schema registry, and none is named; set --registry or MILLRACE_REGISTRY", site.Topic)
	}
	if site.Context == nil {
		return context.Background(), site.Registry, nil
	}
	return site.Context, site.Registry, nil
}

// HeaderName returns the name of the header that can hold a site's frames.
func HeaderName(site serde.Site) string {
	if site.Key {
		return serde.KeySchemaHeader
	}
	return serde.ValueSchemaHeader
}

// Header returns the current record's frame, if it is in a header.
func Header(site serde.Site) []byte {
	if site.Headers == nil {
		return nil
	}
	return site.Headers.Header(HeaderName(site))
}

// Imports lists all that a schema refers to, depth first, each once.
func Imports(s *serde.Schema) []schemas.Import {
	var imports []schemas.Import
	seen := map[string]bool{}
	var visit func(*serde.Schema)
	visit = func(s *serde.Schema) {
		for _, ref := range s.References {
			if !seen[ref.Name] && ref.Schema != nil {
				seen[ref.Name] = true
				visit(ref.Schema)
				imports = append(imports, schemas.Import{Name: ref.Name, Text: ref.Schema.Text})
			}
		}
	}
	visit(s)
	return imports
}

// Expect refuses a schema of another language than a serde's.
func Expect(s *serde.Schema, want serde.SchemaType) error {
	if s.Type != want {
		return fmt.Errorf("the schema is %s, and this serde is for %s", s.Type, want)
	}
	return nil
}

// Shared returns a function that calls build once for each key, however many codecs ask.
func Shared[K comparable, V any](build func(K) (V, error)) func(K) (V, error) {
	var built sync.Map
	return func(key K) (V, error) {
		once, ok := built.Load(key)
		if !ok {
			once, _ = built.LoadOrStore(key, sync.OnceValues(func() (V, error) { return build(key) }))
		}
		return once.(func() (V, error))()
	}
}
