//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const latencyWarmUp, latencySpan = 12 * time.Second, 10 * time.Second

// latency feeds filter-map at a fixed rate and times each record, from when it was due to be sent
// to when a read-committed consumer has it. The due time travels in the bidder field.
func (f *feed) latency(ctx context.Context) (result, error) {
	reader, err := f.connect(kgo.ConsumeTopics(f.id+".out"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return result{}, err
	}
	defer reader.Close()

	start := time.Now()
	total := int((latencyWarmUp + latencySpan).Seconds()) * f.rate
	go func() {
		for i := 0; i < total && ctx.Err() == nil; i++ {
			due := start.Add(time.Duration(i) * time.Second / time.Duration(f.rate))
			time.Sleep(time.Until(due))
			b := bid{auction: int64(i), bidder: due.UnixMicro(), price: 101, time: due.UnixMilli()}
			f.send("in", decimal(b.auction), b.json(), b.time)
		}
	}()

	var millis []float64
	arrived := make([]bool, total)
	for seen := 0; seen < total; {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return result{}, fmt.Errorf("after %d of %d records: %w", seen, total, err)
		}
		now := time.Now()
		for r := range fetches.RecordsAll() {
			seen++
			var b struct{ Auction, Bidder int64 }
			if err := json.Unmarshal(r.Value, &b); err != nil {
				return result{}, err
			}
			if arrived[b.Auction] {
				return result{}, fmt.Errorf("record %d came out twice", b.Auction)
			}
			arrived[b.Auction] = true
			if due := time.UnixMicro(b.Bidder); due.Sub(start) >= latencyWarmUp {
				millis = append(millis, now.Sub(due).Seconds()*1000)
			}
		}
	}
	slices.Sort(millis)
	return result{P50Millis: millis[len(millis)/2], P99Millis: millis[len(millis)*99/100]}, nil
}
