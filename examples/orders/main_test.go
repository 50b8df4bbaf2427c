package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams/streamstest"
)

func TestResultsFollowBothTables(t *testing.T) {
	d := streamstest.New(t, topology())
	order, customer := streamstest.Open(d, orders), streamstest.Open(d, customers)

	order.Send(1, Order{"c1", 100}) // before its customer is known
	order.Send(2, Order{"c1", 20})
	order.Send(3, Order{"", 3})
	customer.Send("c1", Customer{"Bakery", "FR"})
	require.Equal(t, map[string]int64{"FR": 120, "unknown": 3}, streamstest.Open(d, revenue).Table())

	customer.Send("c1", Customer{"Bakery", "BE"})
	order.Delete(2)
	require.Equal(t, map[string]int64{"BE": 100, "FR": 0, "unknown": 3}, streamstest.Open(d, revenue).Table())
	require.Equal(t, map[int64]Invoice{1: {Customer{"Bakery", "BE"}, 100}, 3: {Customer{"guest", "unknown"}, 3}}, streamstest.Open(d, invoices).Table())
}
