package framed

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/millrace-io/millrace/internal/schemas"
	"github.com/millrace-io/millrace/serde"
)

// maxIndexes bounds how deep a Protobuf message may lie in its file.
const maxIndexes = 100

var errIndexes = errors.New("the path to the Protobuf message is damaged")

// A Reader takes records apart for one codec. D is what the codec needs to decode those of one schema.
type Reader[D any] struct {
	// Indexes is the path to the last record's Protobuf message.
	Indexes []int
	// Last is the id of the last record that was opened, unless that had a GUID.
	Last Prefix

	site    serde.Site
	header  string
	prepare func(*serde.Schema) (D, error)
	last    *known[D]
	seen    map[string]*known[D]
}

type known[D any] struct {
	id       string // the magic byte and what follows it
	protobuf bool
	decoder  D
}

// NewReader returns a reader that calls prepare for each schema that it meets.
func NewReader[D any](site serde.Site, prepare func(*serde.Schema) (D, error)) Reader[D] {
	return Reader[D]{site: site, header: HeaderName(site), prepare: prepare}
}

// Open returns the decoder for a record that is not null, and its payload.
func (r *Reader[D]) Open(data []byte) (decoder D, payload []byte, err error) {
	frame, inHeader := data, false
	if r.site.Headers != nil {
		if header := r.site.Headers.Header(r.header); len(header) > 0 {
			frame, inHeader = header, true
		}
	}
	k := r.last
	if k == nil || len(frame) < len(k.id) || string(frame[:len(k.id)]) != k.id {
		if k, err = r.find(frame); err != nil {
			return decoder, nil, err
		}
		r.last, r.Last = k, prefixOf([]byte(k.id))
	}
	payload = frame[len(k.id):]
	if k.protobuf {
		if payload, err = r.readIndexes(payload); err != nil {
			return decoder, nil, err
		}
	}
	if inHeader {
		payload = data
	}
	return k.decoder, payload, nil
}

// IDLength returns how many bytes at the start of frame name a schema, or 0 if they do not.
func IDLength(frame []byte) int {
	switch {
	case len(frame) >= idLength && frame[0] == magicID:
		return idLength
	case len(frame) >= guidLength && frame[0] == magicGUID:
		return guidLength
	}
	return 0
}

func (r *Reader[D]) find(frame []byte) (*known[D], error) {
	id := frame[:IDLength(frame)]
	if len(id) == 0 {
		return nil, fmt.Errorf("the record was not written with a schema registry: it must start with the byte 0 and a schema id, and starts with %.16q", frame)
	}
	if k := r.seen[string(id)]; k != nil {
		return k, nil
	}
	ctx, registry, err := connection(r.site)
	if err != nil {
		return nil, err
	}
	var s *serde.Schema
	var name string
	if id[0] == magicID {
		number := int(int32(binary.BigEndian.Uint32(id[1:])))
		name, err = fmt.Sprint(number), serde.ErrUnknownSchema
		if number >= 0 {
			s, err = registry.ByID(ctx, number)
		}
	} else {
		name = schemas.FormatUUID([16]byte(id[1:]))
		s, err = registry.ByGUID(ctx, [16]byte(id[1:]))
	}
	k := &known[D]{id: string(id)}
	if err == nil {
		k.protobuf = s.Type == serde.Protobuf
		k.decoder, err = r.prepare(s)
	}
	if err != nil {
		return nil, fmt.Errorf("schema %s: %w", name, err)
	}
	if r.seen == nil {
		r.seen = map[string]*known[D]{}
	}
	r.seen[k.id] = k
	return k, nil
}

func (r *Reader[D]) readIndexes(data []byte) ([]byte, error) {
	count, size := binary.Varint(data)
	if size <= 0 || count < 0 || count > maxIndexes {
		return nil, errIndexes
	}
	data, r.Indexes = data[size:], r.Indexes[:0]
	if count == 0 { // short for the file's first message
		r.Indexes = append(r.Indexes, 0)
	}
	for range count {
		index, size := binary.Varint(data)
		if size <= 0 {
			return nil, errIndexes
		}
		data, r.Indexes = data[size:], append(r.Indexes, int(index))
	}
	return data, nil
}
