package task

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/progress"
)

const (
	// maxUndecodable records in a row mean a wrong serde, not bad records.
	maxUndecodable = 100
	// maxUnpackedBytes bounds one batch.
	maxUnpackedBytes = 256 << 20
)

// An Offset is how far a task has read a partition.
type Offset struct {
	Topic       string
	TopicID     [16]byte
	Partition   int32
	Next        int64
	LeaderEpoch int32
	Metadata    string
	// End, in a Start, is where a drain stops reading, or flow.Never.
	End int64
}

// A Chunk is the next stretch of a partition: its committed data, without markers and aborted batches.
// The batches must never change, as decoded strings refer to them.
type Chunk struct {
	Batches     []batch.Batch
	Next        int64 // the offset after the stretch
	LeaderEpoch int32
	Behind      bool // more committed data follows
}

// An input is a partition that the task reads, decoded one record ahead.
type input struct {
	plan.Input
	decoder flow.Decoder
	waits   []*input // those whose earlier records go first

	queue    []batch.Batch
	buffered int
	fed      Chunk // the last one, without its batches
	records  batch.Reader
	ahead    state.Lookahead

	at      Offset // the next record to process
	changed bool   // since the last epoch
	stored  progress.Metadata

	hasHead, observed bool
	head              flow.Origin
	meta              flow.Meta

	reading    progress.Reading
	paces      bool  // other tasks go by its progress, so they have to know when it is idle
	lastActive int64 // wall time of the last record or change in upstream time

	// A repartition topic with marks has these.
	marks    *state.Map[struct{}, progress.Upstream]
	upstream progress.Upstream
	senders  progress.Senders
	heard    progress.Report
	promised int64 // no record is expected before this time

	// A sorted one has these too.
	sorter  *sorter
	midway  bool // records were read whose mark is yet to come
	offered bool // the head is the sorter's first record
}

func newInput(in plan.Input, at Offset, now int64) *input {
	stored := progress.ParseMetadata(at.Metadata)
	stored.Topic = at.TopicID[:]
	return &input{
		Input: in, at: at, stored: stored, fed: Chunk{Next: at.Next, LeaderEpoch: at.LeaderEpoch, Behind: true},
		head:    flow.Origin{Topic: in.Topic, Partition: in.Partition},
		reading: progress.Reading{Time: stored.Time}, lastActive: now, promised: flow.Never,
	}
}

func (in *input) open(t *Task, b *flow.Builder) (err error) {
	in.decoder, in.paces = b.NewDecoder(), slices.Contains(t.env.PacingTopics(), in.Topic)
	if b.Cache == nil {
		return nil
	}
	codec := serde.New(progress.AppendUpstream, progress.DecodeUpstream).Codec(serde.Site{})
	in.marks = state.NewMap(b.Cache, 1, state.Keys[struct{}]{}, codec)
	in.senders = t.env.senders(in.Node.Source.From)
	if in.Node.Source.Sorted {
		if in.sorter, err = openSorter(b.Cache); err != nil {
			return err
		}
	}
	return t.readMarks(in)
}

// Feed gives the task more of its i-th input.
func (t *Task) Feed(i int, chunk Chunk) {
	in := t.inputs[i]
	for _, b := range chunk.Batches {
		in.queue, in.buffered = append(in.queue, b), in.buffered+len(b)
	}
	chunk.Batches = nil
	in.fed = chunk
}

// Buffered returns how many bytes of its i-th input the task has yet to unpack, and whether it has none at hand.
func (t *Task) Buffered(i int) (bytes int, empty bool) {
	in := t.inputs[i]
	return in.buffered, !in.hasHead && in.buffered == 0
}

// Position returns the offset of the next record of the i-th input.
func (t *Task) Position(i int) int64 { return t.inputs[i].at.Next }

func (in *input) idleToOthers() bool { return in.paces && in.reading.Idle }

func (in *input) finished() bool { return in.at.Next >= in.at.End }

