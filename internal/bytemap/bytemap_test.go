package bytemap

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAgainstAGoMap(t *testing.T) {
	var m Map[int]
	random, model := rand.New(rand.NewPCG(1, 2)), map[string]*int{}
	for step := range 50_000 {
		key := strings.Repeat(strconv.Itoa(random.IntN(100)), random.IntN(20)) // empty, inline and long
		item, id := m.Find([]byte(key))
		if item != model[key] {
			t.Fatalf("step %d: key %q is at %p, and was at %p", step, key, item, model[key])
		}
		switch {
		case step%20_000 == 19_999:
			m.Clear()
			clear(model)
		case item != nil && random.IntN(2) == 0:
			m.Delete(id)
			delete(model, key)
		default:
			added, _, found := m.Upsert([]byte(key))
			require.True(t, found == (item != nil) && (found || *added == 0))
			*added, model[key] = step, added
		}
	}
	require.Equal(t, len(model), m.Len())
	for id, item := range m.All() {
		require.Same(t, model[string(m.Key(id))], item)
		m.Delete(id)
	}
	require.Zero(t, m.Len())
}
