// Package shoptest is a small program for the tests of the tools that operate one. It has Avro, a table, a repartition,
// windows and dead letters, and a report that shows any record that was lost or doubled.
package shoptest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/streams"
)

// A Sale is worth its number in cents. Each thousandth is refused until the program is mended.
type Sale struct {
	Shop  string
	Cents int64
}

// Start is the time of the first sale. Ten follow each second.
var Start = time.Date(2024, time.March, 1, 0, 0, 0, 0, time.UTC)

var cities = map[string]string{"bakery": "Lyon", "florist": "Gent", "grocer": "Graz"}

// A Shop is the program's settings.
type Shop struct {
	ID     string
	Mended bool
	// CrashAt is a sale at which the process exits, as if it was killed.
	CrashAt int64
}

func (s Shop) Sales() streams.Topic[string, Sale] {
	return streams.NewTopic(s.ID+"-sales", serde.String(), avro.Of[Sale]())
}

func (s Shop) shops() streams.Topic[string, string] {
	return streams.NewTopic(s.ID+"-shops", serde.String(), serde.String())
}

// Sold has each shop's count after every sale.
func (s Shop) Sold() streams.Topic[string, int64] {
	return streams.NewTopic(s.ID+"-sold", serde.String(), serde.JSON[int64]())
}

func (s Shop) takings() streams.Topic[string, int64] {
	return streams.NewTopic(s.ID+"-takings", serde.String(), serde.JSON[int64]())
}

func (s Shop) check(sale Sale) (Sale, error) {
	if s.CrashAt > 0 && sale.Cents == s.CrashAt {
		os.Exit(3)
	} else if s.CrashAt > 0 && sale.Cents%100 == 0 { // so that some commits come first, and one may be under way
		time.Sleep(2 * time.Millisecond)
	}
	if sale.Cents%1000 == 0 && !s.Mended {
		return sale, streams.Reject(errors.New("a round sum looks wrong"))
	}
	return sale, nil
}

func (s Shop) Topology() *streams.Topology {
	t := streams.NewTopology()
	byShop := streams.KeyBy(streams.TryMap(s.Sales().Stream(t), s.check), func(sale Sale) string { return sale.Shop })
	known := streams.Join(byShop, s.shops().Table(t), "with-city", func(sale Sale, _ string) int64 { return sale.Cents })
	streams.Aggregate(known, "sold", streams.Count[int64]()).Changes().To(s.Sold())
	minutes := known.Window(streams.Tumbling(time.Minute).Grace(time.Hour))
	streams.AggregateWindows(minutes, "takings", streams.Sum(func(cents int64) int64 { return cents })).Final().To(s.takings())
	return t
}

// Item returns the sale with a number, from 1. Its header traceparent has that number too.
func Item(n int64) connect.Item[string, Sale] {
	return connect.Item[string, Sale]{
		Key: "till-" + strconv.FormatInt(n%97, 10), Value: Sale{[]string{"bakery", "florist", "grocer"}[n%3], n},
		Time: Start.Add(time.Duration(n-1) * 100 * time.Millisecond), Headers: []connect.Header{{Key: "traceparent", Value: fmt.Appendf(nil, "00-%032x-00f067aa0ba902b7-01", n)}},
	}
}

// Sources writes the shops, and so many sales in all.
func (s Shop) Sources(sales int64) []connect.Connector {
	items := func(yield func(connect.Item[string, Sale]) bool) {
		for n := int64(1); n <= sales && yield(Item(n)); n++ {
		}
	}
	return []connect.Connector{
		connect.Table(s.shops().Name(), serde.String(), serde.String(), cities),
		connect.Items(s.Sales().Name(), serde.String(), s.Sales().Values(), items),
	}
}

// Report adds up the outputs. A count that does not follow its shop's last one is a jump.
func (s Shop) Report(ctx context.Context, c streams.Config) (string, error) {
	var sold, jumps, windows, cents int64
	last := map[string]int64{}
	err := s.Sold().ReadAll(ctx, c, func(m streams.Message[string, int64]) error {
		if sold++; m.Value != last[m.Key]+1 {
			jumps++
		}
		last[m.Key] = m.Value
		return nil
	})
	err = errors.Join(err, s.takings().ReadAll(ctx, c, func(m streams.Message[string, int64]) error {
		windows, cents = windows+1, cents+m.Value
		return nil
	}))
	return fmt.Sprintf("sold=%d jumps=%d windows=%d cents=%d", sold, jumps, windows, cents), err
}

// Main is the program. After a drain it prints the report.
func Main() {
	var s Shop
	a := app.New("shop")
	sales := flag.Int64("sales", 0, "how many sales there have been")
	flag.BoolVar(&s.Mended, "mended", false, "take round sums")
	flag.Int64Var(&s.CrashAt, "crash-at", 0, "exit at this sale")
	flag.Parse()
	s.ID = a.App
	a.After = func(ctx context.Context, c streams.Config) error {
		report, err := s.Report(ctx, c)
		fmt.Println(report)
		return err
	}
	a.Main(s.Topology(), s.Sources(*sales)...)
}
