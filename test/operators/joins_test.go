package operators

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/streamstest"
)

func TestALeftJoinWithUnevenBounds(t *testing.T) {
	r := start(t, 3, func(top topology) {
		streams.LeftJoinStreams(lefts.Stream(top), rights.Stream(top), "join", streams.Between(0, 10*time.Second).Grace(0), leftOrBoth).To(output)
	})
	r.left.At(second(1)).Send("a", "left")
	r.left.At(second(2)).Send("b", "left")
	r.right.At(second(5)).Send("a", "right")
	r.AdvanceEventTime(second(12))
	require.Equal(t, []string{"a=left|right"}, r.results())
	r.AdvanceEventTime(second(30))
	require.Equal(t, []string{"b=left|-"}, r.results())
}

func TestAnUnmatchedRecordComesOutWhenIdle(t *testing.T) {
	r := start(t, 3, func(top topology) {
		spec := streams.Within(time.Second).Grace(0).CloseWhenIdle(time.Second)
		streams.LeftJoinStreams(lefts.Stream(top), rights.Stream(top), "join", spec, leftOrBoth).To(output)
	})
	r.left.Send("a", "left")
	r.Advance(3 * time.Second)
	require.Equal(t, []string{"a=left|-"}, r.results())
}

func TestANullKeyInJoins(t *testing.T) {
	within := streams.Within(time.Second).Grace(0)
	type stream = streams.Stream[string, string]
	for name, tc := range map[string]struct {
		join   func(topology, stream) stream
		passes bool
	}{
		"left, table": {func(top topology, s stream) stream { return streams.LeftJoin(s, rights.Table(top), "j", leftOrBoth) }, true},
		"left, moved": {func(top topology, s stream) stream {
			return streams.LeftJoin(s.Repartition("moved", 0), rights.Table(top), "j", leftOrBoth)
		}, true},
		"left, stream": {func(top topology, s stream) stream {
			return streams.LeftJoinStreams(s, rights.Stream(top), "j", within, leftOrBoth)
		}, true},
		"inner, table": {func(top topology, s stream) stream { return streams.Join(s, rights.Table(top), "j", both) }, false},
		"inner, stream": {func(top topology, s stream) stream {
			return streams.JoinStreams(s, rights.Stream(top), "j", within, both)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, 3, func(top topology) { tc.join(top, lefts.Stream(top)).To(output) })
			r.right.Send("", "under the empty key")
			r.left.SendUnkeyed("left")
			records, letters := r.out.Read(), r.DeadLetters()
			if !tc.passes {
				require.Empty(t, records)
				require.Len(t, letters, 1)
				return
			}
			require.Empty(t, letters)
			require.Len(t, records, 1)
			require.True(t, records[0].NullKey)
			require.Equal(t, "left|-", records[0].Value)
		})
	}
}

func foreignJoin(t *testing.T) rig {
	r := start(t, 3, func(top topology) {
		streams.JoinForeign(lefts.Table(top), rights.Table(top), "join", func(v string) (string, bool) { return v, v != "none" }, both).To(output)
	})
	r.right.Send("c1", "Ada")
	r.right.Send("c2", "Bo")
	return r
}

func TestAForeignKeyThatComesAndGoes(t *testing.T) {
	r := foreignJoin(t)
	r.left.Send("o", "none")
	require.Empty(t, r.results())
	r.left.Send("o", "c1")
	require.Equal(t, []string{"o=c1|Ada"}, r.results())
	r.left.Send("o", "none")
	require.Equal(t, []string{"o=deleted"}, r.results())
}

func TestAForeignKeyThatChangesAndIsDeleted(t *testing.T) {
	r := foreignJoin(t)
	r.left.Send("o", "c1")
	r.left.Send("o", "c2")
	r.left.Delete("o")
	r.right.Send("c1", "Ada L.")
	r.right.Delete("c2")
	require.Equal(t, []string{"o=c1|Ada", "o=c2|Bo", "o=deleted"}, r.results())
}

