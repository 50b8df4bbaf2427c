package broker

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *conn) admin() *kadm.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(c.socket.RemoteAddr().String()))
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return kadm.NewClient(client)
}

func setting(name, value string) []kadm.AlterConfig {
	return []kadm.AlterConfig{{Name: name, Value: &value}}
}

func TestApiVersions(t *testing.T) {
	f := parallelFixture(t)
	f.send(&kmsg.ApiVersionsRequest{Version: 99})
	frame, err := f.readFrame()
	require.NoError(t, err)
	var old kmsg.ApiVersionsResponse
	require.NoError(t, old.ReadFrom(frame[4:]))
	require.ErrorIs(t, codeOf(&old), kerr.UnsupportedVersion)
	require.Equal(t, []kmsg.ApiVersionsResponseApiKey{{ApiKey: 18, MaxVersion: 5}}, old.ApiKeys)

	req := &kmsg.ApiVersionsRequest{Version: 5, NodeID: -1, ClientSoftwareName: "test", ClientSoftwareVersion: "1"}
	resp := f.ok(req).(*kmsg.ApiVersionsResponse)
	require.GreaterOrEqual(t, resp.FinalizedFeaturesEpoch, int64(0))
	require.Contains(t, resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: "transaction.version", MinVersionLevel: 2, MaxVersionLevel: 2})
	req.ClusterID, req.NodeID = f.ok(&kmsg.MetadataRequest{Version: 12}).(*kmsg.MetadataResponse).ClusterID, 0
	f.always(func() { f.ok(req) })
	req.ClusterID = new("another")
	f.refused(kerr.RebootstrapRequired, req)
}

func TestTopicsAreCreatedOnlyWhenSound(t *testing.T) {
	f := parallelFixture(t)
	existing, name := f.newTopic(1), unique()
	f.refused(kerr.TopicAlreadyExists, createRequest(existing.name, 1))
	f.refused(kerr.InvalidTopicException, createRequest("../up", 1))
	f.refused(kerr.InvalidPartitions, createRequest(name, 0))
	for _, bad := range []string{"retention.hours=1", "retention.ms=soon", "cleanup.policy=compacted", "min.cleanable.dirty.ratio=2", "segment.ms=0"} {
		f.refused(kerr.InvalidConfig, createRequest(name, 1, bad))
	}
	req := createRequest(name, 1)
	req.ValidateOnly = true
	f.ok(req)
	req.Topics[0].ReplicationFactor = 3
	f.refused(kerr.InvalidReplicationFactor, req)
	ask := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
	f.refused(kerr.UnknownTopicOrPartition, ask)

	f.ours()
	f.refused(kerr.InvalidPartitions, createRequest(name, 1<<30))
	f.refused(kerr.InvalidTopicException, deleteRequest(topic{name: "__consumer_offsets"}))
	ask.AllowAutoTopicCreation = true
	f.ok(ask)
	f.config.NoAutoCreateTopics, f.config.AnyReplicationFactor = true, true
	f.restart()
	name = unique()
	f.refused(kerr.UnknownTopicOrPartition, ask)
	req.Topics[0].Topic = name
	f.ok(req)
}

func TestSettingsAndPartitionsChange(t *testing.T) {
	f := parallelFixture(t)
	topic := f.newTopic(1, "retention.ms=5000000")
	f.produce(topic, records("a=1"))
	change := append(setting("max.message.bytes", "100"),
		kadm.AlterConfig{Op: kadm.AppendConfig, Name: "cleanup.policy", Value: new("compact")}, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: "retention.ms"})
	altered, err := f.admin().AlterTopicConfigs(t.Context(), change, topic.name)
	require.NoError(t, err)
	require.NoError(t, altered[0].Err)
	grow := &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: 10_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic.name, Count: 3}}}
	f.ok(grow)
	f.refused(kerr.InvalidPartitions, grow)
	set := func() map[string]string {
		described, err := f.admin().DescribeTopicConfigs(t.Context(), topic.name)
		require.NoError(t, err)
		values := map[string]string{}
		for _, c := range described[0].Configs {
			if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
				values[c.Key] = c.MaybeValue()
			}
		}
		return values
	}
	f.always(func() {
		require.Equal(t, map[string]string{"cleanup.policy": "delete,compact", "max.message.bytes": "100"}, set())
		f.holds(topic, "0:a=1")
		f.ok(produceRequest(topic, 2, records("b=1")))
		f.refused(kerr.MessageTooLarge, produceRequest(topic, 2, records("b="+unique()+unique())))
	})
	_, err = f.admin().AlterTopicConfigsState(t.Context(), setting("segment.ms", "9000000"), topic.name)
	require.NoError(t, err)
	f.eventually(func() bool { return len(set()) == 1 })
}

func TestGroupsAreListedDescribedAndDeleted(t *testing.T) {
	f := parallelFixture(t)
	topic := f.newTopic(1)
	leader, follower := f.pair("a", "")
	group := leader.group
	f.ok(leader.commit(topic))
	forget := &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: topic.name, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)}}}
	remove, describe := &kmsg.DeleteGroupsRequest{Groups: []string{group}}, &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{group}}
	f.always(func() {
		described := f.ok(describe).(*kmsg.DescribeGroupsResponse).Groups[0]
		require.True(t, described.State == "Stable" && described.Protocol == "p" && len(described.Members) == 2)
		require.Equal(t, described.Members[0].MemberID, string(described.Members[0].MemberAssignment))
		require.Contains(t, f.ok(&kmsg.ListGroupsRequest{Version: 5, StatesFilter: []string{"stable"}}).(*kmsg.ListGroupsResponse).Groups,
			kmsg.ListGroupsResponseGroup{Group: group, ProtocolType: "test", GroupState: "Stable", GroupType: "classic"})
		f.refused(kerr.NonEmptyGroup, remove)
		f.refused(kerr.NonEmptyGroup, forget)
	})
	f.ok(&kmsg.LeaveGroupRequest{Version: 5, Group: group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("a")}, {MemberID: follower.id}}})
	f.ok(forget)
	f.always(func() { require.EqualValues(t, -1, f.committed(group, topic)) })
	f.ok(remove)
	f.always(func() {
		f.refused(kerr.GroupIDNotFound, at(6, describe))
		require.Equal(t, "Dead", f.ok(at(5, describe)).(*kmsg.DescribeGroupsResponse).Groups[0].State)
	})
}

func TestAnOpenTransactionCanBeFound(t *testing.T) {
	f := parallelFixture(t)
	topic, p := f.newTopic(2), f.newProducer()
	f.produce(topic, records("a"))
	f.ok(p.write(topic, 0, "b", "c"))
	admin := f.admin()
	listed, err := admin.ListTransactions(t.Context(), []int64{p.id}, []string{"Ongoing"})
	require.NoError(t, err)
	require.Equal(t, []string{p.name}, listed.TransactionalIDs())
	described, err := admin.DescribeTransactions(t.Context(), p.name)
	require.NoError(t, err)
	require.Equal(t, kadm.TopicsSet{topic.name: {0: {}}}, described[p.name].Topics)
	producers, err := admin.DescribeProducers(t.Context(), described[p.name].Topics)
	require.NoError(t, err)
	active := producers.SortedProducers()[0]
	require.True(t, active.ProducerID == p.id && active.LastSequence == 1 && active.CurrentTxnStartOffset == 1)
	dirs, err := admin.DescribeAllLogDirs(t.Context(), described[p.name].Topics)
	require.NoError(t, err)
	require.EqualValues(t, len(f.dump(topic)), dirs[0].Size())
}
