package migrate

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/schema"
)

// held are a new topic's settings until all is verified, so that the target neither drops nor changes a record.
// No other topic has that retention.bytes, so it tells a later run which topics are unfinished.
var held = map[string]string{
	"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": strconv.FormatInt(math.MaxInt64-1, 10), "message.timestamp.type": "CreateTime",
}

// A Topic is one that is copied.
type Topic struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Bytes      int64  `json:"bytes"`
	// Exists means that the target has it, empty or with the start of the copy.
	Exists bool `json:"exists"`
	// Records is how many were verified.
	Records int64 `json:"records"`
	// KeptForEver means that the copy has no retention, as the default would have deleted some of its records at once.
	KeptForEver bool `json:"kept_for_ever,omitempty"`

	source, target admin.Topic
	translate      func(*kgo.Record) *kgo.Record // nil unless its records name offsets or ids
	copied         []digest                      // by partition
	oldest         int64                         // the least of its records' timestamps, or 0
}

func (t *Topic) rank() int {
	if t.translate != nil {
		return 1
	}
	return 0
}

func (p *Plan) planTopic(ctx context.Context, name string) (t *Topic, err error) {
	t = &Topic{Name: name}
	if t.source, err = p.migration.From.Topic(ctx, name); err != nil {
		return nil, err
	}
	t.Partitions, t.Bytes = len(t.source.Partitions), t.source.Bytes
	t.target, err = p.migration.To.Topic(ctx, name)
	switch t.Exists = err == nil; {
	case err != nil && !errors.Is(err, admin.ErrNotFound):
		return nil, err
	case t.Exists && t.target.ID == t.source.ID:
		return nil, errors.New("the source and the target are the same cluster")
	case t.Exists && len(t.target.Partitions) != t.Partitions:
		return nil, fmt.Errorf("topic %q has %d partitions, but %d on the target, which would move its keys; delete it there", name, t.Partitions, len(t.target.Partitions))
	}
	return t, p.findOffsets(ctx, t)
}

func (p *Plan) create(ctx context.Context, t *Topic) (err error) {
	if t.Exists {
		return nil
	}
	settings := ownSettings(t.source)
	maps.Copy(settings, held)
	if err := p.migration.To.CreateTopic(ctx, kafka.TopicSpec{Name: t.Name, Partitions: int32(t.Partitions), Replicas: p.migration.Replicas, Settings: settings}); err != nil {
		return err
	}
	t.target, err = p.migration.To.Topic(ctx, t.Name)
	return err
}

func ownSettings(t admin.Topic) map[string]string {
	settings := map[string]string{}
	for _, s := range t.Settings {
		if s.Own {
			settings[s.Name] = s.Value
		}
	}
	return settings
}

// release gives a topic its source's settings. One that somebody made for the purpose keeps its own.
func (p *Plan) release(ctx context.Context, t *Topic) error {
	if t.target.Setting("retention.bytes") != held["retention.bytes"] {
		return nil
	}
	settings := ownSettings(t.source)
	// Our broker's default also counts from the write, whereas Kafka's goes by the timestamps alone.
	if _, own := settings["retention.ms"]; !own && strings.Contains(t.source.Setting("cleanup.policy"), "delete") {
		retention, _ := strconv.ParseInt(t.source.Setting("retention.ms"), 10, 64)
		if t.KeptForEver = retention > 0 && t.oldest > 0 && t.oldest < time.Now().UnixMilli()-retention; t.KeptForEver {
			settings["retention.ms"] = "-1"
		}
	}
	var unset []string
	for name := range held {
		if _, ok := settings[name]; !ok {
			unset = append(unset, name)
		}
	}
	return p.migration.To.AlterTopic(ctx, t.Name, settings, unset)
}

func (p *Plan) copy(ctx context.Context, t *Topic) error {
	options := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.Lz4Compression()),
		kgo.MaxBufferedRecords(1 << 17), kgo.MaxBufferedBytes(128 << 20), kgo.RecordDeliveryTimeout(2 * time.Minute)}
	if limit, err := strconv.Atoi(t.target.Setting("max.message.bytes")); err == nil {
		options = append(options, kgo.ProducerBatchMaxBytes(int32(min(max(limit, 512), 64<<20))))
	}
	producer, err := p.migration.To.Cluster.NewClient(options...)
	if err != nil {
		return err
	}
	defer producer.Close()
	var refused atomic.Pointer[error]
	promise := func(r *kgo.Record, err error) {
		if err != nil {
			refused.CompareAndSwap(nil, new(fmt.Errorf("write to topic %q, partition %d, of the target: %w", r.Topic, r.Partition, err)))
		}
	}
	failure := func() error {
		if err := refused.Load(); err != nil {
			return *err
		}
		return nil
	}
	err = p.pass(ctx, t, func(r *kgo.Record) error {
		producer.Produce(ctx, &kgo.Record{Topic: r.Topic, Partition: r.Partition, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: r.Headers}, promise)
		return failure()
	})
	if err != nil {
		return err
	}
	return errors.Join(producer.Flush(ctx), failure())
}