func TestAForeignRowReachesAllItsManyReferrers(t *testing.T) {
	const n = 10_000 // more than a task does without a pause
	r := foreignJoin(t)
	r.Together(func() {
		for i := range n {
			r.left.Send(text(i), "c1")
		}
	})
	require.Len(t, r.results(), n)
	r.right.Send("c1", "Ada L.")
	require.Len(t, r.results(), n)
	for _, joined := range r.out.Table() {
		require.Equal(t, "c1|Ada L.", joined)
	}
}

func TestARegroupedSumNeverShowsTheRetraction(t *testing.T) {
	r := start(t, 3, func(top topology) {
		group := func(_, v string) string { return strings.Fields(v)[0] }
		amount := func(v string) int { n, _ := strconv.Atoi(strings.Fields(v)[1]); return n }
		sums := streams.Regroup(lefts.Table(top), "sums", group, func(sum int, v string) int { return sum + amount(v) }, func(sum int, v string) int { return sum - amount(v) })
		streams.Map(sums.Changes(), text).To(output)
	})
	r.left.Send("k", "g 5")
	r.left.Send("k", "g 7")
	require.Equal(t, []string{"g=5", "g=7"}, r.results())
}

func TestABacklogJoinsInOrderOfTimeAndTheTableWinsATie(t *testing.T) {
	r := start(t, 3, func(top topology) {
		streams.LeftJoin(lefts.Stream(top), rights.Table(top), "join", leftOrBoth).To(output)
	})
	r.Together(func() {
		for _, at := range []int64{1, 2, 4} {
			r.left.At(second(at)).Send("a", text(at))
		}
		r.right.At(second(2)).Send("a", "row")
		r.right.At(second(3)).Delete("a")
	})
	require.Equal(t, []string{"1|-", "2|row", "4|-"}, r.out.Values())
}

func TestAVersionedJoinReachesBackAsFarAsItsHistory(t *testing.T) {
	r := start(t, 1, func(top topology) {
		streams.Join(lefts.Stream(top), streams.Versioned(rights, top, time.Minute), "join", both).To(output)
	})
	r.right.At(second(0)).Send("a", "old")
	r.right.At(second(100)).Send("a", "new")
	for _, at := range []int64{100, 40, 39} {
		r.left.At(second(at)).Send("a", text(at))
	}
	require.Equal(t, []string{"100|new", "40|old"}, r.out.Values())
	require.Contains(t, r.DeadLetters()[0].Cause, "a longer history")
}

func TestAJoinRefusesKeysThatAnotherHashPlaced(t *testing.T) {
	r := start(t, 2, func(top topology) {
		streams.LeftJoin(lefts.Stream(top), rights.Table(top), "join", leftOrBoth).To(output)
	})
	wrong := 1 - lefts.PartitionOf("a", []byte("a"), 2)
	require.ErrorContains(t, r.Try(func() { r.left.Partition(wrong).Send("a", "") }), "call Repartition")
}

func TestJoinsFollowACustomPartitionerAndUnequalCounts(t *testing.T) {
	byLength := rights.Partitions(5).PartitionBy(func(key string, n int32) int32 { return int32(len(key)) % n })
	top := streams.NewTopology()
	streams.Join(lefts.Partitions(2).Stream(top), byLength.Table(top), "join", both).To(output)
	d := streamstest.New(t, top)
	for _, key := range []string{"a", "bb", "ccc", "dddd"} {
		streamstest.Open(d, byLength).Send(key, "row")
		streamstest.Open(d, lefts).Send(key, key)
	}
	require.Equal(t, []string{"a|row", "bb|row", "ccc|row", "dddd|row"}, streamstest.Open(d, output).Values())
}

func TestTablesWhoseKeySerdesDifferAreJoinedByValue(t *testing.T) {
	decimal, binary := streams.NewTopic("decimal", serde.Int64(), serde.String()), streams.NewTopic("binary", serde.BigEndian[int64](), serde.String())
	joined := streams.NewTopic("joined", serde.Int64(), serde.String())
	top := streams.NewTopology()
	streams.JoinTables(decimal.Table(top), binary.Table(top), "join", both).To(joined)
	d := streamstest.New(t, top)
	for key := range int64(10) {
		streamstest.Open(d, decimal).Send(key, "l")
		streamstest.Open(d, binary).Send(key, "r")
	}
	require.Len(t, streamstest.Open(d, joined).Table(), 10)
}
