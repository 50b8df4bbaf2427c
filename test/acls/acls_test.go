//go:build external

// Package acls runs a pipeline on Apache Kafka as a user who has just the rights that docs/operations.md lists.
package acls

import (
	"context"
	"flag"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

var (
	open    = flag.String("open", "", "a listener where anyone may do anything")
	guarded = flag.String("guarded", "", "a listener of the same cluster, for the user pipeline with the password secret")
)

// A tenant is an application with its topics, none of which starts with its id.
type tenant struct {
	*testing.T
	app      string
	client   *kgo.Client
	in       streams.Topic[string, int64]
	names    streams.Topic[string, string]
	out      streams.Topic[string, int64]
	warnings strings.Builder
}

func newTenant(t *testing.T, app string) *tenant {
	n := &tenant{
		T: t, app: app, in: streams.NewTopic("in."+app, serde.String(), serde.Int64()),
		names: streams.NewTopic("names."+app, serde.String(), serde.String()), out: streams.NewTopic("out."+app, serde.String(), serde.Int64()),
	}
	var err error
	n.client, err = streams.Cluster{Brokers: []string{*open}}.NewClient()
	require.NoError(t, err)
	t.Cleanup(n.client.Close)
	created, err := kadm.NewClient(n.client).CreateTopics(t.Context(), 2, 1, nil, n.in.Name(), n.names.Name(), n.out.Name())
	require.NoError(t, err)
	require.NoError(t, created.Error())

	n.allow(kadm.NewACLs().Groups(app).ResourcePatternType(kadm.ACLPatternLiteral), kadm.OpRead)
	n.allow(kadm.NewACLs().TransactionalIDs(app+"-").ResourcePatternType(kadm.ACLPatternPrefixed), kadm.OpWrite)
	n.allow(kadm.NewACLs().Topics(app+"-").ResourcePatternType(kadm.ACLPatternPrefixed), kadm.OpRead, kadm.OpWrite, kadm.OpDescribeConfigs, kadm.OpDelete, kadm.OpCreate)
	n.allow(literal(n.in.Name(), n.names.Name()), kadm.OpRead)
	n.send(n.names.Name(), "1", "one")
	n.send(n.in.Name(), "a", "1")
	return n
}

func literal(topics ...string) *kadm.ACLBuilder {
	return kadm.NewACLs().Topics(topics...).ResourcePatternType(kadm.ACLPatternLiteral)
}

// allow returns once the broker knows the rule, which is a moment after the controller does.
func (n *tenant) allow(acls *kadm.ACLBuilder, operations ...kadm.ACLOperation) {
	admin := kadm.NewClient(n.client)
	results, err := admin.CreateACLs(n.Context(), acls.Allow("User:pipeline").AllowHosts("*").Operations(operations...))
	require.NoError(n, err)
	for _, result := range results {
		require.NoError(n, result.Err)
	}
	require.Eventually(n, func() bool {
		found, err := admin.DescribeACLs(n.Context(), acls)
		for _, filter := range found {
			if len(filter.Described) == 0 {
				return false
			}
		}
		return err == nil
	}, time.Minute, 20*time.Millisecond)
}

func (n *tenant) send(topic, key, value string) {
	require.NoError(n, n.client.ProduceSync(n.Context(), &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value)}).FirstErr())
}

// drain starts without local state, so it restores what an earlier one stored.
func (n *tenant) drain() error {
	t := streams.NewTopology()
	named := streams.JoinGlobal(n.in.Stream(t), streams.Global(n.names, t), func(int64) string { return "1" }, func(_ int64, name string) string { return name })
	streams.KeyBy(named, func(name string) string { return name }).Count("count").To(n.out)
	ctx, cancel := context.WithTimeout(n.Context(), time.Minute)
	defer cancel()
	return streams.Run(ctx, t, streams.Config{
		App: n.app, Instance: n.app + "-copy", StateDir: n.TempDir(), Drain: true,
		Cluster: streams.Cluster{Brokers: []string{*guarded}, User: "pipeline", Password: "secret", Mechanism: "PLAIN"},
		Logger:  slog.New(slog.NewTextHandler(&n.warnings, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
}

func (n *tenant) counts() map[string]int64 {
	counts, err := n.out.ReadTable(n.Context(), streams.Config{Cluster: streams.Cluster{Brokers: []string{*open}}})
	require.NoError(n, err)
	return counts
}

func TestTheListedRightsAreEnough(t *testing.T) {
	n := newTenant(t, "enough")
	n.allow(literal(n.out.Name()), kadm.OpWrite, kadm.OpDescribeConfigs)
	require.NoError(t, n.drain())
	require.Empty(t, n.warnings.String())
	n.send(n.in.Name(), "b", "2")
	n.send(n.in.Name(), "c", "not a number")
	require.NoError(t, n.drain())
	require.Equal(t, map[string]int64{"one": 2}, n.counts())
	require.Equal(t, 1, strings.Count(n.warnings.String(), "\n"), "only the dead letter is worth a warning: %s", &n.warnings)
}

func TestAMissingRightStopsThePipelineAndLosesNothing(t *testing.T) {
	n := newTenant(t, "lacking")
	for _, right := range []kadm.ACLOperation{kadm.OpDescribe, kadm.OpWrite} {
		err := n.drain()
		require.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
		require.ErrorContains(t, err, n.out.Name())
		n.allow(literal(n.out.Name()), right)
	}
	require.NoError(t, n.drain())
	require.Equal(t, map[string]int64{"one": 1}, n.counts())
}
