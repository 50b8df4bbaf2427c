package api

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/broker/internal/wire"
)

const (
	maxFetchBytes = 55 << 20
	maxFetchWait  = 10 * time.Minute
	readCommitted = 1
)

// A source is one partition of a fetch, and what was last found there.
type source struct {
	request   *kmsg.FetchRequestTopicPartition
	partition *log.Partition
	span      log.Span
	err       error
}

func (s *session) fetch(ctx context.Context, request kmsg.Request) (wire.Reply, error) {
	req := request.(*kmsg.FetchRequest)
	if req.Version >= 7 && req.SessionEpoch > 0 { // it continues a session, and we start none
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return wire.Reply{Response: resp}, nil
	}
	count := 0
	for _, t := range req.Topics {
		count += len(t.Partitions)
	}
	sources := make([]source, 0, count)
	for _, t := range req.Topics {
		for i := range t.Partitions {
			src := source{request: &t.Partitions[i]}
			src.partition, src.err = s.partition(t.Topic, t.TopicID, req.Version >= 13, src.request.Partition, src.request.CurrentLeaderEpoch)
			sources = append(sources, src)
		}
	}
	if !find(req, sources) && req.MaxWaitMillis > 0 && len(sources) > 0 {
		if err := await(ctx, req, sources); err != nil {
			return wire.Reply{}, err
		}
	}
	return wire.Reply{Fetch: fetchReply(req, sources)}, nil
}

// find looks for batches in each source, and reports whether that is enough to reply.
func find(req *kmsg.FetchRequest, sources []source) (enough bool) {
	room, found := min(int(req.MaxBytes), maxFetchBytes), 0
	for i := range sources {
		src := &sources[i]
		if src.partition != nil {
			src.span, src.err = src.partition.Find(log.Query{
				Offset:        src.request.FetchOffset,
				MaxBytes:      min(int(src.request.PartitionMaxBytes), room-found),
				AtLeastOne:    found == 0,
				CommittedOnly: req.IsolationLevel == readCommitted,
			})
		}
		found += src.span.Len()
		enough = enough || src.err != nil || src.span.More
	}
	return enough || found >= int(req.MinBytes)
}

// await finds again whenever a source grows, until there is enough or the wait is over. It holds nothing meanwhile.
func await(ctx context.Context, req *kmsg.FetchRequest, sources []source) error {
	release := func() {
		for i := range sources {
			sources[i].span.Release()
		}
	}
	release()
	watcher := log.NewWatcher(req.IsolationLevel == readCommitted)
	for _, src := range sources {
		src.partition.Watch(watcher)
	}
	defer func() {
		for _, src := range sources {
			src.partition.Unwatch(watcher)
		}
	}()
	timer := time.NewTimer(min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxFetchWait))
	defer timer.Stop()
	for over := false; !find(req, sources) && !over; {
		release()
		select {
		case <-watcher.Changed:
		case <-timer.C:
			over = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func fetchReply(req *kmsg.FetchRequest, sources []source) *wire.FetchReply {
	reply := wire.NewFetchReply(req.Version, len(req.Topics))
	for _, t := range req.Topics {
		reply.Topic(t.Topic, t.TopicID, len(t.Partitions))
		for i := range t.Partitions {
			src := &sources[i]
			offsets := src.span.Offsets
			if src.err != nil {
				offsets = log.Offsets{Start: -1, Stable: -1, End: -1}
			}
			if req.Version >= 13 && src.partition != nil && errors.Is(src.err, kerr.UnknownTopicOrPartition) {
				src.err = kerr.UnknownTopicID // deleted while the fetch waited
			}
			p := kmsg.FetchResponseTopicPartition{
				Partition: src.request.Partition, ErrorCode: refusal.Code(src.err),
				HighWatermark: offsets.End, LastStableOffset: offsets.Stable, LogStartOffset: offsets.Start,
			}
			for _, a := range src.span.Aborts {
				p.AbortedTransactions = append(p.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.First})
			}
			reply.Partition(&p, &src.span)
		}
		sources = sources[len(t.Partitions):]
	}
	return reply
}
