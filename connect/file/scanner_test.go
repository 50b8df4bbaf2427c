package file

import (
	"io"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"
)

// FuzzScanner holds the scanner to a plain split, and its hash to the lines that it gave.
func FuzzScanner(f *testing.F) {
	for _, seed := range []string{"", "a\r\n\n \n\ufeffb", "a\rb\r", "\xff\xfea\x00", "\x1f\x8b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		s, err := newScanner(io.NewSectionReader(strings.NewReader(content), 0, int64(len(content))))
		if err != nil {
			return
		}
		var got, want strings.Builder
		for s.Next() {
			got.WriteString("\n" + string(s.Line))
		}
		require.Equal(t, xxhash.Sum64String(got.String()), s.hash.Sum64())
		if s.Compressed || strings.HasPrefix(content, "\xff\xfe") || strings.HasPrefix(content, "\xfe\xff") {
			return
		}
		for line := range strings.SplitSeq(content, string(s.Separator)) {
			if line = strings.TrimPrefix(strings.TrimRight(line, "\r"), "\ufeff"); strings.TrimSpace(line) != "" {
				want.WriteString("\n" + line)
			}
		}
		require.Equal(t, want.String(), got.String())
	})
}
