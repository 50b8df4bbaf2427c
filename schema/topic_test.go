package schema_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/schema"
)

func clusterOf(b *broker.Broker) schema.Cluster { return schema.Cluster{Brokers: []string{b.Addr()}} }

func open(t testing.TB, cluster schema.Cluster, topic string) client {
	t.Helper()
	server, err := schema.Open(t.Context(), schema.Config{Cluster: cluster, Topic: topic, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return client{t, server}
}

// fill makes a compacted topic that holds some records.
func fill(t testing.TB, cluster schema.Cluster, topic string, records ...*kgo.Record) {
	t.Helper()
	producer, err := cluster.NewClient(kgo.DefaultProduceTopic(topic))
	require.NoError(t, err)
	defer producer.Close()
	_, err = kafka.Ensure(t.Context(), producer, kafka.TopicSpec{Name: topic, Partitions: 1, Settings: map[string]string{"cleanup.policy": "compact"}})
	require.NoError(t, err)
	require.NoError(t, producer.ProduceSync(t.Context(), records...).FirstErr())
}

// compacted returns the least that compaction may leave of a topic: each key's last record, and no tombstone.
func compacted(t *testing.T, cluster schema.Cluster, topic string) []*kgo.Record {
	last := map[string]*kgo.Record{}
	require.NoError(t, cluster.ReadToEnd(t.Context(), topic, func(r *kgo.Record) error {
		last[string(r.Key)] = r
		return nil
	}))
	var left []*kgo.Record
	for _, r := range slices.SortedFunc(maps.Values(last), func(a, b *kgo.Record) int { return int(a.Offset - b.Offset) }) {
		if r.Value != nil {
			left = append(left, &kgo.Record{Key: r.Key, Value: r.Value})
		}
	}
	return left
}

func TestAnIDIsNeverIssuedTwice(t *testing.T) {
	cluster := clusterOf(brokertest.Start(t))
	c := open(t, cluster, "")
	c.register("kept", with(numbered(1), "metadata", object{"properties": object{"a": "<b>"}}))
	c.register("kept", numbered(2))
	c.ok("DELETE /subjects/kept/versions/2")
	c.ok("PUT /config/kept", object{"compatibility": "FULL"})
	c.ok("PUT /mode/kept", object{"mode": "READONLY"})
	require.Equal(t, 3, c.register("gone", numbered(3)).ID)
	c.ok("DELETE /subjects/gone")
	c.ok("DELETE /subjects/gone?permanent=true")

	fill(t, cluster, "compacted", compacted(t, cluster, schema.DefaultTopic)...)
	restarted := open(t, cluster, "compacted")
	for _, request := range []string{"GET /schemas?deleted=true", "GET /config/kept", "GET /mode/kept"} {
		require.Equal(t, c.ok(request), restarted.ok(request))
	}
	restarted.refuses(40403, "GET /schemas/ids/3")
	require.Equal(t, 4, restarted.register("new", numbered(4)).ID)
}

func TestTwoRegistriesNeverGiveOneIDToTwoSchemas(t *testing.T) {
	for _, transactionVersion := range []int16{1, 2} {
		cluster := clusterOf(brokertest.StartWith(t, broker.Config{TransactionVersion: transactionVersion}))
		registries := []client{open(t, cluster, ""), open(t, cluster, "")}
		const writers, each = 4, 10
		var mu sync.Mutex
		schemaOf := map[int]string{}
		var all sync.WaitGroup
		for w := range writers {
			all.Go(func() {
				for i := range each {
					var v version
					status, reply := registries[(w+i)%2].call("POST /subjects/s/versions", numbered(w*each+i))
					if !assert.Equal(t, http.StatusOK, status, reply) || !assert.NoError(t, json.Unmarshal([]byte(reply), &v)) {
						return
					}
					_, seen := registries[(w+i+1)%2].call(fmt.Sprintf("GET /schemas/ids/%d/schema", v.ID))
					assert.Equal(t, v.Schema, seen, "the other registry knows it at once")
					mu.Lock()
					schemaOf[v.ID] = v.Schema
					mu.Unlock()
				}
			})
		}
		all.Wait()
		require.Len(t, schemaOf, writers*each)
		restarted := open(t, cluster, "")
		for id, text := range schemaOf {
			require.Equal(t, text, restarted.version(fmt.Sprint("GET /subjects/s/versions/", id)).Schema)
		}
	}
}

func TestAWriterThatDiedHoldsNobodyUp(t *testing.T) {
	cluster := clusterOf(brokertest.Start(t))
	c := open(t, cluster, "")
	c.register("s", numbered(1))
	dead, err := cluster.NewClient(kgo.TransactionalID("millrace-registry-_schemas"), kgo.DefaultProduceTopic(schema.DefaultTopic))
	require.NoError(t, err)
	require.NoError(t, dead.BeginTransaction())
	unfinished := kgo.KeyStringRecord(`{"keytype":"SCHEMA","subject":"x","version":1,"magic":1}`, `{"id":2,"schema":"\"int\""}`)
	require.NoError(t, dead.ProduceSync(t.Context(), unfinished).FirstErr())
	dead.Close()

	open(t, cluster, "").gives(`["s"]`, "GET /subjects")
	require.Equal(t, 2, c.register("s", numbered(2)).ID)
	c.gives(`["s"]`, "GET /subjects")
}

func TestWithoutItsBrokerARegistryDeniesNothing(t *testing.T) {
	dir := t.TempDir()
	b, err := broker.Start(broker.Config{Dir: dir})
	require.NoError(t, err)
	c := open(t, clusterOf(b), "")
	first := c.register("s", numbered(1))
	require.NoError(t, b.Close())

	var all sync.WaitGroup
	for request, want := range map[string]int{"GET /schemas/ids/1": 200, "POST /subjects/s/versions": 200, "GET /schemas/ids/2": 500} {
		all.Go(func() {
			status, reply := c.call(request, numbered(1))
			assert.Equal(t, want, status, "%s: %s", request, reply)
		})
	}
	all.Wait()

	brokertest.StartWith(t, broker.Config{Dir: dir, Listen: b.Addr()})
	require.Equal(t, first.ID+1, c.register("s", numbered(2)).ID)
}

func TestATopicThatConfluentsRegistryWrote(t *testing.T) {
	cluster := clusterOf(brokertest.Start(t))
	var records []*kgo.Record
	for line := range strings.Lines(`{"keytype":"NOOP","magic":0}
		{"keytype":"SCHEMA","subject":"a","version":1,"magic":1} {"subject":"a","version":1,"id":7,"schema":"{\"type\":\"int\"}","deleted":false}
		{"keytype":"SCHEMA","subject":"b","version":1,"magic":1} {"subject":"b","version":1,"id":8,"schema":"\"long\"","deleted":false}
		{"keytype":"DELETE_SUBJECT","subject":"b","magic":0} {"subject":"b","version":1}
		{"keytype":"CONTEXT","tenant":"default","context":".x","magic":0} {"tenant":"default"}
		{"keytype":"CONFIG","subject":null,"magic":0} {"compatibilityLevel":"FULL"}`) {
		key, value, ok := strings.Cut(strings.TrimSpace(line), " ")
		if records = append(records, &kgo.Record{Key: []byte(key)}); ok {
			records[len(records)-1].Value = []byte(value)
		}
	}
	fill(t, cluster, schema.DefaultTopic, records...)
	c := open(t, cluster, "")
	c.gives(`["a"]`, "GET /subjects")
	c.gives(`"long"`, "GET /schemas/ids/8/schema")
	require.Contains(t, c.ok("GET /config"), "FULL")
	require.Equal(t, 7, c.register("a", avro(`"int"`)).ID)
	require.Equal(t, 9, c.register("c", avro(`"string"`)).ID)
}

func TestATopicThatCouldLoseSchemasIsRefused(t *testing.T) {
	cluster := clusterOf(brokertest.Start(t))
	admin, err := cluster.NewClient()
	require.NoError(t, err)
	defer admin.Close()
	fill(t, cluster, "future", kgo.KeyStringRecord(`{"keytype":"SCHEMA","subject":"a","version":1,"magic":2}`, "{}"))
	for want, spec := range map[string]kafka.TopicSpec{
		"set it to compact": {Name: "expiring", Partitions: 1, Settings: map[string]string{"cleanup.policy": "compact,delete"}},
		"must have one":     {Name: "split", Partitions: 2, Settings: map[string]string{"cleanup.policy": "compact"}},
		"newer registry":    {Name: "future"},
	} {
		_, err := kafka.Ensure(t.Context(), admin, spec)
		require.NoError(t, err)
		_, err = schema.Open(t.Context(), schema.Config{Cluster: cluster, Topic: spec.Name})
		require.ErrorContains(t, err, want)
	}
}

func BenchmarkServer(b *testing.B) {
	cluster := clusterOf(brokertest.Start(b))
	b.Run("open-new", func(b *testing.B) {
		for b.Loop() {
			open(b, cluster, "t"+rand.Text())
		}
	})
	c, n := open(b, cluster, ""), 0
	b.Run("register", func(b *testing.B) {
		for b.Loop() {
			n++
			c.register(fmt.Sprint("s", n%100), numbered(n))
		}
	})
	b.Run("open-full", func(b *testing.B) {
		for b.Loop() {
			open(b, cluster, "")
		}
		b.ReportMetric(float64(n), "schemas")
	})
	for name, request := range map[string]string{"by-id": "GET /schemas/ids/1", "latest": "GET /subjects/s1/versions/latest"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				c.ok(request)
			}
		})
	}
}
