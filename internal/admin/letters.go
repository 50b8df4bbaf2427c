package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
)

const (
	// resendBytes is about how much one transaction re-sends.
	resendBytes = 4 << 20
	// A record that a letter lacks is fetched with nearbyBytes of what follows, which is kept for maxNearby partitions.
	nearbyBytes, maxNearby = 64 << 10, 32
)

// A Letter is a dead letter in its topic.
type Letter struct {
	deadletter.Letter
	Number int64 // its offset there
	At     time.Time
	// Resent means that its record has been sent again.
	Resent bool
}

// An origin is an input record, which may have made several letters.
type origin struct {
	topic     string
	partition int32
	offset    int64
	time      int64 // tells apart topics of one name
}

func originOf(l deadletter.Letter) origin { return origin{l.Topic, l.Partition, l.Offset, l.Time} }

// LetterReader returns what reads the records of an application's dead-letter topic.
func (a *Admin) LetterReader(ctx context.Context, app string) (func(*kgo.Record) Letter, error) {
	resent, err := a.resent(ctx, app)
	return func(r *kgo.Record) Letter {
		l := deadletter.Parse(r)
		return Letter{l, r.Offset, r.Timestamp.UTC(), resent[originOf(l)]}
	}, err
}

func (a *Admin) resent(ctx context.Context, app string) (map[origin]bool, error) {
	resent, receipts := map[origin]bool{}, deadletter.Receipts(app).Name
	topics, err := kafka.Describe(ctx, a.Client, receipts)
	if len(topics) > 0 {
		err = a.Cluster.ReadToEnd(ctx, receipts, func(r *kgo.Record) error { resent[originOf(deadletter.Parse(r))] = true; return nil })
	}
	return resent, err
}

// Letters calls each for an application's dead letters, oldest first.
func (a *Admin) Letters(ctx context.Context, app string, each func(Letter) error) error {
	topic := deadletter.Topic(app).Name
	spans, err := a.Spans(ctx, topic)
	if err != nil {
		return err
	}
	read, err := a.LetterReader(ctx, app)
	if err != nil {
		return err
	}
	return a.read(ctx, topic, spans, func(records []*kgo.Record) error {
		for _, r := range records {
			if err := each(read(r)); err != nil {
				return err
			}
		}
		return nil
	})
}

// A Resend counts the letters from one topic that share a fate.
type Resend struct {
	Topic string `json:"topic"`
	Count int64  `json:"count"`
	// Obstacle says why they stay. Without one, their records go back to the partitions that they came from.
	Obstacle string `json:"obstacle,omitempty"`
}

// Resend returns what becomes of the wanted letters, and with execute does it. A record goes back once: a receipt for
// it is committed in the same transaction.
func (a *Admin) Resend(ctx context.Context, app string, wanted func(Letter) bool, execute bool, progress func(sent int64)) (plan []Resend, err error) {
	s := &resender{Admin: a, app: app, progress: progress, spans: map[string]map[int32]kafka.Span{}, seen: map[origin]bool{}, nearby: map[origin][]*kgo.Record{}}
	if execute {
		if err := s.start(ctx); err != nil { // first, so that another run is fenced before its receipts are read
			return nil, err
		}
		defer s.producer.Close()
	}
	rows := map[Resend]int{}
	err = a.Letters(ctx, app, func(l Letter) error {
		if !wanted(l) {
			return nil
		}
		record, obstacle, err := s.recover(ctx, l)
		if err != nil {
			return err
		}
		fate := Resend{Topic: l.Topic, Obstacle: obstacle}
		if _, ok := rows[fate]; !ok {
			rows[fate], plan = len(plan), append(plan, fate)
		}
		if plan[rows[fate]].Count++; !execute || record == nil {
			return nil
		}
		receipt := deadletter.Letter{Topic: l.Topic, Partition: l.Partition, Offset: l.Offset, Time: l.Time}.Record()
		receipt.Topic = deadletter.Receipts(app).Name
		if s.pending, s.bytes = append(s.pending, record, receipt), s.bytes+len(record.Key)+len(record.Value)+512; s.bytes > resendBytes {
			return s.commit(ctx)
		}
		return nil
	})
	if err == nil {
		err = s.commit(ctx)
	}
	return plan, err
}

