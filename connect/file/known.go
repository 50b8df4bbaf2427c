package file

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/millrace-io/millrace/connect"
)

// A position says how much of a file is committed.
type position struct {
	key  string // that it is saved under
	Name string `json:"name"`
	content
	// Open means that the last line had no ending, so the file may have been caught while it was written.
	Open bool `json:"open,omitempty"`
	Done bool `json:"done,omitempty"`
	// Failed is the size and time of a spooled file whose dead letter is committed. Such a position has no content.
	Failed string `json:"failed,omitempty"`
}

// A content is the start of a file, by the scanner's hash of it.
type content struct {
	Length int64  `json:"length"`
	Hash   uint64 `json:"hash"`
}

func (p position) save(w *connect.Writer) {
	data, _ := json.Marshal(p) // cannot fail for these fields
	w.Save(p.key, data)
}

// storedName is a name as it comes back from JSON, which replaces each byte that is not UTF-8.
func storedName(name string) string { return string([]rune(name)) }

// saved returns the stored positions that are wanted.
func saved(w *connect.Writer, wanted func(position) bool) (all []position, err error) {
	for key, data := range w.Positions() {
		p := position{key: key}
		if err := json.Unmarshal(data, &p); err != nil {
			return nil, fmt.Errorf("the stored position %q is unreadable: %w", key, err)
		}
		if wanted(p) {
			all = append(all, p)
		}
	}
	return all, nil
}

// An index finds the positions that a file starts with, at a cost that does not grow with their number.
type index struct {
	positions map[content]position
	lengths   []int64 // sorted, each once
	names     map[string]bool
}

func newIndex(positions []position) *index {
	known := &index{positions: map[content]position{}, names: map[string]bool{}}
	for _, p := range positions {
		known.add(p)
	}
	return known
}

func (known *index) add(p position) {
	known.positions[p.content], known.names[p.Name] = p, true
	if at, found := slices.BinarySearch(known.lengths, p.Length); !found {
		known.lengths = slices.Insert(known.lengths, at, p.Length)
	}
}

// A match is the longest committed start of a file.
type match struct {
	position
	lines        int64 // not counting blank ones
	extendedLine int64 // the number of a line that has grown since it was committed
	more         bool  // lines follow
}

// recognize compares the file with what has been committed. It reads a gzip file to its end, where the checksum is,
// so that no line of a damaged one is ever written.
func (known *index) recognize(ctx context.Context, in input) (found match, err error) {
	s, _, err := in.scan()
	if err != nil {
		return found, err
	}
	var hits []position
	s.stops, s.atStop = known.lengths, func() {
		if p, ok := known.positions[s.content()]; ok {
			hits = append(hits, p)
		}
	}
	for count := int64(1); s.Next(); count++ {
		found.more = true
		for _, hit := range hits {
			if hit.Length == s.hashed {
				found = match{position: hit, lines: count}
			} else if hit.Open {
				found = match{position: hit, lines: count - 1, extendedLine: s.Number, more: true}
			}
		}
		hits = hits[:0]
		if found.more && len(s.stops) == 0 && !s.Compressed {
			break
		}
		if count%checkpointLines == 0 && ctx.Err() != nil {
			return found, ctx.Err()
		}
	}
	return found, s.Err
}
