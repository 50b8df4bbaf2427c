package connect

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-io/millrace/serde"
)

// An Encoder turns a source's typed items into records.
type Encoder[K, V any] struct {
	keys       serde.Codec[K]
	values     serde.Codec[V]
	key, value []byte
	headers    headerList
}

// NewEncoder returns an encoder for w's topic. With nil for keys, the records have none.
func NewEncoder[K, V any](ctx context.Context, w *Writer, keys serde.Serde[K], values serde.Serde[V]) *Encoder[K, V] {
	e := &Encoder[K, V]{key: []byte{}, value: []byte{}}
	site := serde.Site{Context: ctx, Topic: w.Topic(), Headers: &e.headers, Registry: w.env.Registry}
	e.values = values.Codec(site)
	if site.Key = true; keys != nil {
		e.keys = keys.Codec(site)
	}
	return e
}

// Encode returns a record that is valid until the next call.
func (e *Encoder[K, V]) Encode(item Item[K, V]) (r Record, err error) {
	e.headers = append(e.headers[:0], item.Headers...)
	if e.keys != nil {
		if r.Key, err = encode(e.keys, &e.key, item.Key); err != nil {
			return r, fmt.Errorf("encode the key: %w", err)
		}
	}
	if r.Value, err = encode(e.values, &e.value, item.Value); err != nil {
		return r, fmt.Errorf("encode the value: %w", err)
	}
	r.Time, r.Headers = item.Time, e.headers
	return r, nil
}

func encode[T any](codec serde.Codec[T], buffer *[]byte, v T) ([]byte, error) {
	out, err := codec.Append((*buffer)[:0], v)
	if errors.Is(err, serde.ErrNull) {
		return nil, nil
	}
	if err == nil {
		*buffer = out
	}
	return out, err
}

// headerList shows a record's headers to a codec.
type headerList []Header

func (l *headerList) Header(name string) []byte {
	for _, h := range slices.Backward(*l) {
		if h.Key == name {
			return h.Value
		}
	}
	return nil
}

func (l *headerList) SetHeader(name string, value []byte) {
	*l = append(slices.DeleteFunc(*l, func(h Header) bool { return h.Key == name }), Header{Key: name, Value: value})
}
