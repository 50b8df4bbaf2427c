// Package state keeps a pipeline's keyed state. Programs use it through package streams.
//
// A [Store] holds one partition's committed rows: the tail of its changelog in memory, and the rest in the process's
// [DB]. A task works on a [Cache] in front of that, through the [Map] and [Series] in it. Each epoch the cache gives up
// its changes as changelog rows; once they are committed, the store takes them and the cache may forget them.
package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

// Never is the wake time of an entry that has none.
const Never = math.MaxInt64

// A changelog record's key is a Space and a key within it. Its value is null for a delete, or else a row:
//
//	byte    format version << 4 | flags
//	varint  time
//	varint  wake time - time, if flagged
//	bytes   the value
const (
	rowVersion = 1
	rowWakes   = 1 << 0
	rowFirst   = 1 << 1 // the key had no row before
)

// A Space tells apart the maps that share a store.
type Space byte

// earliestSpace has a row for each space with wake times, whose time is at or before all of them.
const earliestSpace Space = 0

type rowHeader struct {
	time, wake int64
	first      bool
}

func (h rowHeader) append(dst []byte) []byte {
	flags := byte(rowVersion << 4)
	if h.first {
		flags |= rowFirst
	}
	if h.wake == Never {
		return binary.AppendVarint(append(dst, flags), h.time)
	}
	return binary.AppendVarint(binary.AppendVarint(append(dst, flags|rowWakes), h.time), h.wake-h.time)
}

var errBadRow = errors.New("a stored row is malformed")

func parseRow(row []byte) (h rowHeader, value []byte, err error) {
	if len(row) == 0 {
		return h, nil, errBadRow
	}
	if version := row[0] >> 4; version != rowVersion {
		return h, nil, fmt.Errorf("a stored row has format %d, and this build reads format %d; run the build that wrote it, or a later one", version, rowVersion)
	}
	r := Fields{Rest: row[1:]}
	h = rowHeader{time: r.Int(), wake: Never, first: row[0]&rowFirst != 0}
	if row[0]&rowWakes != 0 {
		h.wake = h.time + r.Int()
	}
	return h, r.Rest, r.Err
}
