package repo

import (
	"io/fs"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^)#:\s]+)(#[^)]*)?\)`)
	fenced  = regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
)

func words(code string) string { return strings.Join(strings.Fields(code), " ") }

// Code in a doc is a copy of code that the compiler sees.
func TestCodeInDocsIsCompiled(t *testing.T) {
	var sources strings.Builder
	for _, text := range files(t, ".go") {
		sources.WriteString(words(text) + "\n")
	}
	for name, text := range files(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(sources.String(), words(block[1])) {
				t.Errorf("%s has a block that is in no Go file:\n%s", name, block[1])
			}
		}
	}
}

func TestLinksInDocsLeadSomewhere(t *testing.T) {
	for name, text := range files(t, ".md") {
		for _, target := range link.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
			if _, err := fs.Stat(tree, path.Join(path.Dir(name), target[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
