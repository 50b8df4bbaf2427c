// Package model is the chaos test's workload, written twice: as a topology, and as plain code that says what the
// topology must put out. Each key's outputs form a chain, so any loss, repeat or change of order shows.
package model

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

// The application, and its topics.
const (
	App        = "chaos"
	In         = "in"
	Chains     = "chains"
	Calls      = "calls"
	Windows    = "windows"
	Letters    = App + "-dead-letters"
	Partitions = 6
	Keys       = 3000
)

const windowMillis, buckets = 200, 7

// An Event is an input. IDs count up from 1, and give it its time.
type Event struct {
	ID   int64
	Time int64
}

type chain struct{ Hash uint64 }

func (c chain) next(id int64) chain { return chain{c.Hash*1_000_003 + uint64(id)} }

func clears(id int64) bool    { return id%11 == 0 }
func moved(key string) string { return key + "-moved" }
func called(id int64) bool    { return id%4 == 0 }

type chainer struct{}

func (chainer) OnRecord(k *streams.Keyed[string, chain, string], e Event) error {
	*k.State() = k.State().next(e.ID)
	if k.Emit(fmt.Sprint(e.ID, " ", k.State().Hash)); clears(e.ID) {
		k.ClearState()
	}
	return nil
}

func (chainer) OnTimer(*streams.Keyed[string, chain, string], streams.Timer) error { return nil }

// Topology has state with deletes, outside calls, windows and sorted records behind repartition topics, and dead letters.
func Topology() *streams.Topology {
	text := func(name string) streams.Topic[string, string] {
		return streams.NewTopic(name, serde.String(), serde.String())
	}
	t := streams.NewTopology()
	events := streams.NewTopic(In, serde.String(), serde.JSON[Event]()).IdleAfter(time.Hour).Stream(t).
		EventTime(func(e Event) time.Time { return time.UnixMilli(e.Time) })
	streams.Process(events, "chain", chainer{}).To(text(Chains))
	streams.Process(streams.Rekey(events, func(key string, e Event) (string, Event) { return moved(key), e }), "sorted", chainer{}).To(text(Chains))
	streams.MapAsync(events.Filter(func(e Event) bool { return called(e.ID) }), "call", func(_ context.Context, e Event) (string, error) {
		time.Sleep(rand.N(3 * time.Millisecond))
		return strconv.FormatInt(e.ID, 10), nil
	}, streams.Async{}).To(text(Calls))
	byBucket := streams.KeyBy(events, func(e Event) int64 { return e.ID % buckets }).Window(streams.Tumbling(windowMillis * time.Millisecond).Grace(0))
	sums := streams.AggregateWindows(byBucket, "sum", streams.Sum(func(e Event) int64 { return e.ID })).Final()
	streams.RekeyWindow(sums, func(bucket int64, w streams.Window, sum int64) (string, string) {
		return fmt.Sprint(bucket), fmt.Sprint(w.Start.UnixMilli(), " ", sum)
	}).To(text(Windows))
	return t
}

// An Output is a record that the topology must write. Those of one topic and key come in order.
type Output struct{ Topic, Key, Value string }

// A Model makes inputs, and the outputs that follow from them.
type Model struct {
	id     int64
	chains map[string]chain
	sums   [buckets]int64
}

// epoch is event time's start: in the past, and at the start of a window.
const epoch = 1_700_000_000_000

// Next returns the value of a key's next input. The outputs include the windows that its time closes, once every
// partition has come that far.
func (m *Model) Next(key string) (value []byte, outputs []Output) {
	if m.id++; m.id%windowMillis == 0 {
		for bucket, sum := range m.sums {
			outputs = append(outputs, Output{Windows, fmt.Sprint(bucket), fmt.Sprint(epoch+m.id-windowMillis, " ", sum)})
		}
		m.sums = [buckets]int64{}
	}
	if m.id%499 == 0 {
		garbage := fmt.Sprint("garbage ", m.id)
		return []byte(garbage), append(outputs, Output{Letters, key, garbage})
	}
	if m.chains == nil {
		m.chains = map[string]chain{}
	}
	m.chains[key], m.sums[m.id%buckets] = m.chains[key].next(m.id), m.sums[m.id%buckets]+m.id
	link := fmt.Sprint(m.id, " ", m.chains[key].Hash)
	if outputs = append(outputs, Output{Chains, key, link}, Output{Chains, moved(key), link}); clears(m.id) {
		delete(m.chains, key)
	}
	if called(m.id) {
		outputs = append(outputs, Output{Calls, key, fmt.Sprint(m.id)})
	}
	value, _ = json.Marshal(Event{m.id, epoch + m.id}) // numbers cannot fail
	return value, outputs
}
