package framed

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/millrace-io/millrace/serde"
)

// recheckLatest is how often a writer asks whether the latest schema is another. The registry remembers for as long.
const recheckLatest = 30 * time.Second

// A Target is a schema made ready to write with. E is what the codec needs to encode a payload.
type Target[E any] struct {
	Schema  *serde.Schema
	Name    string // the full name of the record's type, or ""
	Indexes []int  // the path to a Protobuf message
	Encoder E
}

// A Format gives a writer its targets.
type Format[E any] struct {
	// Own returns the serde's own schema. Without it the subject's latest is used.
	Own func() (Target[E], error)
	// Adopt prepares a schema that the registry has chosen.
	Adopt func(*serde.Schema) (Target[E], error)
}

// A Writer frames records for one codec.
type Writer[E any] struct {
	// Fixed is set once every record is to start with it, and with nothing else.
	Fixed Prefix

	site    serde.Site
	options serde.SchemaOptions
	format  Format[E]

	encoder E
	id      int
	frame   []byte // nil until the first record
	expires time.Time
}

// NewWriter returns a writer that calls the registry at its first record.
func NewWriter[E any](site serde.Site, options serde.SchemaOptions, format Format[E]) Writer[E] {
	if site.Internal {
		options = serde.SchemaOptions{}
	}
	options.UseLatest = options.UseID == 0 && (options.UseLatest || format.Own == nil)
	options.IDInHeader = options.IDInHeader && site.Headers != nil
	return Writer[E]{site: site, options: options, format: format}
}

// Begin adds to dst, or to the headers, what comes before a payload.
func (w *Writer[E]) Begin(dst []byte) ([]byte, E, error) {
	if w.frame == nil || w.options.UseLatest && time.Until(w.expires) < 0 {
		if err := w.choose(); err != nil {
			return dst, w.encoder, err
		}
	}
	if w.options.IDInHeader {
		w.site.Headers.SetHeader(HeaderName(w.site), w.frame)
		return dst, w.encoder, nil
	}
	return append(dst, w.frame...), w.encoder, nil
}

// ID returns the id of the schema that records are written with.
func (w *Writer[E]) ID() (int, error) {
	if w.frame == nil {
		if err := w.choose(); err != nil {
			return 0, err
		}
	}
	return w.id, nil
}

func (w *Writer[E]) choose() error {
	var target Target[E]
	var err error
	if w.format.Own != nil {
		if target, err = w.format.Own(); err != nil {
			return Setupf("%w", err)
		}
	}
	s, err := w.ask(target)
	if errors.Is(err, serde.ErrUnknownSchema) {
		return Setupf("write to topic %q with schema %d: %w", w.site.Topic, w.options.UseID, err)
	} else if err != nil {
		return err
	}
	if w.options.UseLatest || w.options.UseID != 0 {
		if target, err = w.format.Adopt(s); err != nil {
			return Setupf("write to topic %q with schema %d: %w", w.site.Topic, s.ID, err)
		}
	}
	frame := binary.BigEndian.AppendUint32([]byte{magicID}, uint32(s.ID))
	if w.options.IDInHeader {
		if s.GUID == [16]byte{} {
			return Setupf("IDInHeader needs a registry that gives schemas GUIDs, and this one does not")
		}
		frame = append([]byte{magicGUID}, s.GUID[:]...)
	}
	w.frame, w.id, w.encoder = slices.Clip(appendIndexes(frame, target.Indexes)), s.ID, target.Encoder
	if !w.options.UseLatest {
		w.Fixed = prefixOf(w.frame)
	}
	w.expires = time.Now().Add(recheckLatest)
	return nil
}

func (w *Writer[E]) ask(own Target[E]) (*serde.Schema, error) {
	ctx, registry, err := connection(w.site)
	if err != nil {
		return nil, err
	}
	if w.options.UseID != 0 {
		return registry.ByID(ctx, w.options.UseID)
	}
	strategy := w.options.Subject
	if strategy == nil {
		strategy = serde.TopicName
	}
	subject := strategy(w.site.Topic, w.site.Key, own.Name)
	switch {
	case subject == "" || own.Name == "" && subject != strategy(w.site.Topic, w.site.Key, "name"):
		return nil, Setupf("the subject strategy of topic %q needs a record's name, and the schema has none", w.site.Topic)
	case w.options.UseLatest:
		return registry.Latest(ctx, subject)
	case w.site.Internal || registry.AutoRegister():
		return registry.Register(ctx, subject, own.Schema, w.options.Normalize)
	}
	return registry.Lookup(ctx, subject, own.Schema, w.options.Normalize)
}

func appendIndexes(dst []byte, indexes []int) []byte {
	switch {
	case indexes == nil:
		return dst
	case len(indexes) == 1 && indexes[0] == 0:
		return append(dst, 0)
	}
	dst = binary.AppendVarint(dst, int64(len(indexes)))
	for _, index := range indexes {
		dst = binary.AppendVarint(dst, int64(index))
	}
	return dst
}
