package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/manifest"
)

type place struct {
	topic     string
	partition int32
}

// offsets has the source's offsets that something names, and once their topic has been read, what each becomes.
type offsets map[place]map[int64]landing

// A landing is the target's offset of the first record at or after one of the source's.
type landing struct {
	offset int64
	exact  bool
}

func (o offsets) want(topic string, partition int32, offset int64) {
	at := place{topic, partition}
	if o[at] == nil {
		o[at] = map[int64]landing{}
	}
	o[at][offset] = landing{}
}

// ofRecord returns a record's offset on the target. One that is gone gets a negative offset of its own, which names no other.
func (o offsets) ofRecord(topic string, partition int32, offset int64) int64 {
	if to := o[place{topic, partition}][offset]; to.exact {
		return to.offset
	} else if offset < 0 {
		return offset
	}
	return deadletter.NoOffset - 1 - offset
}

// A cursor fills in one partition's landings as its records go by.
type cursor struct {
	landings map[int64]landing
	ahead    []int64
}

func (o offsets) cursors(t *Topic) []cursor {
	cursors := make([]cursor, t.Partitions)
	for i := range cursors {
		landings := o[place{t.Name, int32(i)}]
		cursors[i] = cursor{landings, slices.Sorted(maps.Keys(landings))}
	}
	return cursors
}

func (c *cursor) reach(source, target int64) {
	for ; len(c.ahead) > 0 && c.ahead[0] <= source; c.ahead = c.ahead[1:] {
		c.landings[c.ahead[0]] = landing{target, c.ahead[0] == source}
	}
}

// findOffsets notes the offsets that a topic of dead letters or a stored plan names, and how to translate the records
// of those and of a source's positions.
func (p *Plan) findOffsets(ctx context.Context, t *Topic) error {
	if strings.HasSuffix(t.Name, "-positions") { // a source's keys start with the id of its topic
		t.translate = func(r *kgo.Record) *kgo.Record {
			if r.Key != nil {
				r.Key = []byte(p.withNewIDs(string(r.Key)))
			}
			return r
		}
		return nil
	}
	var translate func(*kgo.Record, translator) *kgo.Record
	if strings.HasSuffix(t.Name, deadletter.Topic("").Name) || strings.HasSuffix(t.Name, deadletter.Receipts("").Name) {
		translate = translateLetter
	} else if app, ok := strings.CutSuffix(t.Name, manifest.Topic("").Name); !ok {
		return nil
	} else if _, err := manifest.Read(ctx, p.migration.From.Cluster, app); err == nil {
		translate = p.translateManifest
	} else { // somebody's own topic
		return ctx.Err()
	}
	t.translate = func(r *kgo.Record) *kgo.Record { return translate(r, p.offsets.ofRecord) }
	return p.read(ctx, p.migration.From, t, "reading ", func(r *kgo.Record) error {
		translate(r, func(topic string, partition int32, offset int64) int64 {
			p.offsets.want(topic, partition, offset)
			return offset
		})
		return nil
	})
}

type translator func(topic string, partition int32, offset int64) int64

func translateLetter(r *kgo.Record, translate translator) *kgo.Record {
	if l := deadletter.Parse(r); l.Topic != "" {
		l.Offset = translate(l.Topic, l.Partition, l.Offset)
		r.Headers = l.Record().Headers
	}
	return r
}

var skipKey = regexp.MustCompile(`^(skip --topic (\S+) --partition (\d+) --offset )(\d+)$`)

func (p *Plan) translateManifest(r *kgo.Record, translate translator) *kgo.Record {
	if r.Value != nil {
		r.Value = []byte(p.withNewIDs(string(r.Value)))
	}
	if parts := skipKey.FindStringSubmatch(string(r.Key)); parts != nil {
		partition, _ := strconv.ParseInt(parts[3], 10, 32) // the manifest has been read
		offset, _ := strconv.ParseInt(parts[4], 10, 64)
		offset = translate(parts[2], int32(partition), offset)
		var skip manifest.Skip
		if r.Key = fmt.Append(nil, parts[1], offset); json.Unmarshal(r.Value, &skip) == nil {
			skip.Offset = offset
			r.Value, _ = json.Marshal(skip) // cannot fail for these fields
		}
	}
	return r
}
