// Package api answers Kafka's requests from the log and the coordinators.
package api

import (
	"context"
	"encoding/base64"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/disk"
	"github.com/millrace-io/millrace/broker/internal/groups"
	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/store"
	"github.com/millrace-io/millrace/broker/internal/transactions"
	"github.com/millrace-io/millrace/broker/internal/wire"
	"github.com/millrace-io/millrace/internal/listen"
)

const nodeID = 0

// A Node is the parts of a broker, and how it presents itself.
type Node struct {
	Store        *store.Store
	Log          *log.Log
	Groups       *groups.Coordinator
	Transactions *transactions.Coordinator
	Disk         disk.FS
	Dir          string
	Logger       *slog.Logger
	Users        *listen.Users // nil lets anyone in

	Advertise            string // host:port; empty for the address that each client reached
	DefaultPartitions    int32
	AutoCreateTopics     bool
	VerifyRecords        bool
	AnyReplicationFactor bool
	TransactionVersion   int16
}

// A session is one connection. It handles one request at a time, Produce aside.
type session struct {
	*Node
	host     string
	port     int32
	client   groups.Client
	loggedIn atomic.Bool
	login    login // from the SASL handshake on
	bare     bool  // whether SASL messages come without Kafka's headers
}

// NewSession returns what answers a new connection.
func (n *Node) NewSession(local, remote net.Addr) wire.Session {
	address := n.Advertise
	if address == "" {
		address = local.String()
	}
	host, portText, _ := net.SplitHostPort(address) // checked at the start, or made by net
	port, _ := strconv.Atoi(portText)
	clientHost, _, _ := net.SplitHostPort(remote.String())
	s := &session{Node: n, host: host, port: int32(port), client: groups.Client{Host: "/" + clientHost}}
	s.loggedIn.Store(n.Users == nil)
	return s
}

type handler func(*session, context.Context, kmsg.Request) (wire.Reply, error)

type route struct {
	min, max int16
	handle   handler
}

// direct answers outside the store's lock. fill gets a response of the right version, with kmsg's defaults.
func direct[Req kmsg.Request, Resp kmsg.Response](fill func(*session, Req, Resp)) handler {
	return func(s *session, _ context.Context, req kmsg.Request) (wire.Reply, error) {
		resp := req.ResponseKind().(Resp)
		fill(s, req.(Req), resp)
		return wire.Reply{Response: resp}, nil
	}
}

// durable answers inside Update, and holds the reply until all that it changed or saw is on disk.
func durable[Req kmsg.Request, Resp kmsg.Response](fill func(*session, Req, Resp)) handler {
	return func(s *session, _ context.Context, req kmsg.Request) (wire.Reply, error) {
		resp := req.ResponseKind().(Resp)
		if err := s.Store.Commit(func() { fill(s, req.(Req), resp) }); err != nil {
			return wire.Reply{}, err
		}
		return wire.Reply{Response: resp}, nil
	}
}

// routes is all that is advertised. Old clients look for some low versions that they never send.
var routes map[kmsg.Key]route

