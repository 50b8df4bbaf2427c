package connect

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/deadletter"
)

const (
	// MaxRecordBytes is the most that a record's key, value and headers may take: what fits Kafka's default limit.
	MaxRecordBytes = 990_000
	// maxEpochBytes is how much waits for the next transaction before Checkpoint blocks.
	maxEpochBytes = 8 << 20
	// commitInterval is the least time between transactions while there is no backlog.
	commitInterval = 50 * time.Millisecond
	// maxLoggedLetters is how many dead letters a run logs one by one.
	maxLoggedLetters = 20

	gapsKey = "millrace.gaps"
)

// A Record is what a source writes.
type Record struct {
	// Key picks the partition, by Java's hash. Records without one all go to the first partition, in order.
	// A nil Key or Value is Kafka's null.
	Key, Value []byte
	// Time is the record's timestamp. The zero Time means now; time.UnixMilli(0) is written as 0.
	Time    time.Time
	Headers []Header
}

// A Header is a name and a value that travel with a record.
type Header = kgo.RecordHeader

// A Writer takes a source's records and positions. All that lies between two checkpoints is committed together, or not
// at all. Its methods are for one goroutine, and copy their arguments.
type Writer struct {
	ctx           context.Context // ends, with the cause, when nothing more can be committed
	env           Env
	loop          *sourceLoop
	producer      *producer
	keyPrefix     string
	positions     map[string][]byte
	gaps          int64
	expiredBefore time.Time
	logged        int
	open          *epoch // since the last checkpoint

	mu                sync.Mutex
	ready             []*epoch // for the next transaction
	spare             []*epoch
	readyBytes        int
	sealed, committed int64 // counts of checkpoints

	wake, urgent, progress chan struct{}
}

// Env returns the program's settings, with a Logger that names the source.
func (w *Writer) Env() Env { return w.env }

// Topic returns the name of the topic that records go to.
func (w *Writer) Topic() string { return w.loop.topic.Name }

// Position returns what was last saved under key, in this run or an earlier one, or nil.
func (w *Writer) Position(key string) []byte { return w.positions[key] }

// Positions yields all that is saved, in no order.
func (w *Writer) Positions() iter.Seq2[string, []byte] { return maps.All(w.positions) }

// Save stores a position with the records around it. A nil position removes the key.
func (w *Writer) Save(key string, position []byte) {
	position = bytes.Clone(position)
	if w.positions[key] = position; position == nil {
		delete(w.positions, key)
	}
	w.epoch().save(key, position)
}

// Write adds a record. One that no broker would take, for its size or a time before 1970, becomes a dead letter.
func (w *Writer) Write(r Record) {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value) + 8
	}
	switch {
	case size > MaxRecordBytes:
		w.Reject(r, fmt.Errorf("the record takes %d bytes, and the limit is %d", size, MaxRecordBytes))
		return
	case r.Time.IsZero():
	case r.Time.Unix() < 0:
		w.Reject(r, fmt.Errorf("the record's time, %s, is before 1970", r.Time.Format(time.RFC3339)))
		return
	case r.Time.Before(w.expiredBefore):
		w.expiredBefore = time.Time{}
		w.env.Logger.Warn("records are older than their topic keeps, so the broker may delete them unread: set retention.ms to -1",
			"topic", w.Topic(), "time", r.Time)
	}
	w.epoch().add(w.Topic(), r, size)
}

// Reject sends input that cannot become a record to the application's dead letters.
func (w *Writer) Reject(r Record, cause error) {
	letter := deadletter.Letter{Key: r.Key, Value: r.Value, Headers: r.Headers, Topic: w.Topic(), Partition: -1, Offset: deadletter.NoOffset,
		Time: time.Now().UnixMilli(), Step: w.loop.name, Cause: cause.Error()}.Record()
	topic := deadletter.Topic(w.env.App).Name
	e := w.epoch()
	e.add(topic, Record{Key: letter.Key, Value: letter.Value, Headers: letter.Headers}, len(letter.Key)+len(letter.Value))
	e.letters++
	logLetter(w.env, &w.logged, "cause", cause)
}

func logLetter(env Env, logged *int, details ...any) {
	topic := deadletter.Topic(env.App).Name
	if *logged++; *logged <= maxLoggedLetters {
		env.Logger.Warn("dead letter", append(details, "in", topic)...)
	} else if *logged&(*logged-1) == 0 {
		env.Logger.Warn("more dead letters", "count", *logged, "in", topic)
	}
}

