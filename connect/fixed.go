package connect

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/millrace-io/millrace/serde"
)

// Records returns a source that writes a sequence to a topic exactly once. A later run skips as many records as are
// committed, so the sequence must start the same way each time. It may reuse its buffers.
func Records(topic string, records iter.Seq[Record]) Connector {
	return NewSource("records-"+topic, Topic{Name: topic, Keep: true}, SourceFunc(func(ctx context.Context, w *Writer) error {
		return writeCounted(ctx, w, records, func(r Record) (Record, error) { return r, nil })
	}))
}

// An Item is a typed [Record].
type Item[K, V any] struct {
	Key     K
	Value   V
	Time    time.Time
	Headers []Header
}

// Items is [Records] for typed keys and values. With nil for keys, the records have none.
func Items[K, V any](topic string, keys serde.Serde[K], values serde.Serde[V], items iter.Seq[Item[K, V]]) Connector {
	return NewSource("records-"+topic, Topic{Name: topic, Keep: true}, SourceFunc(func(ctx context.Context, w *Writer) error {
		return writeCounted(ctx, w, items, NewEncoder(ctx, w, keys, values).Encode)
	}))
}

func writeCounted[T any](ctx context.Context, w *Writer, all iter.Seq[T], encode func(T) (Record, error)) error {
	done, _ := strconv.ParseInt(string(w.Position("count")), 10, 64)
	var count int64
	var digits []byte
	for item := range all {
		if err := ctx.Err(); err != nil {
			return err
		}
		if count++; count <= done {
			continue
		}
		r, err := encode(item)
		if err != nil {
			return fmt.Errorf("record %d: %w", count, err)
		}
		w.Write(r)
		digits = strconv.AppendInt(digits[:0], count, 10)
		w.Save("count", digits)
		if err := w.Checkpoint(); err != nil {
			return err
		}
	}
	return nil
}

// Table returns a source that makes a topic equal to a small table, in one transaction. Rows are written at time 0, so
// that events of any age find them. A later run writes only the rows that differ, and deletes those that are gone.
func Table[K comparable, V any](topic string, keys serde.Serde[K], values serde.Serde[V], rows map[K]V) Connector {
	return NewSource("table-"+topic, Topic{Name: topic, Compact: true}, SourceFunc(func(ctx context.Context, w *Writer) error {
		encoder, present := NewEncoder(ctx, w, keys, values), map[string]bool{}
		for key, value := range rows {
			r, err := encoder.Encode(Item[K, V]{Key: key, Value: value, Time: time.UnixMilli(0)})
			if err != nil {
				return fmt.Errorf("row %v: %w", key, err)
			}
			present[string(r.Key)] = true
			if sum := sha256.Sum256(r.Value); !bytes.Equal(w.Position(string(r.Key)), sum[:]) {
				w.Write(r)
				w.Save(string(r.Key), sum[:])
			}
		}
		for key := range w.Positions() {
			if !present[key] {
				w.Write(Record{Key: []byte(key), Time: time.UnixMilli(0)})
				w.Save(key, nil)
			}
		}
		return nil
	}))
}
