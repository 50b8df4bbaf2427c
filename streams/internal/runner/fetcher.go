package runner

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/streams/internal/task"
)

const (
	// idleWait is a fetch's wait when it covers every partition, and busyWait when some may soon want to join in.
	idleWait, busyWait = 500 * time.Millisecond, 5 * time.Millisecond
	partitionBytes     = 2 << 20
	// The readers of over crowdedFetch partitions take turns.
	crowdedFetch = 16
)

// errDiverged means that the log lost records that were read, as after an unclean leader election.
var errDiverged = errors.New("the log was truncated below this offset")

// A cursor follows one partition for one reader. The fetcher's lock guards it.
type cursor struct {
	partition
	wake   signal
	end    int64 // nothing from here on is wanted
	shared bool  // its reader may sit on its data, which must then not pin the rest of a reply
	feeds  bool  // its reader writes a repartition topic, which others may be waiting for

	next        int64
	leaderEpoch int32
	stable      int64 // the last stable offset, or -1 before the first reply
	leader      int32
	inFlight    bool
	err         error

	chunk   task.Chunk // what the reader has yet to take
	fresh   bool       // chunk has news
	bytes   int        // in chunk, and taken but not yet unpacked
	queued  int        // in chunk
	starved bool       // its reader cannot go on without it
	parked  bool       // its reader is waiting for another cursor
}

// A fetcher reads committed batches, with one request in flight to each broker.
type fetcher struct {
	s *session

	mu      sync.Mutex
	cursors []*cursor
	bytes   int64
	brokers map[int32]*fetchLoop
	ends    map[partition]int64 // the last stable offsets seen
}

type fetchLoop struct {
	wake      signal
	interrupt context.CancelFunc // of a request that may wait long
	rotation  int
}

// open starts to follow partitions from the cursors' next offsets.
func (f *fetcher) open(cursors ...*cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range cursors {
		c.stable = -1
		f.cursors = append(f.cursors, c)
		f.home(c)
	}
}

// home hands a cursor to its leader's loop. One without a leader goes to loop -1, which only looks for one.
func (f *fetcher) home(c *cursor) {
	c.leader = f.s.catalog.leader(c.partition)
	loop := f.brokers[c.leader]
	if loop == nil {
		loop = &fetchLoop{wake: newSignal()}
		f.brokers[c.leader] = loop
		broker := c.leader
		f.s.spawn(func(ctx context.Context) error { return f.run(ctx, broker, loop) })
	}
	if loop.wake.raise(); loop.interrupt != nil {
		loop.interrupt()
	}
}

func (f *fetcher) close(cursors ...*cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range cursors {
		f.cursors = slices.DeleteFunc(f.cursors, func(other *cursor) bool { return other == c })
		c.queued, c.end = 0, -1
		f.account(c, 0)
	}
	f.wakeAll()
}

func (f *fetcher) wakeAll() {
	for _, loop := range f.brokers {
		loop.wake.raise()
	}
}

func (f *fetcher) account(c *cursor, bytes int) {
	f.bytes += int64(bytes - c.bytes)
	c.bytes = bytes
}

// take gives use what has come for each cursor. All are as of one moment, so that no input looks caught up beside a
// later state of another.
func (f *fetcher) take(cursors []*cursor, use func(i int, chunk task.Chunk)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, c := range cursors {
		if c.err != nil {
			return c.err
		}
		if c.fresh {
			use(i, c.chunk)
			c.chunk, c.fresh, c.queued, c.starved = task.Chunk{}, false, 0, false
		}
	}
	return nil
}

// release says how much of what it took a reader still holds of each cursor, and whether it waits for that one.
func (f *fetcher) release(cursors []*cursor, holds func(i int) (bytes int, starved bool)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	changed, parked := false, false
	for i, c := range cursors {
		bytes, starved := holds(i)
		changed = changed || bytes+c.queued != c.bytes || starved != c.starved
		f.account(c, bytes+c.queued)
		c.starved, parked = starved, parked || starved
	}
	for _, c := range cursors {
		c.parked = parked
	}
	if changed {
		f.wakeAll()
	}
}

