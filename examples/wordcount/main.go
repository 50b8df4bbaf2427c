// Wordcount counts the words in a few lines of text, or in those given as arguments.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

var (
	lines  = streams.NewTopic("lines", serde.String(), serde.String())
	counts = streams.NewTopic("word-counts", serde.String(), serde.Int64())
)

func topology() *streams.Topology {
	t := streams.NewTopology()
	words := streams.FlatMap(lines.Stream(t), split)
	streams.KeyBy(words, strings.ToLower).Count("counts").To(counts)
	return t
}

func split(line string) []string {
	return strings.FieldsFunc(line, func(r rune) bool { return !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Number) })
}

func main() {
	a := app.New("wordcount")
	a.Drain, a.Temporary, a.After = true, true, report
	flag.Parse()
	text := flag.Args()
	if len(text) == 0 {
		text = []string{"The stream fills the race,", "the race turns the wheel,", "and the wheel turns the stone."}
	}
	a.Main(topology(), connect.Records(lines.Name(), func(yield func(connect.Record) bool) {
		for _, line := range text {
			if !yield(connect.Record{Value: []byte(line)}) {
				return
			}
		}
	}))
}

// report prints the words, the most frequent first.
func report(ctx context.Context, config streams.Config) error {
	totals, err := counts.ReadTable(ctx, config)
	byCount := func(a, b string) int { return cmp.Or(cmp.Compare(totals[b], totals[a]), cmp.Compare(a, b)) }
	for _, word := range slices.SortedFunc(maps.Keys(totals), byCount) {
		fmt.Printf("%7d %s\n", totals[word], word)
	}
	return err
}
