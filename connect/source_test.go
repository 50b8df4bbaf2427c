package connect_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/connecttest"
	"github.com/millrace-io/millrace/serde"
)

func numbers(n int) (all []string) {
	for i := range n {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

func counting(topic string, n int) connect.Connector {
	return connect.Items(topic, nil, serde.Decimal[int](), func(yield func(connect.Item[string, int]) bool) {
		for i := 0; i < n && yield(connect.Item[string, int]{Value: i}); i++ {
		}
	})
}

// ticker counts for ever, and calls before ahead of each checkpoint.
func ticker(topic string, before func(n int) error) connect.Connector {
	return connect.NewSource("ticker", connect.Topic{Name: topic}, connect.SourceFunc(func(ctx context.Context, w *connect.Writer) error {
		n, _ := strconv.Atoi(string(w.Position("next")))
		for ; ctx.Err() == nil; n++ {
			w.Write(connect.Record{Value: []byte(strconv.Itoa(n))})
			w.Save("next", []byte(strconv.Itoa(n+1)))
			if err := before(n); err != nil {
				return err
			}
			if err := w.Checkpoint(); err != nil {
				return err
			}
			time.Sleep(time.Millisecond)
		}
		return nil
	}))
}

func never(int) error { return nil }

func past(n int64) func(connect.Status) bool {
	return func(s connect.Status) bool { return s.Records >= n }
}

func TestSequenceResumesByCount(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	require.EqualValues(t, 100, rig.Finish(counting(rig.Topic, 100)).Records)
	require.EqualValues(t, 0, rig.Finish(counting(rig.Topic, 100)).Records)
	require.EqualValues(t, 59_900, rig.Finish(counting(rig.Topic, 60_000)).Records)
	require.Equal(t, numbers(60_000), rig.Values())

	rig.DeleteTopic()
	rig.Finish(counting(rig.Topic, 10))
	require.Equal(t, numbers(10), rig.Values(), "a topic made anew is filled anew")
}

func TestRecordsKeepTheirParts(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	rig.Partitions = 1
	headers := []connect.Header{{Key: "h", Value: []byte("v")}}
	status := rig.Finish(connect.Records(rig.Topic, func(yield func(connect.Record) bool) {
		yield(connect.Record{Key: []byte{}, Value: []byte{}, Time: time.UnixMilli(0), Headers: headers})
		yield(connect.Record{})
		yield(connect.Record{Value: make([]byte, connect.MaxRecordBytes)})
		yield(connect.Record{Value: make([]byte, connect.MaxRecordBytes+1)})
		yield(connect.Record{Time: time.UnixMilli(-5000)})
	}))
	got := rig.Records()
	require.Len(t, got, 3)
	require.Equal(t, []any{[]byte{}, []byte{}, int64(0), headers}, []any{got[0].Key, got[0].Value, got[0].Timestamp.UnixMilli(), got[0].Headers})
	require.True(t, got[1].Key == nil && got[1].Value == nil)
	require.WithinDuration(t, time.Now(), got[1].Timestamp, time.Hour)
	require.EqualValues(t, 2, status.DeadLetters)
	require.Contains(t, rig.Letters()[1].Cause, "before 1970")

	described, err := kadm.NewClient(rig.Client()).DescribeTopicConfigs(t.Context(), rig.Topic)
	require.NoError(t, err)
	settings := map[string]string{}
	for _, c := range described[0].Configs {
		settings[c.Key] = c.MaybeValue()
	}
	require.Equal(t, "-1", settings["retention.ms"])
}

func TestTableWritesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	write := func(rows map[string]string) int64 {
		return rig.Finish(connect.Table(rig.Topic, serde.String(), serde.String(), rows)).Records
	}
	require.EqualValues(t, 3, write(map[string]string{"a": "1", "b": "2", "c": "3"}))
	require.EqualValues(t, 0, write(map[string]string{"a": "1", "b": "2", "c": "3"}))
	require.EqualValues(t, 2, write(map[string]string{"a": "1", "b": "two"}))
	table := map[string]string{}
	for _, r := range rig.Records() {
		require.Zero(t, r.Timestamp.UnixMilli())
		require.EqualValues(t, kgo.StickyKeyPartitioner(nil).ForTopic("").Partition(r, 3), r.Partition)
		if table[string(r.Key)] = string(r.Value); r.Value == nil {
			delete(table, string(r.Key))
		}
	}
	require.Equal(t, map[string]string{"a": "1", "b": "two"}, table)
}

func TestWhatFollowsTheLastCheckpointIsDropped(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	calls := 0
	source := ticker(rig.Topic, func(n int) error {
		switch calls++; {
		case n == 30:
			return errors.New("out of paper")
		case calls%10 == 0:
			return connect.Retry(errors.New("jammed"))
		}
		return nil
	})
	require.EqualError(t, rig.Try(source), "source ticker: out of paper")
	require.Equal(t, numbers(30), rig.Values())
	require.EqualValues(t, 3, source.Status().Retries)
}

func TestOneCopyOwnsASource(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	first, second := ticker(rig.Topic, never), ticker(rig.Topic, never)
	stopFirst := rig.Start(first)
	rig.Await(first, past(1))
	rig.Instance = "two"
	stopSecond := rig.Start(second)
	require.Eventually(t, func() bool {
		groups, err := kadm.NewClient(rig.Client()).DescribeGroups(t.Context(), rig.App+"-ticker")
		group := groups[rig.App+"-ticker"]
		return err == nil && group.State == "Stable" && len(group.Members) == 2
	}, connecttest.Patience, 50*time.Millisecond)
	rig.Await(first, past(first.Status().Records+50))
	require.Equal(t, connect.Status{}, second.Status())

	require.NoError(t, stopFirst())
	rig.Await(second, past(50))
	require.NoError(t, stopSecond())
	require.Equal(t, numbers(int(first.Status().Records+second.Status().Records)), rig.Values())
}

func TestAFencedSourceStartsOverFromWhatIsCommitted(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	source := ticker(rig.Topic, never)
	stop := rig.Start(source)
	for range 3 {
		rig.Await(source, past(source.Status().Records+20))
		retries := source.Status().Retries
		_, _, err := rig.Client(kgo.TransactionalID(rig.App + "-ticker")).ProducerID(t.Context())
		require.NoError(t, err)
		rig.Await(source, func(s connect.Status) bool { return s.Retries > retries && s.Problem == "" })
	}
	require.NoError(t, stop())
	values := rig.Values()
	require.Equal(t, numbers(len(values)), values)
}

func TestASecondCopyWithTheSameNameStopsTheFirst(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	first, outcome := ticker(rig.Topic, never), make(chan error)
	go func() { outcome <- first.Run(t.Context(), rig.Env) }()
	rig.Await(first, past(10))
	second := ticker(rig.Topic, never)
	stop := rig.Start(second)
	require.ErrorContains(t, <-outcome, "a name of its own")
	rig.Await(second, past(10))
	require.NoError(t, stop())
	values := rig.Values()
	require.Equal(t, numbers(len(values)), values)
}

func TestBadSettingsAreRefused(t *testing.T) {
	env := connect.Env{App: "a b", Instance: "one", Cluster: connect.Cluster{Brokers: []string{"unused"}}}
	require.ErrorContains(t, counting("t", 1).Run(t.Context(), env), "use letters")
	env.App, env.Instance = "app", ""
	require.ErrorContains(t, counting("t", 1).Run(t.Context(), env), "Env.Instance")
}
