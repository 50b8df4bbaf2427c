// Package minheap is a priority queue ordered by an int64. It exists because container/heap boxes every item.
package minheap

import (
	"math"
	"slices"
)

// fanOut children share a cache line or two, and halve the depth of a binary heap.
const fanOut = 4

// A Heap returns its items lowest priority first. The zero Heap is empty.
type Heap[T any] struct {
	nodes []node[T]
	// Times mostly come in order. Those that do wait in run, from first on, where they cost no sifting.
	run   []node[T]
	first int
}

type node[T any] struct {
	priority int64
	item     T
}

// Len returns the number of items.
func (h *Heap[T]) Len() int { return len(h.nodes) + len(h.run) - h.first }

func (h *Heap[T]) runIsNext() bool {
	return h.first < len(h.run) && (len(h.nodes) == 0 || h.run[h.first].priority <= h.nodes[0].priority)
}

// Min returns the lowest priority, or math.MaxInt64 if the heap is empty.
func (h *Heap[T]) Min() int64 {
	if h.runIsNext() {
		return h.run[h.first].priority
	}
	if len(h.nodes) == 0 {
		return math.MaxInt64
	}
	return h.nodes[0].priority
}

// Push adds an item.
func (h *Heap[T]) Push(priority int64, item T) {
	if n := len(h.run); n == 0 || h.run[n-1].priority <= priority {
		h.run = append(h.run, node[T]{priority, item})
		return
	}
	at := len(h.nodes)
	h.nodes = append(h.nodes, node[T]{})
	for at > 0 && h.nodes[(at-1)/fanOut].priority > priority {
		h.nodes[at], at = h.nodes[(at-1)/fanOut], (at-1)/fanOut
	}
	h.nodes[at] = node[T]{priority, item}
}

// Pop removes an item with the lowest priority. The heap must not be empty.
func (h *Heap[T]) Pop() (int64, T) {
	if h.runIsNext() {
		top := h.run[h.first]
		if h.first++; 2*h.first >= len(h.run) {
			h.run, h.first = slices.Delete(h.run, 0, h.first), 0
		}
		return top.priority, top.item
	}
	n := len(h.nodes) - 1
	top, last, nodes := h.nodes[0], h.nodes[n], h.nodes
	at := 0
	for first := 1; first < n; first = fanOut*at + 1 {
		least := first
		for child := first + 1; child < min(first+fanOut, n); child++ {
			if nodes[child].priority < nodes[least].priority {
				least = child
			}
		}
		if nodes[least].priority >= last.priority {
			break
		}
		nodes[at], at = nodes[least], least
	}
	nodes[at] = last
	nodes[n] = node[T]{}
	h.nodes = nodes[:n]
	return top.priority, top.item
}

// Peek returns the item that Pop would. The heap must not be empty.
func (h *Heap[T]) Peek() T {
	if h.runIsNext() {
		return h.run[h.first].item
	}
	return h.nodes[0].item
}

// Upcoming fills items with some that Pop will soon return, as far as they came in order, and returns those.
func (h *Heap[T]) Upcoming(items []T) []T {
	items = items[:min(len(items), len(h.run)-h.first)]
	for i := range items {
		items[i] = h.run[h.first+i].item
	}
	return items
}
