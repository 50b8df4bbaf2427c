package connect

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/millrace-io/millrace/connect/internal/field"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/transcode"
)

// maxUndecodable is how many records in a row that cannot be decoded mean a wrong topic or format, not bad records.
const maxUndecodable = 100

// Objects has a sink's values decoded for it. Each is then a valid JSON object, or nil for a delete.
// A value may be JSON text, or Avro, Protobuf or JSON Schema in a registry's framing. Any other is a dead letter.
type Objects struct {
	// RegistryKeys says that keys are in a registry's framing too. A string key becomes its text, and any other its JSON.
	RegistryKeys bool
	// SkipUndecodable goes on however many records in a row cannot be decoded. By default 100 stop the sink.
	SkipUndecodable bool
}

type objectDecoder struct {
	Objects
	ctx          context.Context
	site         serde.Site
	headers      headerList
	keys, values *transcode.Decoder
	scratch      []byte
}

func newObjectDecoder(ctx context.Context, in Input, objects *Objects) *objectDecoder {
	if objects == nil {
		return nil
	}
	d := &objectDecoder{Objects: *objects, ctx: ctx}
	d.site = serde.Site{Context: ctx, Topic: in.Topic, Headers: &d.headers, Registry: in.Env.Registry}
	keySite := d.site
	keySite.Key = true
	d.keys, d.values = transcode.NewDecoder(keySite, transcode.Plain), transcode.NewDecoder(d.site, transcode.Plain)
	return d
}

// add puts a message among the batch's messages or its rejections. A nil decoder leaves messages as they are.
func (d *objectDecoder) add(batch *Batch, m Message, inARow *int) error {
	var err error
	if d != nil {
		err = d.decode(&m)
	}
	switch {
	case err == nil:
		*inARow = 0
		batch.Messages = append(batch.Messages, m)
	case errors.Is(err, serde.ErrSetup) || d.ctx.Err() != nil:
		return fmt.Errorf("partition %d, offset %d: %w", m.Partition, m.Offset, err)
	case *inARow+1 >= maxUndecodable && !d.SkipUndecodable:
		return fmt.Errorf("%d records in a row cannot be decoded, the last at partition %d, offset %d; if the topic is the right one, "+
			"set SkipUndecodable (--skip-undecodable) to make dead letters of them all: %w", *inARow+1, m.Partition, m.Offset, err)
	default:
		*inARow++
		batch.Reject(&m, err)
	}
	return nil
}

func (d *objectDecoder) decode(m *Message) (err error) {
	d.headers = m.Headers
	if d.RegistryKeys && m.Key != nil {
		if m.Key, err = d.keys.AppendJSON(nil, m.Key); err != nil {
			return fmt.Errorf("decode the key: %w", err)
		}
		if text := ""; m.Key[0] == '"' && json.Unmarshal(m.Key, &text) == nil {
			m.Key = []byte(text)
		}
	}
	if m.Value == nil {
		return nil
	}
	if transcode.Framed(d.site, m.Value) {
		if d.scratch, err = d.values.AppendJSON(d.scratch[:0], m.Value); err != nil {
			return fmt.Errorf("decode the value: %w", err)
		}
		m.Value = bytes.Clone(d.scratch)
	}
	m.Value = bytes.TrimSpace(bytes.TrimPrefix(m.Value, []byte("\ufeff")))
	if string(m.Value) == "null" {
		m.Value = nil
		return nil
	}
	if err := field.Check(m.Value); err != nil {
		return fmt.Errorf("the value is %w", err)
	}
	return nil
}
