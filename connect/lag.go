package connect

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
)

const lagInterval = time.Second

// A lagMeter compares a sink's committed offsets with its topic. It outlasts sessions, so it sees an outage's backlog.
type lagMeter struct {
	loop   *sinkLoop
	group  string
	client *kgo.Client

	// Where a drain stops, in the topic with this id.
	spans   map[int32]kafka.Span
	topicID [16]byte
}

func (m *lagMeter) watch(ctx context.Context) {
	for m.measure(ctx); kafka.Sleep(ctx, lagInterval) == nil; {
		m.measure(ctx)
	}
}

// measure keeps the old figure when it fails: the session reports a broker's trouble.
func (m *lagMeter) measure(ctx context.Context) {
	admin, topic := kadm.NewClient(m.client), m.loop.topic
	starts, startsErr := admin.ListStartOffsets(ctx, topic)
	committed, err := admin.FetchOffsets(ctx, m.group)
	ends, endsErr := admin.ListCommittedOffsets(ctx, topic)
	if errors.Join(startsErr, starts.Error(), err, endsErr, ends.Error()) != nil {
		return
	}
	var lag int64
	for partition, end := range ends[topic] {
		lag += max(0, end.Offset-max(starts[topic][partition].Offset, committed[topic][partition].At))
	}
	m.loop.update(func(s *Status) { s.Lag = lag })
}

// fixEnds notes the high watermarks, once. The last stable offsets could hide committed records.
func (m *lagMeter) fixEnds(ctx context.Context, topicID [16]byte) error {
	if m.spans != nil && m.topicID == topicID {
		return nil
	}
	spans, err := kafka.Spans(ctx, m.client, m.loop.topic)
	if err == nil {
		m.spans, m.topicID = spans[m.loop.topic], topicID
	}
	return err
}

// reaches reports whether these offsets all lie at or past a drain's ends.
func (m *lagMeter) reaches(offsets map[int32]int64) bool {
	for partition, offset := range offsets {
		if offset < m.spans[partition].End {
			return false
		}
	}
	return m.spans != nil
}

// drained reports whether this copy and the others have reached the noted ends.
func (m *lagMeter) drained(ctx context.Context, owned map[int32]*progress, parse func(int64, *string) *progress) (bool, error) {
	behind := func(partition int32, p *progress) bool {
		// A stored offset below the start is a loss, which the fetch is about to report.
		span := m.spans[partition]
		return p.next < span.End && (p.next >= 0 || span.Start < span.End)
	}
	for partition, p := range owned {
		if behind(partition, p) {
			return false, nil
		}
	}
	committed, err := kadm.NewClient(m.client).FetchOffsets(ctx, m.group)
	if err != nil {
		return false, err
	}
	for partition := range m.spans {
		c, ok := committed.Lookup(m.loop.topic, partition)
		if !ok {
			c.At = -1
		}
		if owned[partition] == nil && behind(partition, parse(c.At, &c.Metadata)) {
			return false, nil
		}
	}
	m.measure(ctx)
	return true, nil
}