// holds reports whether records are waiting for their turn.
func (in *input) holds() bool { return !in.sorter.empty() }

func (in *input) unread() bool {
	return !in.finished() && (in.hasHead || in.fed.Behind || in.at.Next < in.fed.Next)
}

// nextTime returns when the input's next record is, as far as the order of inputs goes.
func (in *input) nextTime() int64 {
	switch {
	case in.hasHead && in.Node.Source.Table && in.senders.Count > 1: // an earlier change may lie behind one from a faster sender
		return min(in.meta.Time, in.promised)
	case in.hasHead:
		return in.meta.Time
	case in.unread():
		return flow.NoTime
	}
	return in.promised
}

// choose returns the input whose record is next, or nil if the task has to wait. Tables go first on a tie.
func (t *Task) choose() (*input, error) {
	for _, in := range t.inputs {
		if !in.hasHead {
			if err := t.peek(in); err != nil {
				return nil, err
			}
		}
	}
	if len(t.inputs) == 1 && t.inputs[0].hasHead {
		return t.inputs[0], nil
	}
	var best *input
	bestTime := int64(flow.Never)
candidates:
	for _, in := range t.inputs {
		time := in.nextTime()
		if !in.hasHead || best != nil && time >= bestTime {
			continue
		}
		for _, other := range in.waits {
			if at := other.nextTime(); at < time || at == time && other.Node.Source.Table && !in.Node.Source.Table {
				continue candidates
			}
		}
		best, bestTime = in, time
	}
	return best, nil
}

// peek decodes the input's next record, if it has one. It stops after a mark, which may move time.
func (t *Task) peek(in *input) error {
	c := &t.c
	if in.sorter != nil {
		defer t.follow(in)
	}
	for !in.finished() {
		if in.holds() && !in.midway && in.sorter.first().turn < in.heard.Next {
			in.head.Record, in.offered = in.sorter.first().Record, true
			c.Meta, c.Origin = flow.Meta{Headers: in.head.Headers}, &in.head
			if done, err := t.decode(in); err != nil || done {
				return err
			}
			continue
		}
		next := in.ahead.Next()
		if next == nil {
			if more, err := t.readAhead(in); !more {
				return err
			}
			continue
		}
		if in.head.Record = *next; in.head.Offset < in.at.Next {
			continue
		}
		if in.ahead.Empty() && len(in.queue) == 0 && in.records.Unread() == 0 { // or what steps keep of the last record would pin its batch
			in.head.Key, in.head.Value, in.head.Headers = bytes.Clone(next.Key), bytes.Clone(next.Value), bytes.Clone(next.Headers)
		}
		if in.at.Next = min(in.head.Offset, in.at.End); in.finished() {
			in.changed = true
			break
		}
		c.Meta, c.Origin = flow.Meta{Time: in.head.Time, Headers: in.head.Headers}, &in.head
		if done, err := t.decode(in); err != nil || done {
			return err
		}
	}
	in.letGo()
	return nil
}

// letGo drops the last batch.
func (in *input) letGo() {
	if in.records.Body() != nil {
		in.records, in.ahead, in.head.Record, in.queue, in.buffered = batch.Reader{}, state.Lookahead{}, batch.Record{}, nil, 0
	}
}

// readAhead takes the next few records, and warms their keys' state. That finds it where a key's bytes are as stores
// encode it, as with strings, and is harmless otherwise.
func (t *Task) readAhead(in *input) (more bool, err error) {
	if !in.ahead.Fill(&in.records) {
		return t.unpack(in)
	}
	if len(t.caches) > 0 {
		hashes := in.ahead.Hashes()
		for _, cache := range t.caches {
			cache.Warm(hashes)
		}
	}
	return true, nil
}

