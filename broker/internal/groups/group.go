package groups

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/codec"
)

// A group gathers joins, awaits the leader's assignment, and is then stable until a member comes, goes or changes.
type state string

const (
	empty     state = "Empty"
	gathering state = "PreparingRebalance"
	assigning state = "CompletingRebalance"
	stable    state = "Stable"
)

type group struct {
	offsets
	coordinator *Coordinator
	saved       membership

	state                          state
	generation                     int32
	protocolType, protocol, leader string
	members                        map[string]*member
	instances                      map[string]*member
	invited                        map[string]*time.Timer // member ids handed out and not yet used
	deadline                       *time.Timer            // of the state
	emptied                        time.Time
}

// A membership is what a group keeps across a restart.
type membership struct {
	id                             string
	generation                     int32
	issued                         int32 // the last generation that members may have been told of
	protocolType, protocol, leader string
	members                        []memberInfo
}

// A Client is where a member's requests come from.
type Client struct{ ID, Host string }

type memberInfo struct {
	id, instanceID                   string
	client                           Client
	sessionTimeout, rebalanceTimeout time.Duration
	protocols                        []kmsg.JoinGroupRequestProtocol
	assignment                       []byte
}

type member struct {
	memberInfo
	expires time.Time
	timer   *time.Timer
	join    chan<- *kmsg.JoinGroupResponse // a parked request, with room for the answer
	sync    chan<- *kmsg.SyncGroupResponse
}

func (m *membership) code(c *codec.Coder) {
	codec.Int(c, &m.generation)
	codec.Int(c, &m.issued)
	for _, text := range []*string{&m.id, &m.protocolType, &m.protocol, &m.leader} {
		c.String(text)
	}
	codec.Slice(c, &m.members, func(m *memberInfo, c *codec.Coder) {
		for _, text := range []*string{&m.id, &m.instanceID, &m.client.ID, &m.client.Host} {
			c.String(text)
		}
		codec.Int(c, &m.sessionTimeout)
		codec.Int(c, &m.rebalanceTimeout)
		codec.Slice(c, &m.protocols, func(p *kmsg.JoinGroupRequestProtocol, c *codec.Coder) {
			c.String(&p.Name)
			c.Bytes(&p.Metadata)
		})
		c.Bytes(&m.assignment)
	})
}

func (c *Coordinator) newGroup(id string) *group {
	return &group{
		coordinator: c, saved: membership{id: id}, state: empty, emptied: time.Now(),
		members: map[string]*member{}, instances: map[string]*member{}, invited: map[string]*time.Timer{},
	}
}

func (g *group) save() {
	saved := membership{g.saved.id, g.generation, g.saved.issued, g.protocolType, g.protocol, g.leader, nil}
	for _, m := range g.members {
		saved.members = append(saved.members, m.memberInfo)
	}
	g.coordinator.putMembership(&saved)
}

// nextGeneration never repeats one, not even one that a restart cut short.
func (g *group) nextGeneration() {
	saved := g.saved
	saved.issued++
	g.coordinator.putMembership(&saved)
	g.generation = saved.issued
}

// saveID keeps a restart in mid-rebalance from bringing back a static member's old id, which would fence the new one.
func (g *group) saveID(m *member) {
	saved := g.saved
	i := slices.IndexFunc(saved.members, func(old memberInfo) bool { return m.instanceID != "" && old.instanceID == m.instanceID })
	if i < 0 {
		return
	}
	if saved.leader == saved.members[i].id {
		saved.leader = m.id
	}
	saved.members[i].id = m.id
	g.coordinator.putMembership(&saved)
}

// after runs change inside Update, unless the group has been deleted meanwhile.
func (g *group) after(delay time.Duration, change func()) *time.Timer {
	c := g.coordinator
	return time.AfterFunc(delay, func() {
		_ = c.store.Commit(func() { // a failure stops the broker
			if c.groups[g.saved.id] == g {
				change()
			}
		})
	})
}

func (g *group) stopTimers() {
	g.enter(g.state)
	for _, m := range g.members {
		m.timer.Stop()
	}
	for _, timer := range g.invited {
		timer.Stop()
	}
}

func (g *group) add(m *member) {
	if g.members[m.id] = m; m.instanceID != "" {
		g.instances[m.instanceID] = m
	}
	m.touch()
	m.timer = g.after(m.sessionTimeout, func() { g.checkSession(m) })
}

func (g *group) checkSession(m *member) {
	if g.members[m.id] != m {
		return
	}
	if m.join != nil || m.sync != nil { // it cannot heartbeat while it waits for us
		m.touch()
	}
	if left := time.Until(m.expires); left > 0 {
		m.timer.Reset(left)
		return
	}
	g.remove(m, kerr.UnknownMemberID)
	g.rebalance()
}

// remove answers the member's parked requests with reason.
func (g *group) remove(m *member, reason *kerr.Error) {
	m.refuseJoin(reason)
	m.answerSync(&kmsg.SyncGroupResponse{ErrorCode: reason.Code})
	m.timer.Stop()
	delete(g.members, m.id)
	delete(g.instances, m.instanceID)
}

// identify returns the member that a request speaks for. g may be nil.
func (g *group) identify(memberID string, instanceID *string) (*member, *kerr.Error) {
	if g == nil {
		return nil, kerr.UnknownMemberID
	}
	m := g.members[memberID]
	if instanceID != nil && *instanceID != "" {
		if m = g.instances[*instanceID]; m != nil && m.id != memberID {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

// current is identify for a request that must be of this generation.
func (g *group) current(memberID string, instanceID *string, generation int32) (*member, *kerr.Error) {
	m, err := g.identify(memberID, instanceID)
	if err == nil && generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

func (m *member) touch() { m.expires = time.Now().Add(m.sessionTimeout) }

func (m *member) instance() *string {
	if m.instanceID == "" {
		return nil
	}
	return new(m.instanceID)
}

func (m *member) rank(protocol string) int {
	return slices.IndexFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return p.Name == protocol })
}

func (m *member) metadata(protocol string) []byte {
	if i := m.rank(protocol); i >= 0 {
		return m.protocols[i].Metadata
	}
	return nil
}

func (m *member) answerJoin(resp *kmsg.JoinGroupResponse) {
	if m.join != nil {
		m.join <- resp
		m.join = nil
		m.touch()
	}
}

func (m *member) refuseJoin(reason *kerr.Error) { m.answerJoin(joinRefusal(m.id, reason)) }

func (m *member) answerSync(resp *kmsg.SyncGroupResponse) {
	if m.sync != nil {
		m.sync <- resp
		m.sync = nil
		m.touch()
	}
}
