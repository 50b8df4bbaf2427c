package connect_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/connecttest"
	"github.com/millrace-io/millrace/schema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
)

// A collector is a target that keeps "key=value" for each message.
type collector struct {
	mu   sync.Mutex
	got  []string
	down atomic.Bool
}

func (c *collector) sink(topic string, objects *connect.Objects) connect.Connector {
	return connect.NewSink("collector", topic, connect.SinkFunc(func(_ context.Context, batch *connect.Batch) error {
		if c.down.Load() {
			return connect.Retry(errors.New("down"))
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, m := range batch.Messages {
			c.got = append(c.got, fmt.Sprintf("%s=%s", m.Key, m.Value))
		}
		return nil
	}), objects)
}

func keyed(from, to int) (records []*kgo.Record, texts []string) {
	for i := from; i < to; i++ {
		records = append(records, kgo.KeyStringRecord(strconv.Itoa(i), "v"))
		texts = append(texts, strconv.Itoa(i)+"=v")
	}
	return records, texts
}

func TestSinkCommitsNothingWhileItsTargetIsDown(t *testing.T) {
	t.Parallel()
	rig, target := connecttest.New(t), &collector{}
	records, want := keyed(0, 100)
	rig.Produce(records...)
	target.down.Store(true)
	sink := target.sink(rig.Topic, nil)
	stop := rig.Start(sink)
	rig.Await(sink, func(s connect.Status) bool { return s.Retries >= 3 && s.Lag == 100 && s.Problem == "down" })
	require.Zero(t, rig.Committed("collector"))
	target.down.Store(false)
	rig.Await(sink, func(s connect.Status) bool { return s.Records == 100 && s.Problem == "" })
	require.NoError(t, stop())
	require.EqualValues(t, 100, rig.Committed("collector"))
	require.Zero(t, rig.Finish(target.sink(rig.Topic, nil)).Records)
	require.ElementsMatch(t, want, target.got)
}

func TestDrainReadsCommittedRecordsOnly(t *testing.T) {
	t.Parallel()
	rig, target := connecttest.New(t), &collector{}
	rig.Produce()
	require.Zero(t, rig.Finish(target.sink(rig.Topic, nil)).Records, "an empty topic")
	producer := rig.Client(kgo.TransactionalID("writer"), kgo.DefaultProduceTopic(rig.Topic))
	for _, commit := range []kgo.TransactionEndTry{false, true, false} {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), kgo.KeyStringRecord("k", fmt.Sprint(commit))).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), commit))
	}
	require.Zero(t, rig.Finish(target.sink(rig.Topic, nil)).Lag)
	require.Equal(t, []string{"k=true"}, target.got)
}

func TestDrainEndsWhileRecordsKeepComing(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	records, _ := keyed(0, 100)
	rig.Produce(records...)
	producer := rig.Client(kgo.DefaultProduceTopic(rig.Topic))
	status := rig.Finish(connect.NewSink("feedback", rig.Topic, connect.SinkFunc(func(ctx context.Context, _ *connect.Batch) error {
		more, _ := keyed(0, 10)
		return producer.ProduceSync(ctx, more...).FirstErr()
	}), nil))
	require.GreaterOrEqual(t, status.Records, int64(100))
}

func TestCopiesShareASink(t *testing.T) {
	t.Parallel()
	rig, target := connecttest.New(t), &collector{}
	rig.Produce()
	first, second := target.sink(rig.Topic, nil), target.sink(rig.Topic, nil)
	active := func(s connect.Status) bool { return s.Active }
	stopFirst := rig.Start(first)
	rig.Await(first, active)
	rig.Instance = "two"
	stopSecond := rig.Start(second)
	rig.Await(second, active)
	records, want := keyed(0, 200)
	rig.Produce(records[:100]...)
	rig.Await(first, past(1))
	rig.Await(second, past(1))
	require.NoError(t, stopFirst())
	rig.Produce(records[100:]...)
	rig.Await(second, past(200-first.Status().Records))
	require.NoError(t, stopSecond())
	require.ElementsMatch(t, want, target.got)
}

func TestSinkStopsWhenRecordsWereLostUnread(t *testing.T) {
	t.Parallel()
	rig, target := connecttest.New(t), &collector{}
	rig.Partitions = 1
	records, _ := keyed(0, 20)
	rig.Produce(records[:10]...)
	rig.Finish(target.sink(rig.Topic, nil))
	rig.Produce(records[10:]...)
	var below kadm.Offsets
	below.AddOffset(rig.Topic, 0, 15, -1)
	_, err := kadm.NewClient(rig.Client()).DeleteRecords(t.Context(), below)
	require.NoError(t, err)
	require.ErrorContains(t, rig.Try(target.sink(rig.Topic, nil)), "records were lost unread")
}

func TestDrainOfAMissingTopicIsAnError(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	require.ErrorContains(t, rig.Try(new(collector).sink("misspelt", nil)), `the topic "misspelt" does not exist`)
}

func TestUndecodableRecordsAreDeadLettersUntilTheyAreTheRule(t *testing.T) {
	t.Parallel()
	rig, target := connecttest.New(t), &collector{}
	rig.Partitions = 1
	rig.Produce(kgo.StringRecord("\ufeff{}\n"), kgo.StringRecord("[]"), kgo.SliceRecord([]byte{}), kgo.StringRecord(`{"a":}`), kgo.StringRecord("null"))
	require.EqualValues(t, 3, rig.Finish(target.sink(rig.Topic, &connect.Objects{})).DeadLetters)
	require.Equal(t, []string{"={}", "="}, target.got)
	letter := rig.Letters()[2]
	require.Equal(t, []any{`{"a":}`, rig.Topic, int64(3), "collector"}, []any{string(letter.Value), letter.Topic, letter.Offset, letter.Step})

	records, _ := keyed(0, 120)
	rig.Produce(records[:60]...)
	rig.Finish(target.sink(rig.Topic, &connect.Objects{}))
	rig.Produce(records[60:]...)
	require.ErrorContains(t, rig.Try(target.sink(rig.Topic, &connect.Objects{})), "100 records in a row cannot be decoded, the last at partition 0, offset 104")
	rig.Finish(target.sink(rig.Topic, &connect.Objects{SkipUndecodable: true}))
	require.Len(t, rig.Letters(), 123)
}

func TestAvroBecomesJSON(t *testing.T) {
	t.Parallel()
	type Post struct {
		Text string  `json:"text"`
		Lang *string `json:"lang"`
	}
	rig, target := connecttest.New(t), &collector{}
	registry, err := serde.NewRegistry(serde.RegistryConfig{Handler: schema.InMemory(), AutoRegister: true})
	require.NoError(t, err)
	rig.Registry = registry
	rig.Finish(connect.Table(rig.Topic, avro.Of[string](), avro.Of[Post](), map[string]Post{"a": {"hi", new("en")}}))

	rig.Registry = nil
	require.ErrorIs(t, rig.Try(target.sink(rig.Topic, &connect.Objects{})), serde.ErrSetup)
	rig.Registry = registry
	rig.Finish(target.sink(rig.Topic, &connect.Objects{RegistryKeys: true}))
	require.Equal(t, []string{`a={"text":"hi","lang":"en"}`}, target.got)
}
