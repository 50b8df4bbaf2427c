package registry_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/schema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/serde/jsonschema"
	"github.com/millrace-io/millrace/serde/protobuf"
	"github.com/millrace-io/millrace/streams"
)

// A world is a broker with four partitions to a topic, and a registry.
type world struct {
	t       *testing.T
	cluster kafka.Cluster
	server  http.Handler
}

func newWorld(t *testing.T) world {
	cluster := kafka.Cluster{Brokers: []string{brokertest.StartWith(t, broker.Config{DefaultPartitions: 4}).Addr()}}
	server := must(schema.Open(t.Context(), schema.Config{Cluster: cluster}))
	t.Cleanup(server.Close)
	return world{t, cluster, server}
}

// registry returns a connection that has nothing cached.
func (w world) registry() *serde.Registry {
	return must(serde.NewRegistry(serde.RegistryConfig{Handler: w.server, AutoRegister: true, Logger: slog.New(slog.DiscardHandler)}))
}

// drain runs a topology with no local state, so that all of it comes from the changelog.
func (w world) drain(topology *streams.Topology) error {
	return streams.Run(w.t.Context(), topology, streams.Config{
		App: "app", Instance: "only", Cluster: w.cluster, Registry: w.registry(), StateDir: w.t.TempDir(), Drain: true,
		Logger: slog.New(slog.NewTextHandler(w.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
}

func (w world) deadLetters() (n int) {
	require.NoError(w.t, w.cluster.ReadToEnd(w.t.Context(), deadletter.Topic("app").Name, func(*kgo.Record) error { n++; return nil }))
	return n
}

type recordHeaders struct{ *kgo.Record }

func (r recordHeaders) Header(name string) []byte {
	for _, h := range r.Headers {
		if h.Key == name {
			return h.Value
		}
	}
	return nil
}

func (r recordHeaders) SetHeader(name string, value []byte) {
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: value})
}

// produce returns the partition of each key.
func produce[K comparable, V any](w world, topic streams.Topic[K, V], rows map[K]V) map[K]int32 {
	client := must(w.cluster.NewClient(kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0)))
	defer client.Close()
	registry, partitions := w.registry(), map[K]int32{}
	for key, value := range rows {
		r := &kgo.Record{Topic: topic.Name(), Timestamp: time.Now()}
		site := serde.Site{Topic: r.Topic, Registry: registry, Headers: recordHeaders{r}}
		r.Value = must(topic.Values().Codec(site).Append(nil, value))
		site.Key = true
		r.Key = must(topic.Keys().Codec(site).Append(nil, key))
		require.NoError(w.t, client.ProduceSync(w.t.Context(), r).FirstErr())
		partitions[key] = r.Partition
	}
	return partitions
}

// latest returns each key's last value.
func latest[K comparable, V any](w world, topic streams.Topic[K, V]) map[K]V {
	registry, rows := w.registry(), map[K]V{}
	require.NoError(w.t, w.cluster.ReadToEnd(w.t.Context(), topic.Name(), func(r *kgo.Record) error {
		site := serde.Site{Topic: r.Topic, Registry: registry, Headers: recordHeaders{r}}
		value := must(topic.Values().Codec(site).Decode(r.Value))
		site.Key = true
		rows[must(topic.Keys().Codec(site).Decode(r.Key))] = value
		return nil
	}))
	return rows
}

type account struct{ ID int64 }

func TestAKeyUnderTwoSchemaIDsJoinsWithItself(t *testing.T) {
	w := newWorld(t)
	documented := avro.FromSchema[account](`{"type":"record","name":"account","doc":"another id","fields":[{"name":"ID","type":"long"}]}`)
	names := streams.NewTopic("names", avro.Of[account](), serde.String())
	visits := streams.NewTopic("visits", avro.Of[account](), serde.String())
	joined := streams.NewTopic("joined", avro.Of[account](), serde.String())
	counts := streams.NewTopic("counts", avro.Of[account](), serde.Int64())
	rows, wantJoined, wantCounts := map[account]string{}, map[account]string{}, map[account]int64{}
	for id := range int64(20) {
		rows[account{id}], wantJoined[account{id}], wantCounts[account{id}] = fmt.Sprint(id), fmt.Sprint(id, "=", id), 2
	}
	here := produce(w, names, rows)
	there := produce(w, streams.NewTopic("visits", documented, serde.String()), rows)
	require.NotEqual(t, here, there, "the ids must send equal keys to different partitions")
	produce(w, streams.NewTopic("visits", documented.With(serde.SchemaOptions{IDInHeader: true}), serde.String()), rows)

	topology := streams.NewTopology()
	stream := visits.Stream(topology)
	streams.Join(stream, names.Table(topology), "join", func(visit, name string) string { return visit + "=" + name }).To(joined)
	stream.Count("count").To(counts)
	require.NoError(t, w.drain(topology))
	require.Equal(t, wantJoined, latest(w, joined))
	require.Equal(t, wantCounts, latest(w, counts))
}

var accounts = streams.NewTopic("accounts", serde.String(), avro.Of[account]())

func TestARecordThatMeetsA503IsRetried(t *testing.T) {
	w := newWorld(t)
	rows := map[string]account{"a": {1}, "b": {2}}
	produce(w, streams.NewTopic("accounts", serde.String(), avro.Of[account]().With(serde.SchemaOptions{IDInHeader: true})), rows)
	var reads, writes atomic.Int32
	failing := w
	failing.server = http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && reads.Add(1) <= 4 || r.Method == http.MethodPost && writes.Add(1) <= 4 {
			http.Error(reply, "starting", http.StatusServiceUnavailable)
			return
		}
		w.server.ServeHTTP(reply, r)
	})
	copies := streams.NewTopic("copies", serde.String(), avro.Named[account]("Copy"))
	topology := streams.NewTopology()
	accounts.Stream(topology).To(copies)
	require.NoError(t, failing.drain(topology))
	require.Equal(t, rows, latest(w, copies))
	require.Zero(t, w.deadLetters())
	require.Greater(t, min(reads.Load(), writes.Load()), int32(4))
}

