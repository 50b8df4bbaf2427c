package state_test

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
)

// A partition is a store with its changelog, and a cache that a test seals, commits, evicts and loses at random.
type partition struct {
	*testing.T
	*rand.Rand
	dir       string
	db        *state.DB
	cache     *state.Cache
	attach    func(*state.Cache)
	sealed    [][]batch.Batch
	changelog []batch.Batch
	end       int64
}

func newPartition(t *testing.T, seed uint64, onDisk bool, attach func(*state.Cache)) *partition {
	p := &partition{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), attach: attach}
	if onDisk {
		p.dir = t.TempDir()
	}
	p.restart()
	t.Cleanup(func() { require.NoError(t, p.db.Close()) })
	return p
}

func (p *partition) restart() {
	if p.db != nil {
		p.seal()
		p.commit()
		require.NoError(p, p.db.Close())
	}
	var err error
	p.db, err = state.Open(p.dir, 1<<30, slog.New(slog.DiscardHandler))
	require.NoError(p, err)
	store := p.db.Store("test", 0)
	require.NoError(p, store.Replay(p.changelog, state.Position{Offset: p.end}))
	p.cache = state.NewCache(store)
	p.attach(p.cache)
}

func (p *partition) seal() {
	var b batch.Builder
	require.NoError(p, p.cache.Seal(func(key, row []byte) error { b.Add(0, key, row, nil); return nil }))
	var epoch []batch.Batch
	if b.Len() > 0 {
		epoch = append(epoch, b.Finish(nil, batch.None))
	}
	p.sealed = append(p.sealed, epoch)
}

func (p *partition) commit() {
	for _, epoch := range p.sealed {
		for _, b := range epoch {
			b.SetBaseOffset(p.end)
			p.changelog, p.end = append(p.changelog, b), b.NextOffset()
		}
		require.NoError(p, p.cache.Store().Commit(epoch, state.Position{Offset: p.end}))
		p.cache.Committed()
	}
	p.sealed = nil
}

func (p *partition) disturb() {
	switch n := p.IntN(2000); {
	case n < 1:
		p.restart()
	case n < 5:
		require.NoError(p, p.db.Checkpoint())
	case n < 200:
		p.seal()
	case n < 300:
		p.commit()
	case n < 400:
		state.Evict(p.Float64()*2, p.cache)
	}
}

func keysOf[K comparable](t testing.TB) state.Keys[K] {
	keys, err := state.KeysOf[K]()
	require.NoError(t, err)
	return keys
}

var numbers = serde.Int64().Codec(serde.Site{})

func forSeeds(t *testing.T, test func(t *testing.T, seed uint64, onDisk bool)) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, seed, seed == 0) })
	}
}

func TestMapAgainstAModel(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, onDisk bool) {
		var m *state.Map[int, int64]
		p := newPartition(t, seed, onDisk, func(c *state.Cache) { m = state.NewMap(c, 1, keysOf[int](t), numbers) })
		values, wakes := map[int]int64{}, map[int]int64{}
		for now := range int64(4000) {
			key := p.IntN(100)
			e, err := m.Get(key)
			require.NoError(t, err)
			want, exists := values[key]
			require.Equal(t, exists, e != nil)
			require.True(t, e == nil || e.Value == want)
			if exists && p.IntN(3) == 0 {
				m.Delete(e)
				delete(values, key)
				delete(wakes, key)
			} else {
				e, _, err = m.Edit(key)
				require.NoError(t, err)
				at := now + 1 + p.Int64N(200)
				m.WakeBy(e, at)
				e.Value, values[key], wakes[key] = now, now, min(at, cmp.Or(wakes[key], at))
			}
			for last := int64(0); p.IntN(10) > 0; {
				e, at, err := m.Due(now)
				require.NoError(t, err)
				if e == nil {
					for key, wake := range wakes {
						if wake <= now {
							t.Fatalf("key %d was due at %d, and it is %d", key, wake, now)
						}
					}
					break
				}
				key, err := m.Key(e)
				require.NoError(t, err)
				require.Equal(t, wakes[key], at)
				require.GreaterOrEqual(t, at, last)
				delete(wakes, key)
				last = at
			}
			p.disturb()
		}
	})
}

// There are more wake times than memory holds of evicted entries, and than one read of the index returns.
func TestEveryEvictedEntryWakesOnceAndInOrder(t *testing.T) {
	const n = 20_000
	for _, onDisk := range []bool{false, true} {
		var m *state.Map[int, int64]
		p := newPartition(t, 1, onDisk, func(c *state.Cache) { m = state.NewMap(c, 1, keysOf[int](t), numbers) })
		for _, key := range p.Perm(n) {
			e, _, err := m.Edit(key)
			require.NoError(t, err)
			m.WakeBy(e, int64(key/3-1000))
		}
		woken := map[int]bool{}
		for i := range n {
			if i%(n/4) == 0 {
				p.seal()
				p.commit()
				require.NoError(t, p.db.Checkpoint())
				state.Evict(1, p.cache)
			}
			if i == n/2 {
				p.restart()
			}
			e, at, err := m.Due(int64(i/3 - 1000))
			if err != nil || e == nil || at != int64(i/3-1000) {
				t.Fatalf("wake %d: entry %v at %d, error %v", i, e, at, err)
			}
			key, _ := m.Key(e)
			woken[key] = true
		}
		e, _, err := m.Due(state.Never - 1)
		require.NoError(t, err)
		require.Nil(t, e)
		require.Len(t, woken, n)
	}
}