// unpack opens the input's next batch.
func (t *Task) unpack(in *input) (more bool, err error) {
	err = in.records.Err()
	if err == nil && len(in.queue) == 0 {
		if next := min(in.fed.Next, in.at.End); next > in.at.Next {
			in.at.Next, in.at.LeaderEpoch, in.changed = next, in.fed.LeaderEpoch, true
		}
		in.letGo()
		return false, nil
	}
	if err == nil {
		b := in.queue[0]
		in.queue[0], in.queue, in.buffered = nil, in.queue[1:], in.buffered-len(b)
		in.at.LeaderEpoch = b.LeaderEpoch()
		in.records, err = b.Records(nil, maxUnpackedBytes) // into new memory, which lets decoders borrow it
	}
	if err != nil {
		t.c.Step, t.c.Origin = in.Node.ID, nil
		return false, fmt.Errorf("read topic %s from offset %d: %w", in.Topic, in.at.Next, err)
	}
	return true, nil
}

// decode makes the record in in.head the input's head, or disposes of it. It reports whether peek is done.
func (t *Task) decode(in *input) (done bool, err error) {
	c, source := &t.c, in.Node.Source
	c.Step = in.Node.ID
	if source.Topic.Internal {
		var mark bool
		stamp, envelope := flow.CutStamp(in.head.Value)
		if in.head.Value, mark, err = flow.OpenEnvelope(envelope, &c.Meta); mark {
			t.moved, in.midway = true, false
			return true, cmp.Or(in.consumed(), t.hear(in, in.head.Value))
		}
		if in.head.Time = c.Time; in.sorter != nil && !in.offered && err == nil {
			in.head.Value = envelope
			return t.hold(in, stamp)
		}
	}
	if t.env.Skips != nil && t.env.Skips(in.Topic, in.Partition, in.head.Offset) {
		return false, cmp.Or(c.DeadLetter(&in.head, flow.ErrSkipped), in.consumed())
	}
	if err == nil {
		err = in.decoder.Decode(c, in.head.Key, in.head.Value)
	}
	switch {
	case err == nil:
		in.meta, in.hasHead, in.observed = c.Meta, true, false
		return true, nil
	case errors.Is(err, serde.ErrSetup) || c.Ctx.Err() != nil:
		return false, err
	case source.Table || source.Topic.Internal:
		return false, fmt.Errorf("%w; skipping it would leave state wrong, so mend the serde", err)
	}
	if in.stored.Undecodable++; in.stored.Undecodable >= maxUndecodable {
		return false, fmt.Errorf("%d records in a row cannot be decoded, which points to a wrong serde; the last: %w", maxUndecodable, err)
	}
	return false, cmp.Or(c.DeadLetter(&in.head, err), in.consumed())
}

// hold leaves the record in in.head to wait for its turn. It reports whether the task should pause.
func (t *Task) hold(in *input, from flow.Stamp) (pause bool, err error) {
	turn := from.Clock
	if in.head.Time <= t.c.Now+flow.MaxLead { // or it would keep its sender's later records waiting
		turn = max(turn, in.head.Time)
	}
	if pause = t.c.Spend(); pause {
		t.moved = true
	}
	in.midway = from.Task >= 0 // no mark follows what was written before the topic came to be sorted
	return pause, cmp.Or(in.sorter.add(&in.head.Record, from, turn), in.consumed())
}

func (in *input) consumed() error {
	if in.hasHead, in.changed = false, true; in.offered {
		in.offered = false
		return in.sorter.pop()
	}
	in.at.Next = in.head.Offset + 1
	return nil
}

// observe counts the head's time as delivered, once, and reports whether the input's progress moved.
func (in *input) observe(now int64) bool {
	if in.observed || in.Node.Source.Topic.Internal {
		return false
	}
	in.observed = true
	if !in.stored.Observe(in.meta.Time, now) && !in.reading.Idle {
		return false
	}
	in.reading, in.changed = progress.Reading{Time: in.stored.Time}, true
	return true
}

func (t *Task) process(in *input) error {
	c := &t.c
	c.Meta, c.Origin = in.meta, &in.head
	in.lastActive, in.stored.Undecodable = c.Now, 0
	if err := in.consumed(); err != nil {
		return err
	}
	return in.decoder.Emit(c)
}
