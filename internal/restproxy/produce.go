package restproxy

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"mime"
	"net/http"
	"slices"
	"strconv"

	"github.com/segmentio/encoding/json"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/records"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/transcode"
)

// A format is how keys and values are embedded in JSON.
type format string

const asBinary, asJSON format = "binary", "json"

var schemaTypes = map[format]serde.SchemaType{"avro": serde.Avro, "jsonschema": serde.JSONSchema, "protobuf": serde.Protobuf}

var formats = []format{asBinary, asJSON, "avro", "jsonschema", "protobuf"}

func (f format) mediaType() string { return "application/vnd.kafka." + string(f) + ".v2+json" }

func (p *Proxy) checkRegistry(f format) error {
	if schemaTypes[f] != "" && p.registry == nil {
		return refuse(noRegistry, "The format %s needs a schema registry, and the proxy was given none.", f)
	}
	return nil
}

type produceRequest struct {
	KeySchema     string  `json:"key_schema"`
	KeySchemaID   integer `json:"key_schema_id"`
	ValueSchema   string  `json:"value_schema"`
	ValueSchemaID integer `json:"value_schema_id"`
	Records       json.RawMessage
}

type offered struct {
	Key, Value json.RawMessage
	Partition  *integer
}

// maxRecords bounds a request, since a record takes a few hundred bytes of memory however short its text.
const maxRecords = 250_000

// parseRecords reads a list that is known to be valid JSON. It refuses other fields, whose content would be lost.
func parseRecords(list []byte) (all []offered, err error) {
	var counted []struct{}
	if err := json.Unmarshal(list, &counted); err != nil || len(counted) == 0 {
		return nil, refuse(invalid, `The request has no list of records: send {"records": [{"value": ...}]}.`)
	} else if len(counted) > maxRecords {
		return nil, refuse(tooLarge, "The request has more than %d records; send fewer at a time.", maxRecords)
	}
	all = make([]offered, 0, len(counted))
	if _, err := json.Parse(list, &all, json.DisallowUnknownFields|json.DontCopyRawMessage); err != nil {
		return nil, refuse(invalid, `A record is not of the form {"key": ..., "value": ..., "partition": 0}: %.200s`, err)
	}
	return all, nil
}

type produced struct {
	Partition *int32  `json:"partition"`
	Offset    *int64  `json:"offset"`
	Code      *int    `json:"error_code"`
	Error     *string `json:"error"`
}

// produce writes nothing unless every record can be converted.
func (p *Proxy) produce(r *http.Request) (any, error) {
	ctx, topic := r.Context(), r.PathValue("topic")
	f, err := p.contentFormat(r)
	if err != nil {
		return nil, err
	}
	var req produceRequest
	if err := decode(r, &req); err != nil {
		return nil, err
	}
	offers, err := parseRecords(req.Records)
	if err != nil {
		return nil, err
	}
	count, err := p.partitionCount(ctx, topic)
	if err != nil {
		return nil, err
	}
	keys, values := &embedding{format: f, part: "key", missing: noKeySchema}, &embedding{format: f, part: "value", missing: noValueSchema}
	if err := keys.useSchema(ctx, p.registry, topic, req.KeySchema, int(req.KeySchemaID)); err != nil {
		return nil, err
	} else if err := values.useSchema(ctx, p.registry, topic, req.ValueSchema, int(req.ValueSchemaID)); err != nil {
		return nil, err
	}
	batch := make([]kgo.Record, len(offers))
	byKey, keyless := kgo.StickyKeyPartitioner(nil).ForTopic(topic), rand.Int32N(int32(count))
	for i, given := range offers {
		record, named := &batch[i], r.PathValue("partition")
		if record.Key, err = keys.bytes(i, given.Key); err != nil {
			return nil, err
		} else if record.Value, err = values.bytes(i, given.Value); err != nil {
			return nil, err
		}
		if record.Topic, record.Partition = topic, keyless; named == "" && given.Partition != nil {
			named = strconv.FormatInt(int64(*given.Partition), 10)
		}
		if named != "" {
			if record.Partition, err = partitionNumber(named, topic, count); err != nil {
				return nil, err
			}
		} else if record.Key != nil {
			record.Partition = int32(byKey.Partition(record, count))
		}
	}
	offsets, err := p.send(ctx, batch)
	return map[string]any{"offsets": offsets, "key_schema_id": keys.id, "value_schema_id": values.id}, err
}

