package state

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/internal/batch"
)

func openDB(t *testing.T, dir string) *DB {
	db, err := Open(dir, 1<<30, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return db
}

// commit applies rows to a store. An empty value is a delete.
func commit(t *testing.T, s *Store, rows map[string]string) {
	var b batch.Builder
	for key, value := range rows {
		row := AppendBytes(rowHeader{wake: Never}.append(nil), []byte(value))
		if value == "" {
			row = nil
		}
		b.Add(0, append([]byte{1}, key...), row, nil)
	}
	require.NoError(t, s.Commit([]batch.Batch{b.Finish(nil, batch.None)}, Position{Offset: s.Position().Offset + 1}))
}

func readAll(s *Store) (map[string]string, error) {
	rows := map[string]string{}
	err := s.Each(1, nil, nil, func(e Stored) bool { rows[string(e.Key)] = string(e.Value); return true })
	return rows, err
}

func TestStoresKeepTheirRowsThroughMergesWipesAndRestarts(t *testing.T) {
	t.Parallel()
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 0))
	db, models := openDB(t, dir), []map[string]string{{}, {}, {}}
	for round := range 80 {
		partition := random.IntN(len(models))
		s, model, rows := db.Store("s", int32(partition)), models[partition], map[string]string{}
		for range 1 + random.IntN(200) { // some rounds fill more than one file
			rows[fmt.Sprint(random.IntN(400))] = string(bytes.Repeat([]byte{byte(round)}, random.IntN(3)*[]int{5, 5, 5, 30_000}[round%4]))
		}
		commit(t, s, rows)
		maps.Copy(model, rows)
		maps.DeleteFunc(model, func(_, value string) bool { return value == "" })
		require.NoError(t, db.Checkpoint())
		switch random.IntN(12) {
		case 0:
			require.NoError(t, s.Wipe())
			clear(model)
		case 1:
			position := s.Position().Offset
			require.NoError(t, db.Close())
			db = openDB(t, dir)
			require.Equal(t, position, db.Store("s", int32(partition)).Position().Offset)
		}
		for partition, model := range models {
			got, err := readAll(db.Store("s", int32(partition)))
			require.NoError(t, err)
			require.True(t, maps.Equal(model, got), "round %d", round)
			for key := range rows {
				entry, _, err := db.Store("s", int32(partition)).Read(1, []byte(key))
				require.NoError(t, err)
				require.Equal(t, model[key], string(entry.Value), "round %d", round)
			}
		}
	}
	db.disk.stopMerging()
	require.Less(t, len(db.disk.contents.Runs), maxRuns)
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, files, 1+len(slices.Collect(db.disk.contents.files)), "no file is left behind")
	require.NoError(t, db.Close())
}

func TestDamageNeverReadsAsOtherRows(t *testing.T) {
	t.Parallel()
	dir, rows := t.TempDir(), map[string]string{}
	for i := range 150 {
		rows[fmt.Sprint("key ", i)] = fmt.Sprint("value ", i)
	}
	db := openDB(t, dir)
	commit(t, db.Store("s", 0), rows)
	require.NoError(t, db.Close())
	whole := map[string][]byte{}
	paths, err := filepath.Glob(filepath.Join(dir, "*"))
	for _, path := range paths {
		whole[path], err = os.ReadFile(path)
	}
	require.NoError(t, err)
	require.Len(t, whole, 2)

	check := func(path string, damaged []byte) {
		require.NoError(t, os.MkdirAll(dir, 0o700))
		for path, data := range whole {
			require.NoError(t, os.WriteFile(path, data, 0o600))
		}
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		db := openDB(t, dir)
		defer func() { require.NoError(t, db.Close()) }()
		s := db.Store("s", 0)
		if s.Empty() {
			require.Zero(t, s.Position().Offset)
			return
		}
		for key, want := range rows {
			if got, _, err := s.Read(1, []byte(key)); err != nil {
				require.ErrorIs(t, err, ErrDamaged)
			} else if string(got.Value) != want {
				t.Fatalf("key %s has %q", key, got.Value)
			}
		}
		_, err := readAll(s)
		require.ErrorIs(t, err, ErrDamaged)
	}
	for path, data := range whole {
		for at := len(data) - 1; at >= 0; at -= 1 + min((len(data)-at)/20, 12) {
			damaged := bytes.Clone(data)
			damaged[at] ^= 0x41
			check(path, damaged)
		}
		check(path, data[:len(data)/2])
		check(path, nil)
	}
}
