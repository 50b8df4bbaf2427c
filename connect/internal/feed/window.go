package feed

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace-io/millrace/connect"
)

const (
	// pageIDs keeps a commit's share of the window small.
	pageIDs = 64
	// maxPages bounds a window to about a million ids, whatever its span.
	maxPages = 1 << 14
)

// A Window remembers the ids of a feed's latest events, among the source's positions, so that a replay adds nothing.
//
// An id is kept until the feed's time has moved a span past where it stood when the id came. So an event that comes
// late, with an old time of its own, is remembered as long as its neighbours.
type Window struct {
	w       *connect.Writer
	prefix  string
	span    time.Duration
	seen    map[uint64]struct{}
	pages   []page
	newest  int64 // Unix microseconds
	resumed bool
}

// A page is stored as the window's time at its last id, then the ids' hashes, each in eight bytes.
type page struct {
	number int64
	data   []byte
}

func (p page) newest() int64 { return int64(binary.BigEndian.Uint64(p.data)) }

func (p page) each(do func(hash uint64)) {
	for hash := range slices.Chunk(p.data[8:], 8) {
		do(binary.BigEndian.Uint64(hash))
	}
}

// OpenWindow loads the window with the name.
func OpenWindow(w *connect.Writer, name string, span time.Duration) *Window {
	win := &Window{w: w, prefix: "seen/" + name + "#", span: span, seen: map[uint64]struct{}{}}
	for key, data := range w.Positions() {
		digits, ours := strings.CutPrefix(key, win.prefix)
		if number, err := strconv.ParseInt(digits, 10, 64); ours && err == nil {
			p := page{number, slices.Clone(data)}
			p.each(func(hash uint64) { win.seen[hash] = struct{}{} })
			win.pages, win.newest = append(win.pages, p), max(win.newest, p.newest())
		}
	}
	slices.SortFunc(win.pages, func(a, b page) int { return cmp.Compare(a.number, b.number) })
	return win
}

// Newest returns the latest time admitted, or the zero time.
func (win *Window) Newest() time.Time {
	if win.newest == 0 {
		return time.Time{}
	}
	return time.UnixMicro(win.newest)
}

// ExpectOverlap says that the feed has been asked to replay from before the newest event. If it starts after that, it
// no longer has what lay between, which is counted as a gap.
func (win *Window) ExpectOverlap() { win.resumed = win.newest > 0 }

// Admit reports whether an event is new, and remembers it.
func (win *Window) Admit(id string, at time.Time) bool {
	hash, first := xxhash.Sum64String(id), win.resumed
	win.resumed = false
	if _, repeat := win.seen[hash]; repeat {
		return false
	}
	if first && at.UnixMicro() > win.newest {
		win.w.Gap("the feed no longer has the events since " + win.Newest().UTC().Format(time.RFC3339))
	}
	win.seen[hash] = struct{}{}
	if time.Until(at) < time.Hour { // one absurd time must not become the cursor
		win.newest = max(win.newest, at.UnixMicro())
	}

	if n := len(win.pages); n == 0 {
		win.pages = []page{{0, make([]byte, 8)}}
	} else if last := win.pages[n-1]; len(last.data) > 8*pageIDs {
		win.pages = append(win.pages, page{last.number + 1, make([]byte, 8)})
	}
	last := &win.pages[len(win.pages)-1]
	binary.BigEndian.PutUint64(last.data, uint64(win.newest))
	last.data = binary.BigEndian.AppendUint64(last.data, hash)
	win.w.Save(win.key(*last), last.data)

	for ; len(win.pages) > maxPages || win.pages[0].newest() < win.newest-win.span.Microseconds(); win.pages = win.pages[1:] {
		win.pages[0].each(func(hash uint64) { delete(win.seen, hash) })
		win.w.Save(win.key(win.pages[0]), nil)
	}
	return true
}

func (win *Window) key(p page) string { return win.prefix + strconv.FormatInt(p.number, 10) }
