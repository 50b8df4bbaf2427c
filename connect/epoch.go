package connect

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// smallEpochBytes is the size under which an epoch is copied into the one before it, rather than queued.
	smallEpochBytes = 16 << 10
	// recordOverheadBytes is roughly what a buffered record takes beside its content.
	recordOverheadBytes = 200
)

// An epoch holds copies of the records and positions between two checkpoints. Its buffers are used again once it is
// committed, so that a record costs no allocation.
type epoch struct {
	records   []kgo.Record
	headers   []Header
	arena     []byte
	positions map[string][]byte
	letters   int // among records
	bytes     int
}

func (e *epoch) add(topic string, r Record, size int) {
	first := len(e.headers)
	for _, h := range r.Headers {
		e.headers = append(e.headers, Header{Key: h.Key, Value: e.copy(h.Value)})
	}
	e.records = append(e.records, kgo.Record{Topic: topic, Key: e.copy(r.Key), Value: e.copy(r.Value), Timestamp: r.Time,
		Headers: e.headers[first:len(e.headers):len(e.headers)]})
	e.bytes += size + recordOverheadBytes
}

func (e *epoch) copy(b []byte) []byte {
	if b == nil {
		return nil
	}
	if len(b) >= cap(e.arena)-len(e.arena) {
		e.arena = make([]byte, 0, 2*cap(e.arena)+len(b)+1) // what points into the old one keeps it alive
	}
	start := len(e.arena)
	e.arena = append(e.arena, b...)
	return e.arena[start:len(e.arena):len(e.arena)]
}

func (e *epoch) save(key string, position []byte) { e.positions[key] = position }

func (e *epoch) absorb(next *epoch) {
	for i := range next.records {
		r := &next.records[i]
		e.add(r.Topic, Record{Key: r.Key, Value: r.Value, Time: r.Timestamp, Headers: r.Headers}, 0)
	}
	maps.Copy(e.positions, next.positions)
	e.letters += next.letters
}

func (e *epoch) reset() {
	clear(e.positions)
	*e = epoch{records: e.records[:0], headers: e.headers[:0], arena: e.arena[:0], positions: e.positions}
}
