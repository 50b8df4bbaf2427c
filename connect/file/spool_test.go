package file_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/file"
	"github.com/millrace-io/millrace/internal/connecttest"
)

func drop(t *testing.T, dir, name, content string) {
	long := time.Now().Add(-time.Hour)
	require.NoError(t, os.Chtimes(save(t, filepath.Join(dir, name), content), long, long))
}

func files(t *testing.T, dir string) (names []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, path)
		}
		return err
	}))
	return names
}

func TestSpoolReadsEverySpelling(t *testing.T) {
	t.Parallel()
	rig, dir := connecttest.New(t), t.TempDir()
	var want []string
	for name, tc := range spellings {
		drop(t, dir, name, tc.content)
		want = append(want, "café", " naïve ", "日本")
	}
	rig.Finish(file.Spool(dir, rig.Topic, file.Remove()))
	require.Equal(t, want, rig.Values())
	require.Empty(t, files(t, dir))
}

func TestSpoolSortsItsFiles(t *testing.T) {
	t.Parallel()
	rig, dir := connecttest.New(t), t.TempDir()
	for name, content := range map[string]string{"a": "1", ".hidden": "x", "b.TMP": "x", "empty": "", "cut.gz": packed(many(100))[:100]} {
		drop(t, dir, name, content)
	}
	rig.Finish(file.Spool(dir, rig.Topic))
	require.Equal(t, []string{".hidden", "b.TMP", "done/a", "done/empty", "failed/cut.gz"}, files(t, dir))
	require.Contains(t, rig.Letters()[0].Cause, "cut.gz is set aside")

	drop(t, dir, "a", "1")
	rig.Finish(file.Spool(dir, rig.Topic))
	require.Equal(t, []string{"1", "1"}, rig.Values(), "a file that comes again is a new one")
	require.Len(t, files(t, filepath.Join(dir, "done")), 3)
	require.ErrorIs(t, rig.Try(file.Spool(filepath.Join(dir, "absent"), rig.Topic)), os.ErrNotExist)
}

func TestSpoolReportsABadFileOnceThoughItCannotMoveIt(t *testing.T) {
	t.Parallel()
	rig, dir := connecttest.New(t), t.TempDir()
	drop(t, dir, "cut.gz", packed(many(100))[:100])
	obstacle := save(t, filepath.Join(dir, "failed"), "")
	require.ErrorContains(t, rig.Try(file.Spool(dir, rig.Topic)), "failed")
	require.NoError(t, os.Remove(obstacle))
	rig.Finish(file.Spool(dir, rig.Topic))
	require.Equal(t, []string{"failed/cut.gz"}, files(t, dir))
	require.Len(t, rig.Letters(), 1)

	drop(t, dir, "cut.gz", packed(many(100))[:100])
	rig.Finish(file.Spool(dir, rig.Topic))
	require.Len(t, rig.Letters(), 2, "one that comes again is reported again")
}

func TestSpoolTakesManyFilesInFewTransactions(t *testing.T) {
	t.Parallel()
	rig, dir := connecttest.New(t), t.TempDir()
	var want []string
	for i := range 1100 {
		want = append(want, fmt.Sprintf("%04d", i))
		drop(t, dir, want[i], want[i])
	}
	rig.Finish(file.Spool(dir, rig.Topic, file.Remove()))
	require.Equal(t, want, rig.Values())
	require.Empty(t, files(t, dir))
	require.Less(t, rig.Written(), int64(2*len(want)), "each transaction leaves a marker")
}

func TestSpoolGoesOnWithAFileThatGrewWhileItWasRead(t *testing.T) {
	t.Parallel()
	rig, dir, name := connecttest.New(t), t.TempDir(), "a"
	if runtime.GOOS == "linux" {
		name = "caf\xe9" // as an old archive names it
	}
	source := file.Spool(dir, rig.Topic, file.Key(func(line []byte) ([]byte, error) {
		if string(line) == "1" {
			return nil, os.WriteFile(filepath.Join(dir, name), []byte("1\n2\n"), 0o600)
		}
		return nil, nil
	}))
	stop := rig.Start(source)
	drop(t, dir, ".a", "1\n")
	require.NoError(t, os.Rename(filepath.Join(dir, ".a"), filepath.Join(dir, name)))
	rig.Await(source, func(s connect.Status) bool { return s.Records == 2 })
	require.NoError(t, stop())
	require.Equal(t, []string{"1", "2"}, rig.Values())
}
