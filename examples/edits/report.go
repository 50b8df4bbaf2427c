package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/millrace-io/millrace/connect/file"
	"github.com/millrace-io/millrace/streams"
)

var asJSON = flag.Bool("json", false, "print a JSON line for each result, not a table")

// report prints each hour's last result, those of earlier runs too, and says which lines were left out.
func report(ctx context.Context, config streams.Config) error {
	type key struct {
		channel string
		hour    int64
	}
	last := map[key]Hour{}
	err := hourly.ReadAll(ctx, config, func(m streams.Message[string, Hour]) error {
		last[key{m.Value.Channel, m.Value.Hour.Unix()}] = m.Value
		return nil
	})
	if err != nil {
		return err
	}
	hours := slices.SortedFunc(maps.Values(last), func(a, b Hour) int {
		return cmp.Or(a.Hour.Compare(b.Hour), cmp.Compare(b.Edits, a.Edits), cmp.Compare(a.Channel, b.Channel))
	})
	out, write := bufio.NewWriter(os.Stdout), writeTable
	if *asJSON {
		write = writeJSON
	}
	if err := cmp.Or(write(out, hours), out.Flush()); err != nil {
		return err
	}
	return streams.ReadDeadLetters(ctx, config, func(l streams.DeadLetter) error {
		_, err := fmt.Fprintf(os.Stderr, "line %s of %s went to the dead letters: %s\n",
			plain(string(l.Header(file.LineHeader))), plain(string(l.Header(file.NameHeader))), plain(l.Cause))
		return err
	})
}

func writeJSON(out io.Writer, hours []Hour) error {
	encoder := json.NewEncoder(out)
	for _, h := range hours {
		if err := encoder.Encode(h); err != nil {
			return err
		}
	}
	return nil
}

func writeTable(out io.Writer, hours []Hour) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "HOUR (UTC)\tCHANNEL\tWIKI\t%6s\t%9s\n", "EDITS", "ADDED")
	var all Totals
	for _, h := range hours {
		fmt.Fprintf(table, "%s\t%s\t%s\t%6d\t%9d\n", h.Hour.Format(time.DateOnly+" 15:04"), plain(h.Channel), cmp.Or(h.Name, "-"), h.Edits, h.Added)
		all.Edits, all.Added = all.Edits+h.Edits, all.Added+h.Added
	}
	fmt.Fprintf(table, "total\t\t\t%6d\t%9d\n", all.Edits, all.Added)
	return table.Flush()
}

// plain keeps control characters in the input from reaching a terminal.
func plain(text string) string {
	if utf8.ValidString(text) && !slices.ContainsFunc([]rune(text), func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}
