package operator

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/state"
)

func TestSubscribersGrowAndShrinkInSmallRows(t *testing.T) {
	db, err := state.Open("", 1<<30, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	store, random := db.Store("test", 0), rand.New(rand.NewPCG(1, 2))
	cache := state.NewCache(store)
	all, model := newSubscribers(cache, encodedKeys), map[string]map[string]int32{"": {}, "a": {}}

	apply := func(foreignKey, key string, ends bool) {
		set, change := all.open(foreignKey), Subscription{[]byte(key), random.Int32N(2), ends}
		require.NoError(t, set.apply(change))
		if model[foreignKey][key] = change.Partition; ends {
			delete(model[foreignKey], key)
		}
	}
	restart := func() {
		var rows batch.Builder
		require.NoError(t, cache.Seal(func(key, row []byte) error {
			require.Less(t, len(row), 3*bucketBytes)
			rows.Add(0, key, row, nil)
			return nil
		}))
		require.NoError(t, store.Commit([]batch.Batch{rows.Finish(nil, batch.None)}, state.Position{}))
		cache = state.NewCache(store)
		all = newSubscribers(cache, encodedKeys)
	}
	check := func(foreignKey string) {
		set, got := all.open(foreignKey), map[string]int32{}
		for from, paused := int64(0), true; paused; {
			paused = false
			require.NoError(t, set.each(from, func(place int64, s Subscription) bool {
				if paused = random.IntN(20) == 0; paused {
					from = place
					return false
				}
				require.NotContains(t, got, string(s.Key))
				got[string(s.Key)] = s.Partition
				return true
			}))
		}
		require.Equal(t, model[foreignKey], got)
		require.LessOrEqual(t, int(set.last()), 4*len(got))
	}

	for _, endShare := range []float64{0, 0.3, 0.99, 0.5, 0.9} {
		for foreignKey := range 2 {
			for range 4000 {
				apply("a"[:foreignKey], fmt.Sprint("row ", random.IntN(1000)), random.Float64() < endShare)
			}
		}
		restart()
		check("")
		check("a")
	}
	for foreignKey, keys := range model {
		for key := range keys {
			apply(foreignKey, key, true)
		}
	}
	restart()
	for space := range state.Space(2) {
		require.NoError(t, store.Each(1+space, nil, nil, func(e state.Stored) bool {
			t.Errorf("%q is left of an empty set", e.Key)
			return false
		}))
	}
}