func (p *Proxy) send(ctx context.Context, batch []kgo.Record) ([]produced, error) {
	outcomes, done := make([]produced, len(batch)), make(chan struct{}, len(batch))
	for i := range batch {
		// A record's own context would fail other requests' records in the same batch.
		p.producer.Produce(context.WithoutCancel(ctx), &batch[i], func(r *kgo.Record, err error) {
			if outcomes[i] = (produced{Partition: &r.Partition, Offset: &r.Offset}); err != nil {
				refused := asRefusal(err)
				outcomes[i] = produced{Code: &refused.Code, Error: &refused.Message}
			}
			done <- struct{}{}
		})
	}
	for range batch {
		select {
		case <-done:
		case <-ctx.Done():
			return nil, fmt.Errorf("the broker has not answered, and may yet write the records: %w", ctx.Err())
		}
	}
	return outcomes, nil
}

func (p *Proxy) contentFormat(r *http.Request) (format, error) {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if i := slices.IndexFunc(formats, func(f format) bool { return f.mediaType() == mediaType }); i >= 0 {
		return formats[i], p.checkRegistry(formats[i])
	} else if mediaType == plainType {
		return asBinary, nil
	}
	return "", refuse(badMediaType, "Set Content-Type to application/vnd.kafka.FORMAT.v2+json, where FORMAT is one of %v.", formats)
}

func (p *Proxy) partitionCount(ctx context.Context, name string) (int, error) {
	topics, err := kafka.Describe(ctx, p.admin.Client, name)
	topic, ok := topics[name]
	if err != nil {
		return 0, err
	} else if !ok {
		return 0, refuse(noTopic, "Topic %q does not exist.", name)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	known, seen := p.known[name]
	if p.known[name] = topic; seen && (known.ID != topic.ID || len(known.Leaders) != len(topic.Leaders)) {
		p.producer.PurgeTopicsFromClient(name)
	}
	return len(topic.Leaders), nil
}

// An embedding turns a request's keys, or its values, into bytes.
type embedding struct {
	format  format
	part    string
	missing int // the code for a missing schema
	coder   *records.Coder
	id      *int
}

func (e *embedding) useSchema(ctx context.Context, registry *serde.Registry, topic, text string, id int) error {
	if schemaTypes[e.format] == "" || text == "" && id == 0 {
		return nil
	}
	target := transcode.Target{SchemaOptions: serde.SchemaOptions{UseID: id}}
	if id == 0 {
		target.Schema = &serde.Schema{Type: schemaTypes[e.format], Text: text}
	}
	e.coder = records.NewCoder(ctx, registry, topic, e.part == "key", transcode.Standard, target)
	id, err := e.coder.SchemaID()
	if e.id = &id; err != nil && ctx.Err() == nil {
		return refuse(badSchema, "The %s's schema cannot be used: %v", e.part, err)
	}
	return err
}

func (e *embedding) bytes(index int, text json.RawMessage) (data []byte, err error) {
	switch {
	case text == nil || string(text) == "null":
		return nil, nil
	case e.format == asBinary:
		if err = json.Unmarshal(text, &data); err != nil || text[0] != '"' {
			return nil, refuse(invalid, "The %s of record %d is not base64 text.", e.part, index)
		}
		return data, nil
	case e.format == asJSON && !bytes.ContainsAny(text, " \t\r\n"):
		return text, nil
	case e.format == asJSON:
		var compact bytes.Buffer
		err = json.Compact(&compact, text)
		return compact.Bytes(), err
	case e.coder == nil:
		return nil, refuse(e.missing, "The request has a %s, but no %[1]s_schema or %[1]s_schema_id.", e.part)
	}
	if data, err = e.coder.Encode(text); err != nil {
		return nil, refuse(badConversion, "The %s of record %d does not fit its schema: %v", e.part, index, err)
	}
	return data, nil
}
