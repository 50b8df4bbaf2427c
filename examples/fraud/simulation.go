package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/streams"
)

const cards = 500

// askRiskService stands for a call over the network. A real one would send streams.IdempotencyKey(ctx) along.
func askRiskService(ctx context.Context, p Screened) (Screened, error) {
	select {
	case <-time.After(50 * time.Millisecond):
	case <-ctx.Done():
		return p, ctx.Err()
	}
	if p.Risk = 0.1; p.Abroad {
		p.Risk += min(float64(p.Cents)/100_000, 0.9)
	}
	return p, nil
}

func cardName(n int) string { return fmt.Sprintf("card-%03d", n%cards) }

func sources() []connect.Connector {
	fmt.Fprintln(os.Stderr, "These payments, their holders and the risk service are simulated.")
	table := map[string]Holder{}
	for n := range cards {
		table[cardName(n)] = Holder{fmt.Sprint("holder ", n), "NL"}
	}
	return []connect.Connector{
		connect.Table(holders.Name(), holders.Keys(), holders.Values(), table),
		connect.Items[string](payments.Name(), nil, payments.Values(), simulate),
	}
}

// simulate yields everyday payments, a tenth of a second apart, with a few frauds among them.
func simulate(yield func(connect.Item[string, Payment]) bool) {
	start := time.Date(2025, time.January, 15, 9, 0, 0, 0, time.UTC)
	for n := range 4 * cards {
		p := Payment{fmt.Sprintf("p%04d", n), cardName(n), "NL", int64(500 + n%97*100), start.Add(time.Duration(n) * time.Second / 10)}
		switch n {
		case 42, 99:
			p.Cents = 1
		case 42 + cards, 99 + 2*cards: // the second comes too long after its probe
			p.Cents = 90_000
		case 1234:
			p.Country, p.Cents = "BR", 120_000
		}
		if !yield(connect.Item[string, Payment]{Value: p}) {
			return
		}
	}
}

func report(ctx context.Context, config streams.Config) error {
	last, err := alerts.ReadTable(ctx, config)
	for _, card := range slices.Sorted(maps.Keys(last)) {
		fmt.Printf("%s  %s  %s\n", card, last[card].Payment, last[card].Reason)
	}
	return err
}
