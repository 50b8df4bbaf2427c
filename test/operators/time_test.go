package operators

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams"
)

func TestHopsThatDoNotDivideTheSize(t *testing.T) {
	hopping := streams.Hopping(1600*time.Millisecond, 700*time.Millisecond).Grace(0)
	for name, count := range map[string]streams.Aggregator[string, int64]{
		"in slices":             streams.Count[string](),
		"a row for each window": streams.Fold(func(n int64, _ string) int64 { return n + 1 }),
	} {
		r := start(t, 3, func(top topology) {
			final := streams.AggregateWindows(lefts.Stream(top).Window(hopping), "count", count).Final()
			streams.MapWindow(final, func(_ string, w streams.Window, _ int64) string { return text(w.Start.UnixMilli()) }).To(output)
		})
		r.left.At(time.UnixMilli(1709315512577)).Send("a", "")
		r.CloseWindows()
		require.Equal(t, []string{"1709315511400", "1709315512100"}, r.out.Values(), name)
	}
}

// countByValue counts in windows behind a repartition topic.
func countByValue(spec streams.WindowSpec) func(topology) {
	return func(top topology) {
		showWindows(streams.KeyBy(lefts.Stream(top), same).Window(spec).Count("count").Final())
	}
}

func TestAStalledPartitionIsNeverIdle(t *testing.T) {
	r := start(t, 2, countByValue(tenSeconds()))
	resume := r.left.Stall(0)
	r.left.Partition(0).At(second(1)).Send("", "a")
	r.left.Partition(1).At(second(100)).Send("", "b")
	r.Advance(10 * time.Minute)
	resume()
	r.Advance(time.Minute)
	require.Equal(t, []string{"a=0-10:1"}, r.results())
	require.Empty(t, r.DeadLetters())
}

// There are enough of them to fill many rows of the store.
func TestRecordsWaitForASlowerSenderThroughRestarts(t *testing.T) {
	r := start(t, 2, func(top topology) {
		last := streams.ToTable(streams.KeyBy(lefts.Stream(top), func(string) string { return "all" }), "last")
		streams.Map(last.Changes(), strings.TrimSpace).To(output)
	})
	resume := r.left.Stall(0)
	var want []string
	for burst := range 4 {
		r.Together(func() {
			for i := 50 * burst; i < 50*burst+50; i++ {
				want = append(want, strconv.Itoa(i))
				r.left.Partition(int32(i%2)).At(second(1).Add(time.Duration(i)*time.Millisecond)).Send("", want[i]+strings.Repeat(" ", i*i))
			}
		})
		r.Restart()
	}
	require.Empty(t, r.out.Values())
	resume()
	require.Equal(t, want, r.out.Values())
}

func TestASilentPartitionHoldsTimeUntilItIsIdle(t *testing.T) {
	r := start(t, 2, countByValue(tenSeconds()))
	r.left.Partition(0).At(second(1)).Send("", "a")
	r.left.Partition(0).At(second(100)).Send("", "a")
	r.Advance(29 * time.Second)
	require.Empty(t, r.results())
	r.Advance(time.Second)
	require.Equal(t, []string{"a=0-10:1"}, r.results())
}

func TestIdlenessFromBeforeARestartIsNotTrusted(t *testing.T) {
	r := start(t, 2, countByValue(tenSeconds()))
	r.left.Partition(0).At(second(1)).Send("", "a")
	r.Advance(time.Minute)
	resume := r.left.Stall(0)
	r.Together(func() {
		r.Restart()
		r.left.Partition(0).At(second(2)).Send("", "a")
		r.left.Partition(1).At(second(100)).Send("", "b")
	})
	resume()
	r.CloseWindows()
	require.ElementsMatch(t, []string{"a=0-10:2", "b=100-110:1"}, r.results())
}

func TestCloseWhenIdleEmitsOnce(t *testing.T) {
	spec := tenSeconds().CloseWhenIdle(5 * time.Second)
	for name, build := range map[string]func(topology){
		"in place": func(top topology) { showWindows(lefts.Stream(top).Window(spec).Count("count").Final()) },
		"moved":    countByValue(spec),
	} {
		for _, restartFirst := range []bool{false, true} {
			r := start(t, 3, build)
			r.left.At(second(1)).Send("a", "a")
			if r.Advance(4 * time.Second); restartFirst {
				r.Restart()
			}
			require.Empty(t, r.results(), name)
			r.Advance(5 * time.Second)
			require.Equal(t, []string{"a=0-10:1"}, r.results(), name)
			r.Restart()
			r.Advance(time.Hour)
			require.Empty(t, r.results(), name)
		}
	}
}

func TestCloseWhenIdleWaitsForTheWallClockToPassTheWindow(t *testing.T) {
	r := start(t, 3, countByValue(streams.Tumbling(time.Minute).Grace(0).CloseWhenIdle(5*time.Second)))
	r.left.Send("a", "a")
	r.Advance(64 * time.Second)
	require.Empty(t, r.results())
	r.Advance(2 * time.Second)
	require.Len(t, r.results(), 1)
}

