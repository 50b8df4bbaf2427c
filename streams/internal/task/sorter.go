package task

import (
	"bytes"
	"cmp"
	"container/heap"
	"encoding/binary"
	"errors"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/internal/minheap"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// chunkBytes is where a queue's newest records become a row of the store.
const chunkBytes = 32 << 10

// A sorter merges the senders of a repartition topic by time, as a task merges its inputs. Each sender's records wait
// in a queue, in their order. Most leave within the epoch, and never reach the store.
type sorter struct {
	chunks  *state.Map[chunkID, []byte]
	index   *state.Map[struct{}, []byte] // every queue's place
	changed bool

	queues map[int32]*queue // none is empty
	order  byTurn
	clocks minheap.Heap[*queue] // by their first records' clocks; some are out of date
}

type chunkID struct {
	Sender int32
	Number int64
}

// A queue is the stored chunks from first up to next, and then the open one. Their bytes never change.
type queue struct {
	sender      int32
	first, next int64
	taken       int    // bytes of its first chunk
	front, open []byte // front is the first stored chunk
	head        waiting
}

// A waiting record has its turn at its time, or at its sender's clock if that was later.
type waiting struct {
	batch.Record
	turn, clock int64
	bytes       int
}

var chunkKeys, _ = state.KeysOf[chunkID]() // it holds only integers

func openSorter(cache *state.Cache) (*sorter, error) {
	raw := serde.Bytes().Codec(serde.Site{})
	s := &sorter{chunks: state.NewMap(cache, 2, chunkKeys, raw), index: state.NewMap(cache, 3, state.Keys[struct{}]{}, raw), queues: map[int32]*queue{}}
	e, err := s.index.Get(struct{}{})
	if e == nil {
		return s, err
	}
	for f := (state.Fields{Rest: e.Value}); len(f.Rest) > 0; {
		q := &queue{sender: int32(f.Int()), first: f.Int(), next: f.Int(), taken: int(f.Int())}
		if err := cmp.Or(f.Err, s.enter(q)); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *sorter) empty() bool { return s == nil || len(s.order) == 0 }

// first returns the record whose turn is next. The sorter must not be empty.
func (s *sorter) first() *waiting { return &s.order[0].head }

// clock returns the least among the senders' clocks as of their waiting records. The sorter must not be empty.
func (s *sorter) clock() int64 {
	for q := s.clocks.Peek(); q.head.bytes == 0 || q.head.clock != s.clocks.Min(); q = s.clocks.Peek() {
		s.clocks.Pop()
	}
	return s.clocks.Min()
}

func (s *sorter) add(r *batch.Record, from flow.Stamp, turn int64) error {
	q, known := s.queues[from.Task]
	if s.changed = true; !known {
		q = &queue{sender: from.Task}
	}
	if len(q.open) > 0 && len(q.open)+len(r.Key)+len(r.Value)+len(r.Headers) > chunkBytes {
		if err := s.store(q); err != nil {
			return err
		}
		q.open = make([]byte, 0, chunkBytes+64)
	}
	q.open = binary.AppendVarint(binary.AppendVarint(binary.AppendVarint(q.open, turn), turn-from.Clock), r.Offset)
	q.open = state.AppendBytes(state.AppendBytes(state.AppendBytes(q.open, r.Key), r.Value), r.Headers)
	if known {
		return nil
	}
	return s.enter(q)
}

func (s *sorter) enter(q *queue) error {
	if err := s.readHead(q); err != nil {
		return err
	}
	s.queues[q.sender] = q
	heap.Push(&s.order, q)
	return nil
}

// store closes a queue's open chunk.
func (s *sorter) store(q *queue) error {
	if q.first == q.next {
		q.open, q.taken = q.open[q.taken:], 0
	}
	e, _, err := s.chunks.Edit(chunkID{q.sender, q.next})
	if err != nil {
		return err
	}
	e.Value, q.open, q.next = q.open, nil, q.next+1
	if cap(e.Value) > 2*len(e.Value) { // the budget would not see the spare room
		e.Value = bytes.Clone(e.Value)
	}
	s.chunks.Grew(e, len(e.Value))
	return nil
}

var errLostChunk = errors.New("records that were waiting for their turn are missing from the store")

func (s *sorter) loadFront(q *queue) (*state.Entry[[]byte], error) {
	e, err := s.chunks.Get(chunkID{q.sender, q.first})
	if e == nil {
		return nil, cmp.Or(err, errLostChunk)
	}
	q.front = e.Value
	return e, nil
}

func (s *sorter) readHead(q *queue) error {
	chunk := q.open
	if q.first < q.next {
		if q.front == nil {
			if _, err := s.loadFront(q); err != nil {
				return err
			}
		}
		chunk = q.front
	}
	before, f := q.head, state.Fields{Rest: chunk[min(q.taken, len(chunk)):]}
	q.head.turn = f.Int()
	q.head.clock = q.head.turn - f.Int()
	q.head.Record = batch.Record{Offset: f.Int(), Key: f.Bytes(), Value: f.Bytes(), Headers: f.Bytes()}
	if q.head.bytes = len(chunk) - len(f.Rest) - q.taken; before.bytes == 0 || before.clock != q.head.clock {
		s.clocks.Push(q.head.clock, q)
	}
	return f.Err
}

// pop removes the first record.
func (s *sorter) pop() error {
	q := s.order[0]
	if s.changed, q.taken = true, q.taken+q.head.bytes; q.first < q.next {
		if err := s.dropIfTaken(q); err != nil {
			return err
		}
	}
	if q.first == q.next && q.taken == len(q.open) {
		*q = queue{sender: q.sender}
		delete(s.queues, q.sender)
		if heap.Pop(&s.order); s.empty() {
			s.clocks = minheap.Heap[*queue]{}
		}
		return nil
	}
	err := s.readHead(q)
	heap.Fix(&s.order, 0)
	return err
}

func (s *sorter) dropIfTaken(q *queue) error {
	if q.taken < len(q.front) {
		return nil
	}
	e, err := s.loadFront(q)
	if err == nil && q.taken == len(q.front) {
		s.chunks.Delete(e)
		q.first, q.taken, q.front = q.first+1, 0, nil
	}
	return err
}

// flush puts what is waiting in the store.
func (s *sorter) flush() error {
	if s == nil || !s.changed {
		return nil
	}
	var places []byte
	for _, q := range s.order {
		if len(q.open) > 0 {
			if err := s.store(q); err != nil {
				return err
			}
		}
		for _, n := range [...]int64{int64(q.sender), q.first, q.next, int64(q.taken)} {
			places = binary.AppendVarint(places, n)
		}
	}
	e, _, err := s.index.Edit(struct{}{})
	if err != nil {
		return err
	}
	if e.Value, s.changed = places, false; places == nil {
		s.index.Delete(e)
	}
	return nil
}

// byTurn is a heap. Senders take equal turns in order of their numbers.
type byTurn []*queue

func (h *byTurn) Len() int      { return len(*h) }
func (h *byTurn) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *byTurn) Push(q any)    { *h = append(*h, q.(*queue)) }

func (h *byTurn) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.head.turn < b.head.turn || a.head.turn == b.head.turn && a.sender < b.sender
}

func (h *byTurn) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
