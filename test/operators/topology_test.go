package operators

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

func TestMistakesComeBackTogetherWithTheirLines(t *testing.T) {
	var want [][2]string
	expect := func(text string, _ any) {
		_, file, line, _ := runtime.Caller(1)
		want = append(want, [2]string{fmt.Sprintf("%s:%d: ", file, line), text})
	}
	type hidden struct{ n int }
	top := streams.NewTopology()
	s := lefts.Stream(top)
	count := s.Count("count")
	expect(`the name "count" is taken`, s.Count("count"))
	expect("cannot be used in a topic's name", s.Count("two words"))
	expect("is already read", lefts.Stream(top))
	expect("cannot be a key", streams.KeyBy(s, func(string) float64 { return 0 }))
	expect("cannot be a key", streams.KeyBy(s, func(string) time.Time { return time.Time{} }))
	expect("unexported field n", streams.Aggregate(s, "hidden", streams.Fold(func(h hidden, _ string) hidden { return hidden{h.n + 1} })))
	expect("multiply by time.Second", s.Window(streams.Tumbling(10).Grace(0)))
	expect("Hopping takes the size first", s.Window(streams.Hopping(time.Second, time.Minute).Grace(0)))
	expect("Merging", streams.AggregateWindows(s.Window(streams.Session(time.Second).Grace(0)), "sessions", streams.Fold(both)))
	expect("give From nothing that adds up", streams.AggregateWindows(s.Window(streams.Sliding(time.Second).Grace(0)), "ahead", streams.Count[string]().From(func() int64 { return 1 })))
	expect("Late must come after", s.Window(tenSeconds()).Late())
	expect("straight after", s.Peek(func(_, _ string) {}).EventTime(func(string) time.Time { return time.Time{} }))
	expect("TTL needs a table with a store", count.Filter(func(int64) bool { return true }).TTL(time.Hour))
	expect("different topologies", s.Merge(rights.Stream(streams.NewTopology())))
	expect("cannot be negative", streams.JoinStreams(s, s, "join", streams.Within(-time.Second).Grace(0), both))
	expect("the aggregator is empty", streams.Aggregate(s, "empty", streams.Aggregator[string, int]{}))

	mistakes := strings.Split(top.Check().Error(), "\n")
	require.Len(t, mistakes, len(want))
	for _, w := range want {
		require.Regexp(t, `(?m)^\Q`+w[0]+`\E.*\Q`+w[1]+`\E`, top.Check().Error())
	}
}

func TestAnotherSerdeMendsALossyType(t *testing.T) {
	type hidden struct{ text string }
	top := streams.NewTopology()
	streams.Aggregate(lefts.Stream(top), "last", streams.Fold(func(_ hidden, v string) hidden { return hidden{v} })).WithSerde(serde.New(
		func(dst []byte, h hidden) ([]byte, error) { return append(dst, h.text...), nil },
		func(data []byte) (hidden, error) { return hidden{string(data)}, nil },
	))
	require.NoError(t, top.Check())
	require.ErrorContains(t, streams.NewTopology().Check(), "the topology is empty")
}

func TestATopologyDescribesItself(t *testing.T) {
	top := streams.NewTopology()
	streams.KeyBy(lefts.Stream(top), same).Count("count").To(numbers)
	require.Equal(t, `piece 0
   0 Read "lefts"
   1 KeyBy <- 0
   2 Combine <- 1
   3 Repartition "count" <- 2
piece 1
   4 Repartitioned "count" <- 3
   5 Count "count" <- 4 [state]
   6 To "numbers" <- 5
`, top.String())
	require.Equal(t, `flowchart TD
  subgraph piece0 ["piece 0"]
    n0(["Read lefts"])
    n1["KeyBy"]
    n2["Combine"]
    n3(["Repartition count"])
  end
  subgraph piece1 ["piece 1"]
    n4(["Repartitioned count"])
    n5[("Count count")]
    n6(["To numbers"])
  end
  n0 --> n1
  n1 --> n2
  n2 --> n3
  n3 -.-> n4
  n4 --> n5
  n5 --> n6
`, top.Mermaid())
}