// Gap counts and logs a stretch of the input that could not be read and never will be.
func (w *Writer) Gap(reason string) {
	w.gaps++
	w.epoch().save(gapsKey, strconv.AppendInt(nil, w.gaps, 10))
	w.loop.update(func(s *Status) { s.Gaps = w.gaps })
	w.env.Logger.Warn("records may be missing", "reason", reason, "gaps", w.gaps)
}

// Problem reports a failure that the source waits out by itself. The next commit clears it.
func (w *Writer) Problem(err error) {
	w.loop.update(func(s *Status) { s.Retries, s.Problem = s.Retries+1, err.Error() })
	w.env.Logger.Warn("waiting to try again", "cause", err)
}

// SetLag reports how far behind the source is. See [Status].
func (w *Writer) SetLag(lag int64) { w.loop.update(func(s *Status) { s.Lag = lag }) }

// Checkpoint says that the saved positions describe the records written so far. They are committed in the background,
// within moments. It is cheap, and blocks only while the broker is behind. After an error, Read must return.
func (w *Writer) Checkpoint() error {
	w.mu.Lock()
	if e := w.open; e != nil {
		w.open = nil
		w.sealed++
		w.readyBytes += e.bytes
		if last := len(w.ready) - 1; last >= 0 && e.bytes < smallEpochBytes {
			w.ready[last].absorb(e)
			w.spare = append(w.spare, e)
		} else {
			w.ready = append(w.ready, e)
		}
		signal(w.wake)
	}
	w.mu.Unlock()
	return w.await(func() bool { return w.readyBytes < maxEpochBytes })
}

// Flush is a checkpoint that waits until all is committed.
func (w *Writer) Flush() error {
	if err := w.Checkpoint(); err != nil {
		return err
	}
	return w.wait()
}

func (w *Writer) wait() error { return w.await(func() bool { return w.committed == w.sealed }) }

// await hurries the commits until done, which it calls under the lock.
func (w *Writer) await(done func() bool) error {
	for w.ctx.Err() == nil {
		w.mu.Lock()
		ok := done()
		w.mu.Unlock()
		if ok {
			return nil
		}
		signal(w.urgent)
		select {
		case <-w.progress:
		case <-w.ctx.Done():
		}
	}
	return context.Cause(w.ctx)
}

func (w *Writer) epoch() *epoch {
	if w.open == nil {
		w.mu.Lock()
		if last := len(w.spare) - 1; last >= 0 {
			w.open, w.spare = w.spare[last], w.spare[:last]
		} else {
			w.open = &epoch{positions: map[string][]byte{}}
		}
		w.mu.Unlock()
		w.open.reset()
	}
	return w.open
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// commitLoop commits checkpoints while the source fills the next ones. It returns why it cannot go on.
func (w *Writer) commitLoop() error {
	for {
		select {
		case <-w.wake:
		case <-w.ctx.Done():
			return context.Cause(w.ctx)
		}
		pause := time.After(commitInterval)
		w.mu.Lock()
		epochs, sealed := w.ready, w.sealed
		w.ready, w.readyBytes = nil, 0
		w.mu.Unlock()
		signal(w.progress)
		if len(epochs) == 0 {
			continue
		}
		if err := w.commit(epochs); err != nil {
			return fromBroker(fmt.Errorf("commit to %s: %w", w.Topic(), err))
		}
		w.loop.update(func(s *Status) {
			s.Problem = ""
			for _, e := range epochs {
				s.Records += int64(len(e.records) - e.letters)
				s.DeadLetters += int64(e.letters)
			}
		})
		w.mu.Lock()
		w.committed, w.spare = sealed, append(w.spare, epochs...)
		w.mu.Unlock()
		signal(w.progress)
		select {
		case <-pause:
		case <-w.urgent:
		case <-w.ctx.Done():
		}
	}
}

func (w *Writer) commit(epochs []*epoch) error {
	return w.producer.transact(w.ctx, func(produce func(*kgo.Record)) error {
		positions, now := map[string][]byte{}, time.Now()
		for _, e := range epochs {
			maps.Copy(positions, e.positions)
			for i := range e.records {
				r := &e.records[i]
				if r.Timestamp.IsZero() {
					r.Timestamp = now
				}
				produce(r)
			}
		}
		for key, position := range positions {
			r := &kgo.Record{Topic: w.loop.positionsTopic(w.env), Key: []byte(w.keyPrefix + key)}
			if position != nil {
				r.Value = append([]byte{positionFormat}, position...)
			}
			produce(r)
		}
		return nil
	})
}
