// Package properties holds each operator against a plain model, on seeded random input and under streamstest's chaos.
package properties

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/streamstest"
)

var seeds = flag.Uint64("seeds", 8, "how many seeds each property gets")

// An event holds a map and a slice, so that a step that shares one with another is found out.
type event struct {
	ID     int
	Key    string
	At     int64
	Right  bool // it goes to the second topic
	Delete bool // if that is a table
	Tags   map[string]int
	Refers []string
}

func (e event) key() string { return e.Key }

// A bag is an aggregate that is changed in place, and keeps the first event's map as its own.
type bag struct {
	IDs  []int
	Tags map[string]int
}

func (b bag) add(e event) bag { return b.merge(bag{[]int{e.ID}, e.Tags}) }

func (b bag) merge(other bag) bag {
	if b.Tags == nil {
		return other
	}
	for tag, n := range other.Tags {
		b.Tags[tag] += n
	}
	b.IDs = append(b.IDs, other.IDs...)
	slices.Sort(b.IDs)
	return b
}

func bagOf(events []event) (b bag) {
	for _, e := range events {
		e.Tags = maps.Clone(e.Tags)
		b = b.add(e)
	}
	return b
}

// scribble spoils a value, which its owner may do.
func scribble(_ string, b bag) {
	clear(b.Tags)
	clear(b.IDs)
}

var (
	lefts  = streams.NewTopic("lefts", serde.String(), serde.JSON[event]())
	rights = streams.NewTopic("rights", serde.String(), serde.JSON[event]())
	bags   = streams.NewTopic("bags", serde.String(), serde.JSON[bag]())
	latest = streams.NewTopic("latest", serde.String(), serde.JSON[bag]())
	counts = streams.NewTopic("counts", serde.String(), serde.Int64())
	texts  = streams.NewTopic("texts", serde.String(), serde.String())
)

// A world is one seed's input and way of running.
type world struct {
	*testing.T
	*rand.Rand
	seed       uint64
	top        *streams.Topology
	d          *streamstest.Driver
	keys       int
	partitions int32
	gap        int64 // of sessions, if it has them
	events     []event
	backlog    bool          // all events are there before the start
	scrambled  map[bool]bool // by side, whether its records come under other keys, and so have to move
}

func forEachSeed(t *testing.T, property func(w *world)) {
	t.Parallel()
	n := *seeds
	if testing.Short() {
		n = min(n, 3)
	}
	for seed := uint64(1); seed <= n; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, uint64(len(t.Name()))))
			property(&world{T: t, Rand: random, seed: seed, top: streams.NewTopology(), keys: 1 + random.IntN(8), partitions: 1 + random.Int32N(4), scrambled: map[bool]bool{}})
		})
	}
}

func (w *world) coin() bool { return w.IntN(2) == 0 }

func (w *world) anyKey() string { return fmt.Sprint("k", w.IntN(w.keys)) }

// stream reads a side, by chance from behind a repartition topic.
func (w *world) stream(right bool) streams.Stream[string, event] {
	if w.scrambled[right] = w.coin(); w.scrambled[right] {
		return streams.KeyBy(topicOf(right).Stream(w.top), event.key)
	}
	return topicOf(right).Stream(w.top)
}

// inOrder makes events and reads them, so that each key's have one right order: that of their partition, or if they
// come from several, that of their times.
func (w *world) inOrder(disorder int64) streams.Stream[string, event] {
	s := w.stream(false)
	if w.scrambled[false] {
		disorder = -1
	}
	w.generate(disorder, false)
	return s
}

func topicOf(right bool) streams.Topic[string, event] {
	if right {
		return rights
	}
	return lefts
}

// generate makes events that are at most disorder behind the latest before them. With -1, each is later than the last.
func (w *world) generate(disorder int64, twoSides bool) {
	now := int64(1_000_000)
	for id := range 20 + w.IntN(100) {
		if now += w.Int64N(4); w.IntN(12) == 0 {
			now += w.Int64N(60)
		}
		e := event{ID: id + 1, Key: w.anyKey(), Right: twoSides && w.coin(), Tags: map[string]int{w.anyKey(): 1 + w.IntN(9)}}
		if w.IntN(5) > 0 {
			e.Refers = []string{w.anyKey()}
		}
		if disorder < 0 {
			now++
		}
		if e.At = now; disorder > 0 && w.coin() {
			e.At -= w.Int64N(disorder + 1)
		}
		w.events = append(w.events, e)
	}
}

// deleteSome makes some events on a side deletes.
func (w *world) deleteSome(right bool) {
	for i := range w.events {
		if w.events[i].Right == right {
			w.events[i].Delete = w.IntN(5) == 0
		}
	}
}

// run sends the events in bursts, with restarts between some.
func (w *world) run() {
	w.d = streamstest.NewWith(w.T, w.top, streamstest.Options{Partitions: w.partitions, Chaos: w.seed, OnDisk: w.seed%16 == 2 && !testing.Short()})
	longest := []int{3, 30, 1000}[w.IntN(3)]
	for rest := w.events; len(rest) > 0; {
		n := min(1+w.IntN(longest), len(rest))
		if w.backlog {
			n = len(rest)
		}
		w.d.Together(func() {
			for _, e := range rest[:n] {
				w.send(e)
			}
		})
		if rest = rest[n:]; w.IntN(20) == 0 {
			w.d.Restart()
		}
	}
}

func (w *world) send(e event) {
	switch in := streamstest.Open(w.d, topicOf(e.Right)).At(time.UnixMilli(e.At)); {
	case e.Delete:
		in.Delete(e.Key)
	case w.scrambled[e.Right]:
		in.Send(fmt.Sprint(e.ID), e)
	default:
		in.Send(e.Key, e)
	}
}

// finish runs, ends all windows in one of the two ways, and checks that nothing was late.
func (w *world) finish() {
	if w.run(); w.coin() {
		w.d.CloseWindows()
	} else {
		w.d.AdvanceEventTime(time.UnixMilli(2_000_000))
	}
	w.d.Restart()
	require.Empty(w, w.d.DeadLetters())
}

func (w *world) byKey() map[string][]event {
	groups := map[string][]event{}
	for _, e := range w.events {
		groups[e.Key] = append(groups[e.Key], e)
	}
	return groups
}

// history returns each key's values, in order.
func history[V any](w *world, topic streams.Topic[string, V]) map[string][]V {
	all := map[string][]V{}
	for _, r := range streamstest.Open(w.d, topic).Read() {
		all[r.Key] = append(all[r.Key], r.Value)
	}
	return all
}

func table[V any](w *world, topic streams.Topic[string, V]) map[string]V {
	return streamstest.Open(w.d, topic).Table()
}

func mapValues[V, R any](m map[string]V, f func(V) R) map[string]R {
	mapped := map[string]R{}
	for key, value := range m {
		mapped[key] = f(value)
	}
	return mapped
}

func ms(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

func oneTo(n int) (numbers []int64) {
	for i := range n {
		numbers = append(numbers, int64(i+1))
	}
	return numbers
}
