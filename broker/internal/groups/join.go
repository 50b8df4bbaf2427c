package groups

import (
	"bytes"
	"crypto/rand"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	MinSessionTimeout = 100 * time.Millisecond
	MaxSessionTimeout = 30 * time.Minute
	maxProtocols      = 32
)

func joinRefusal(memberID string, reason *kerr.Error) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: reason.Code, Generation: -1, MemberID: memberID}
}

// Join returns where the answer will arrive. The group keeps the request's bytes.
func (c *Coordinator) Join(req *kmsg.JoinGroupRequest, client Client) <-chan *kmsg.JoinGroupResponse {
	answer := make(chan *kmsg.JoinGroupResponse, 1)
	m := &member{join: answer, memberInfo: memberInfo{
		id: req.MemberID, client: client, protocols: req.Protocols,
		sessionTimeout:   time.Duration(req.SessionTimeoutMillis) * time.Millisecond,
		rebalanceTimeout: time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond,
	}}
	if req.InstanceID != nil {
		m.instanceID = *req.InstanceID
	}
	if m.rebalanceTimeout <= 0 {
		m.rebalanceTimeout = m.sessionTimeout
	}
	var refused *kerr.Error
	switch {
	case req.Group == "" || len(req.Group) > maxIDBytes || len(m.instanceID) > maxIDBytes:
		refused = kerr.InvalidGroupID
	case c.checkNew(req.Group) != nil:
		refused = kerr.GroupMaxSizeReached
	case m.sessionTimeout < MinSessionTimeout || m.sessionTimeout > MaxSessionTimeout:
		refused = kerr.InvalidSessionTimeout
	case req.ProtocolType == "" || len(req.Protocols) == 0 || len(req.Protocols) > maxProtocols:
		refused = kerr.InconsistentGroupProtocol
	case req.MemberID != "" && c.groups[req.Group] == nil:
		refused = kerr.UnknownMemberID
	default:
		refused = c.ensure(req.Group).join(m, req)
	}
	if refused != nil {
		m.refuseJoin(refused)
	}
	return answer
}

func (g *group) join(m *member, req *kmsg.JoinGroupRequest) *kerr.Error {
	old := g.instances[m.instanceID]
	if m.id != "" && g.invited[m.id] == nil {
		var err *kerr.Error
		if old, err = g.identify(m.id, req.InstanceID); err != nil {
			return err
		}
	}
	if len(g.members) > 0 && (req.ProtocolType != g.protocolType ||
		!slices.ContainsFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return g.supports(p.Name, old) })) {
		return kerr.InconsistentGroupProtocol
	}
	if m.id == "" {
		if old == nil && len(g.members)+len(g.invited) >= maxMembers {
			return kerr.GroupMaxSizeReached
		}
		prefix := m.instanceID // Java's client takes the prefix for its instance id
		if prefix == "" {
			prefix = m.client.ID[:min(len(m.client.ID), maxIDBytes)]
		}
		if m.id = prefix + "-" + rand.Text(); m.instanceID == "" && req.Version >= 4 {
			g.invite(m.id, m.sessionTimeout)
			return kerr.MemberIDRequired
		}
	}
	g.uninvite(m.id)
	g.protocolType = req.ProtocolType
	switch {
	case old == nil:
		g.add(m)
		g.saveID(m)
		g.rebalance()
	case old.id == m.id:
		g.rejoin(old, m)
	default:
		g.replace(old, m, req.Version >= 9)
	}
	return nil
}

// invite holds a rebalance for a member that has been given its id and should be back at once (KIP-394).
func (g *group) invite(id string, timeout time.Duration) {
	g.invited[id] = g.after(timeout, func() {
		if g.uninvite(id) {
			g.finishIfGathered()
		}
	})
}

func (g *group) uninvite(id string) bool {
	timer := g.invited[id]
	if timer != nil {
		timer.Stop()
		delete(g.invited, id)
	}
	return timer != nil
}

func (g *group) rejoin(old, m *member) {
	unchanged := slices.EqualFunc(old.protocols, m.protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	m.assignment, m.instanceID = old.assignment, old.instanceID
	g.remove(old, kerr.RebalanceInProgress)
	g.add(m)
	if unchanged && (g.state == assigning || g.state == stable && m.id != g.leader) {
		m.answerJoin(g.joined(m)) // it missed the answer
	} else {
		g.rebalance()
	}
}

// replace gives a returning static member its place, and fences whoever had it (KIP-345, KIP-814).
func (g *group) replace(old, m *member, canSkipAssignment bool) {
	m.assignment = old.assignment
	g.remove(old, kerr.FencedInstanceID)
	g.add(m)
	if g.leader == old.id {
		g.leader = m.id
	}
	if g.state != stable || g.chooseProtocol() != g.protocol {
		g.saveID(m)
		g.rebalance()
		return
	}
	g.save()
	resp := g.joined(m)
	if g.leader == m.id {
		if resp.SkipAssignment = canSkipAssignment; !canSkipAssignment {
			resp.LeaderID, resp.Members = old.id, nil
		}
	}
	m.answerJoin(resp)
}

func (g *group) joined(m *member) *kmsg.JoinGroupResponse {
	resp := &kmsg.JoinGroupResponse{
		Generation: g.generation, ProtocolType: new(g.protocolType), Protocol: new(g.protocol), LeaderID: g.leader, MemberID: m.id,
	}
	if m.id == g.leader {
		for _, m := range g.sorted() {
			resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{MemberID: m.id, InstanceID: m.instance(), ProtocolMetadata: m.metadata(g.protocol)})
		}
	}
	return resp
}

// supports reports whether every member but one, which may be nil, knows a protocol.
func (g *group) supports(protocol string, except *member) bool {
	for _, m := range g.members {
		if m != except && m.rank(protocol) < 0 {
			return false
		}
	}
	return true
}

// chooseProtocol returns the common protocol that most members put first. The leader's order breaks a tie.
func (g *group) chooseProtocol() (chosen string) {
	votes := map[string]int{}
	preferred := g.members[g.leader].protocols
	for _, p := range preferred {
		if g.supports(p.Name, nil) {
			votes[p.Name] = 0
		}
	}
	for _, m := range g.members {
		for _, p := range m.protocols {
			if _, common := votes[p.Name]; common {
				votes[p.Name]++
				break
			}
		}
	}
	most := 0
	for _, p := range preferred {
		if votes[p.Name] > most {
			chosen, most = p.Name, votes[p.Name]
		}
	}
	return chosen
}
