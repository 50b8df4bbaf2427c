package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/lines"
	"github.com/millrace-io/millrace/internal/records"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/transcode"
)

// deliveryTimeout is how long produce waits for a broker that has gone away.
const deliveryTimeout = time.Minute

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// A lineFormat says how a line becomes a record.
type lineFormat struct {
	json, raw, tombstones bool
	key, separator        []byte
	headers               []kgo.RecordHeader
	keys, values          *records.Coder // nil without a schema
}

func produceCommand() *cobra.Command {
	c := newCall("produce TOPIC", "Write each line of standard input to a topic", cobra.ExactArgs(1)).orFolder()
	c.explain("The input may be gzip, and UTF-8 or UTF-16 with a byte-order mark, with any line ending. Blank lines are left out.\n" +
		"A record has no key unless a flag gives it one. Keys go to partitions as Java's client places them.\n" +
		"At a line that cannot be a record it stops, and says how many were written.")
	c.Example = "millrace produce payments < payments.jsonl\nmillrace produce customers --key-separator , --schema < customers.txt"
	c.completes(false, c.topicNames)
	c.addRegistryFlags()
	var f lineFormat
	flags := c.Flags()
	flags.Lookup("json").Usage = "each line is a whole record, as \"consume --json\" prints it"
	key := flags.StringP("key", "k", "", "give every record this `key`")
	separator := flags.StringP("key-separator", "K", "", "each line is a key, this `text` (\\t for a tab) and a value")
	c.pairsFlag("header", "H", "a header for every record", func(name, value string) {
		f.headers = append(f.headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	})
	partition := flags.Int32P("partition", "p", 0, "write to the partition with this `number`")
	flags.BoolVar(&f.tombstones, "tombstones", false, "write an empty value as null, which deletes its key from a table")
	flags.BoolVar(&f.raw, "raw", false, "split at newlines, and keep every other byte and every blank line")
	schema := flags.Bool("schema", false, "values are JSON, to be written by the latest schema of the subject TOPIC-value")
	schemaID := flags.Int("schema-id", 0, "values are JSON, to be written by the schema with this `id`")
	keySchema := flags.Bool("key-schema", false, "keys are JSON, to be written by the latest schema of the subject TOPIC-key")
	compression := flags.StringP("compression", "z", "snappy", "`codec`: none, gzip, snappy, lz4 or zstd")
	c.MarkFlagsMutuallyExclusive("json", "key", "key-separator")
	return c.does(func(args []string) (any, error) {
		topic := args[0]
		codec, known := codecs[strings.ToLower(*compression)]
		if !known || flags.Changed("key-separator") && *separator == "" {
			return nil, usage("--compression is none, gzip, snappy, lz4 or zstd, and --key-separator cannot be empty")
		}
		if f.json, f.separator = c.json, []byte(strings.ReplaceAll(*separator, `\t`, "\t")); flags.Changed("key") {
			f.key = []byte(*key)
		}
		registry, err := c.openRegistry()
		if err != nil {
			return nil, err
		} else if registry == nil && (*schema || *keySchema || *schemaID != 0) {
			return nil, usage("name the schema registry with --registry or MILLRACE_REGISTRY")
		}
		if *schema || *schemaID != 0 {
			f.values = records.NewCoder(c.ctx, registry, topic, false, transcode.Plain, transcode.Target{SchemaOptions: serde.SchemaOptions{UseID: *schemaID}})
		}
		if *keySchema {
			f.keys = records.NewCoder(c.ctx, registry, topic, true, transcode.Plain, transcode.Target{})
		}
		options := []kgo.Opt{kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(codec), kgo.RecordDeliveryTimeout(deliveryTimeout),
			kgo.MaxBufferedRecords(1 << 16), kgo.MaxBufferedBytes(32 << 20), kgo.RecordPartitioner(kgo.UniformBytesPartitioner(512<<10, false, true, nil))}
		var only []int32
		if flags.Changed("partition") {
			only, options = []int32{*partition}, append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
		}
		if _, err := c.Spans(c.ctx, topic, only...); errors.Is(err, admin.ErrNotFound) && only == nil {
			return nil, fmt.Errorf("%w; make it with \"millrace topic create %s\"", err, topic)
		} else if err != nil {
			return nil, err
		}
		if t, err := c.Topic(c.ctx, topic); err == nil { // not every producer may read settings
			if limit, err := strconv.Atoi(t.Setting("max.message.bytes")); err == nil {
				options = append(options, kgo.ProducerBatchMaxBytes(int32(min(max(limit, 512), 2*lines.MaxBytes))))
			}
		}
		producer, err := c.Cluster.NewClient(options...)
		if err != nil {
			return nil, err
		}
		defer producer.Close()
		defer debug.SetGCPercent(debug.SetGCPercent(400)) // little is live, and much passes through
		return nil, produce(c.ctx, producer, c.InOrStdin(), f, *partition, newProgress(c.ErrOrStderr()))
	})
}

func produce(ctx context.Context, producer *kgo.Client, in io.Reader, f lineFormat, partition int32, shown *progress) error {
	defer shown.clear()
	var written atomic.Int64
	var once sync.Once
	refused := make(chan error, 1)
	promise := func(r *kgo.Record, err error) {
		if err != nil {
			once.Do(func() { refused <- explainRefusal(r, err) })
		} else if n := written.Add(1); n%(1<<14) == 0 {
			shown.show("records written", n, 0)
		}
	}
	read := make(chan error, 1)
	sending, stop := context.WithCancel(ctx)
	defer stop()
	go func() { // nothing interrupts a read of standard input
		read <- f.each(in, func(r *kgo.Record) bool {
			r.Partition = partition
			producer.Produce(context.Background(), r, promise)
			return sending.Err() == nil
		})
	}()
	var err error
	select {
	case err = <-read:
	case err = <-refused:
	case <-ctx.Done():
		err = errors.New("interrupted")
	}
	stop()
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), deliveryTimeout)
	defer cancel()
	if flushErr := producer.Flush(patience); flushErr != nil {
		err = errors.Join(err, fmt.Errorf("the broker has not confirmed %d records", producer.BufferedProduceRecords()))
	} else if len(refused) > 0 {
		err = errors.Join(<-refused, err)
	}
	if err != nil {
		return fmt.Errorf("%w (%d records were written)", err, written.Load())
	}
	return nil
}

