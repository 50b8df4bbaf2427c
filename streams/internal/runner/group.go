package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/streams/internal/assign"
)

const (
	// heartbeatPeriod is also how soon a member hears of a rebalance.
	heartbeatPeriod  = 500 * time.Millisecond
	rebalanceTimeout = 60 * time.Second
	// The protocol's name carries its version. The type is Kafka's own, so that its tools show who reads what.
	protocolType, protocolName = "consumer", "millrace-1"
)

// A request is a member's part in a rebalance.
type request struct {
	assign.Member
	// Serial differs at each join, which is what makes the broker start a rebalance.
	Serial int64
	Peer   peer
}

// A grant is the leader's answer.
type grant struct {
	assign.Share
	Plan    string
	Serial  int64 // of the request
	Members int
	Routes  []route
}

// A group is the session's static membership. It lasts without a gap, or the session ends: so while the broker accepts
// its identity, no other member runs its tasks.
type group struct {
	s      *session
	rejoin signal

	mu         sync.Mutex
	memberID   string
	generation int32
}

func (g *group) identity() (memberID string, generation int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.memberID, g.generation
}

func (g *group) setIdentity(memberID string, generation int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.memberID, g.generation = memberID, generation
}

// explain adds the way out to the errors that need one.
func (g *group) explain(err error) error {
	switch {
	case errors.Is(err, kerr.FencedInstanceID):
		return stop("another process has taken the identity %s: give each copy its own host name or state folder: %w", g.s.Instance, err)
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		return stop("the group %s is in use by consumers that are not this application; choose another application id: %w", g.s.App, err)
	}
	return err
}

func (g *group) run(ctx context.Context) error {
	for ctx.Err() == nil {
		req := request{Member: g.s.describe(), Serial: time.Now().UnixNano(), Peer: g.s.peer()}
		granted, err := g.rebalance(ctx, req)
		if errors.Is(err, kerr.RebalanceInProgress) {
			continue
		}
		if err != nil {
			return fmt.Errorf("join group %s: %w", g.s.App, g.explain(err))
		}
		applied := make(chan struct{})
		g.s.spawn(func(ctx context.Context) error {
			defer close(applied)
			// A restarted member gets its old share without a rebalance. It works on that, and asks for one.
			if g.s.apply(ctx, granted) || granted.Serial != req.Serial && (granted.Members > 1 || granted.Plan != req.Plan) {
				g.rejoin.raise()
			}
			return nil
		})
		if err := g.heartbeat(ctx, applied); err != nil {
			return fmt.Errorf("stay in group %s: %w", g.s.App, g.explain(err))
		}
	}
	return nil
}

func (g *group) rebalance(ctx context.Context, own request) (granted grant, err error) {
	ctx, cancel := context.WithTimeout(ctx, rebalanceTimeout+requestTimeout)
	defer cancel()
	joined, err := g.join(ctx, own)
	if err != nil {
		return granted, err
	}
	req := kmsg.NewPtrSyncGroupRequest()
	req.Group, req.Generation, req.MemberID, req.InstanceID = g.s.App, joined.Generation, joined.MemberID, &g.s.Instance
	req.ProtocolType, req.Protocol = new(protocolType), new(protocolName)
	if joined.LeaderID == joined.MemberID && !joined.SkipAssignment {
		if req.GroupAssignment, err = g.lead(joined.Members); err != nil {
			return granted, err
		}
	}
	var assignment kmsg.ConsumerMemberAssignment
	err = persist(ctx, func() error {
		resp, err := req.RequestWith(ctx, g.s.client)
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err == nil && (len(resp.MemberAssignment) == 0 || assignment.ReadFrom(resp.MemberAssignment) != nil) {
			return kerr.RebalanceInProgress // the leader left it out, so it asks again
		}
		return err
	})
	if err == nil {
		err = json.Unmarshal(assignment.UserData, &granted)
	}
	return granted, err
}

