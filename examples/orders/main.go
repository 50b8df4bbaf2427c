// Orders joins each order to its customer by foreign key, and keeps each country's revenue, as both tables change.
package main

import (
	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

// An Order is keyed by its number. A guest's has no customer.
type Order struct {
	Customer string `json:"customer,omitempty"`
	Cents    int64  `json:"cents"`
}

func (o Order) CustomerID() (string, bool) { return o.Customer, o.Customer != "" }

// A Customer is keyed by id.
type Customer struct {
	Name    string `json:"name"`
	Country string `json:"country"`
}

// An Invoice is an order with its customer.
type Invoice struct {
	Customer
	Cents int64 `json:"cents"`
}

func (o Order) Invoice(c *Customer) Invoice {
	if c == nil {
		return Invoice{Customer{Name: "guest", Country: "unknown"}, o.Cents}
	}
	return Invoice{*c, o.Cents}
}

var (
	orders    = streams.NewTopic("orders", serde.Int64(), serde.JSON[Order]())
	customers = streams.NewTopic("customers", serde.String(), serde.JSON[Customer]())
	invoices  = streams.NewTopic("invoices", serde.Int64(), serde.JSON[Invoice]())
	revenue   = streams.NewTopic("revenue", serde.String(), serde.Int64())
)

func topology() *streams.Topology {
	t := streams.NewTopology()
	joined := streams.LeftJoinForeign(orders.Table(t), customers.Table(t), "invoices", Order.CustomerID, Order.Invoice)
	joined.To(invoices)
	streams.Regroup(joined, "revenue",
		func(_ int64, i Invoice) string { return i.Country },
		func(cents int64, i Invoice) int64 { return cents + i.Cents },
		func(cents int64, i Invoice) int64 { return cents - i.Cents },
	).To(revenue)
	return t
}

func main() {
	a := app.New("orders")
	a.Drain, a.Temporary, a.After = true, true, report
	a.Main(topology(), sources()...)
}
