package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/batch"
)

const (
	// maxRequestBytes stays well below Kafka's default limit of 100 MiB, and fillRequestBytes is where a request is full.
	maxRequestBytes, fillRequestBytes = 64 << 20, 4 << 20
	// maxFlights is how many of a producer's last batches a broker knows again when they are repeated.
	maxFlights = 5
)

// A backlog is the batches that one partition has yet to acknowledge.
type backlog struct {
	partition
	batches         []batch.Batch
	stamped, flying int // how many of the first have their sequence numbers, and are on their way
	next            int32
	end             int64
}

// produce sends each partition's batches in order, all leaders at once. A batch that is sent again keeps its sequence
// number, so the broker stores it once.
func (p *producer) produce(ctx context.Context, writes map[partition][]batch.Batch) (map[partition]int64, error) {
	var backlogs []*backlog
	for at, batches := range writes {
		backlogs = append(backlogs, &backlog{partition: at, batches: batches, next: p.sequences[at]})
	}
	var changed error
	err := persist(ctx, func() error {
		byLeader := map[int32][]*backlog{}
		for _, b := range backlogs {
			if leader := p.s.catalog.leader(b.partition); len(b.batches) > 0 {
				byLeader[leader] = append(byLeader[leader], b)
			}
		}
		var senders sync.WaitGroup
		errs, i := make([]error, len(byLeader)), 0
		for leader, own := range byLeader {
			result := &errs[i]
			senders.Go(func() { *result = p.send(ctx, leader, own) })
			i++
		}
		senders.Wait()
		if i := slices.IndexFunc(errs, func(err error) bool { return err != nil && !passing(err) }); i >= 0 {
			return errs[i]
		}
		err := errors.Join(errs...)
		if err != nil {
			if changed = p.s.catalog.refresh(ctx); changed != nil {
				return nil //nolint:nilerr // changed has it
			}
		}
		return err
	})
	if err = cmp.Or(changed, err); err != nil {
		return nil, err
	}
	ends := map[partition]int64{}
	for _, b := range backlogs {
		p.sequences[b.partition], ends[b.partition] = b.next, b.end
	}
	return ends, nil
}

// A flight is a request that need not wait for the replies to those before it.
type flight struct {
	*kmsg.ProduceRequest
	carries map[partition]*backlog
	written signal
	landed  chan struct{}
	resp    kmsg.Response
	err     error
}

// AppendTo is called as the client writes the request, after which a later one cannot overtake it.
func (f *flight) AppendTo(dst []byte) []byte {
	f.written.raise()
	return f.ProduceRequest.AppendTo(dst)
}

// send writes to one leader until all is acknowledged or something fails. Replies after a failure do not count, so a
// partition's batches are acknowledged in order.
func (p *producer) send(ctx context.Context, leader int32, backlogs []*backlog) error {
	var flights []*flight
	defer func() {
		for _, f := range flights {
			<-f.landed
		}
		for _, b := range backlogs {
			b.flying = 0
		}
	}()
	for window := 1; ; window = maxFlights { // the first request enrols its partitions, and is the likeliest to fail
		for len(flights) < window {
			f := p.nextFlight(backlogs)
			if len(f.carries) == 0 {
				break
			}
			go func() {
				f.resp, f.err = p.client.Broker(int(leader)).Request(ctx, f)
				close(f.landed)
				f.written.raise()
			}()
			<-f.written
			flights = append(flights, f)
		}
		if len(flights) == 0 {
			return nil
		}
		if err := p.land(flights[0]); err != nil {
			return err
		}
		flights = flights[1:]
	}
}

func (p *producer) land(f *flight) (err error) {
	if <-f.landed; f.err != nil {
		return fmt.Errorf("produce: %w", f.err)
	}
	for _, t := range f.resp.(*kmsg.ProduceResponse).Topics {
		topic := p.s.catalog.name(t.Topic, t.TopicID)
		for _, result := range t.Partitions {
			at := partition{topic, result.Partition}
			b := f.carries[at]
			delete(f.carries, at)
			if code := kerr.ErrorForCode(result.ErrorCode); code != nil && (err == nil || !passing(code)) {
				err = fmt.Errorf("write %v: %w %s", at, code, *cmp.Or(result.ErrorMessage, new(string)))
			} else if code == nil && b != nil {
				b.end, b.batches, b.stamped, b.flying = result.BaseOffset+int64(b.batches[0].Count()), b.batches[1:], b.stamped-1, b.flying-1
			}
		}
	}
	if err == nil && len(f.carries) > 0 {
		err = errors.New("produce: the reply lacks a partition")
	}
	return err
}

// nextFlight takes a batch of each partition, which is all that the protocol allows in a request.
func (p *producer) nextFlight(backlogs []*backlog) *flight {
	req := &kmsg.ProduceRequest{TransactionID: &p.s.Instance, Acks: -1, TimeoutMillis: int32(p.s.SessionTimeout.Milliseconds())}
	f, topics, size := &flight{ProduceRequest: req, carries: map[partition]*backlog{}, written: newSignal(), landed: make(chan struct{})}, map[string]int{}, 0
	for _, b := range backlogs {
		if b.flying == len(b.batches) || size >= fillRequestBytes {
			continue
		}
		next := b.batches[b.flying]
		if b.flying++; b.flying > b.stamped {
			next.SetProducer(p.id, p.epoch, b.next)
			b.stamped, b.next = b.flying, batch.NextSequence(b.next, next.Count())
		}
		i, ok := topics[b.topic]
		if !ok {
			i, topics[b.topic] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, kmsg.ProduceRequestTopic{Topic: b.topic, TopicID: p.s.catalog.get(b.topic).ID})
		}
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, kmsg.ProduceRequestTopicPartition{Partition: b.index, Records: next})
		f.carries[b.partition], size = b, size+len(next)
	}
	return f
}
