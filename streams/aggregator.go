package streams

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/millrace-io/millrace/streams/internal/operator"
)

// An Aggregator says how values of type V add up to an aggregate of type A. The same one serves [Aggregate] and
// [AggregateWindows]. Its functions may change their first argument in place, and keep their second.
type Aggregator[V, A any] struct {
	fold    operator.Fold[V, A]
	initial func() A // may be nil
}

// folding leaves out the merge if that would count the initial value once for each part.
func (a Aggregator[V, A]) folding() operator.Fold[V, A] {
	if a.initial != nil && a.fold.Merge != nil {
		once, twice := a.initial(), a.fold.Merge(a.initial(), a.initial())
		if !reflect.DeepEqual(once, twice) && fmt.Sprint(once) != fmt.Sprint(twice) { // nil and empty print alike
			a.fold.Merge, a.fold.Commutes = nil, false
		}
	}
	return a.fold
}

// Fold aggregates with add, starting from A's zero value.
func Fold[V, A any](add func(A, V) A) Aggregator[V, A] {
	return Aggregator[V, A]{fold: operator.Fold[V, A]{Add: add, First: func(v V) (zero A) { return add(zero, v) }}}
}

// From starts each aggregate from what initial returns, such as an empty map. Aggregates that start from
// something that adds up, such as an opening balance, are never merged, and so cannot serve sliding or session windows.
func (a Aggregator[V, A]) From(initial func() A) Aggregator[V, A] {
	add := a.fold.Add
	a.initial, a.fold.First = initial, func(v V) A { return add(initial(), v) }
	return a
}

// Merging says how two aggregates add up, and promises that the order of values does not matter. Records are then
// combined before a repartition topic, and hopping windows share their work. Sliding and session windows need it.
func (a Aggregator[V, A]) Merging(merge func(A, A) A) Aggregator[V, A] {
	a.fold.Merge, a.fold.Commutes = merge, true
	return a
}

// Reduce aggregates with combine, starting from the first value. If the order does not matter, add Merging(combine).
func Reduce[V any](combine func(V, V) V) Aggregator[V, V] {
	return Aggregator[V, V]{fold: operator.Fold[V, V]{First: func(v V) V { return v }, Add: combine, Merge: combine}}
}

// Number is any of Go's integer and floating-point types.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// Count counts values.
func Count[V any]() Aggregator[V, int64] {
	return Fold(func(n int64, _ V) int64 { return n + 1 }).Merging(func(a, b int64) int64 { return a + b })
}

// Sum adds up a number from each value.
func Sum[V any, N Number](of func(V) N) Aggregator[V, N] {
	return reducing(of, func(a, b N) N { return a + b })
}

// Min keeps the least of something from each value.
func Min[V any, T cmp.Ordered](of func(V) T) Aggregator[V, T] {
	return reducing(of, func(a, b T) T { return min(a, b) })
}

// Max keeps the greatest of something from each value.
func Max[V any, T cmp.Ordered](of func(V) T) Aggregator[V, T] {
	return reducing(of, func(a, b T) T { return max(a, b) })
}

func reducing[V, T any](of func(V) T, combine func(T, T) T) Aggregator[V, T] {
	return Aggregator[V, T]{fold: operator.Fold[V, T]{First: of, Add: func(a T, v V) T { return combine(a, of(v)) }}}.Merging(combine)
}

// An Average is what [Mean] keeps.
type Average struct {
	Sum   float64 `json:"sum"`
	Count int64   `json:"count"`
}

// Value returns the mean.
func (a Average) Value() float64 { return a.Sum / float64(a.Count) }

// Mean averages a number from each value.
func Mean[V any, N Number](of func(V) N) Aggregator[V, Average] {
	return reducing(func(v V) Average { return Average{float64(of(v)), 1} }, func(a, b Average) Average { return Average{a.Sum + b.Sum, a.Count + b.Count} })
}

// Greatest keeps the value for which something is greatest, and all that tie with it, in no set order.
func Greatest[V any, T cmp.Ordered](of func(V) T) Aggregator[V, []V] {
	merge := func(best, more []V) []V {
		switch {
		case len(best) == 0 || of(more[0]) > of(best[0]):
			return append(best[:0], more...)
		case of(more[0]) == of(best[0]):
			return append(best, more...)
		}
		return best
	}
	return Fold(func(best []V, v V) []V { return merge(best, []V{v}) }).Merging(merge)
}

// Top keeps the k greatest values, greatest first. Which of several equal ones it keeps depends on their order of
// arrival, so let compare break ties.
func Top[V any](k int, compare func(a, b V) int) Aggregator[V, []V] {
	add := func(top []V, v V) []V {
		i := len(top)
		for i > 0 && compare(top[i-1], v) < 0 {
			i--
		}
		if i >= k {
			return top
		}
		return slices.Insert(top[:min(len(top), k-1)], i, v)
	}
	return Fold(add).Merging(func(top, more []V) []V {
		for _, v := range more {
			top = add(top, v)
		}
		return top
	})
}