func TestAFinalWindowWaitsThroughSilenceByDefault(t *testing.T) {
	r := start(t, 3, countByValue(tenSeconds()))
	r.left.At(second(1)).Send("a", "a")
	r.Advance(24 * time.Hour)
	require.Empty(t, r.results())
}

func TestALateRecordIsDeadLetteredWholeAlsoAfterARestart(t *testing.T) {
	r := start(t, 1, countByValue(tenSeconds()))
	r.left.At(second(20)).Send("", "a")
	r.Restart()
	r.left.At(second(9)).WithHeader("trace", "7").Send("", "b")
	letters := r.DeadLetters()
	require.Len(t, letters, 1)
	require.Equal(t, "b", string(letters[0].Value))
	require.Equal(t, "7", string(letters[0].Header("trace")))
	require.Equal(t, int64(9000), letters[0].Time)
	require.Contains(t, letters[0].Cause, "a longer Grace")
}

func TestTheLateStreamTakesThePlaceOfDeadLetters(t *testing.T) {
	for _, shape := range []streams.Shape{streams.Tumbling(time.Second), streams.Sliding(time.Second), streams.Session(time.Second)} {
		r := start(t, 1, func(top topology) {
			windowed := streams.KeyBy(lefts.Stream(top), same).Window(shape.Grace(time.Second))
			windowed.Count("count")
			windowed.Late().To(output)
		})
		r.left.At(second(20)).Send("", "on time")
		r.left.At(second(19)).Send("", "within grace")
		r.left.At(second(17)).Send("", "late")
		require.Equal(t, []string{"late"}, r.out.Values())
		require.Empty(t, r.DeadLetters())
	}
}

func TestOneWildTimestampMakesNothingLate(t *testing.T) {
	r := start(t, 1, countByValue(tenSeconds()))
	r.left.At(second(1)).Send("", "a")
	r.left.At(r.Now().Add(time.Hour)).Send("", "from the future")
	r.Together(func() {
		r.left.At(second(1_000_000)).Send("", "a jump that nothing confirms")
		r.left.At(second(2)).Send("", "a")
	})
	r.left.At(second(10)).Send("", "b")
	require.Equal(t, []string{"a=0-10:2"}, r.results())
	require.Empty(t, r.DeadLetters())
}

func TestEventTimeReplacesTheTimestamp(t *testing.T) {
	r := start(t, 1, func(top topology) {
		lefts.Stream(top).EventTime(func(v string) time.Time { at, _ := time.Parse(time.DateOnly, v); return at }).To(output)
	})
	r.left.Send("a", "1970-01-02")
	r.left.Send("a", "no date")
	records := r.out.Read()
	require.Len(t, records, 1)
	require.Equal(t, second(86400), records[0].Time)
	require.Contains(t, r.DeadLetters()[0].Cause, "event time is missing")
}

func TestSessionsMergeAndDeleteTheirParts(t *testing.T) {
	r := start(t, 3, func(top topology) {
		showWindows(streams.ChangesAndDeletes(lefts.Stream(top).Window(streams.Session(5 * time.Second).Grace(time.Minute)).Count("count")))
	})
	for _, at := range []int64{0, 10, 5} {
		r.left.At(second(at)).Send("a", "")
	}
	require.Equal(t, []string{"0-0:{1 false}", "10-10:{1 false}", "0-0:{0 true}", "10-10:{0 true}", "0-10:{3 false}"}, r.out.Values())
}

// A hot key's windows take many pages, and more than one slice of work to close.
func TestManyWindowsOfOneKeyClose(t *testing.T) {
	const n = 20_000
	r := start(t, 1, func(top topology) {
		showWindows(lefts.Stream(top).Window(streams.Tumbling(time.Second).Grace(24 * time.Hour)).Count("count").Final())
	})
	r.Together(func() {
		for i := range int64(n) {
			r.left.At(second(i*7919%n)).Send("a", "")
		}
	})
	r.Restart()
	r.CloseWindows()
	values := r.out.Values()
	require.Len(t, values, n)
	for i, value := range values {
		require.Equal(t, text(i)+"-"+text(i+1)+":1", value)
	}
}

func TestCloseWhenIdleIsNotPutOffByAnotherInputOfItsTask(t *testing.T) {
	r := start(t, 1, func(top topology) {
		named := streams.LeftJoin(lefts.Stream(top), rights.Table(top), "named", leftOrBoth)
		showWindows(named.Window(tenSeconds().CloseWhenIdle(5 * time.Second)).Count("count").Final())
	})
	r.left.At(second(1)).Send("a", "")
	for range 6 {
		r.Advance(time.Second)
		r.right.Send("b", "")
	}
	require.Equal(t, []string{"a=0-10:1"}, r.results())
}
