package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// withoutControls keeps text from commanding the terminal or reordering what it shows. In valid UTF-8, the escapes
// mean the same inside a JSON string.
func withoutControls(text string) string {
	var b strings.Builder
	for text = strings.ReplaceAll(text, "\r\n", "\n"); text != ""; {
		c, size := utf8.DecodeRuneInString(text)
		switch {
		case c == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, text[0])
		case unicode.IsControl(c) && c != '\n' && c != '\t', c >= 0x202a && unicode.Is(unicode.Bidi_Control, c):
			fmt.Fprintf(&b, `\u%04x`, c)
		default:
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

var lineBreaks = strings.NewReplacer("\n", `\n`, "\r", `\r`, "\t", `\t`)

// oneLine is withoutControls for a record or a table's cell.
func oneLine(text string) string { return withoutControls(lineBreaks.Replace(text)) }

// A progress shows long work on standard error: one changing line on a terminal, and elsewhere a line now and then.
type progress struct {
	out      io.Writer
	terminal bool

	mu      sync.Mutex
	shownAt time.Time
	pending bool // a terminal's line awaits clearing
}

func newProgress(out io.Writer) *progress {
	return &progress{out: out, terminal: isTerminal(out), shownAt: time.Now()}
}

// show takes 0 for a total that is not known.
func (p *progress) show(work string, done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if since := time.Since(p.shownAt); since < 250*time.Millisecond || !p.terminal && since < 5*time.Second {
		return
	}
	line := oneLine(work) + ": " + humanize.Comma(done)
	if total > 0 {
		line += fmt.Sprintf(" of %s (%d%%)", humanize.Comma(total), 100*done/total)
	}
	if p.shownAt, p.pending = time.Now(), p.terminal; p.terminal {
		fmt.Fprint(p.out, "\r\x1b[K", line)
	} else {
		fmt.Fprintln(p.out, line)
	}
}

func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pending {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
	p.pending = false
}
