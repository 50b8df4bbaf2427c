package groups

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/broker/internal/log"
)

// NoTransaction is the producer id of a plain commit.
const NoTransaction = -1

// A Partition is a topic's name and a partition's index.
type Partition struct {
	Topic string
	Index int32
}

// An Offset is a group's place in a partition.
type Offset struct {
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	write       int64 // its turn among the group's commits: of a pending and a plain one, the later wins
}

// Offsets are a group's places.
type Offsets map[Partition]Offset

type offsets struct {
	writes    int64
	committed Offsets
	pending   map[int64]Offsets // by the producer whose transaction holds them
}

func (p *Partition) code(c *codec.Coder) {
	c.String(&p.Topic)
	codec.Int(c, &p.Index)
}

func (o *Offsets) code(c *codec.Coder) {
	codec.Map(c, (*map[Partition]Offset)(o), func(p *Partition, o *Offset) {
		p.code(c)
		c.Int64s(&o.Offset, &o.write)
		codec.Int(c, &o.LeaderEpoch)
		c.String(&o.Metadata)
	})
}

func (o *offsets) code(c *codec.Coder) {
	c.Int64s(&o.writes)
	o.committed.code(c)
	codec.Map(c, &o.pending, func(producerID *int64, pending *Offsets) {
		c.Int64s(producerID)
		pending.code(c)
	})
}

// A Committer is who a commit says it comes from.
type Committer struct {
	Group      string
	MemberID   string
	InstanceID *string
	Generation int32
	ProducerID int64 // or NoTransaction
}

// Commit stores offsets, pending if they are part of a transaction.
func (c *Coordinator) Commit(by Committer, offsets Offsets) error {
	if err := cmp.Or(c.checkNew(by.Group), c.groups[by.Group].checkCommit(by)); err != nil {
		return err
	}
	if len(offsets) > 0 {
		c.commitOffsets(&commitEntry{by.Group, by.ProducerID, offsets})
	}
	return nil
}

// checkCommit may be called on nil.
func (g *group) checkCommit(by Committer) error {
	plain := by.ProducerID == NoTransaction
	switch {
	case by.Generation < 0 && (g == nil || g.state == empty):
		return nil
	case g == nil:
		return kerr.IllegalGeneration
	case by.Generation < 0 && by.MemberID == "" && by.InstanceID == nil:
		if plain {
			return kerr.UnknownMemberID
		}
		return nil // a producer from before KIP-447
	}
	m, err := g.current(by.MemberID, by.InstanceID, by.Generation)
	if err != nil {
		return err
	}
	if plain && g.state == assigning {
		return kerr.RebalanceInProgress
	}
	m.touch()
	return nil
}

type commitEntry struct {
	group      string
	producerID int64
	offsets    Offsets
}

func (e *commitEntry) code(c *codec.Coder) {
	c.String(&e.group)
	c.Int64s(&e.producerID)
	e.offsets.code(c)
}

func (c *Coordinator) applyCommit(e *commitEntry) {
	g := c.ensure(e.group)
	if g.writes++; g.committed == nil {
		g.committed, g.pending = Offsets{}, map[int64]Offsets{}
	}
	target := g.committed
	if e.producerID != NoTransaction {
		if target = g.pending[e.producerID]; target == nil {
			target = make(Offsets, len(e.offsets))
			g.pending[e.producerID] = target
		}
	}
	for p, o := range e.offsets {
		o.write = g.writes
		target[p] = o
	}
}

// Settle commits or drops the offsets that a producer's transaction holds.
func (c *Coordinator) Settle(groupID string, producerID int64, commit bool) {
	if g := c.groups[groupID]; g != nil && g.pending[producerID] != nil {
		c.settleOffsets(&settleEntry{groupID, producerID, commit})
	}
}

type settleEntry struct {
	group      string
	producerID int64
	commit     bool
}

func (e *settleEntry) code(c *codec.Coder) {
	c.String(&e.group)
	c.Int64s(&e.producerID)
	c.Bool(&e.commit)
}

func (c *Coordinator) applySettle(e *settleEntry) {
	g := c.groups[e.group]
	for p, o := range g.pending[e.producerID] {
		if e.commit && o.write > g.committed[p].write {
			g.committed[p] = o
		}
	}
	delete(g.pending, e.producerID)
}

// Fetch returns a group's offset in a partition, -1 if it has none, and whether a transaction holds another.
func (c *Coordinator) Fetch(groupID string, p Partition) (o Offset, unstable bool) {
	o = Offset{Offset: -1, LeaderEpoch: -1}
	if g := c.groups[groupID]; g != nil {
		if committed, ok := g.committed[p]; ok {
			o = committed
		}
		for _, pending := range g.pending {
			if _, ok := pending[p]; ok {
				return o, true
			}
		}
	}
	return o, false
}

// Partitions returns, in order, those in which a group has offsets and, if asked, pending ones.
func (c *Coordinator) Partitions(groupID string, pendingToo bool) []Partition {
	g := c.groups[groupID]
	if g == nil {
		return nil
	}
	all := slices.Collect(maps.Keys(g.committed))
	for _, pending := range g.pending {
		if pendingToo {
			all = slices.AppendSeq(all, maps.Keys(pending))
		}
	}
	slices.SortFunc(all, func(a, b Partition) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index)) })
	return slices.Compact(all)
}

// Subscriptions returns the topics whose offsets are in use, and so cannot be deleted.
func (c *Coordinator) Subscriptions(groupID string) (map[string]bool, error) {
	g := c.groups[groupID]
	if g == nil {
		return nil, kerr.GroupIDNotFound
	}
	topics := map[string]bool{}
	for _, m := range g.members {
		var metadata kmsg.ConsumerMemberMetadata
		if g.protocolType != "consumer" || metadata.ReadFrom(m.protocols[0].Metadata) != nil {
			return nil, kerr.NonEmptyGroup
		}
		for _, topic := range metadata.Topics {
			topics[topic] = true
		}
	}
	return topics, nil
}

// DeleteOffsets forgets an existing group's offsets in some partitions.
func (c *Coordinator) DeleteOffsets(groupID string, partitions []Partition) {
	c.deleteOffsets(&deleteEntry{groupID, partitions})
}

type deleteEntry struct {
	group      string
	partitions []Partition
}

func (e *deleteEntry) code(c *codec.Coder) {
	c.String(&e.group)
	codec.Slice(c, &e.partitions, (*Partition).code)
}

func (c *Coordinator) applyDelete(e *deleteEntry) {
	g := c.ensure(e.group)
	for _, p := range e.partitions {
		delete(g.committed, p)
		for _, pending := range g.pending {
			delete(pending, p)
		}
	}
}

func (c *Coordinator) forgetTopic(t *log.Topic) {
	ofTopic := func(p Partition, _ Offset) bool { return p.Topic == t.Name }
	for _, g := range c.groups {
		maps.DeleteFunc(g.committed, ofTopic)
		for _, pending := range g.pending {
			maps.DeleteFunc(pending, ofTopic)
		}
	}
}
