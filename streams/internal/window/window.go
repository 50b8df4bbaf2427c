// Package window is the arithmetic of windows: which ones a time is in, and when they close. It keeps no state.
package window

import "github.com/millrace-io/millrace/streams/internal/flow"

// A Kind of window.
type Kind int

const (
	// Fixed windows are [start, start+Size), with a start at each multiple of Hop.
	Fixed Kind = iota + 1
	// Sliding windows are [start, start+Size]. Each record makes one that ends at it and one that starts just after it.
	Sliding
	// Session windows run from a first record to a last, with at most Size between neighbours.
	Session
)

// A Spec describes windows, in milliseconds.
type Spec struct {
	Kind             Kind
	Size, Hop, Grace int64
}

// floor rounds t down to a multiple of step, also below zero.
func floor(t, step int64) int64 {
	rest := t % step
	if rest < 0 {
		rest += step
	}
	return t - rest
}

// Slice returns the start of the longest span around t whose records are all in the same windows.
func (s Spec) Slice(t int64) int64 {
	if s.Kind != Fixed {
		return t
	}
	start := floor(t, s.Hop)
	if s.Size == s.Hop {
		return start
	}
	return max(start, floor(t-s.Size, s.Hop)+s.Size) // the last start or the last end
}

// Late reports whether a record at t comes too late when time is now.
func (s Spec) Late(t, now int64) bool {
	return t+s.Grace < now && (s.Kind != Fixed || s.Closes(s.Last(t)) <= now)
}

// Starting returns the fixed or sliding window with a start.
func (s Spec) Starting(start int64) flow.Window {
	return flow.Window{Start: start, End: start + s.Size}
}

// Last returns the last window that a record at t makes, for a session the one of that record alone.
func (s Spec) Last(t int64) flow.Window {
	switch s.Kind {
	case Fixed:
		return s.Starting(floor(t, s.Hop))
	case Sliding:
		return s.Starting(t + 1)
	default:
		return flow.Window{Start: t, End: t}
	}
}

// FirstOpen returns the first fixed window that ends after t and is open at now.
func (s Spec) FirstOpen(t, now int64) flow.Window {
	return s.Starting(floor(max(t, now-s.Grace)-s.Size, s.Hop) + s.Hop)
}

// Latest returns the last instant within a window.
func (s Spec) Latest(w flow.Window) int64 {
	if s.Kind == Fixed {
		return w.End - 1
	}
	return w.End
}

// Delay is how long after its last instant a window stays open.
func (s Spec) Delay() int64 {
	if s.Kind == Session {
		return s.Size + s.Grace
	}
	return s.Grace
}

// Closes returns the first time at which a window is closed.
func (s Spec) Closes(w flow.Window) int64 { return s.Latest(w) + s.Delay() + 1 }

// ClosingAt returns the fixed or sliding window that closes at a time.
func (s Spec) ClosingAt(at int64) flow.Window { return s.Starting(at - s.Closes(s.Starting(0))) }

func (k Kind) String() string {
	return [...]string{"no windows", "tumbling windows", "sliding windows", "sessions with a gap"}[k]
}
