package broker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type member struct {
	*conn
	group, id          string
	instance           *string
	generation         int32
	metadata           string
	session, rebalance int32
}

// newMember is static if it has an instance id, and otherwise has been given its member id.
func (f *fixture) newMember(group, instance string) *member {
	f.ok(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group})
	m := &member{conn: f.another(), group: group, session: 60_000, rebalance: 60_000}
	if instance != "" {
		m.instance = &instance
	} else {
		m.id = m.refused(kerr.MemberIDRequired, m.join()).(*kmsg.JoinGroupResponse).MemberID
	}
	return m
}

func (m *member) join() *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 9, Group: m.group, MemberID: m.id, InstanceID: m.instance, SessionTimeoutMillis: m.session, RebalanceTimeoutMillis: m.rebalance,
		ProtocolType: "test", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p", Metadata: []byte(m.metadata)}},
	}
}

func (m *member) joined(resp kmsg.Response) *kmsg.JoinGroupResponse {
	m.t.Helper()
	require.NoError(m.t, codeOf(resp))
	joined := resp.(*kmsg.JoinGroupResponse)
	m.id, m.generation = joined.MemberID, joined.Generation
	return joined
}

// sync assigns each member its own id.
func (m *member) sync(members ...*member) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{Version: 4, Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance}
	for _, m := range members {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.id, MemberAssignment: []byte(m.id)})
	}
	return req
}

func assignment(resp kmsg.Response) string {
	return string(resp.(*kmsg.SyncGroupResponse).MemberAssignment)
}

func (m *member) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Version: 4, Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance}
}

func (m *member) commit(t topic) *kmsg.OffsetCommitRequest {
	req := commitRequest(m.group, t, 1)
	req.Generation, req.MemberID, req.InstanceID = m.generation, m.id, m.instance
	return req
}

func (m *member) awaitRebalance() {
	m.eventually(func() bool { return codeOf(m.do(m.heartbeat())) != nil })
	m.refused(kerr.RebalanceInProgress, m.heartbeat())
}

// pair returns a stable group's leader and follower.
func (f *fixture) pair(leaderInstance, followerInstance string) (leader, follower *member) {
	group := unique()
	leader = f.newMember(group, leaderInstance)
	leader.joined(leader.do(leader.join()))
	follower = f.newMember(group, followerInstance)
	parked := follower.park(follower.join())
	leader.awaitRebalance()
	require.Len(f.t, leader.joined(leader.do(leader.join())).Members, 2)
	require.Empty(f.t, follower.joined(parked()).Members)
	parked = follower.park(follower.sync())
	follower.silent()
	leader.ok(leader.sync(leader, follower))
	require.Equal(f.t, follower.id, assignment(parked()))
	return leader, follower
}

func TestRule19JoinsWaitForEveryMember(t *testing.T) {
	f := parallelFixture(t)
	leader, follower := f.pair("", "")
	old := &member{conn: f.another(), group: leader.group, session: 60_000, rebalance: 60_000}
	parked := old.park(at(3, old.join())) // before version 4 there is no first round
	leader.awaitRebalance()
	f.ok(&kmsg.LeaveGroupRequest{Group: follower.group, MemberID: follower.id})
	old.silent()
	require.Len(t, leader.joined(leader.do(leader.join())).Members, 2)
	old.joined(parked())

	f.ours()
	leader.ok(leader.sync())
	old.metadata, old.session = "changed", 100
	superseded := old.park(old.join())
	leader.awaitRebalance()
	parked = f.another().park(old.join())
	require.ErrorIs(t, codeOf(superseded()), kerr.RebalanceInProgress)
	time.Sleep(250 * time.Millisecond)
	require.Len(t, leader.joined(leader.do(leader.join())).Members, 2, "a parked member must not expire")
	old.joined(parked())
	leader.awaitRebalance() // but a silent one does
	f.refused(kerr.UnknownMemberID, old.heartbeat())
}

func TestRule19ARebalanceEndsAtItsTimeout(t *testing.T) {
	f := parallelFixture(t)
	group := unique()
	slow := f.newMember(group, "")
	slow.rebalance = 300
	slow.joined(slow.do(slow.join()))
	slow.do(slow.sync())
	quick := f.newMember(group, "")
	quick.rebalance = 300
	joined := quick.joined(quick.do(quick.join()))
	require.True(t, joined.LeaderID == quick.id && len(joined.Members) == 1)
	f.refused(kerr.UnknownMemberID, slow.heartbeat())
	f.eventually(func() bool { return codeOf(f.do(quick.heartbeat())) != nil }) // it never sent the assignment
}

func TestRule20CommitsGoOnWhileJoinsAreGathered(t *testing.T) {
	f := parallelFixture(t)
	topic := f.newTopic(1)
	leader, follower := f.pair("", "")
	require.Equal(t, leader.generation, follower.joined(follower.do(follower.join())).Generation, "nothing changed")
	f.ok(leader.heartbeat())
	f.refused(kerr.UnknownMemberID, commitRequest(leader.group, topic, 1))

	follower.metadata = "changed"
	parked := follower.park(follower.join())
	leader.awaitRebalance()
	f.ok(leader.commit(topic))
	f.refused(kerr.RebalanceInProgress, leader.sync())
	stale := *leader
	leader.joined(leader.do(leader.join()))
	follower.joined(parked())
	f.ok(leader.heartbeat())
	f.refused(kerr.RebalanceInProgress, leader.commit(topic))
	f.refused(kerr.IllegalGeneration, stale.commit(topic))
	leader.ok(leader.sync(leader, follower))

	leader.park(leader.join())
	follower.awaitRebalance()
	stranger := f.newMember(leader.group, "stranger").join()
	stranger.Protocols[0].Name = "other"
	f.refused(kerr.InconsistentGroupProtocol, stranger)
}

func TestRule21AStaticMemberReturnsWithoutARebalance(t *testing.T) {
	f := parallelFixture(t)
	leader, follower := f.pair("a", "b")
	assigned, generation := follower.id, leader.generation
	f.always(func() {
		next := f.newMember(leader.group, "b")
		next.joined(next.do(next.join()))
		require.True(t, next.id != follower.id && next.generation == generation)
		require.Equal(t, assigned, assignment(next.ok(next.sync())))
		f.refused(kerr.FencedInstanceID, follower.heartbeat())
		f.refused(kerr.FencedInstanceID, follower.join())
		f.ok(leader.heartbeat())
		follower = next
	})

	next := f.newMember(leader.group, "a")
	joined := next.joined(next.do(next.join()))
	require.True(t, joined.SkipAssignment && joined.LeaderID == next.id && len(joined.Members) == 2)
	older := f.newMember(leader.group, "a")
	require.Equal(t, next.id, older.joined(older.do(at(8, older.join()))).LeaderID)
	f.ok(follower.heartbeat())

	f.ok(&kmsg.LeaveGroupRequest{Version: 5, Group: leader.group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("a")}}})
	f.refused(kerr.RebalanceInProgress, follower.heartbeat())
}

func TestARestartInMidRebalanceFencesNobodyAndRepeatsNoGeneration(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	leader, follower := f.pair("a", "b")
	f.ok(&kmsg.LeaveGroupRequest{Group: follower.group, MemberID: follower.id})
	next := f.newMember(leader.group, "a")
	cutShort := next.joined(next.do(next.join())).Generation
	f.crash()
	f.refused(kerr.IllegalGeneration, next.heartbeat())
	f.ok(&kmsg.LeaveGroupRequest{Group: follower.group, MemberID: follower.id})
	require.Greater(t, next.joined(f.do(next.join())).Generation, cutShort)
}