func (g *group) join(ctx context.Context, own request) (resp *kmsg.JoinGroupResponse, err error) {
	metadata := kmsg.ConsumerMemberMetadata{Topics: g.s.inputTopics()}
	if metadata.UserData, err = json.Marshal(own); err != nil {
		return nil, err
	}
	req := kmsg.NewPtrJoinGroupRequest()
	req.Group, req.InstanceID, req.ProtocolType = g.s.App, &g.s.Instance, protocolType
	req.SessionTimeoutMillis, req.RebalanceTimeoutMillis = int32(g.s.SessionTimeout.Milliseconds()), int32(rebalanceTimeout.Milliseconds())
	req.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: protocolName, Metadata: metadata.AppendTo(nil)}}
	var before int32
	req.MemberID, before = g.identity()
	err = persist(ctx, func() (err error) {
		if resp, err = req.RequestWith(ctx, g.s.client); err != nil {
			return err
		}
		if err = kerr.ErrorForCode(resp.ErrorCode); errors.Is(err, kerr.MemberIDRequired) {
			req.MemberID = resp.MemberID
			return errors.New("a member id was required")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if resp.Generation > before+1 && len(own.Active) > 0 {
		return nil, errors.New("this member missed a rebalance, in which its tasks may have run elsewhere")
	}
	g.setIdentity(resp.MemberID, resp.Generation)
	return resp, nil
}

func (g *group) lead(joined []kmsg.JoinGroupResponseMember) ([]kmsg.SyncGroupRequestGroupAssignment, error) {
	requests, members := make([]request, len(joined)), make([]assign.Member, len(joined))
	for i, m := range joined {
		var metadata kmsg.ConsumerMemberMetadata
		if err := cmp.Or(metadata.ReadFrom(m.ProtocolMetadata), json.Unmarshal(metadata.UserData, &requests[i])); err != nil {
			return nil, fmt.Errorf("read what member %s asks for: %w", m.MemberID, err)
		}
		members[i] = requests[i].Member
	}
	working, shares := assign.Assign(members)
	routes := make([]route, len(joined))
	for i, share := range shares {
		routes[i] = newRoute(requests[i].Peer, share.Active)
	}
	assignments := make([]kmsg.SyncGroupRequestGroupAssignment, len(joined))
	for i, share := range shares {
		data, err := json.Marshal(grant{Share: share, Plan: working, Serial: requests[i].Serial, Members: len(joined), Routes: routes})
		if err != nil {
			return nil, err
		}
		assignment := kmsg.ConsumerMemberAssignment{UserData: data}
		if working == g.s.planID {
			for topic, indexes := range byTopic(g.s.inputs(share.Active...)) {
				slices.Sort(indexes)
				assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: indexes})
			}
		}
		assignments[i] = kmsg.SyncGroupRequestGroupAssignment{MemberID: joined[i].MemberID, MemberAssignment: assignment.AppendTo(nil)}
	}
	return assignments, nil
}

// heartbeat keeps the membership alive until the last grant is applied and there is a reason to join again.
func (g *group) heartbeat(ctx context.Context, applied <-chan struct{}) error {
	tick := time.NewTicker(min(heartbeatPeriod, g.s.SessionTimeout/20))
	defer tick.Stop()
	req := &kmsg.HeartbeatRequest{Group: g.s.App, InstanceID: &g.s.Instance}
	req.MemberID, req.Generation = g.identity()
	for again := false; !again || applied != nil; {
		select {
		case <-ctx.Done():
			return nil
		case <-applied:
			applied = nil
		case <-g.rejoin:
			again = true
		case <-tick.C:
			err := g.beat(ctx, req)
			if again = again || errors.Is(err, kerr.RebalanceInProgress); err != nil && !errors.Is(err, kerr.RebalanceInProgress) {
				return err
			}
		}
	}
	return nil
}

func (g *group) beat(ctx context.Context, req *kmsg.HeartbeatRequest) error {
	ctx, cancel := context.WithTimeout(ctx, g.s.SessionTimeout)
	defer cancel()
	return persist(ctx, func() error {
		resp, err := req.RequestWith(ctx, g.s.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

// checkRival returns an error if another process has taken this one's place in the group.
func (g *group) checkRival(ctx context.Context) error {
	req := &kmsg.HeartbeatRequest{Group: g.s.App, InstanceID: &g.s.Instance}
	if req.MemberID, req.Generation = g.identity(); req.MemberID == "" {
		return nil
	}
	if err := g.beat(ctx, req); errors.Is(err, kerr.FencedInstanceID) {
		return g.explain(err)
	}
	return nil
}

// leave lets other copies take over at once. If it fails, they do after the session timeout.
func (g *group) leave(ctx context.Context) {
	memberID, _ := g.identity() // during the first join there is none, and the instance's id serves
	req := &kmsg.LeaveGroupRequest{Group: g.s.App, Members: []kmsg.LeaveGroupRequestMember{{MemberID: memberID, InstanceID: &g.s.Instance}}}
	_, _ = req.RequestWith(ctx, g.s.client)
}