func explainRefusal(r *kgo.Record, err error) error {
	switch {
	case errors.Is(err, kerr.MessageTooLarge):
		return fmt.Errorf("a record of %d bytes is over the topic's max.message.bytes; raise that with \"millrace topic alter\"", len(r.Key)+len(r.Value))
	case errors.Is(err, kerr.InvalidRecord) && r.Key == nil:
		return fmt.Errorf("the broker refused a record; if the topic is compacted it needs keys, as --key-separator gives: %w", err)
	}
	return fmt.Errorf("the broker refused a record: %w", err)
}

// each calls send with each line's record, until that returns false.
func (f lineFormat) each(in io.Reader, send func(*kgo.Record) bool) (err error) {
	var reader *lines.Reader
	if f.raw {
		reader = lines.NewRawReader(in)
	} else if reader, err = lines.NewReader(in); err != nil {
		return err
	}
	// Records and their bytes are cut from slabs, which costs half of what one allocation for each does.
	var slab []kgo.Record
	var text []byte
	for reader.Next() {
		if len(slab) == 0 {
			slab = make([]kgo.Record, 256)
		}
		if len(reader.Line) >= cap(text)-len(text) {
			text = make([]byte, 0, max(len(reader.Line), 64<<10))
		}
		r, start := &slab[0], len(text)
		slab, text = slab[1:], append(text, reader.Line...)
		if reader.Overlong {
			return fmt.Errorf("line %d is longer than %d bytes", reader.Number, lines.MaxBytes)
		} else if err := f.parse(text[start:len(text):len(text)], r); err != nil {
			return fmt.Errorf("line %d: %w", reader.Number, err)
		} else if !send(r) {
			return nil
		}
	}
	return reader.Err
}

func (f lineFormat) parse(line []byte, r *kgo.Record) (err error) {
	if !f.raw {
		if err := lines.CheckText(line); err != nil {
			return fmt.Errorf("%w, or pass --raw to write its bytes as they are", err)
		}
	}
	r.Key, r.Value, r.Headers = f.key, line, f.headers
	if f.json {
		if err := records.Parse(line, r); err != nil {
			return err
		}
	} else if len(f.separator) > 0 {
		var found bool
		if r.Key, r.Value, found = bytes.Cut(line, f.separator); !found {
			return fmt.Errorf("there is no %q to end a key", f.separator)
		}
	}
	if f.tombstones && len(r.Value) == 0 {
		r.Value = nil
	}
	if f.keys != nil {
		if r.Key, err = f.keys.Encode(r.Key); err != nil {
			return fmt.Errorf("the key: %w", err)
		}
	}
	if f.values != nil {
		r.Value, err = f.values.Encode(r.Value)
	}
	return err
}
