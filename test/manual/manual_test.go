// Package manual compiles and runs the code in the pages on the DSL under docs/.
package manual

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/streamstest"
)

type Payment struct {
	Shop  string
	Cents int64
	At    time.Time
}

func (p Payment) Amount() int64   { return p.Cents }
func (p Payment) ByShop() string  { return p.Shop }
func (p Payment) When() time.Time { return p.At }

var (
	payments = streams.NewTopic("payments", serde.String(), serde.JSON[Payment]()) // by card
	names    = streams.NewTopic("names", serde.String(), serde.String())
	totals   = streams.NewTopic("totals", serde.String(), serde.Int64())
	notes    = streams.NewTopic("notes", serde.String(), serde.String())
)

var (
	review  = streams.NewTopic("review", serde.String(), serde.JSON[Payment]())
	refunds = streams.NewTopic("refunds", serde.String(), serde.JSON[Payment]())
	noon    = time.Date(2025, time.January, 15, 12, 0, 0, 0, time.UTC)
)

// run builds a topology, sends it a payment of 500 and one of 70,000 a second later, and closes its windows.
func run(t *testing.T, build func(*streams.Topology)) *streamstest.Driver {
	top := streams.NewTopology()
	build(top)
	d := streamstest.New(t, top)
	d.Together(func() {
		if strings.Contains(top.String(), `Read "names"`) {
			streamstest.Open(d, names).At(noon).Send("bakery", "The Bakery")
		}
		for i, cents := range []int64{500, 70_000} {
			at := noon.Add(time.Duration(i) * time.Second)
			streamstest.Open(d, payments).At(at).Send("card", Payment{"bakery", cents, at})
		}
	})
	d.CloseWindows()
	return d
}

func notesOf(t *testing.T, build func(*streams.Topology)) []string {
	return streamstest.Open(run(t, build), notes).Values()
}

func totalsOf(t *testing.T, build func(*streams.Topology)) map[string]int64 {
	return streamstest.Open(run(t, build), totals).Table()
}

func TestStatelessSteps(t *testing.T) {
	require.Equal(t, []string{"bakery"}, notesOf(t, func(t *streams.Topology) {
		paid := payments.Stream(t).Filter(func(p Payment) bool { return p.Cents > 0 })
		bySize := paid.Branch(func(p Payment) bool { return p.Cents >= 50_000 })
		bySize[0].To(review)
		streams.Map(bySize[1], Payment.ByShop).To(notes)
	}))
	require.Equal(t, []string{"card at 12:00:00", "card at 12:00:01"}, notesOf(t, func(t *streams.Topology) {
		streams.MapRecord(payments.Stream(t), func(r streams.Record[string, Payment]) string {
			r.SetHeader("shop", []byte(r.Value.Shop))
			return r.Key + " at " + r.Time().Format(time.TimeOnly)
		}).To(notes)
	}))
}

func TestReject(t *testing.T) {
	require.Len(t, run(t, func(t *streams.Topology) {
		streams.TryMap(payments.Stream(t), func(p Payment) (Payment, error) {
			if p.Cents > 50_000 {
				return p, streams.Reject(errors.New("over the card's limit"))
			}
			return p, nil
		}).To(review)
	}).DeadLetters(), 1)
}

func TestAggregates(t *testing.T) {
	require.Equal(t, map[string]int64{"bakery": 70_500}, totalsOf(t, func(t *streams.Topology) {
		byShop := streams.KeyBy(payments.Stream(t), Payment.ByShop)
		streams.Aggregate(byShop, "takings", streams.Sum(Payment.Amount)).TTL(90 * 24 * time.Hour).To(totals)
	}))
	require.Equal(t, map[string]int64{"card": 70_500}, totalsOf(t, func(t *streams.Topology) {
		streams.Cogroup("balance",
			streams.Into(payments.Stream(t), func(owed int64, p Payment) int64 { return owed + p.Cents }),
			streams.Into(refunds.Stream(t), func(owed int64, r Payment) int64 { return owed - r.Cents }),
		).To(totals)
	}))
	require.Equal(t, map[string]int64{"bakery": 1}, totalsOf(t, func(t *streams.Topology) {
		streams.Regroup(payments.Table(t), "cards-last-used-at",
			func(_ string, last Payment) string { return last.Shop },
			func(cards int64, _ Payment) int64 { return cards + 1 },
			func(cards int64, _ Payment) int64 { return cards - 1 },
		).To(totals)
	}))
}