func TestSeriesAgainstAModel(t *testing.T) {
	type row = state.Row[int64]
	forSeeds(t, func(t *testing.T, seed uint64, onDisk bool) {
		var s *state.Series[bool, int64]
		p := newPartition(t, seed, onDisk, func(c *state.Cache) { s = state.NewSeries(c, 1, keysOf[bool](t), numbers) })
		model := map[bool][]row{}
		for step := range int64(3000) {
			key, at := p.IntN(8) == 0, step/8+p.Int64N(100)-150
			want := model[key]
			after, _ := slices.BinarySearchFunc(want, at+1, func(r row, at int64) int { return cmp.Compare(r.Time, at) })
			rows, err := s.Get(key)
			require.NoError(t, err)
			floor, err := rows.Floor(at)
			require.NoError(t, err)
			require.True(t, after == 0 && floor == nil || *floor == want[after-1])

			switch n := p.IntN(1000); {
			case n < 2:
				require.NoError(t, rows.RemoveBefore(at+1))
				model[key] = want[after:]
			case n < 50:
				var seen, inRange, kept []row
				require.NoError(t, rows.Scan(at, at+20, func(r *row) state.Action {
					if seen = append(seen, *r); r.Value%5 == 0 {
						return state.Remove
					}
					r.Value++
					return state.Changed
				}))
				for _, r := range want {
					if r.Time < at || r.Time > at+20 {
						kept = append(kept, r)
					} else if inRange = append(inRange, r); r.Value%5 != 0 {
						kept = append(kept, row{Time: r.Time, Value: r.Value + 1})
					}
				}
				require.Equal(t, inRange, seen)
				model[key] = kept
			default:
				rows, err = s.Edit(key)
				require.NoError(t, err)
				require.NoError(t, rows.Scan(at, at, func(*row) state.Action { return state.Keep }))
				value, err := rows.Insert(at, p.IntN(500)) // pages split by size and by count
				require.NoError(t, err)
				*value, model[key] = step, slices.Insert(want, after, row{Time: at, Value: step})
			}
			p.disturb()
		}
		p.restart()
		for key, want := range model {
			rows, err := s.Get(key)
			require.NoError(t, err)
			var got []row
			require.NoError(t, rows.Scan(-state.Never, state.Never, func(r *row) state.Action { got = append(got, *r); return state.Remove }))
			require.True(t, slices.Equal(want, got))
		}
		p.restart()
		for space := range state.Space(2) {
			require.NoError(t, p.cache.Store().Each(1+space, nil, nil, func(state.Stored) bool {
				t.Error("an emptied series has left a head or a page")
				return false
			}))
		}
	})
}

func TestEntriesAreListedInOrderWhileTheyChange(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, onDisk bool) {
		var m *state.Map[string, int64]
		p := newPartition(t, seed, onDisk, func(c *state.Cache) { m = state.NewMap(c, 1, keysOf[string](t), numbers) })
		exists, rounds, anyKey := map[string]bool{}, map[string]int64{}, func() string { return fmt.Sprint("a long key that ends in ", p.IntN(300)) }
		for round := range 100 {
			for range p.IntN(30) {
				key := anyKey()
				e, err := m.Replace(key)
				require.NoError(t, err)
				if e.Value, rounds[key], exists[key] = int64(round), int64(round), p.IntN(3) > 0; !exists[key] {
					m.Delete(e)
				}
			}
			p.seal()
			if p.commit(); round%20 == 19 {
				require.NoError(t, p.db.Checkpoint())
			}
			state.Evict(p.Float64(), p.cache)
			prefix, from, limit := anyKey()[:24+p.IntN(2)], anyKey(), 1+p.IntN(50)
			var want []state.Stored
			for _, key := range slices.Sorted(maps.Keys(exists)) {
				if exists[key] && strings.HasPrefix(key, prefix) && key >= from && len(want) < limit {
					value, _ := numbers.Append(nil, rounds[key])
					want = append(want, state.Stored{Key: []byte(key), Value: value})
				}
			}
			var got []state.Stored
			require.NoError(t, p.cache.Store().Each(1, []byte(prefix), []byte(from), func(e state.Stored) bool {
				got = append(got, e)
				return len(got) < limit
			}))
			require.Equal(t, want, got)
		}
	})
}

// Misses after a restart make the store build a filter of its keys, within a second or two.
func TestNoKeyIsLostWhileAFilterIsBuilt(t *testing.T) {
	t.Parallel()
	var m *state.Map[int, int64]
	p := newPartition(t, 1, true, func(c *state.Cache) { m = state.NewMap(c, 1, keysOf[int](t), numbers) })
	for key := 0; key < 30_000; key += 2 {
		_, _, err := m.Edit(key)
		require.NoError(t, err)
	}
	p.restart()
	for start := time.Now(); time.Since(start) < 2*time.Second; time.Sleep(300 * time.Millisecond) {
		for key := range 30_000 {
			if e, err := m.Get(key); err != nil || (e != nil) != (key%2 == 0) {
				t.Fatalf("key %d: %v, %v", key, e, err)
			}
		}
		state.Evict(2, p.cache)
	}
}

func TestAKeyOverTheLimitIsRefused(t *testing.T) {
	var m *state.Map[string, int64]
	newPartition(t, 1, false, func(c *state.Cache) { m = state.NewMap(c, 1, keysOf[string](t), numbers) })
	_, _, err := m.Edit(string(make([]byte, state.MaxKeyBytes+1)))
	require.ErrorContains(t, err, "key by something shorter")
}
