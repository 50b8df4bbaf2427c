package flow

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/millrace-io/millrace/state"
)

// A repartition topic's values come in an envelope, since Kafka restricts the timestamps of records:
//
//	byte    format version << 4 | flags
//	varint  event time, and if flagged the window's start and end; none of them in a mark
//	bytes   the value, or the mark
const (
	envelopeVersion = 1
	isWindowed      = 1 << 0
	isPartial       = 1 << 1
	isNull          = 1 << 2
	isMark          = 1 << 3
)

// AppendEnvelope starts a value.
func AppendEnvelope(dst []byte, m *Meta, null bool) []byte {
	flags := byte(envelopeVersion<<4) | flag(m.Windowed, isWindowed) | flag(m.Partial, isPartial) | flag(null, isNull)
	dst = binary.AppendVarint(append(dst, flags), m.Time)
	if m.Windowed {
		dst = binary.AppendVarint(binary.AppendVarint(dst, m.Window.Start-m.Time), m.Window.End-m.Time)
	}
	return dst
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

// MarkEnvelope starts a mark.
func MarkEnvelope() []byte { return []byte{envelopeVersion<<4 | isMark} }

// OpenEnvelope reads a value's envelope into m, and returns what it holds.
func OpenEnvelope(data []byte, m *Meta) (content []byte, mark bool, err error) {
	if len(data) == 0 {
		return nil, false, errors.New("the record is empty, so Millrace did not write it")
	}
	flags := data[0]
	if flags>>4 != envelopeVersion {
		return nil, false, fmt.Errorf("the record has format %d, and this build reads format %d", flags>>4, envelopeVersion)
	}
	if flags&isMark != 0 {
		return data[1:], true, nil
	}
	f := state.Fields{Rest: data[1:]}
	m.Time, m.Windowed, m.Partial = f.Int(), flags&isWindowed != 0, flags&isPartial != 0
	if m.Windowed {
		m.Window = Window{m.Time + f.Int(), m.Time + f.Int()}
	}
	if flags&isNull != 0 {
		return nil, false, f.Err
	}
	return f.Rest, false, f.Err
}

// A Stamp comes before the envelope in a topic whose reader sorts its senders:
//
//	byte    stampMagic, which starts no envelope
//	varint  task
//	varint  clock
type Stamp struct {
	Task int32
	// Clock is how far the sender's event time had come. None of its later records has an earlier turn.
	Clock int64
}

const stampMagic = 1<<7 | envelopeVersion<<4

// Append starts a value.
func (s Stamp) Append(dst []byte) []byte {
	return binary.AppendVarint(binary.AppendVarint(append(dst, stampMagic), int64(s.Task)), s.Clock)
}

// CutStamp returns a value's stamp and its envelope. Without a stamp, the task is -1.
func CutStamp(data []byte) (Stamp, []byte) {
	if len(data) == 0 || data[0] != stampMagic {
		return Stamp{Task: -1, Clock: NoTime}, data
	}
	f := state.Fields{Rest: data[1:]}
	s := Stamp{Task: int32(f.Int()), Clock: f.Int()}
	return s, f.Rest // which after a fault is empty, and so no envelope
}
