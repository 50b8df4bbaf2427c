package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/streams"
)

// sources returns made-up tables.
func sources() []connect.Connector {
	return []connect.Connector{
		connect.Table(customers.Name(), customers.Keys(), customers.Values(), map[string]Customer{
			"c1": {"Bakery", "FR"}, "c2": {"Brewery", "BE"}, "c3": {"Pizzeria", "FR"},
		}),
		connect.Table(orders.Name(), orders.Keys(), orders.Values(), map[int64]Order{
			1: {"c1", 12_000}, 2: {"c2", 45_050}, 3: {"c1", 8_000}, 4: {"c3", 19_900}, 5: {"", 450},
		}),
	}
}

func report(ctx context.Context, config streams.Config) error {
	byNumber, invoicesErr := invoices.ReadTable(ctx, config)
	byCountry, revenueErr := revenue.ReadTable(ctx, config)
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		i := byNumber[number]
		fmt.Printf("order %d  %-9s %-8s %8.2f\n", number, i.Name, i.Country, float64(i.Cents)/100)
	}
	for _, country := range slices.Sorted(maps.Keys(byCountry)) {
		fmt.Printf("revenue            %-8s %8.2f\n", country, float64(byCountry[country])/100)
	}
	return errors.Join(invoicesErr, revenueErr)
}
