package typeinfo

import (
	"reflect"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
)

type tree struct {
	name     string
	children []*tree
	tags     map[string][]int
	pair     [2][]int
	boxed    any
	at       time.Time
}

func sample() tree {
	return tree{"root", []*tree{{name: "leaf"}, nil}, map[string][]int{"a": {1}}, [2][]int{{2}, {}}, []int{3}, time.Unix(4, 0)}
}

func TestACopySharesNothingThatCanChange(t *testing.T) {
	for _, copyOf := range []Copy[tree]{Unshare[tree](), Detach[tree]()} {
		original := sample()
		copied := copyOf.Of(original)
		original.children[0].name, original.tags["a"][0], original.pair[0][0], original.boxed.([]int)[0] = "", 0, 0, 0
		require.Equal(t, sample(), copied)
	}
}

func TestOnlyDetachCopiesStrings(t *testing.T) {
	const text = "in a fetched batch"
	require.Nil(t, Unshare[string]())
	require.NotSame(t, unsafe.StringData(text), unsafe.StringData(Detach[[]string]().Of([]string{text})[0]))
	type pair struct{ a, empty, b string }
	both := Detach[pair]().Of(pair{text[:4], "", text[4:]})
	require.Equal(t, pair{text[:4], "", text[4:]}, both)
	require.NotSame(t, unsafe.StringData(text), unsafe.StringData(both.a))
	require.True(t, HoldsReferences[struct{ s string }]())
	require.False(t, HoldsReferences[[2]time.Time]())
}

func TestACycleIsAPanicAndNoStackOverflow(t *testing.T) {
	cycle := &tree{}
	cycle.children = []*tree{cycle}
	require.Panics(t, func() { Unshare[*tree]().Of(cycle) })
}

func TestStrings(t *testing.T) {
	type flat struct {
		n     int64
		inner struct{ a, b string }
		at    time.Time
	}
	offsets, only := Strings(reflect.TypeOf(flat{1, struct{ a, b string }{}, time.Time{}}))
	require.True(t, only)
	require.Equal(t, []uintptr{8, 8 + unsafe.Sizeof("")}, offsets)
	_, only = Strings(reflect.TypeFor[tree]())
	require.False(t, only)
}

func TestIsNil(t *testing.T) {
	require.True(t, IsNil[*int]()(nil) && IsNil[[]int]()(nil) && IsNil[map[int]int]()(nil))
	require.False(t, IsNil[*int]()(new(0)) || IsNil[[]int]()([]int{}) || IsNil[map[int]int]()(map[int]int{}) || IsNil[int]()(0))
}
