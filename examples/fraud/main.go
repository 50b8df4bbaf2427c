// Fraud screens card payments with a join, a slow call to a risk service, and state and timers for each card.
package main

import (
	"context"
	"time"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/streams"
)

// A Payment needs no key.
type Payment struct {
	ID, Card, Country string
	Cents             int64
	At                time.Time
}

func (p Payment) When() time.Time { return p.At }
func (p Payment) ByCard() string  { return p.Card }

// A Holder is keyed by card.
type Holder struct{ Name, Country string }

// Screened is a payment with what is known about it.
type Screened struct {
	Payment
	Abroad bool
	Risk   float64 // from 0 to 1
}

func (p Payment) With(h *Holder) Screened {
	return Screened{Payment: p, Abroad: h == nil || h.Country != p.Country}
}

// An Alert is keyed by card.
type Alert struct{ Payment, Reason string }

var (
	payments = streams.NewTopic("payments", serde.String(), avro.Of[Payment]())
	holders  = streams.NewTopic("holders", serde.String(), avro.Of[Holder]())
	alerts   = streams.NewTopic("alerts", serde.String(), avro.Of[Alert]())
)

func topology(score func(context.Context, Screened) (Screened, error)) *streams.Topology {
	t := streams.NewTopology()
	byCard := streams.KeyBy(payments.Stream(t).EventTime(Payment.When), Payment.ByCard)
	known := streams.LeftJoin(byCard, holders.Table(t), "with-holder", Payment.With)
	scored := streams.MapAsync(known, "risk", score, streams.Async{InFlight: 256, Timeout: time.Second})
	streams.Process(scored, "rules", rules{}).To(alerts)
	return t
}

func main() {
	a := app.New("fraud")
	a.Drain, a.CloseWindows, a.Temporary, a.After = true, true, true, report
	a.Main(topology(askRiskService), sources()...)
}
