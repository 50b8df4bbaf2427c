// Package repo holds the rules that the tree as a whole keeps.
package repo

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/millrace-io/millrace/"

var tree = os.DirFS("../..")

// files returns the text of the tree's files with an ending, by path.
func files(t *testing.T, ending string) map[string]string {
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(name, ending) {
			return err
		}
		text, err := fs.ReadFile(tree, name)
		found[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	require.NotEmpty(t, found)
	return found
}

// imports returns what each package imports, apart from its tests. Our own packages go by their folders.
func imports(t *testing.T) map[string][]string {
	direct := map[string][]string{}
	for name, text := range files(t, ".go") {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ImportsOnly)
		require.NoError(t, err)
		for _, spec := range file.Imports {
			direct[path.Dir(name)] = append(direct[path.Dir(name)], strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module))
		}
	}
	return direct
}

func reachable(direct map[string][]string, from string) []string {
	found := slices.Clone(direct[from])
	for i := 0; i < len(found); i++ {
		for _, next := range direct[found[i]] {
			if !slices.Contains(found, next) {
				found = append(found, next)
			}
		}
	}
	return found
}

func within(pkg, root string) bool { return pkg == root || strings.HasPrefix(pkg, root+"/") }

func TestTheFourPartsImportNoneOfEachOther(t *testing.T) {
	direct, parts := imports(t), []string{"broker", "streams", "schema", "connect"}
	for pkg := range direct {
		own := slices.IndexFunc(parts, func(part string) bool { return within(pkg, part) })
		if own < 0 {
			continue
		}
		for _, used := range reachable(direct, pkg) {
			if other := slices.IndexFunc(parts, func(part string) bool { return within(used, part) }); other >= 0 && other != own {
				t.Errorf("%s reaches %s", pkg, used)
			}
		}
	}
}

func TestImportRules(t *testing.T) {
	for pkg, used := range imports(t) {
		for _, dependency := range used {
			for rule, broken := range map[string]bool{
				"examples and benchmarks use public APIs only": (within(pkg, "examples") || within(pkg, "bench")) &&
					(within(dependency, "internal") || strings.Contains(dependency, "/internal/") && !within(dependency, pkg)),
				"app imports no connector":  pkg == "app" && strings.HasPrefix(dependency, "connect/"),
				"flow is a leaf of streams": pkg == "streams/internal/flow" && within(dependency, "streams"),
				"there is no cgo":           dependency == "C",
			} {
				if broken {
					t.Errorf("%s: %s imports %s", rule, pkg, dependency)
				}
			}
		}
	}
}

func TestTheModuleHasNoReplaceLines(t *testing.T) {
	require.NotRegexp(t, `(?m)^replace\b`, files(t, "go.mod")["go.mod"])
}