func (f *fetcher) stableOffset(c *cursor) int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return c.stable
}

func (f *fetcher) knownEnd(topic string, index int32) int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ends[partition{topic, index}]
}

func (f *fetcher) run(ctx context.Context, broker int32, loop *fetchLoop) error {
	var failingSince time.Time
	for ctx.Err() == nil {
		fetchCtx, cancel := context.WithCancel(ctx)
		req, cursors := f.prepare(broker, loop, cancel)
		if len(cursors) == 0 {
			cancel()
			select {
			case <-loop.wake:
			case <-ctx.Done():
			}
			continue
		}
		err := f.fetch(fetchCtx, broker, loop, req, cursors)
		interrupted := fetchCtx.Err() != nil
		if cancel(); err == nil || interrupted {
			failingSince = time.Time{}
			continue
		}
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		if !passing(err) || time.Since(failingSince) > 3*requestTimeout {
			return fmt.Errorf("fetch: %w", err)
		}
		if err := f.rehome(ctx); err != nil {
			return err
		}
		_ = kafka.Sleep(ctx, min(time.Since(failingSince)+5*time.Millisecond, 100*time.Millisecond)) // short, as the broker's other partitions wait too
	}
	return nil
}

func (f *fetcher) rehome(ctx context.Context) error {
	if err := f.s.catalog.refresh(ctx); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.cursors {
		if !c.inFlight && c.leader != f.s.catalog.leader(c.partition) {
			f.home(c)
		}
	}
	return nil
}

// prepare picks the cursors that have room. One that a reader waits for may always fetch.
func (f *fetcher) prepare(broker int32, loop *fetchLoop, cancel context.CancelFunc) (*kmsg.FetchRequest, []*cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	limit, wait := f.s.budget.fetched, idleWait
	// What parked readers hold may fill the budget, and stay until the tasks that they wait for have fetched.
	moving := f.bytes
	for _, c := range f.cursors {
		if c.parked {
			moving -= int64(c.bytes)
		}
	}
	var cursors []*cursor
	for _, c := range f.cursors {
		switch {
		case c.leader != broker || c.err != nil || c.next >= c.end && c.stable >= 0:
		case c.bytes < partitionBytes && f.bytes < limit*2/3 || c.starved && c.queued == 0, c.bytes == 0 && moving < limit/3 && (!c.shared || c.feeds):
			cursors, c.inFlight = append(cursors, c), true
			if c.stable < 0 {
				wait = 0 // its reader needs to know at once if there is nothing
			}
		default:
			wait = min(wait, busyWait)
		}
	}
	req := kmsg.NewPtrFetchRequest()
	if len(cursors) == 0 {
		return req, nil
	}
	req.IsolationLevel, req.MinBytes, req.MaxBytes, req.MaxWaitMillis = 1, 1, int32(min(limit/3, 32<<20)), int32(wait.Milliseconds())
	if wait == idleWait {
		loop.interrupt = cancel
	}
	// A broker fills a reply in the order asked, so the order turns, by as many as one reply can serve.
	turn := loop.rotation % len(cursors)
	loop.rotation += max(int(req.MaxBytes)/partitionBytes, 1) | 1
	cursors = slices.Concat(cursors[turn:], cursors[:turn])
	topics := map[string]int{}
	for _, c := range cursors {
		i, ok := topics[c.topic]
		if !ok {
			i, topics[c.topic] = len(req.Topics), len(req.Topics)
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: c.topic, TopicID: f.s.catalog.get(c.topic).ID})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.LastFetchedEpoch, p.PartitionMaxBytes = c.index, c.next, c.leaderEpoch, partitionBytes
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, p)
	}
	return req, cursors
}

type fetched struct {
	chunk  task.Chunk
	bytes  int
	stable int64
	err    error
}

