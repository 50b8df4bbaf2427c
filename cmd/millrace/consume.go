package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/records"
	"github.com/millrace-io/millrace/serde/transcode"
)

func consumeCommand() *cobra.Command {
	c := newCall("consume TOPIC", "Print a topic's records, one a line", cobra.ExactArgs(1)).orFolder()
	c.explain("To a pipe or a file, values go byte for byte, and a null is an empty line. On a terminal, control characters show\n" +
		"as escapes. With --registry, a record that has a schema shows as JSON. Only committed records are read.\n" +
		"It starts at the end and waits for more, or with --drain, --until or --data starts at the beginning.")
	c.Example = "millrace consume payments --from-beginning --drain\nmillrace consume payments --since 15m --keys --headers"
	c.completes(false, c.topicNames)
	c.addRegistryFlags()
	var r admin.Reading
	var p printer
	flags := c.Flags()
	flags.Lookup("json").Usage = "print each record as a JSON object, which \"produce --json\" reads"
	flags.Bool("from-beginning", false, "start at the first record that is kept")
	flags.FuncP("offset", "o", "start at this `offset`, or if it is negative that far before the end", func(text string) error {
		offset, err := strconv.ParseInt(text, 10, 64)
		if r.From = admin.AtOffset(offset); offset < 0 {
			r.From = admin.BeforeEnd(-offset)
		}
		return err
	})
	c.timeFlag("since", "start at this `time`, such as 2026-03-01T14:30:00Z, or this long ago, such as 15m", func(t time.Time) { r.From = admin.AtTime(t) })
	c.timeFlag("until", "exit at each partition's first record from this `time` on", func(t time.Time) { r.Until = new(admin.AtTime(t)) })
	drain := flags.BoolP("drain", "e", false, "exit at the topic's present end")
	flags.Int64VarP(&r.Count, "count", "n", 0, "exit after this `many` records")
	flags.Int32SliceVarP(&r.Partitions, "partition", "p", nil, "read only these `partitions`")
	flags.StringVarP(&r.Group, "group", "g", "", "read as a member of the group with this `name`, from its offsets, and commit them")
	flags.BoolVar(&r.Uncommitted, "uncommitted", false, "also read open and aborted transactions")
	flags.BoolVarP(&p.keys, "keys", "k", false, "print each key before its value")
	flags.BoolVar(&p.headers, "headers", false, "print the headers before the key")
	flags.BoolVar(&p.positions, "positions", false, "print the partition, offset and time first")
	flags.StringVar(&p.separator, "separator", "\t", "`text` between those fields")
	raw := flags.Bool("raw", false, "do not decode by schemas")
	c.MarkFlagsMutuallyExclusive("from-beginning", "offset", "since")
	c.MarkFlagsMutuallyExclusive("group", "partition")
	c.MarkFlagsMutuallyExclusive("group", "offset")
	return c.does(func(args []string) (any, error) {
		if r.Topic = args[0]; flags.Changed("count") && r.Count < 1 {
			return nil, usage("--count must be at least 1")
		}
		if (*drain || c.dataDir != "") && r.Until == nil { // nothing else can write to a folder
			r.Until = new(admin.Latest())
		}
		if r.Until == nil && !flags.Changed("from-beginning") && !flags.Changed("offset") && !flags.Changed("since") {
			r.From = admin.Latest()
		}
		registry, err := c.openRegistry()
		if err != nil {
			return nil, err
		} else if *raw {
			registry = nil
		}
		defer debug.SetGCPercent(debug.SetGCPercent(400)) // little is live, and much passes through
		p.viewer, p.json = records.NewViewer(c.ctx, registry, r.Topic, transcode.Plain), c.json
		p.out, p.terminal = bufio.NewWriterSize(c.OutOrStdout(), 64<<10), isTerminal(c.OutOrStdout())
		err = c.Consume(c.ctx, r, func(some []*kgo.Record) error {
			for _, record := range some {
				if err := p.print(record); err != nil {
					return err
				}
			}
			return p.out.Flush()
		})
		if c.ctx.Err() != nil && r.Until == nil && r.Count == 0 {
			return nil, nil // the only way to end it
		} else if c.ctx.Err() != nil && err != nil {
			return nil, errors.New("interrupted before the end")
		}
		return nil, err
	})
}

// A printer writes records as lines. A failed write shows when out is flushed.
type printer struct {
	out                                      *bufio.Writer
	viewer                                   records.Viewer
	terminal, json, keys, headers, positions bool
	separator                                string
}

func (p *printer) print(r *kgo.Record) error {
	if p.json {
		return p.printJSON(r)
	}
	if p.positions {
		fmt.Fprint(p.out, r.Partition, p.separator, r.Offset, p.separator, r.Timestamp.UTC().Format("2006-01-02T15:04:05.000Z"), p.separator)
	}
	if p.headers {
		for i, h := range r.Headers {
			if i > 0 {
				_ = p.out.WriteByte(',')
			}
			p.field(append([]byte(h.Key+"="), h.Value...))
		}
		_, _ = p.out.WriteString(p.separator)
	}
	if p.keys {
		key, _ := p.viewer.Keys.Readable(r, r.Key)
		p.field(key)
		_, _ = p.out.WriteString(p.separator)
	}
	value, _ := p.viewer.Values.Readable(r, r.Value)
	p.field(value)
	return p.out.WriteByte('\n')
}

func (p *printer) field(data []byte) {
	if p.terminal {
		_, _ = p.out.WriteString(oneLine(string(data)))
	} else {
		_, _ = p.out.Write(data)
	}
}

func (p *printer) printJSON(r *kgo.Record) error {
	if !p.terminal {
		encoder := json.NewEncoder(p.out)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(p.viewer.View(r))
	}
	line, err := json.Marshal(p.viewer.View(r))
	fmt.Fprintln(p.out, withoutControls(string(line)))
	return err
}
