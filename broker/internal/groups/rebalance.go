package groups

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// enter changes the state, and forgets the old one's deadline.
func (g *group) enter(s state) {
	if g.deadline != nil {
		g.deadline.Stop()
	}
	g.state, g.deadline = s, nil
}

// await enters a state that may last as long as the most patient member allows.
func (g *group) await(s state, timedOut func()) {
	g.enter(s)
	var timeout time.Duration
	for _, m := range g.members {
		timeout = max(timeout, m.rebalanceTimeout)
	}
	var timer *time.Timer
	timer = g.after(timeout, func() {
		if g.deadline == timer {
			timedOut()
		}
	})
	g.deadline = timer
}

// rebalance follows any change of members.
func (g *group) rebalance() {
	if g.state != gathering {
		for _, m := range g.members {
			m.answerSync(&kmsg.SyncGroupResponse{ErrorCode: kerr.RebalanceInProgress.Code})
		}
		g.await(gathering, g.finishGathering)
	}
	g.finishIfGathered()
}

func (g *group) finishIfGathered() {
	if g.state != gathering || len(g.invited) > 0 && len(g.members) > 0 {
		return
	}
	for _, m := range g.members {
		if m.join == nil {
			return
		}
	}
	g.finishGathering()
}

// finishGathering starts a generation. A static member that has not rejoined stays in it until its session ends.
func (g *group) finishGathering() {
	for _, m := range g.sorted() {
		if leader := g.members[g.leader]; m.join != nil && (leader == nil || leader.join == nil) {
			g.leader = m.id
		} else if m.join == nil && m.instanceID == "" {
			g.remove(m, kerr.UnknownMemberID)
		}
	}
	switch leader := g.members[g.leader]; {
	case len(g.members) == 0:
		g.enter(empty)
		g.nextGeneration()
		g.protocol, g.leader, g.emptied = "", "", time.Now()
		g.save()
	case leader == nil || leader.join == nil:
		g.await(gathering, g.finishGathering)
	default:
		g.nextGeneration()
		g.protocol = g.chooseProtocol()
		g.await(assigning, g.dropUnsynced)
		for _, m := range g.members {
			m.answerJoin(g.joined(m))
		}
	}
}

func (g *group) dropUnsynced() {
	for _, m := range g.members {
		if m.sync == nil {
			g.remove(m, kerr.UnknownMemberID)
		}
	}
	g.rebalance()
}

// Sync returns where the member's assignment will arrive. The group keeps the request's bytes.
func (c *Coordinator) Sync(req *kmsg.SyncGroupRequest) <-chan *kmsg.SyncGroupResponse {
	answer := make(chan *kmsg.SyncGroupResponse, 1)
	g := c.groups[req.Group]
	m, err := g.current(req.MemberID, req.InstanceID, req.Generation)
	switch {
	case err != nil:
	case req.ProtocolType != nil && *req.ProtocolType != g.protocolType, req.Protocol != nil && *req.Protocol != g.protocol:
		err = kerr.InconsistentGroupProtocol
	case g.state == gathering:
		err = kerr.RebalanceInProgress
	}
	if err != nil {
		answer <- &kmsg.SyncGroupResponse{ErrorCode: err.Code}
		return answer
	}
	m.answerSync(&kmsg.SyncGroupResponse{ErrorCode: kerr.RebalanceInProgress.Code})
	if m.sync = answer; g.state == stable {
		g.deliver(m)
	} else if m.id == g.leader {
		g.assign(req.GroupAssignment)
	}
	return answer
}

func (g *group) assign(assignments []kmsg.SyncGroupRequestGroupAssignment) {
	for _, m := range g.members {
		m.assignment = nil
	}
	for _, a := range assignments {
		if m := g.members[a.MemberID]; m != nil {
			m.assignment = a.MemberAssignment
		}
	}
	g.enter(stable)
	g.save()
	for _, m := range g.members {
		g.deliver(m)
	}
}

func (g *group) deliver(m *member) {
	m.answerSync(&kmsg.SyncGroupResponse{ProtocolType: new(g.protocolType), Protocol: new(g.protocol), MemberAssignment: m.assignment})
}

// Heartbeat keeps a member's session, and tells it of a rebalance.
func (c *Coordinator) Heartbeat(req *kmsg.HeartbeatRequest) error {
	g := c.groups[req.Group]
	m, err := g.current(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	if m.touch(); g.state == gathering {
		return kerr.RebalanceInProgress
	}
	return nil
}

// Leave removes a member. A static one can be named by its instance id alone.
func (c *Coordinator) Leave(groupID, memberID string, instanceID *string) error {
	g := c.groups[groupID]
	if g == nil {
		return kerr.UnknownMemberID
	}
	if g.uninvite(memberID) {
		g.finishIfGathered()
		return nil
	}
	if memberID == "" && instanceID != nil && g.instances[*instanceID] != nil {
		memberID = g.instances[*instanceID].id
	}
	m, err := g.identify(memberID, instanceID)
	if err != nil {
		return err
	}
	g.remove(m, kerr.UnknownMemberID)
	g.rebalance()
	return nil
}
