// Package doctest keeps the generated parts of the manual current.
package doctest

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update-docs", false, "rewrite the generated parts of the manual")

const marker = "<!-- The rest is generated: go test -run Docs -update-docs, in "

// Generated checks that a page ends in text, after the marker that names the package which makes it.
func Generated(t *testing.T, path, pkg, text string) {
	t.Helper()
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	have := strings.ReplaceAll(string(page), "\r\n", "\n")
	written, _, _ := strings.Cut(have, marker)
	want := written + marker + pkg + " -->\n" + text
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
		return
	}
	require.Equal(t, want, have, "%s is out of date: go test ./%s -run Docs -update-docs", path, pkg)
}
