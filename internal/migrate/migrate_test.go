package migrate

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
	"github.com/millrace-io/millrace/schema"
	"github.com/millrace-io/millrace/schema/schematest"
	"github.com/millrace-io/millrace/serde"
)

func newMigration(t *testing.T) Migration {
	t.Parallel()
	connect := func() *admin.Admin {
		a, err := admin.New(kafka.Cluster{Brokers: []string{brokertest.Start(t).Addr()}})
		require.NoError(t, err)
		t.Cleanup(a.Close)
		return a
	}
	return Migration{From: connect(), To: connect(), Progress: func(string, int64, int64) {}}
}

func (m Migration) run(ctx context.Context) error {
	plan, err := m.Plan(ctx)
	if err != nil {
		return err
	}
	return plan.Execute(ctx)
}

// transact writes each value in a transaction of its own to the topic "in", and aborts those that are "aborted".
func transact(t *testing.T, a *admin.Admin, values ...string) {
	_, err := kafka.Ensure(t.Context(), a.Client, kafka.TopicSpec{Name: "in"})
	require.NoError(t, err)
	producer, err := a.Cluster.NewClient(kgo.TransactionalID("t"), kgo.DefaultProduceTopic("in"))
	require.NoError(t, err)
	defer producer.Close()
	for _, value := range values {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), value != "aborted"))
	}
}

func TestWhatNamesAnOffsetFollowsItsRecord(t *testing.T) {
	m, ctx := newMigration(t), t.Context()
	transact(t, m.From, "a", "aborted", "b", "c") // at 0, 2, 4 and 6
	for group, offset := range map[string]int64{"start": 0, "at-a-marker": 1, "at-b": 4, "end": 8} {
		require.NoError(t, m.From.Commit(ctx, group, []admin.Move{{Topic: "in", To: offset}}))
	}
	_, err := kafka.Ensure(ctx, m.From.Client, manifest.Topic("app"), deadletter.Topic("app"))
	require.NoError(t, err)
	require.NoError(t, (&manifest.Deployed{Plan: manifest.Plan{Format: manifest.Format}}).Write(ctx, m.From.Client, "app"))
	before, err := m.From.Topic(ctx, "in")
	require.NoError(t, err)
	require.NoError(t, manifest.Skip{Topic: "in", TopicID: fmt.Sprintf("%x", before.ID), Offset: 6}.Write(ctx, m.From.Client, "app"))
	for _, offset := range []int64{4, 2, deadletter.NoOffset} {
		r := deadletter.Letter{Topic: "in", Offset: offset, Value: []byte("made of b"), Derived: true}.Record()
		r.Topic = deadletter.Topic("app").Name
		require.NoError(t, m.From.Client.ProduceSync(ctx, r).FirstErr())
	}

	require.NoError(t, m.run(ctx))
	for group, offset := range map[string]int64{"start": 0, "at-a-marker": 1, "at-b": 1, "end": 3} {
		g, err := m.To.Group(ctx, group)
		require.NoError(t, err)
		require.Equal(t, map[int32]int64{0: offset}, g.Committed("in"), group)
	}
	after, err := m.To.Topic(ctx, "in")
	require.NoError(t, err)
	require.Equal(t, before.Settings, after.Settings)
	stored, err := manifest.Read(ctx, m.To.Cluster, "app")
	require.NoError(t, err)
	skip := manifest.Skip{Format: manifest.Format, Topic: "in", TopicID: fmt.Sprintf("%x", after.ID), Offset: 2}
	require.Equal(t, map[string]manifest.Skip{"skip " + skip.String(): skip}, stored.Skips)

	fates, err := m.To.Resend(ctx, "app", func(admin.Letter) bool { return true }, true, func(int64) {})
	require.NoError(t, err)
	require.Len(t, fates, 3)
	var values []string
	require.NoError(t, m.To.Cluster.ReadToEnd(ctx, "in", func(r *kgo.Record) error { values = append(values, string(r.Value)); return nil }))
	require.Equal(t, []string{"a", "b", "c", "b"}, values)
}

