// Package records shows any record as text or JSON, and makes one from those, for tools that know no Go type for it.
package records

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/transcode"
)

// A View is a record as JSON. Bytes are a string if they are UTF-8, and null is null. Otherwise the encoding says
// "base64", or "schema" for JSON that was decoded by a registry's schema.
type View struct {
	Topic         string          `json:"topic,omitempty"`
	Partition     int32           `json:"partition"`
	Offset        int64           `json:"offset"`
	Time          time.Time       `json:"time"`
	Key           json.RawMessage `json:"key"`
	KeyEncoding   string          `json:"key_encoding,omitempty"`
	Value         json.RawMessage `json:"value"`
	ValueEncoding string          `json:"value_encoding,omitempty"`
	Headers       []Header        `json:"headers,omitempty"`
}

// A Header is one of a view's.
type Header struct {
	Name     string          `json:"name"`
	Value    json.RawMessage `json:"value"`
	Encoding string          `json:"encoding,omitempty"`
}

const inBase64, bySchema = "base64", "schema"

// A Coder turns one topic's keys or values to and from JSON by a registry's schemas. It is for one goroutine.
type Coder struct {
	site    serde.Site
	headers headers
	decoder *transcode.Decoder
	encoder *transcode.Encoder
	scratch []byte
	unknown []byte // the last id that the registry lacked: a big-endian count looks like one, record after record
}

// NewCoder returns a coder that writes with target. Without a registry it decodes nothing.
func NewCoder(ctx context.Context, registry *serde.Registry, topic string, key bool, form transcode.Form, target transcode.Target) *Coder {
	c := &Coder{}
	c.site = serde.Site{Context: ctx, Topic: topic, Key: key, Registry: registry, Headers: &c.headers}
	c.decoder, c.encoder = transcode.NewDecoder(c.site, form), transcode.NewEncoder(c.site, form, target)
	return c
}

// Decode returns the JSON for a record's key or value, which is valid until the next call.
func (c *Coder) Decode(r *kgo.Record, data []byte) (_ []byte, err error) {
	c.headers = r.Headers
	c.scratch, err = c.decoder.AppendJSON(c.scratch[:0], data)
	return c.scratch, err
}

// Readable is Decode for data that may have no schema, which it returns as it is.
func (c *Coder) Readable(r *kgo.Record, data []byte) (_ []byte, decoded bool) {
	if c.site.Registry == nil {
		return data, false
	}
	c.headers = r.Headers
	inHeader := c.headers.Header(serde.KeySchemaHeader) != nil || c.headers.Header(serde.ValueSchemaHeader) != nil
	if !transcode.Framed(c.site, data) || !inHeader && c.unknown != nil && bytes.HasPrefix(data, c.unknown) {
		return data, false
	}
	text, err := c.Decode(r, data)
	if err == nil {
		return text, true
	} else if errors.Is(err, serde.ErrUnknownSchema) && !inHeader && data[0] == 0 {
		c.unknown = bytes.Clone(data[:5])
	}
	return data, false
}

// Encode returns the key or value for JSON. Nil stays nil.
func (c *Coder) Encode(text []byte) ([]byte, error) {
	if text == nil {
		return nil, nil
	}
	return c.encoder.AppendRecord(nil, text)
}

// SchemaID returns the id that Encode writes.
func (c *Coder) SchemaID() (int, error) { return c.encoder.SchemaID() }

// A Viewer shows one topic's records.
type Viewer struct{ Keys, Values *Coder }

// NewViewer returns a viewer for one goroutine. The registry may be nil.
func NewViewer(ctx context.Context, registry *serde.Registry, topic string, form transcode.Form) Viewer {
	return Viewer{
		NewCoder(ctx, registry, topic, true, form, transcode.Target{}),
		NewCoder(ctx, registry, topic, false, form, transcode.Target{}),
	}
}

// View returns a record's view.
func (v Viewer) View(r *kgo.Record) View {
	view := View{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Time: r.Timestamp.UTC()}
	if year := view.Time.Year(); year < 0 || year > 9999 { // which JSON cannot hold
		view.Time = time.Time{}
	}
	view.Key, view.KeyEncoding = show(v.Keys.Readable(r, r.Key))
	view.Value, view.ValueEncoding = show(v.Values.Readable(r, r.Value))
	for _, h := range r.Headers {
		value, encoding := show(h.Value, false)
		view.Headers = append(view.Headers, Header{h.Key, value, encoding})
	}
	return view
}

func show(data []byte, decoded bool) (json.RawMessage, string) {
	switch {
	case data == nil:
		return json.RawMessage("null"), ""
	case decoded:
		return slices.Clone(data), bySchema
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return json.RawMessage(`"` + base64.StdEncoding.EncodeToString(data) + `"`), inBase64
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(string(data)) // a string always encodes
	return bytes.TrimSpace(text.Bytes()), ""
}

// Parse reads a view into r, but for its topic, partition and offset. JSON that is not a string stands for its own text.
func Parse(line []byte, r *kgo.Record) error {
	var view View
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&view)
	if err == nil && (view.Value == nil || decoder.InputOffset() < int64(len(bytes.TrimRight(line, " \t")))) {
		err = errors.New("it must be one object, with a value")
	}
	if err != nil {
		return fmt.Errorf(`the line is not a record such as {"key": "k", "value": "v"}: %w`, err)
	}
	part := func(text json.RawMessage, encoding string) []byte {
		data, partErr := unshow(text, encoding)
		err = errors.Join(err, partErr)
		return data
	}
	r.Timestamp, r.Key, r.Value = view.Time, part(view.Key, view.KeyEncoding), part(view.Value, view.ValueEncoding)
	for _, h := range view.Headers {
		r.Headers = append(slices.Clip(r.Headers), kgo.RecordHeader{Key: h.Name, Value: part(h.Value, h.Encoding)})
	}
	return err
}

func unshow(text json.RawMessage, encoding string) (data []byte, err error) {
	switch {
	case text == nil || string(text) == "null":
		return nil, nil
	case encoding == inBase64:
		err = json.Unmarshal(text, &data)
		return data, err
	case encoding != "" && encoding != bySchema:
		return nil, fmt.Errorf("the encoding %q is neither %s nor %s", encoding, inBase64, bySchema)
	case encoding == bySchema || text[0] != '"':
		return text, nil
	}
	var s string
	err = json.Unmarshal(text, &s)
	return []byte(s), err
}

// headers are the current record's, which may name its schema.
type headers []kgo.RecordHeader

func (h *headers) Header(name string) (value []byte) {
	for _, header := range *h {
		if header.Key == name {
			value = header.Value
		}
	}
	return value
}

// SetHeader is never called, as a coder writes a schema's id before the payload.
func (h *headers) SetHeader(string, []byte) {}