// pass reads a topic of the source, and works out its offsets on the target. What the target already has must be
// the start of it. The rest goes to write, unless that is nil.
func (p *Plan) pass(ctx context.Context, t *Topic, write func(*kgo.Record) error) (err error) {
	there, work := newDigests(t), "comparing "
	if t.Exists {
		if there, err = p.readTarget(ctx, t); err != nil {
			return err
		}
	}
	if write != nil {
		work = "copying "
	}
	t.copied = newDigests(t)
	cursors := p.offsets.cursors(t)
	err = p.read(ctx, p.migration.From, t, work, func(r *kgo.Record) error {
		own := &t.copied[r.Partition]
		if cursors[r.Partition].reach(r.Offset, own.count); t.translate != nil {
			r = t.translate(r)
		}
		if at := r.Timestamp.UnixMilli(); at >= 0 && (t.oldest == 0 || at < t.oldest) {
			t.oldest = max(at, 1)
		}
		own.add(r)
		switch had := &there[r.Partition]; {
		case own.count == had.count && !own.equals(had):
			return t.conflict()
		case own.count > had.count && write != nil:
			return write(r)
		}
		return nil
	})
	for partition, own := range t.copied {
		if cursors[partition].reach(kafka.Endless, own.count); err == nil && own.count < there[partition].count {
			return t.conflict()
		}
	}
	return err
}

func (t *Topic) conflict() error {
	if t.Name == schema.DefaultTopic {
		return errors.New("the target has a schema registry of its own; name it with --registry, and the schemas are added to it")
	}
	return fmt.Errorf("topic %q has other records on the target; if they are not wanted, delete it there", t.Name)
}

func (p *Plan) readTarget(ctx context.Context, t *Topic) ([]digest, error) {
	digests := newDigests(t)
	for _, partition := range t.target.Partitions {
		if partition.Start > 0 {
			return nil, t.conflict()
		}
	}
	return digests, p.read(ctx, p.migration.To, t, "verifying ", func(r *kgo.Record) error {
		if int(r.Partition) >= len(digests) || r.Offset != digests[r.Partition].count {
			return t.conflict()
		}
		digests[r.Partition].add(r)
		return nil
	})
}

func (p *Plan) verify(ctx context.Context, t *Topic) error {
	there, err := p.readTarget(ctx, t)
	if err != nil {
		return err
	}
	spans, err := p.migration.From.Spans(ctx, t.Name)
	if err != nil {
		return err
	}
	for partition, own := range t.copied {
		if spans[int32(partition)].End != t.source.Partitions[partition].End {
			return fmt.Errorf("topic %q was written to during the copy; stop what writes to it, and run this again", t.Name)
		} else if !own.equals(&there[partition]) {
			return fmt.Errorf("the copy of topic %q, partition %d, differs from its source: it has %d records for %d; "+
				"see that nothing else writes to it and that its settings keep records as they are", t.Name, partition, there[partition].count, own.count)
		}
		t.Records += own.count
	}
	return nil
}

func (p *Plan) read(ctx context.Context, from *admin.Admin, t *Topic, work string, each func(*kgo.Record) error) error {
	var done int64
	return from.Consume(ctx, admin.Reading{Topic: t.Name, Until: new(admin.Latest())}, func(records []*kgo.Record) error {
		for _, r := range records {
			if int(r.Partition) >= t.Partitions {
				return fmt.Errorf("topic %q got more partitions during the copy", t.Name)
			} else if err := each(r); err != nil {
				return err
			}
		}
		done += int64(len(records))
		p.migration.Progress(work+t.Name, done, max(t.source.Offsets, done))
		return nil
	})
}

// A digest stands for a partition's records: their order, times, keys, values and headers.
type digest struct {
	count   int64
	hash    *xxhash.Digest
	scratch []byte
}

func newDigests(t *Topic) []digest {
	digests := make([]digest, t.Partitions)
	for i := range digests {
		digests[i].hash = xxhash.New()
	}
	return digests
}

func (d *digest) add(r *kgo.Record) {
	field := func(dst, data []byte) []byte {
		if data == nil {
			return binary.AppendVarint(dst, -1)
		}
		return append(binary.AppendVarint(dst, int64(len(data))), data...)
	}
	d.scratch = field(field(binary.AppendVarint(d.scratch[:0], r.Timestamp.UnixMilli()), r.Key), r.Value)
	d.scratch = binary.AppendVarint(d.scratch, int64(len(r.Headers)))
	for _, h := range r.Headers {
		d.scratch = field(field(d.scratch, []byte(h.Key)), h.Value)
	}
	_, _ = d.hash.Write(d.scratch) // never fails
	d.count++
}

func (d *digest) equals(other *digest) bool {
	return d.count == other.count && d.hash.Sum64() == other.hash.Sum64()
}