func TestAnotherRunGoesOnButOverwritesNothing(t *testing.T) {
	m, ctx := newMigration(t), t.Context()
	transact(t, m.From, "a")
	plan, err := m.Plan(ctx)
	require.NoError(t, err)
	transact(t, m.From, "b")
	require.ErrorContains(t, plan.Execute(ctx), "was written to during the copy")
	transact(t, m.From, "c")
	require.NoError(t, m.From.Commit(ctx, "g", []admin.Move{{Topic: "in", To: 2}}))
	require.NoError(t, m.run(ctx))
	copied, err := m.To.Topic(ctx, "in")
	require.NoError(t, err)
	require.Equal(t, []any{int64(3), "-1"}, []any{copied.Offsets, copied.Setting("retention.bytes")})

	require.NoError(t, m.To.Commit(ctx, "g", []admin.Move{{Topic: "in", To: 3}}))
	require.ErrorContains(t, m.run(ctx), `group "g" has other offsets`)
	transact(t, m.To, "d")
	require.ErrorContains(t, m.run(ctx), `topic "in" has other records`)
}

func TestSchemasKeepTheirIDs(t *testing.T) {
	m, ctx := newMigration(t), t.Context()
	registryOf := func(a *admin.Admin) *sr.Client {
		server, err := schema.Open(ctx, schema.Config{Cluster: a.Cluster})
		require.NoError(t, err)
		t.Cleanup(server.Close)
		registry, err := serde.NewRegistry(serde.RegistryConfig{Handler: server})
		require.NoError(t, err)
		return registry.Client()
	}
	register := func(client *sr.Client, subject, text string, references ...sr.SchemaReference) {
		_, err := client.CreateSchema(ctx, subject, sr.Schema{Schema: text, References: references})
		require.NoError(t, err)
	}
	source := registryOf(m.From)
	require.NoError(t, source.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatNone})[0].Err)
	register(source, "z", `{"type":"fixed","name":"F","size":1}`)
	register(source, "a", `"int"`)
	register(source, "a", `{"type":"array","items":"F"}`, sr.SchemaReference{Name: "F", Subject: "z", Version: 1})
	require.NoError(t, source.DeleteSchema(ctx, "a", 1, sr.SoftDelete))
	same := func(target *sr.Client) {
		for _, ctx := range []context.Context{ctx, sr.WithParams(ctx, sr.ShowDeleted)} {
			want, _ := source.AllSchemas(ctx)
			got, err := target.AllSchemas(ctx)
			require.NoError(t, err)
			require.NotEmpty(t, got)
			require.Equal(t, want, got)
		}
		require.Equal(t, sr.CompatNone, target.Compatibility(sr.WithParams(ctx, sr.DefaultToGlobal), "a")[0].Level)
	}

	m.Registry = schematest.Registry(t).Client()
	require.NoError(t, m.run(ctx))
	require.NoError(t, m.run(ctx))
	same(m.Registry)
	register(m.Registry, "a", `"string"`) // it is out of import mode

	m.Registry = schematest.Registry(t).Client()
	register(m.Registry, "theirs", `"long"`)
	require.ErrorContains(t, m.run(ctx), "the id 1")

	m.Registry = nil
	require.NoError(t, m.run(ctx))
	same(registryOf(m.To))
}

func TestOldRecordsOutliveTheTargetsDefaultRetention(t *testing.T) {
	m, ctx := newMigration(t), t.Context()
	for topic, age := range map[string]time.Duration{"history": 30 * 24 * time.Hour, "live": time.Hour} {
		require.NoError(t, m.From.CreateTopic(ctx, kafka.TopicSpec{Name: topic}))
		require.NoError(t, m.From.Client.ProduceSync(ctx, &kgo.Record{Topic: topic, Timestamp: time.Now().Add(-age)}, &kgo.Record{Topic: topic}).FirstErr())
	}
	require.NoError(t, m.run(ctx))
	for topic, want := range map[string]string{"history": "-1", "live": "604800000"} {
		copied, err := m.To.Topic(ctx, topic)
		require.NoError(t, err)
		require.Equal(t, want, copied.Setting("retention.ms"), topic)
	}
}
