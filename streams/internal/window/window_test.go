package window

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams/internal/flow"
)

func holding(s Spec, t int64) (windows []flow.Window) {
	for start := -20 * s.Hop; start <= t; start += s.Hop {
		if t < start+s.Size {
			windows = append(windows, s.Starting(start))
		}
	}
	return windows
}

func TestFixedWindowsAgainstEnumeration(t *testing.T) {
	for _, s := range []Spec{{Fixed, 1, 1, 0}, {Fixed, 5, 5, 2}, {Fixed, 6, 2, 0}, {Fixed, 7, 3, 4}} {
		for at := int64(-15); at < 15; at++ {
			windows := holding(s, at)
			require.Equal(t, windows[len(windows)-1], s.Last(at))
			require.Equal(t, windows, holding(s, s.Slice(at)))
			require.NotEqual(t, windows, holding(s, s.Slice(at)-1))
			require.Equal(t, windows[0], s.ClosingAt(windows[0].End+s.Grace))
			for now := at - 2; now < at+15; now++ {
				open := slices.IndexFunc(windows, func(w flow.Window) bool { return now < w.End+s.Grace })
				if require.Equal(t, open < 0, s.Late(at, now)); open >= 0 {
					require.Equal(t, windows[open], s.FirstOpen(at, now))
				}
			}
		}
	}
}

func TestAWindowClosesOnceNoRecordOnTimeCanChangeIt(t *testing.T) {
	for s, lastToChangeIt := range map[Spec]int64{{Sliding, 10, 10, 3}: 10, {Session, 5, 5, 3}: 15} {
		closes := s.Closes(flow.Window{Start: 0, End: 10})
		require.False(t, s.Late(lastToChangeIt, closes-1))
		require.True(t, s.Late(lastToChangeIt, closes))
	}
}