func init() { // ApiVersions refers back to routes
	routes = map[kmsg.Key]route{
		kmsg.Produce:                      {0, 13, nil},
		kmsg.Fetch:                        {4, 18, (*session).fetch},
		kmsg.ListOffsets:                  {1, 7, direct((*session).listOffsets)},
		kmsg.OffsetForLeaderEpoch:         {2, 4, direct((*session).offsetForLeaderEpoch)},
		kmsg.DeleteRecords:                {0, 2, durable((*session).deleteRecords)},
		kmsg.ApiVersions:                  {0, 5, direct((*session).apiVersions)},
		kmsg.Metadata:                     {0, 13, direct((*session).metadata)},
		kmsg.FindCoordinator:              {0, 6, direct((*session).findCoordinator)},
		kmsg.DescribeCluster:              {0, 2, direct((*session).describeCluster)},
		kmsg.DescribeLogDirs:              {1, 4, direct((*session).describeLogDirs)},
		kmsg.CreateTopics:                 {2, 7, durable((*session).createTopics)},
		kmsg.DeleteTopics:                 {1, 6, durable((*session).deleteTopics)},
		kmsg.CreatePartitions:             {0, 3, durable((*session).createPartitions)},
		kmsg.DescribeConfigs:              {1, 4, direct((*session).describeConfigs)},
		kmsg.AlterConfigs:                 {0, 2, durable((*session).alterConfigs)},
		kmsg.IncrementalAlterConfigs:      {0, 1, durable((*session).incrementalAlterConfigs)},
		kmsg.SASLHandshake:                {0, 1, direct((*session).saslHandshake)},
		kmsg.SASLAuthenticate:             {0, 2, (*session).saslAuthenticate},
		kmsg.DescribeUserSCRAMCredentials: {0, 0, direct((*session).describeUsers)},
		kmsg.AlterUserSCRAMCredentials:    {0, 0, direct((*session).alterUsers)},
		kmsg.JoinGroup:                    {0, 9, (*session).joinGroup},
		kmsg.SyncGroup:                    {0, 5, (*session).syncGroup},
		kmsg.Heartbeat:                    {0, 4, direct((*session).heartbeat)},
		kmsg.LeaveGroup:                   {0, 5, durable((*session).leaveGroup)},
		kmsg.DescribeGroups:               {0, 6, durable((*session).describeGroups)},
		kmsg.ListGroups:                   {0, 5, durable((*session).listGroups)},
		kmsg.DeleteGroups:                 {0, 2, durable((*session).deleteGroups)},
		kmsg.OffsetCommit:                 {2, 9, durable((*session).offsetCommit)},
		kmsg.OffsetFetch:                  {1, 9, durable((*session).offsetFetch)},
		kmsg.OffsetDelete:                 {0, 0, durable((*session).offsetDelete)},
		kmsg.InitProducerID:               {0, 5, durable((*session).initProducerID)},
		kmsg.AddPartitionsToTxn:           {0, 3, durable((*session).addPartitionsToTxn)},
		kmsg.AddOffsetsToTxn:              {0, 4, durable((*session).addOffsetsToTxn)},
		kmsg.TxnOffsetCommit:              {0, 5, durable((*session).txnOffsetCommit)},
		kmsg.EndTxn:                       {0, 5, durable((*session).endTxn)},
		kmsg.DescribeProducers:            {0, 0, durable((*session).describeProducers)},
		kmsg.DescribeTransactions:         {0, 0, durable((*session).describeTransactions)},
		kmsg.ListTransactions:             {0, 2, durable((*session).listTransactions)},
	}
}

func (s *session) LoggedIn() bool { return s.loggedIn.Load() }

func (s *session) Supports(key, version int16) bool {
	r, ok := routes[kmsg.Key(key)]
	open := slices.Contains([]kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}, kmsg.Key(key))
	return ok && r.min <= version && version <= r.max && (open || s.LoggedIn())
}

func (s *session) Handle(ctx context.Context, clientID string, req kmsg.Request) (wire.Reply, error) {
	s.client.ID = clientID
	return routes[kmsg.Key(req.Key())].handle(s, ctx, req)
}

func (s *session) clusterID() string {
	id := s.Store.ClusterID()
	return base64.RawURLEncoding.EncodeToString(id[:])
}

func (s *session) apiVersions(req *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse) {
	keys := slices.Sorted(maps.Keys(routes))
	switch {
	case !s.Supports(req.Key(), req.Version):
		resp.Version, resp.ErrorCode, keys = 0, kerr.UnsupportedVersion.Code, []kmsg.Key{kmsg.ApiVersions}
	case req.Version >= 5 && req.ClusterID != nil && (*req.ClusterID != s.clusterID() || req.NodeID != nodeID):
		resp.ErrorCode = kerr.RebootstrapRequired.Code
		return
	}
	for _, key := range keys {
		resp.ApiKeys = append(resp.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: routes[key].min, MaxVersion: routes[key].max})
	}
	const feature = "transaction.version"
	if req.Version >= 4 { // earlier clients cannot parse a minimum of 0
		resp.SupportedFeatures = []kmsg.ApiVersionsResponseSupportedFeature{{Name: feature, MaxVersion: 2}}
	}
	resp.FinalizedFeaturesEpoch = 0
	resp.FinalizedFeatures = []kmsg.ApiVersionsResponseFinalizedFeature{{Name: feature, MinVersionLevel: s.TransactionVersion, MaxVersionLevel: s.TransactionVersion}}
}
