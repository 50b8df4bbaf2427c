package log

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker/internal/buffers"
	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/internal/batch"
)

const (
	maxUnpackedBytes = 128 << 20
	// A batch that unpacks to more than scratchBytes waits its turn, so that many of them cannot exhaust memory.
	scratchBytes = 2 << 20
)

var (
	unpackingSmall = make(chan struct{}, 8)
	unpackingLarge = make(chan struct{}, 1)
)

// withRecords lends a batch's records to use.
func withRecords(b batch.Batch, use func(*batch.Reader) error) error {
	try := func(turn chan struct{}, limit int) error {
		var scratch []byte
		if b.Codec() != batch.None {
			turn <- struct{}{}
			defer func() { <-turn }()
			buffer := buffers.Get(scratchBytes + 4096) // a stream's reader wants room to find its end
			defer buffer.Release()
			scratch = buffer.Bytes
		}
		records, err := b.Records(scratch, limit)
		if err != nil {
			return err
		}
		if err := use(&records); err != nil {
			return err
		}
		return records.Err()
	}
	err := try(unpackingSmall, scratchBytes)
	if errors.Is(err, batch.ErrTooLarge) {
		err = try(unpackingLarge, maxUnpackedBytes)
	}
	return err
}

// Check returns the one batch that a producer's data must be, ready for Append; it may change data. A compressed batch
// is opened only if the topic's settings need its records, or strict is set.
func (p *Partition) Check(data []byte, strict bool) (batch.Batch, error) {
	s, now := p.settings.Load(), p.log.now().UnixMilli()
	b, rest, err := batch.Split(data)
	switch {
	case errors.Is(err, batch.ErrOldFormat):
		return nil, refusal.New(kerr.InvalidRecord, "%v; use a newer client", err)
	case len(data) == 0 || err == nil && len(rest) > 0:
		return nil, refusal.New(kerr.InvalidRecord, "a partition's data must be exactly one batch")
	case err == nil && int64(len(b)) > s.maxBatchBytes:
		return nil, refusal.New(kerr.MessageTooLarge, "the batch has %d bytes; max.message.bytes of topic %s is %d", len(b), p.TopicName, s.maxBatchBytes)
	case err == nil:
		err = b.Verify()
	}
	switch {
	case err != nil:
		return nil, refusal.New(kerr.CorruptMessage, "%v", err)
	case b.Control():
		return nil, refusal.New(kerr.InvalidRecord, "only the broker writes control batches")
	case b.Codec() > batch.Zstd:
		return nil, refusal.New(kerr.UnsupportedCompressionType, "unknown compression %d", b.Codec())
	case b.Count() < 1 || b.Count()-1 != b.LastOffsetDelta():
		return nil, refusal.New(kerr.InvalidRecord, "the batch has %d records but its last offset delta is %d", b.Count(), b.LastOffsetDelta())
	case b.ProducerID() >= 0 && (b.BaseSequence() < 0 || b.ProducerEpoch() < 0), b.ProducerID() < 0 && b.Transactional():
		return nil, refusal.New(kerr.InvalidRecord, "producer id %d, epoch %d and sequence %d must not be negative", b.ProducerID(), b.ProducerEpoch(), b.BaseSequence())
	}

	b.SetBaseOffset(0)
	b.SetLeaderEpoch(LeaderEpoch)
	if _, horizon := b.DeleteHorizon(); horizon || b.LogAppendTime() { // neither is the client's to set
		b.SetMaxTime(-1, false)
	}
	least, most := b.FirstTime(), b.MaxTime()
	if strict || s.compact || b.Codec() == batch.None || most < max(least, 0) || s.beforeMillis != math.MaxInt64 {
		if least, most, err = checkRecords(b, s.compact); err != nil {
			return nil, refusal.New(kerr.InvalidRecord, "%v", err)
		}
	}
	switch {
	case s.appendTime:
		b.SetMaxTime(now, true)
	case most > now && most-now > s.afterMillis:
		return nil, refusal.New(kerr.InvalidTimestamp, "timestamp %d is ahead of the broker's clock by more than message.timestamp.after.max.ms, %d", most, s.afterMillis)
	case least >= 0 && now-least > s.beforeMillis:
		return nil, refusal.New(kerr.InvalidTimestamp, "timestamp %d is behind the broker's clock by more than message.timestamp.before.max.ms, %d", least, s.beforeMillis)
	case most != b.MaxTime():
		b.SetMaxTime(most, false)
	}
	return b, nil
}

func checkRecords(b batch.Batch, needKeys bool) (least, most int64, err error) {
	err = withRecords(b, func(records *batch.Reader) error {
		low, high := int64(math.MaxInt64), int64(math.MinInt64)
		var r batch.Record
		for offset := int64(0); records.Next(&r); offset++ {
			switch {
			case r.Offset != offset:
				return errors.New("the records' offsets do not count up from the batch's")
			case needKeys && r.Key == nil:
				return errors.New("a compacted topic takes no record without a key")
			case r.Headers != nil && !r.Headers.Valid():
				return errors.New("a record's headers are malformed")
			}
			low, high = min(low, r.Time), max(high, r.Time)
		}
		if least, most = low, high; records.Err() == nil && records.Unread() > 0 {
			return errors.New("the batch holds more than the records it counts")
		}
		return nil
	})
	return least, most, err
}