func TestOnlyARecordsOwnFaultMakesADeadLetter(t *testing.T) {
	w := newWorld(t)
	produce(w, accounts, map[string]account{"good": {1}})
	produce(w, streams.NewTopic("accounts", serde.String(), serde.String()), map[string]string{"plain": "text", "unknown id": "\x00\x00\x00\x00\x63\x02"})
	copies := streams.NewTopic("copies", serde.String(), avro.Of[account]())
	topology := streams.NewTopology()
	accounts.Stream(topology).To(copies)

	refusing := w
	refusing.server = http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) { reply.WriteHeader(http.StatusUnauthorized) })
	require.ErrorIs(t, refusing.drain(topology), serde.ErrSetup)
	require.NoError(t, w.drain(topology))
	require.Equal(t, map[string]account{"good": {1}}, latest(w, copies))
	require.Equal(t, 2, w.deadLetters())
}

func totalling[S any](state serde.Serde[S], add func(S, account) S) (*streams.Topology, streams.Topic[string, S]) {
	topology, totals := streams.NewTopology(), streams.NewTopic("totals", serde.String(), state)
	streams.Aggregate(accounts.Stream(topology), "total", streams.Fold(add)).WithSerde(state).To(totals)
	return topology, totals
}

func TestStateInAvroOutlivesAChangeOfItsStruct(t *testing.T) {
	type before struct{ Sum int32 }
	type after struct {
		Sum   int64
		Count int64 `avro:"Count,default=100"`
	}
	w := newWorld(t)
	produce(w, accounts, map[string]account{"a": {5}})
	first, _ := totalling(avro.Named[before]("Total"), func(s before, a account) before { return before{s.Sum + int32(a.ID)} })
	require.NoError(t, w.drain(first))

	produce(w, accounts, map[string]account{"a": {7}})
	second, totals := totalling(avro.Named[after]("Total"), func(s after, a account) after { return after{s.Sum + a.ID, s.Count + 1} })
	require.NoError(t, w.drain(second))
	require.Equal(t, map[string]after{"a": {12, 101}}, latest(w, totals))

	type private struct{ Sum, count int64 }
	lossy, _ := totalling(avro.Of[private](), func(s private, _ account) private { s.count++; return s })
	require.ErrorContains(t, lossy.Check(), "unexported field count")
}

func TestSerdesServeInTables(t *testing.T) {
	w := newWorld(t)
	messages := streams.NewTopic("messages", serde.String(), protobuf.Of[*durationpb.Duration]())
	documents := streams.NewTopic("documents", serde.String(), jsonschema.FromSchema[account](`{"type":"object"}`))
	records := streams.NewTopic("records", serde.String(), avro.Generic())
	out := streams.NewTopic("out", serde.String(), serde.String())
	produce(w, messages, map[string]*durationpb.Duration{"k": {Seconds: 1}})
	produce(w, documents, map[string]account{"k": {2}})
	produce(w, records, map[string]avro.Record{"k": {Schema: `"long"`, Value: int64(3)}})

	topology := streams.NewTopology()
	two := streams.JoinTables(messages.Table(topology), documents.Table(topology), "two", func(d *durationpb.Duration, a account) string {
		return fmt.Sprint(d.GetSeconds(), a.ID)
	})
	streams.JoinTables(two, records.Table(topology), "three", func(s string, r avro.Record) string { return fmt.Sprint(s, " ", r.Value) }).To(out)
	require.NoError(t, w.drain(topology))
	require.Equal(t, map[string]string{"k": "1 2 3"}, latest(w, out))
}
