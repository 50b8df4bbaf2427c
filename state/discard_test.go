package state_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
)

func TestADiscardedPageLeavesTheRestOfItsSeries(t *testing.T) {
	db, err := state.Open("", 1<<20, slog.Default())
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	store := db.Store("s", 0)
	keys, err := state.KeysOf[string]()
	require.NoError(t, err)
	open := func(cache *state.Cache) state.Rows[string, string] {
		rows, err := state.NewSeries(cache, 1, keys, serde.String().Codec(serde.Site{})).Edit("k")
		require.NoError(t, err)
		return rows
	}

	cache := state.NewCache(store)
	rows := open(cache)
	for at, size := range []int{5000, 50_000, 5000} {
		value, err := rows.Insert(int64(at), size)
		require.NoError(t, err)
		*value = strings.Repeat("x", size)
	}
	var changelog batch.Builder
	require.NoError(t, cache.Seal(func(key, row []byte) error {
		if len(row) > 20_000 {
			return state.ErrDiscard
		}
		changelog.Add(0, key, row, nil)
		return nil
	}))
	require.NoError(t, store.Commit([]batch.Batch{changelog.Finish(nil, batch.None)}, state.Position{}))

	for _, rows := range []state.Rows[string, string]{rows, open(state.NewCache(store))} {
		var times []int64
		require.NoError(t, rows.Scan(0, state.Never, func(row *state.Row[string]) state.Action { times = append(times, row.Time); return state.Keep }))
		require.Equal(t, []int64{0, 2}, times)
	}
}
