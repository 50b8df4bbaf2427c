package api

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/broker/internal/wire"
)

func (s *session) joinGroup(ctx context.Context, req kmsg.Request) (wire.Reply, error) {
	return parked(ctx, s, req, func() <-chan *kmsg.JoinGroupResponse { return s.Groups.Join(req.(*kmsg.JoinGroupRequest), s.client) })
}

func (s *session) syncGroup(ctx context.Context, req kmsg.Request) (wire.Reply, error) {
	return parked(ctx, s, req, func() <-chan *kmsg.SyncGroupResponse { return s.Groups.Sync(req.(*kmsg.SyncGroupRequest)) })
}

// parked replies with an answer that other members' requests may have to bring about.
func parked[Resp kmsg.Response](ctx context.Context, s *session, req kmsg.Request, ask func() <-chan Resp) (wire.Reply, error) {
	var answer <-chan Resp
	if err := s.Store.Commit(func() { answer = ask() }); err != nil {
		return wire.Reply{}, err
	}
	select {
	case resp := <-answer:
		if err := s.Store.Commit(func() {}); err != nil { // waits for the update that answered
			return wire.Reply{}, err
		}
		resp.SetVersion(req.GetVersion())
		return wire.Reply{Response: resp}, nil
	case <-ctx.Done():
		return wire.Reply{}, ctx.Err()
	}
}

// heartbeat changes nothing durable, so it never waits for the disk.
func (s *session) heartbeat(req *kmsg.HeartbeatRequest, resp *kmsg.HeartbeatResponse) {
	s.Store.Update(func() { resp.ErrorCode = refusal.Code(s.Groups.Heartbeat(req)) })
}

func (s *session) leaveGroup(req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse) {
	if req.Version < 3 {
		resp.ErrorCode = refusal.Code(s.Groups.Leave(req.Group, req.MemberID, nil))
	}
	for _, m := range req.Members {
		err := s.Groups.Leave(req.Group, m.MemberID, m.InstanceID)
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: refusal.Code(err)})
	}
}

// distinct drops repeats, which would multiply a reply, and keeps the order.
func distinct[T comparable](items []T) []T {
	seen := make(map[T]bool, len(items))
	return slices.DeleteFunc(items, func(item T) bool {
		repeated := seen[item]
		seen[item] = true
		return repeated
	})
}

func (s *session) describeGroups(req *kmsg.DescribeGroupsRequest, resp *kmsg.DescribeGroupsResponse) {
	for _, id := range distinct(req.Groups) {
		described, exists := s.Groups.Describe(id)
		if !exists && req.Version >= 6 {
			described.ErrorCode, described.ErrorMessage = refusal.Explain(refusal.New(kerr.GroupIDNotFound, "Group %s not found.", id))
		}
		resp.Groups = append(resp.Groups, described)
	}
}

func (s *session) listGroups(req *kmsg.ListGroupsRequest, resp *kmsg.ListGroupsResponse) {
	states, types := filter(req.StatesFilter), filter(req.TypesFilter)
	resp.Groups = slices.DeleteFunc(s.Groups.List(), func(g kmsg.ListGroupsResponseGroup) bool { return !states(g.GroupState) || !types(g.GroupType) })
}

// filter returns whether a word is among those given, in any case. With none given, all are.
func filter(words []string) func(string) bool {
	wanted := map[string]bool{}
	for _, word := range words {
		wanted[strings.ToLower(word)] = true
	}
	return func(word string) bool { return len(words) == 0 || wanted[strings.ToLower(word)] }
}

func (s *session) deleteGroups(req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) {
	for _, id := range req.Groups {
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: refusal.Code(s.Groups.Delete(id))})
	}
}