func TestWindows(t *testing.T) {
	require.Equal(t, []string{"card paid 2 times from 12:00PM"}, notesOf(t, func(t *streams.Topology) {
		minutes := payments.Stream(t).Window(streams.Tumbling(time.Minute).Grace(10 * time.Second))
		streams.MapWindow(minutes.Count("per-minute").Final(), func(card string, w streams.Window, n int64) string {
			return fmt.Sprintf("%s paid %d times from %s", card, n, w.Start.Format(time.Kitchen))
		}).To(notes)
		minutes.Late().To(review)
	}))
	require.Equal(t, map[string]int64{"card": 2}, totalsOf(t, func(t *streams.Topology) {
		paid := payments.IdleAfter(5 * time.Second).Stream(t).EventTime(Payment.When)
		visits := streams.Session(30 * time.Minute).Grace(time.Minute).CloseWhenIdle(time.Minute)
		paid.Window(visits).Count("visits").Final().To(totals)
	}))
}

func TestJoins(t *testing.T) {
	require.Equal(t, []string{"500 at The Bakery", "70000 at The Bakery"}, notesOf(t, func(t *streams.Topology) {
		byShop := streams.KeyBy(payments.Stream(t), Payment.ByShop)
		shops := streams.Versioned(names, t, 24*time.Hour)
		streams.Join(byShop, shops, "with-name", func(p Payment, name string) string {
			return fmt.Sprintf("%d at %s", p.Cents, name)
		}).To(notes)
	}))
	require.Equal(t, []string{"kept", "kept"}, notesOf(t, func(t *streams.Topology) {
		hourAfter := streams.Between(0, time.Hour).Grace(time.Minute)
		streams.LeftJoinStreams(payments.Stream(t), refunds.Stream(t), "refunded", hourAfter, func(_ Payment, refund *Payment) string {
			if refund == nil {
				return "kept"
			}
			return "refunded"
		}).To(notes)
	}))
	require.Equal(t, []string{"last used at The Bakery"}, notesOf(t, func(t *streams.Topology) {
		streams.JoinForeign(payments.Table(t), names.Table(t), "last-shop",
			func(p Payment) (string, bool) { return p.Shop, p.Shop != "" },
			func(_ Payment, name string) string { return "last used at " + name },
		).To(notes)
	}))
}

// statement adds up a card's payments, and reports the sum an hour after the last.
type statement struct{}

func (statement) OnRecord(k *streams.Keyed[string, int64, string], p Payment) error {
	*k.State() += p.Cents
	k.SetTimer("quiet", k.Time().Add(time.Hour))
	return nil
}

func (statement) OnTimer(k *streams.Keyed[string, int64, string], _ streams.Timer) error {
	k.Emit(fmt.Sprintf("%s spent %d", k.Key(), *k.State()))
	k.ClearState()
	return nil
}

func TestProcess(t *testing.T) {
	require.Equal(t, []string{"card spent 70500"}, notesOf(t, func(t *streams.Topology) {
		streams.Process(payments.Stream(t), "statements", statement{}).To(notes)
	}))
}

func TestAsync(t *testing.T) {
	charge := func(_ context.Context, _ string, cents int64) (string, error) {
		return fmt.Sprint("charged ", cents), nil
	}
	require.Equal(t, []string{"charged 500", "charged 70000"}, notesOf(t, func(t *streams.Topology) {
		streams.MapAsync(payments.Stream(t), "charge", func(ctx context.Context, p Payment) (string, error) {
			return charge(ctx, streams.IdempotencyKey(ctx), p.Cents)
		}, streams.Async{InFlight: 256, Timeout: time.Second}).To(notes)
	}))
}

func TestPaymentsPerMinute(t *testing.T) {
	top := streams.NewTopology()
	payments.Stream(top).Window(streams.Tumbling(time.Minute).Grace(0)).Count("per-minute").Final().To(totals)

	d := streamstest.New(t, top)
	in, out := streamstest.Open(d, payments), streamstest.Open(d, totals)
	in.At(noon).Send("card", Payment{Cents: 500})
	d.Restart()
	in.At(noon.Add(time.Second)).Send("card", Payment{Cents: 700})
	require.Empty(t, out.Values())

	d.AdvanceEventTime(noon.Add(time.Minute))
	require.Equal(t, []int64{2}, out.Values())
}
