//go:build external

package registry_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	lib "github.com/twmb/avro"

	"github.com/millrace-io/millrace/internal/schemas/avroschema"
	"github.com/millrace-io/millrace/schema/schematest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
)

// The serde rewrites schemas before it hands them to the library, which must not change what is read.
func TestTheSerdeResolvesAsTheLibraryAloneDoes(t *testing.T) {
	site := serde.Site{Registry: schematest.Registry(t)}
	random := rand.New(rand.NewPCG(*seed, 0))
	compared := 0
	for i := range uint64(10_000) {
		// The library alone would take a date's days for a timestamp's microseconds.
		readerText, writerText := generate(*seed, i, 1), strings.ReplaceAll(generate(*seed, i, 2), `"date"`, `"day"`)
		reader, readerErr := lib.Parse(readerText)
		writer, writerErr := lib.Parse(writerText)
		if readerErr != nil || writerErr != nil {
			continue
		}
		root := must(avroschema.Parse(writerText)).Root
		resolved, err := lib.Resolve(writer, reader)
		if err != nil || len(avroschema.Faults(must(avroschema.Parse(readerText)).Root, root)) > 0 {
			continue
		}
		id := must(site.Registry.Register(t.Context(), fmt.Sprint(i), &serde.Schema{Type: serde.Avro, Text: writerText}, false)).ID
		payload := appendAnyValue(nil, root, random, 0)
		var want any
		if rest, err := resolved.Decode(payload, &want); err != nil || len(rest) > 0 { // the type has no value of finite size
			continue
		}
		got, err := avro.FromSchema[any](readerText).Codec(site).Decode(slices.Concat(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), payload))
		require.NoError(t, err, "reader %s\nwriter %s", readerText, writerText)
		require.Equal(t, want, got, "reader %s\nwriter %s", readerText, writerText)
		compared++
	}
	require.Greater(t, compared, 2000)
}

func appendAnyValue(dst []byte, t *avroschema.Type, random *rand.Rand, depth int) []byte {
	if depth > 8 {
		return append(dst, 0)
	}
	switch t.Kind {
	case avroschema.Null:
	case avroschema.Float, avroschema.Double, avroschema.Fixed:
		size := map[avroschema.Kind]int{avroschema.Float: 4, avroschema.Double: 8, avroschema.Fixed: t.Size}[t.Kind]
		dst = append(dst, "12345678"[:size]...)
	case avroschema.Bytes, avroschema.String:
		dst = append(dst, 2, byte('a'+random.IntN(26)))
	case avroschema.Enum:
		dst = binary.AppendVarint(dst, random.Int64N(int64(len(t.Symbols))))
	case avroschema.Array:
		dst = append(appendAnyValue(append(dst, 2), t.Elem, random, depth+1), 0)
	case avroschema.Map:
		dst = append(appendAnyValue(append(dst, 2, 2, 'k'), t.Elem, random, depth+1), 0)
	case avroschema.Union:
		if len(t.Branches) > 0 {
			i := random.IntN(len(t.Branches))
			dst = appendAnyValue(binary.AppendVarint(dst, int64(i)), t.Branches[i], random, depth+1)
		}
	case avroschema.Record:
		for _, f := range t.Fields {
			dst = appendAnyValue(dst, f.Type, random, depth+1)
		}
	default:
		dst = binary.AppendVarint(dst, random.Int64N(100))
	}
	return dst
}
