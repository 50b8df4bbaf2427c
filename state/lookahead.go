package state

import (
	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/internal/bytemap"
)

// A Lookahead reads records a few at a time, so that their keys' state can be warmed before it is needed.
// The zero value is empty.
type Lookahead struct {
	records     [bytemap.WarmBatch]batch.Record
	hashes      [bytemap.WarmBatch]uint32
	next, count int
}

// Fill replaces the records with the reader's next ones, and reports whether there were any.
func (l *Lookahead) Fill(from *batch.Reader) bool {
	for l.next, l.count = 0, 0; l.count < len(l.records) && from.Next(&l.records[l.count]); {
		l.count++
	}
	return l.count > 0
}

// Hashes returns those of the records' keys.
func (l *Lookahead) Hashes() []uint32 {
	for i := range l.count {
		l.hashes[i] = bytemap.Hash(l.records[i].Key)
	}
	return l.hashes[:l.count]
}

// Empty reports whether all the records were taken.
func (l *Lookahead) Empty() bool { return l.next == l.count }

// Next returns the next record, or nil.
func (l *Lookahead) Next() *batch.Record {
	if l.Empty() {
		return nil
	}
	l.next++
	return &l.records[l.next-1]
}
