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
	starts, ends map[int32]int64
	topicID      [16]byte
}

func (m *lagMeter) watch(ctx context.Context) {
	for m.measure(ctx); kafka.Sleep(ctx, lagInterval) == nil; {
		m.measure(ctx)
	}
}

// measure keeps the old figure when it fails: the session reports a broker's trouble.
func (m *lagMeter) measure(ctx context.Context) {
	admin := kadm.NewClient(m.client)
	starts, startsErr := m.list(ctx, admin.ListStartOffsets)
	committed, err := admin.FetchOffsets(ctx, m.group)
	ends, endsErr := m.list(ctx, admin.ListCommittedOffsets)
	if errors.Join(startsErr, err, endsErr) != nil {
		return
	}
	var lag int64
	for partition, end := range ends {
		lag += max(0, end-max(starts[partition], committed[m.loop.topic][partition].At))
	}
	m.loop.update(func(s *Status) { s.Lag = lag })
}

func (m *lagMeter) list(ctx context.Context, list func(context.Context, ...string) (kadm.ListedOffsets, error)) (map[int32]int64, error) {
	listed, err := list(ctx, m.loop.topic)
	if err != nil {
		return nil, err
	}
	offsets := map[int32]int64{}
	for partition, o := range listed[m.loop.topic] {
		offsets[partition] = o.Offset
	}
	return offsets, listed.Error()
}

// fixEnds notes the high watermarks, once. The last stable offsets could hide committed records.
func (m *lagMeter) fixEnds(ctx context.Context, topicID [16]byte) error {
	if m.ends != nil && m.topicID == topicID {
		return nil
	}
	admin := kadm.NewClient(m.client)
	starts, startsErr := m.list(ctx, admin.ListStartOffsets)
	ends, err := m.list(ctx, admin.ListEndOffsets)
	if err = errors.Join(startsErr, err); err == nil {
		m.starts, m.ends, m.topicID = starts, ends, topicID
	}
	return err
}

// reaches reports whether these offsets all lie at or past a drain's ends.
func (m *lagMeter) reaches(offsets map[int32]int64) bool {
	for partition, offset := range offsets {
		if offset < m.ends[partition] {
			return false
		}
	}
	return m.ends != nil
}

// drained reports whether this copy and the others have reached the noted ends.
func (m *lagMeter) drained(ctx context.Context, owned map[int32]*progress, parse func(int64, *string) *progress) (bool, error) {
	behind := func(partition int32, p *progress) bool {
		// A stored offset below the start is a loss, which the fetch is about to report.
		return p.next < m.ends[partition] && (p.next >= 0 || m.starts[partition] < m.ends[partition])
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
	for partition := range m.ends {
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
