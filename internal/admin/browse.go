package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
)

// searchTime bounds the look for a page of records.
const searchTime = 3 * time.Second

// A Search asks for a page of a topic's committed records.
type Search struct {
	Topic      string
	Partitions []int32 // all, if none
	// From, if set, asks for the first records from there. Otherwise it is the last ones, newest first.
	From  *Position
	Limit int
	Match func(*kgo.Record) bool
}

// Browse returns a page, and whether the time for it ran out before it was full.
func (a *Admin) Browse(ctx context.Context, s Search) (page []*kgo.Record, cut bool, err error) {
	spans, err := a.Spans(ctx, s.Topic, s.Partitions...)
	if err != nil {
		return nil, false, err
	}
	stable, err := a.Kafka.ListCommittedOffsets(ctx, s.Topic)
	if err = cmp.Or(err, stable.Error()); err != nil {
		return nil, false, err
	}
	for partition, span := range spans {
		spans[partition] = kafka.Span{Start: span.Start, End: stable[s.Topic][partition].Offset}
	}
	limited, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	var found map[int32][]*kgo.Record
	if s.From == nil {
		found, err = a.last(limited, s, spans)
	} else if starts, locateErr := a.Locate(limited, s.Topic, spans, *s.From, nil); locateErr != nil {
		err = locateErr
	} else {
		found, err = a.first(limited, s, spans, starts)
	}
	if cut = errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil; cut {
		err = nil
	}
	return merge(found, s), cut, err
}

// merge interleaves partitions by time, and keeps each in the order of its offsets.
func merge(found map[int32][]*kgo.Record, s Search) (page []*kgo.Record) {
	var lists [][]*kgo.Record
	for _, partition := range sortedKeys(found) {
		if lists = append(lists, found[partition]); s.From == nil {
			slices.Reverse(found[partition])
		}
	}
	for len(page) < s.Limit {
		best := -1
		for i, list := range lists {
			if len(list) > 0 && (best < 0 || list[0].Timestamp.Before(lists[best][0].Timestamp) == (s.From != nil)) {
				best = i
			}
		}
		if best < 0 {
			break
		}
		page, lists[best] = append(page, lists[best][0]), lists[best][1:]
	}
	return page
}

// first reads ever longer stretches forwards from starts.
func (a *Admin) first(ctx context.Context, s Search, spans map[int32]kafka.Span, starts map[int32]int64) (found map[int32][]*kgo.Record, err error) {
	found, spans, starts = map[int32][]*kgo.Record{}, maps.Clone(spans), maps.Clone(starts)
	for width := 2 * int64(max(s.Limit, 50)); len(spans) > 0 && err == nil; width = min(8*width, 1<<20) {
		step := map[int32]kafka.Span{}
		for partition, span := range spans {
			step[partition] = kafka.Span{Start: starts[partition], End: min(starts[partition]+width, span.End)}
		}
		err = a.matches(ctx, s, step, func(r *kgo.Record) {
			if len(found[r.Partition]) < s.Limit {
				found[r.Partition] = append(found[r.Partition], detach(r))
			}
		})
		for partition, span := range step {
			if starts[partition] = span.End; span.End == spans[partition].End || len(found[partition]) == s.Limit {
				delete(spans, partition)
			}
		}
	}
	return found, err
}

// last reads ever longer stretches backwards, as markers, compaction and the search leave few records in some.
func (a *Admin) last(ctx context.Context, s Search, spans map[int32]kafka.Span) (found map[int32][]*kgo.Record, err error) {
	found = map[int32][]*kgo.Record{}
	for width := 2 * int64(s.Limit); len(spans) > 0 && err == nil; width *= 8 {
		step, earlier := map[int32]kafka.Span{}, map[int32][]*kgo.Record{}
		for partition, span := range spans {
			step[partition] = kafka.Span{Start: max(span.Start, span.End-width), End: span.End}
		}
		err = a.matches(ctx, s, step, func(r *kgo.Record) {
			list := append(earlier[r.Partition], detach(r))
			earlier[r.Partition] = list[max(len(list)-s.Limit, 0):]
		})
		for partition, span := range step {
			found[partition] = append(earlier[partition], found[partition]...)
			if spans[partition] = (kafka.Span{Start: spans[partition].Start, End: span.Start}); span.Start == spans[partition].Start || len(found[partition]) >= s.Limit {
				delete(spans, partition)
			}
		}
	}
	return found, err
}

func (a *Admin) matches(ctx context.Context, s Search, spans map[int32]kafka.Span, each func(*kgo.Record)) error {
	return a.read(ctx, s.Topic, spans, func(records []*kgo.Record) error {
		for _, r := range records {
			if s.Match == nil || s.Match(r) {
				each(r)
			}
		}
		return nil
	}, kgo.FetchMaxWait(50*time.Millisecond))
}

// detach keeps a record from holding on to all that was fetched with it.
func detach(r *kgo.Record) *kgo.Record {
	own := *r
	own.Key, own.Value, own.Headers = slices.Clone(r.Key), slices.Clone(r.Value), slices.Clone(r.Headers)
	for i, h := range own.Headers {
		own.Headers[i].Value = slices.Clone(h.Value)
	}
	return &own
}
