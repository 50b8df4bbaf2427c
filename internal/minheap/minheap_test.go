package minheap

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAgainstASortedSlice(t *testing.T) {
	var h Heap[int64]
	var model []int64
	random := rand.New(rand.NewPCG(1, 2))
	for step := 0; step < 3000 || len(model) > 0; step++ {
		if step < 3000 && (len(model) == 0 || random.IntN(3) > 0) {
			priority := random.Int64N(200) - 100
			h.Push(priority, -priority)
			i, _ := slices.BinarySearch(model, priority)
			model = slices.Insert(model, i, priority)
			continue
		}
		least, next := h.Min(), h.Peek()
		priority, item := h.Pop()
		require.Equal(t, [4]int64{model[0], model[0], model[0], model[0]}, [4]int64{least, -next, priority, -item})
		model = model[1:]
	}
	require.Equal(t, int64(math.MaxInt64), h.Min())
}
