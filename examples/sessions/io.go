package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/file"
	"github.com/millrace-io/millrace/streams"
)

const shown = 10

var input = flag.String("input", "", "an access log `file`, plain or gzip (default: a simulation)")

func source() connect.Connector {
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "sessions: unexpected argument %q; name a file with -input\n", flag.Arg(0))
		os.Exit(2)
	}
	if *input != "" {
		return file.Lines(*input, hits.Name())
	}
	fmt.Fprintln(os.Stderr, "These visits are simulated. Give -input FILE for real ones.")
	return connect.Items[string](hits.Name(), nil, hits.Values(), simulate)
}

// simulate yields a day of made-up hits, the same each time.
func simulate(yield func(connect.Item[string, Hit]) bool) {
	random, start := rand.New(rand.NewPCG(1, 2)), time.Date(2025, time.January, 15, 0, 0, 0, 0, time.UTC)
	for i := range 2880 {
		hit := Hit{fmt.Sprint("192.0.2.", 1+random.IntN(50)), start.Add(time.Duration(i) * 30 * time.Second), random.Int64N(40_000)}
		if !yield(connect.Item[string, Hit]{Value: hit}) {
			return
		}
	}
}

// report prints the busiest sessions and the totals, and says which lines were left out.
func report(ctx context.Context, config streams.Config) error {
	var busiest []Visit
	var total Traffic
	sessions, visitors := 0, map[string]bool{}
	err := visits.ReadAll(ctx, config, func(m streams.Message[string, Visit]) error {
		sessions, visitors[m.Key], total, busiest = sessions+1, true, total.Merge(m.Value.Traffic), append(busiest, m.Value)
		slices.SortFunc(busiest, func(a, b Visit) int {
			return cmp.Or(cmp.Compare(b.Hits, a.Hits), a.Start.Compare(b.Start), cmp.Compare(a.Visitor, b.Visitor))
		})
		busiest = busiest[:min(len(busiest), shown)]
		return nil
	})
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "VISITOR\tSTART (UTC)\tLENGTH\tHITS\tBYTES")
	for _, v := range busiest {
		fmt.Fprintf(table, "%s\t%s\t%v\t%d\t%d\n", v.Visitor, v.Start.Format(time.DateTime), v.End.Sub(v.Start), v.Hits, v.Bytes)
	}
	fmt.Fprintf(table, "%d sessions of %d visitors, with %d hits and %d bytes\n", sessions, len(visitors), total.Hits, total.Bytes)
	return errors.Join(table.Flush(), streams.ReadDeadLetters(ctx, config, func(l streams.DeadLetter) error {
		_, err := fmt.Fprintf(os.Stderr, "line %s went to the dead letters: %q\n", l.Header(file.LineHeader), l.Cause)
		return err
	}))
}
