package log

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/internal/batch"
)

// rememberedBatches is how many requests an idempotent producer may have in flight.
const rememberedBatches = 5

// A producer is what a partition remembers of one producer id.
type producer struct {
	epoch  int16
	seen   int64       // by the broker's clock
	recent []sentBatch // of this epoch, oldest first
}

type sentBatch struct {
	firstSequence, lastSequence int32
	offset                      int64
}

type openTransaction struct{ producerID, first int64 }

// An Abort tells readers to skip a producer's records from First up to its next marker.
type Abort struct {
	ProducerID, First int64
	marker            int64
	stable            int64 // the stable offset after the marker: no later abort starts before it
}

func (s *producer) code(c *codec.Coder) {
	codec.Int(c, &s.epoch)
	c.Int64s(&s.seen)
	codec.Slice(c, &s.recent, func(b *sentBatch, c *codec.Coder) {
		codec.Int(c, &b.firstSequence)
		codec.Int(c, &b.lastSequence)
		c.Int64s(&b.offset)
	})
}

func (s *producer) lastSequence() int32 {
	if len(s.recent) == 0 {
		return -1
	}
	return s.recent[len(s.recent)-1].lastSequence
}

func sentAs(b batch.Batch) sentBatch {
	return sentBatch{b.BaseSequence(), batch.NextSequence(b.BaseSequence(), b.LastOffsetDelta()), b.BaseOffset()}
}

func (p *Partition) openIndex(producerID int64) int {
	return slices.IndexFunc(p.open, func(t openTransaction) bool { return t.producerID == producerID })
}

// checkSequence returns the offset of the batch that b repeats, or -1 if b is new and in order.
func (p *Partition) checkSequence(b batch.Batch, mustStartAtZero bool) (int64, error) {
	if b.ProducerID() < 0 {
		return -1, nil
	}
	state, sent, want := p.producers[b.ProducerID()], sentAs(b), int32(0)
	switch {
	case state == nil && !mustStartAtZero:
		return -1, nil
	case state == nil || b.ProducerEpoch() > state.epoch:
	case b.ProducerEpoch() < state.epoch:
		return -1, refusal.New(kerr.InvalidProducerEpoch, "producer %d is at epoch %d in %s, not %d", b.ProducerID(), state.epoch, p, b.ProducerEpoch())
	default:
		for _, old := range state.recent {
			if old.firstSequence == sent.firstSequence && old.lastSequence == sent.lastSequence {
				return old.offset, nil
			}
		}
		want = batch.NextSequence(state.lastSequence(), 1)
	}
	if sent.firstSequence != want {
		return -1, refusal.New(kerr.OutOfOrderSequenceNumber, "producer %d must send sequence %d to %s next, not %d", b.ProducerID(), want, p, sent.firstSequence)
	}
	if !b.Transactional() && p.openIndex(b.ProducerID()) >= 0 {
		return -1, refusal.New(kerr.InvalidTxnState, "producer %d has a transaction open in %s, and the batch is not part of it", b.ProducerID(), p)
	}
	return -1, nil
}

// track notes an appended batch. It runs inside Update, under mu.
func (p *Partition) track(b batch.Batch, now int64) {
	id := b.ProducerID()
	if id < 0 {
		return
	}
	state := p.producers[id]
	if state == nil {
		if state = new(producer); p.producers == nil {
			p.producers = map[int64]*producer{}
		}
		p.producers[id] = state
	}
	if state.seen = now; state.epoch != b.ProducerEpoch() {
		state.epoch, state.recent = b.ProducerEpoch(), state.recent[:0]
	}
	open := p.openIndex(id)
	if !b.Control() {
		if len(state.recent) == rememberedBatches {
			state.recent = slices.Delete(state.recent, 0, 1)
		}
		if state.recent = append(state.recent, sentAs(b)); b.Transactional() && open < 0 {
			p.open = append(p.open, openTransaction{id, b.BaseOffset()})
		}
	} else if open >= 0 {
		first := p.open[open].first
		if p.open = slices.Delete(p.open, open, open+1); b.Aborts() {
			p.aborts = append(p.aborts, Abort{id, first, b.BaseOffset(), p.offsets().Stable})
		}
	}
}

// A Producer is a writer that a partition remembers.
type Producer struct {
	ID               int64
	Epoch            int16
	LastSequence     int32
	LastSeenMillis   int64
	TransactionStart int64 // -1 if none is open
}

// Producers runs inside Update.
func (p *Partition) Producers() (all []Producer) {
	for id, state := range p.producers {
		start := int64(-1)
		if i := p.openIndex(id); i >= 0 {
			start = p.open[i].first
		}
		all = append(all, Producer{id, state.epoch, state.lastSequence(), state.seen, start})
	}
	return all
}
