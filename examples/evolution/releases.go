package main

import (
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/streams"
)

// In a real program each release would edit one struct. Here they stand side by side.

// Payment is the first release's record.
type Payment struct {
	Card   string    `json:"card"`
	Cents  int64     `json:"cents"`
	At     time.Time `json:"at"`
	Coupon *string   `json:"coupon"`
}

var payments = streams.NewTopic("payments", serde.String(), avro.Of[Payment]())

// PaymentWithCurrency adds a field. Its default is what the old records mean, so the registry accepts it.
type PaymentWithCurrency struct {
	Payment
	Currency string `avro:"currency,default=EUR"`
}

var paymentsWithCurrency = streams.NewTopic("payments", serde.String(), avro.Named[PaymentWithCurrency]("Payment"))

// PaymentAsText changes a field's type. It could not read the old records, so the registry refuses it.
type PaymentAsText struct {
	Card  string `json:"card"`
	Cents string `json:"cents"`
}

var paymentsAsText = streams.NewTopic("payments", serde.String(), avro.Named[PaymentAsText]("Payment"))

// Spent is the pipeline's state for each card.
type Spent struct {
	Cents map[string]int64 // by currency
}

// Add counts a payment.
func (s Spent) Add(p PaymentWithCurrency) Spent {
	if s.Cents == nil {
		s.Cents = map[string]int64{}
	}
	s.Cents[p.Currency] += p.Cents
	return s
}

var spent = streams.NewTopic("spent", serde.String(), avro.Of[Spent]())

// topology is the second release's pipeline. Consumers are upgraded first, and read both kinds of payment.
func topology() *streams.Topology {
	t := streams.NewTopology()
	streams.Aggregate(paymentsWithCurrency.Stream(t), "spent", streams.Fold(Spent.Add)).WithSerde(spent.Values()).To(spent)
	return t
}
