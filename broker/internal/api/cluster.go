package api

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/refusal"
)

// OffsetsTopic is listed, empty and read-only, for the clients that expect it.
const OffsetsTopic = "__consumer_offsets"

var (
	thisNode    = []int32{nodeID}
	errInternal = refusal.New(kerr.InvalidTopicException, "%s is internal, and cannot be changed", OffsetsTopic)
)

func (s *session) metadata(req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) {
	resp.Brokers = []kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: s.host, Port: s.port}}
	resp.ClusterID, resp.ControllerID = new(s.clusterID()), nodeID
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for _, t := range s.Log.Topics() {
			resp.Topics = append(resp.Topics, describeTopic(t))
		}
		return
	}
	create := s.AutoCreateTopics && (req.AllowAutoTopicCreation || req.Version < 4)
	listed := map[*log.Topic]bool{} // naming a large topic many times must not multiply the reply
	for _, wanted := range req.Topics {
		t, err := s.findTopic(wanted, create)
		if err != nil {
			missing := kmsg.NewMetadataResponseTopic()
			missing.Topic, missing.TopicID, missing.ErrorCode = wanted.Topic, wanted.TopicID, refusal.Code(err)
			resp.Topics = append(resp.Topics, missing)
		} else if !listed[t] {
			listed[t] = true
			resp.Topics = append(resp.Topics, describeTopic(t))
		}
	}
}

func (s *session) findTopic(wanted kmsg.MetadataRequestTopic, create bool) (t *log.Topic, err error) {
	if wanted.Topic == nil || wanted.TopicID != [16]byte{} {
		return s.topic("", wanted.TopicID, true)
	}
	name := *wanted.Topic
	if t = s.Log.Topic(name); t != nil {
		return t, nil
	}
	if err := log.CheckName(name); err != nil {
		return nil, err
	}
	if !create {
		return nil, kerr.UnknownTopicOrPartition
	}
	if stopped := s.Store.Commit(func() {
		if t = s.Log.Topic(name); t == nil {
			if err = s.Log.CheckCreate(name, s.DefaultPartitions, nil); err == nil {
				t = s.Log.Create(name, s.DefaultPartitions, nil)
			}
		}
	}); stopped != nil {
		return nil, kerr.LeaderNotAvailable
	}
	return t, err
}

// topic finds a topic the way that a request's version names it.
func (s *session) topic(name string, id [16]byte, byID bool) (*log.Topic, error) {
	if byID {
		if t := s.Log.TopicByID(id); t != nil {
			return t, nil
		}
		return nil, kerr.UnknownTopicID
	}
	if t := s.Log.Topic(name); t != nil {
		return t, nil
	}
	return nil, kerr.UnknownTopicOrPartition
}

// partition finds a partition for a client that believes it to be at leaderEpoch, or says -1.
func (s *session) partition(name string, id [16]byte, byID bool, index, leaderEpoch int32) (*log.Partition, error) {
	t, err := s.topic(name, id, byID)
	switch p := t.Partition(index); {
	case err != nil:
		return nil, err
	case p == nil:
		return nil, kerr.UnknownTopicOrPartition
	case leaderEpoch > log.LeaderEpoch:
		return nil, kerr.UnknownLeaderEpoch
	default:
		return p, nil
	}
}

func (s *session) namedPartition(name string, index int32) (*log.Partition, error) {
	return s.partition(name, [16]byte{}, false, index, -1)
}

func describeTopic(t *log.Topic) kmsg.MetadataResponseTopic {
	d := kmsg.NewMetadataResponseTopic()
	d.Topic, d.TopicID, d.IsInternal = &t.Name, t.ID, t.Name == OffsetsTopic
	d.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for i := range d.Partitions {
		d.Partitions[i] = kmsg.MetadataResponseTopicPartition{Partition: int32(i), Leader: nodeID, LeaderEpoch: log.LeaderEpoch, Replicas: thisNode, ISR: thisNode}
	}
	return d
}

func (s *session) findCoordinator(req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) {
	found := kmsg.FindCoordinatorResponseCoordinator{NodeID: nodeID, Host: s.host, Port: s.port}
	if req.CoordinatorType != 0 && req.CoordinatorType != 1 {
		found = kmsg.FindCoordinatorResponseCoordinator{NodeID: -1, Port: -1}
		found.ErrorCode, found.ErrorMessage = refusal.Explain(refusal.New(kerr.InvalidRequest, "only groups and transactions have coordinators"))
	}
	resp.NodeID, resp.Host, resp.Port, resp.ErrorCode, resp.ErrorMessage = found.NodeID, found.Host, found.Port, found.ErrorCode, found.ErrorMessage
	for _, found.Key = range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, found)
	}
}

func (s *session) describeCluster(req *kmsg.DescribeClusterRequest, resp *kmsg.DescribeClusterResponse) {
	const brokers = 1
	resp.ClusterID, resp.ControllerID, resp.EndpointType = s.clusterID(), nodeID, brokers
	resp.Brokers = []kmsg.DescribeClusterResponseBroker{{NodeID: nodeID, Host: s.host, Port: s.port}}
	if req.Version >= 1 && req.EndpointType != brokers {
		resp.ErrorCode, resp.ErrorMessage = refusal.Explain(refusal.New(kerr.MismatchedEndpointType, "this is a broker, and there is no controller"))
	}
}

func (s *session) describeLogDirs(req *kmsg.DescribeLogDirsRequest, resp *kmsg.DescribeLogDirsResponse) {
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = s.Dir
	if free, total, err := s.Disk.Space(); err == nil {
		dir.UsableBytes, dir.TotalBytes = free, total
	}
	wanted := map[string][]int32{}
	for _, t := range req.Topics {
		wanted[t.Topic] = append(wanted[t.Topic], t.Partitions...)
	}
	var topics []*log.Topic
	if req.Topics == nil {
		topics = s.Log.Topics()
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if t := s.Log.Topic(name); t != nil {
			topics = append(topics, t)
		}
	}
	for _, t := range topics {
		described := kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name}
		slices.Sort(wanted[t.Name])
		for _, p := range t.Partitions {
			if _, named := slices.BinarySearch(wanted[t.Name], p.Index); named || req.Topics == nil {
				described.Partitions = append(described.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.Index, Size: p.Size()})
			}
		}
		if len(described.Partitions) > 0 {
			dir.Topics = append(dir.Topics, described)
		}
	}
	resp.Dirs = append(resp.Dirs, dir)
}