type resender struct {
	*Admin
	app      string
	progress func(int64)
	spans    map[string]map[int32]kafka.Span
	seen     map[origin]bool
	nearby   map[origin][]*kgo.Record // by topic and partition alone

	producer *kgo.Client
	pending  []*kgo.Record
	bytes    int
	sent     int64
}

func (s *resender) start(ctx context.Context) (err error) {
	letters, err := s.Topic(ctx, deadletter.Topic(s.app).Name)
	if err != nil {
		return err
	}
	receipts := deadletter.Receipts(s.app)
	receipts.Replicas = int16(letters.Replicas)
	if _, err := kafka.Ensure(ctx, s.Client, receipts); err != nil {
		return err
	}
	s.producer, err = s.Cluster.NewClient(kgo.TransactionalID(receipts.Name), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err == nil {
		if _, _, err = s.producer.ProducerID(ctx); err != nil {
			s.producer.Close()
		}
	}
	return err
}

// recover returns a letter's record, or why there is none to send.
func (s *resender) recover(ctx context.Context, l Letter) (r *kgo.Record, obstacle string, err error) {
	switch from := originOf(l.Letter); {
	case l.Offset == deadletter.NoOffset:
		return nil, "it was not read from a topic", nil
	case l.Resent:
		return nil, "it has been sent again already", nil
	case s.seen[from]:
		return nil, "an earlier letter has the same record", nil
	default:
		s.seen[from] = true
	}
	if _, known := s.spans[l.Topic]; !known {
		if s.spans[l.Topic], err = s.Spans(ctx, l.Topic); err != nil && !errors.Is(err, ErrNotFound) {
			return nil, "", err
		}
	}
	span, ok := s.spans[l.Topic][l.Partition]
	if !ok {
		return nil, "its partition is gone", nil
	}
	r = l.Original()
	if l.Truncated || l.Derived {
		original, err := s.original(ctx, l, span)
		if original == nil || !l.Derived && !bytes.HasPrefix(original.Value, l.Value) {
			return nil, "it lacks its record, which the topic no longer has", err
		}
		r = &kgo.Record{Topic: l.Topic, Partition: l.Partition, Key: original.Key, Value: original.Value, Headers: original.Headers, Timestamp: original.Timestamp}
	}
	return r, "", nil
}

// original reads a letter's record from its topic, or returns nil. It keeps what came with it, for the next letters.
func (s *resender) original(ctx context.Context, l Letter, span kafka.Span) (*kgo.Record, error) {
	if l.Offset < span.Start || l.Offset >= span.End {
		return nil, nil
	}
	place := origin{topic: l.Topic, partition: l.Partition}
	near := s.nearby[place]
	if len(near) == 0 || l.Offset < near[0].Offset || l.Offset > near[len(near)-1].Offset {
		err := s.read(ctx, l.Topic, map[int32]kafka.Span{l.Partition: {Start: l.Offset, End: span.End}}, func(found []*kgo.Record) error {
			near = found
			return errEnough
		}, kgo.FetchMaxWait(10*time.Millisecond), kgo.FetchMaxPartitionBytes(nearbyBytes))
		if !errors.Is(err, errEnough) {
			return nil, err
		}
		if len(s.nearby) >= maxNearby {
			clear(s.nearby)
		}
		s.nearby[place] = near
	}
	if i, ok := slices.BinarySearchFunc(near, l.Offset, func(r *kgo.Record, offset int64) int { return cmp.Compare(r.Offset, offset) }); ok {
		return detach(near[i]), nil
	}
	return nil, nil
}

func (s *resender) commit(ctx context.Context) error {
	if len(s.pending) == 0 {
		return nil
	}
	err := s.producer.BeginTransaction()
	if err == nil {
		err = s.producer.ProduceSync(ctx, s.pending...).FirstErr()
		err = cmp.Or(err, s.producer.EndTransaction(context.WithoutCancel(ctx), err == nil))
	}
	if err != nil {
		return fmt.Errorf("after %d records were sent again (a new run goes on from there): %w", s.sent, err)
	}
	s.sent, s.pending, s.bytes = s.sent+int64(len(s.pending)/2), nil, 0
	s.progress(s.sent)
	return nil
}
