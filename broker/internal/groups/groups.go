// Package groups coordinates Kafka's classic group protocol, and keeps each group's offsets.
//
// Every exported method runs inside [store.Store.Update].
package groups

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/store"
)

const (
	maxGroups  = 100_000
	maxMembers = 10_000
	maxIDBytes = 1000
)

// A Coordinator holds every group.
type Coordinator struct {
	store  *store.Store
	groups map[string]*group

	putMembership func(*membership)
	commitOffsets func(*commitEntry)
	settleOffsets func(*settleEntry)
	deleteOffsets func(*deleteEntry)
	deleteGroup   func(*string)
}

// New adds a coordinator to a store that is not yet open.
func New(s *store.Store, l *log.Log) *Coordinator {
	c := &Coordinator{store: s, groups: map[string]*group{}}
	c.putMembership = store.Define(s, store.PutMembership, (*membership).code, func(m *membership) { c.ensure(m.id).saved = *m })
	c.commitOffsets = store.Define(s, store.CommitOffsets, (*commitEntry).code, c.applyCommit)
	c.settleOffsets = store.Define(s, store.SettleOffsets, (*settleEntry).code, c.applySettle)
	c.deleteOffsets = store.Define(s, store.DeleteOffsets, (*deleteEntry).code, c.applyDelete)
	c.deleteGroup = store.Define(s, store.DeleteGroup, func(id *string, c *codec.Coder) { c.String(id) }, func(id *string) { delete(c.groups, *id) })
	s.AddPart(c.code)
	l.OnDelete(c.forgetTopic)
	return c
}

func (c *Coordinator) code(coder *codec.Coder) {
	codec.Map(coder, &c.groups, func(id *string, g **group) {
		if coder.String(id); coder.Reading() {
			*g = c.newGroup(*id)
		}
		(*g).saved.code(coder)
		(*g).code(coder)
	})
}

// Resume follows recovery. Each group is as it last was when stable, and its members have a whole session to show up.
func (c *Coordinator) Resume() {
	for _, g := range c.groups {
		g.generation, g.protocolType, g.protocol, g.leader = g.saved.generation, g.saved.protocolType, g.saved.protocol, g.saved.leader
		for _, info := range g.saved.members {
			g.add(&member{memberInfo: info})
			g.state = stable
		}
	}
}

// Stop ends the timers.
func (c *Coordinator) Stop() {
	for _, g := range c.groups {
		g.stopTimers()
	}
}

func (c *Coordinator) ensure(id string) *group {
	if c.groups[id] == nil {
		c.groups[id] = c.newGroup(id)
	}
	return c.groups[id]
}

// checkNew says why there can be no group of that id.
func (c *Coordinator) checkNew(id string) error {
	switch {
	case len(id) > maxIDBytes:
		return kerr.InvalidGroupID
	case c.groups[id] == nil && len(c.groups) >= maxGroups:
		return kerr.GroupMaxSizeReached
	}
	return nil
}

// Expire forgets the groups that have had neither members nor offsets for a while. Offsets never expire: a pipeline that
// lost them would start over on top of its state.
func (c *Coordinator) Expire() {
	const emptyLifetime = 10 * time.Minute
	for id, g := range c.groups {
		if g.state == empty && len(g.invited)+len(g.committed)+len(g.pending) == 0 && time.Since(g.emptied) > emptyLifetime {
			c.deleteGroup(&id)
		}
	}
}

// Delete removes a group that has no members.
func (c *Coordinator) Delete(id string) error {
	switch g := c.groups[id]; {
	case g == nil:
		return kerr.GroupIDNotFound
	case g.state != empty:
		return kerr.NonEmptyGroup
	default:
		g.stopTimers()
		c.deleteGroup(&id)
		return nil
	}
}

// List returns every group by id.
func (c *Coordinator) List() (all []kmsg.ListGroupsResponseGroup) {
	for _, id := range slices.Sorted(maps.Keys(c.groups)) {
		g := c.groups[id]
		all = append(all, kmsg.ListGroupsResponseGroup{Group: id, ProtocolType: g.protocolType, GroupState: string(g.state), GroupType: "classic"})
	}
	return all
}

// Describe returns a group's state and members. One that does not exist is Dead.
func (c *Coordinator) Describe(id string) (d kmsg.DescribeGroupsResponseGroup, exists bool) {
	d = kmsg.NewDescribeGroupsResponseGroup()
	d.Group, d.State = id, "Dead"
	g := c.groups[id]
	if g == nil {
		return d, false
	}
	d.State, d.ProtocolType = string(g.state), g.protocolType
	for _, m := range g.sorted() {
		described := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, InstanceID: m.instance(), ClientID: m.client.ID, ClientHost: m.client.Host}
		if g.state == stable {
			d.Protocol, described.ProtocolMetadata, described.MemberAssignment = g.protocol, m.metadata(g.protocol), m.assignment
		}
		d.Members = append(d.Members, described)
	}
	return d, true
}

func (g *group) sorted() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.id, b.id) })
}