// fetch sends a request and hands its reply to the cursors. It returns a passing error of any partition too.
func (f *fetcher) fetch(ctx context.Context, broker int32, loop *fetchLoop, req *kmsg.FetchRequest, cursors []*cursor) error {
	resp, err := req.RequestWith(ctx, f.s.client.Broker(int(broker)))
	results, crowd := map[*cursor]fetched{}, len(cursors) > crowdedFetch
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
		asked := map[partition]*cursor{}
		for _, c := range cursors {
			asked[c.partition] = c
		}
		for _, t := range resp.Topics {
			topic := f.s.catalog.name(t.Topic, t.TopicID)
			for i := range t.Partitions {
				if c := asked[partition{topic, t.Partitions[i].Partition}]; c != nil {
					if p := &t.Partitions[i]; c.shared || crowd { // or what waits its turn would pin the whole reply
						p.RecordBatches = bytes.Clone(p.RecordBatches)
					}
					results[c] = read(c, &t.Partitions[i]) // only this loop moves a cursor in flight
				}
			}
		}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	loop.interrupt = nil
	for _, c := range cursors {
		c.inFlight = false
		switch r, ok := results[c]; {
		case !ok || c.end < 0:
		case r.err == nil:
			f.deliver(c, r)
		case kerr.IsRetriable(r.err):
			err = fmt.Errorf("%v: %w", c.partition, r.err)
		default:
			c.err = fmt.Errorf("read %v at offset %d: %w", c.partition, c.next, r.err)
			c.wake.raise()
		}
	}
	return err
}

func (f *fetcher) deliver(c *cursor, r fetched) {
	if c.stable == r.stable && c.next == r.chunk.Next {
		return
	}
	c.next, c.leaderEpoch, c.stable, f.ends[c.partition] = r.chunk.Next, r.chunk.LeaderEpoch, r.stable, r.stable
	r.chunk.Batches = append(c.chunk.Batches, r.chunk.Batches...)
	c.chunk, c.fresh, c.queued = r.chunk, true, c.queued+r.bytes
	f.account(c, c.bytes+r.bytes)
	c.wake.raise()
}

// read checks a partition's batches, and leaves out markers and what was aborted.
func read(c *cursor, p *kmsg.FetchResponseTopicPartition) fetched {
	r := fetched{chunk: task.Chunk{Next: c.next, LeaderEpoch: c.leaderEpoch}, stable: max(p.LastStableOffset, 0), err: kerr.ErrorForCode(p.ErrorCode)}
	if r.err == nil && p.DivergingEpoch.EndOffset >= 0 {
		if r.chunk.LeaderEpoch = -1; p.DivergingEpoch.EndOffset < c.next {
			r.err = errDiverged
		}
	}
	data, aborted, open := p.RecordBatches, p.AbortedTransactions, map[int64]bool{}
	slices.SortFunc(aborted, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	for r.err == nil {
		var b batch.Batch
		if b, data, r.err = batch.Split(data); r.err == nil {
			r.err = b.Verify()
		}
		if r.err != nil {
			break
		}
		for ; len(aborted) > 0 && aborted[0].FirstOffset < b.NextOffset(); aborted = aborted[1:] {
			open[aborted[0].ProducerID] = true
		}
		switch {
		case b.Aborts():
			delete(open, b.ProducerID())
		case b.Control() || b.Transactional() && open[b.ProducerID()] || b.NextOffset() <= r.chunk.Next:
		default:
			r.chunk.Batches, r.bytes = append(r.chunk.Batches, b), r.bytes+len(b)
		}
		if b.NextOffset() > r.chunk.Next {
			r.chunk.Next, r.chunk.LeaderEpoch = b.NextOffset(), b.LeaderEpoch()
		}
	}
	if errors.Is(r.err, batch.ErrShort) {
		r.err = nil
	}
	r.chunk.Behind = r.chunk.Next < r.stable
	return r
}
