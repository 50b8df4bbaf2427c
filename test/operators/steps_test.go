package operators

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/schema/schematest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/streamstest"
)

func TestHeadersTravelAndChangeForOneBranchAlone(t *testing.T) {
	r := start(t, 1, func(top topology) {
		s := lefts.Stream(top).Repartition("moved", 0)
		streams.MapRecord(s, func(r streams.Record[string, string]) string {
			r.SetHeader("seen", r.Header("trace"))
			r.DeleteHeader("trace")
			return r.Value
		}).To(output)
		s.To(output)
	})
	r.left.WithHeader("trace", "7").Send("a", "")
	records := r.out.Read()
	require.Equal(t, map[string]string{"seen": "7"}, records[0].Headers)
	require.Equal(t, map[string]string{"trace": "7"}, records[1].Headers)
}

func TestARecordKnowsItsPosition(t *testing.T) {
	r := start(t, 3, func(top topology) {
		keyed := lefts.Stream(top).FilterRecord(func(r streams.Record[string, string]) bool { return r.HasKey() })
		streams.MapRecord(keyed, func(r streams.Record[string, string]) string {
			topic, partition, offset, _ := r.Position()
			return text([]any{topic, partition, offset, r.Time().Unix()})
		}).To(output)
	})
	r.left.Partition(2).SendUnkeyed("")
	r.left.Partition(2).At(second(5)).Send("a", "")
	require.Equal(t, []string{"[lefts 2 1 5]"}, r.out.Values())
}

func TestToChosenWritesWhereEachRecordSays(t *testing.T) {
	top := streams.NewTopology()
	lefts.Stream(top).ToChosen(output, func(_, value string) string { return "to-" + value })
	d := streamstest.New(t, top)
	in := streamstest.Open(d, lefts)
	in.Send("a", "x")
	in.Send("b", "y")
	require.Equal(t, map[string]string{"b": "y"}, streamstest.Open(d, streams.NewTopic("to-y", serde.String(), serde.String())).Table())
	require.ErrorContains(t, d.Try(func() { in.Send("c", "no/name") }), "cannot be used in a topic's name")
}

func TestErrorsOfAStep(t *testing.T) {
	attempts, broken := 0, errors.New("broken")
	r := start(t, 1, func(top topology) {
		streams.TryMap(lefts.Stream(top), func(v string) (string, error) {
			switch attempts++; {
			case v == "reject":
				return "", streams.Reject(errors.New("unwanted"))
			case v == "retry" && attempts < 4:
				return "", streams.Retry(errors.New("busy"))
			case v == "stop":
				return "", broken
			}
			return v, nil
		}).To(output)
	})
	r.left.Send("a", "reject")
	r.left.Send("b", "retry")
	require.Equal(t, []string{"b=retry"}, r.results())
	require.Equal(t, "unwanted", r.DeadLetters()[0].Cause)

	var failure *streams.Failure
	require.ErrorAs(t, r.Try(func() { r.left.Send("c", "stop") }), &failure)
	require.ErrorIs(t, failure, broken)
	require.Equal(t, int64(2), failure.Offset)
	require.Contains(t, failure.Where, "steps_test.go:")
	broken = nil
	r.Restart()
	require.Equal(t, []string{"c="}, r.results(), "the record is tried again after a restart")
}

func TestAPanicCommitsNothingOfItsEpoch(t *testing.T) {
	r := start(t, 1, func(top topology) { streams.Map(lefts.Stream(top), func(v string) string { return v[:1] }).To(output) })
	err := r.Try(func() {
		r.Together(func() { r.left.Send("a", "fine"); r.left.Send("b", "") })
	})
	require.ErrorContains(t, err, `offset 1, key "b": panic`)
	require.Empty(t, r.results())
}

func TestAnOversizedOutputStops(t *testing.T) {
	r := start(t, 1, func(top topology) {
		streams.Map(lefts.Stream(top), func(v string) string { return strings.Repeat(v, 2<<20) }).To(output)
	})
	require.ErrorContains(t, r.Try(func() { r.left.Send("a", "x") }), "max.message.bytes")
}

var numbers = streams.NewTopic("numbers", serde.String(), serde.Int64())

func TestUndecodableRecords(t *testing.T) {
	r := start(t, 1, func(top topology) { streams.Map(numbers.Stream(top), text).To(output) })
	in := streamstest.Open(r.Driver, numbers)
	in.Delete("null is no number")
	in.Send("a", 1)
	for range 99 {
		in.SendBytes("a", []byte("one"))
	}
	require.Equal(t, []string{"a=1"}, r.results())
	require.Len(t, r.DeadLetters(), 100)
	r.Restart()
	require.ErrorContains(t, r.Try(func() { in.SendBytes("a", []byte("one")) }), "100 records in a row")

	r = start(t, 1, func(top topology) { numbers.Table(top) })
	require.ErrorContains(t, r.Try(func() { streamstest.Open(r.Driver, numbers).SendBytes("a", []byte("one")) }), "mend the serde")
}

func TestANullKeyAtAKeyedStepIsDeadLettered(t *testing.T) {
	r := start(t, 3, func(top topology) {
		s := lefts.Stream(top)
		s.Count("count")
		s.Window(tenSeconds()).Count("windows")
		s.Dedupe("dedupe", time.Second)
		streams.ToTable(s, "table")
		streams.Process(s, "process", reminder{})
	})
	r.left.SendUnkeyed("")
	letters := r.DeadLetters()
	require.Len(t, letters, 5)
	for _, letter := range letters {
		require.Contains(t, letter.Cause, "KeyBy")
	}
}

func TestANilInAStreamDeletesFromItsTable(t *testing.T) {
	pointers := streams.NewTopic("pointers", serde.String(), serde.JSON[*int]())
	r := start(t, 3, func(top topology) {
		streams.MapTable(streams.ToTable(pointers.Stream(top), "table"), func(_ string, n *int) string { return text(*n) }).To(output)
	})
	in := streamstest.Open(r.Driver, pointers)
	in.Send("a", new(1))
	in.Send("a", nil)
	require.Equal(t, []string{"a=1", "a=deleted"}, r.results())
}

func TestLatestCoalescesAndChangesDoesNot(t *testing.T) {
	type table = streams.Table[string, int64]
	for want, stream := range map[string]func(table) streams.Stream[string, int64]{"[3]": table.Latest, "[1 2 3]": table.Changes} {
		r := start(t, 3, func(top topology) {
			streams.Map(stream(streams.KeyBy(lefts.Stream(top), same).Count("count")), text).To(output)
		})
		r.Together(func() {
			for range 3 {
				r.left.Send("", "a")
			}
		})
		require.Equal(t, want, text(r.out.Values()))
	}
}

func TestTTLDeletesDownstreamAndRepeatsNothing(t *testing.T) {
	r := start(t, 1, func(top topology) { lefts.Table(top).TTL(10 * time.Second).To(output) })
	r.left.At(second(0)).Send("a", "1")
	r.left.At(second(5)).Send("a", "2")
	r.left.At(second(11)).Send("b", "3")
	r.Restart()
	r.AdvanceEventTime(second(15))
	require.Equal(t, []string{"a=1", "a=2", "b=3", "a=deleted"}, r.results())
}

func TestDedupeKeepsAnEarlierRecordFromASlowerPartition(t *testing.T) {
	r := start(t, 2, func(top topology) { streams.KeyBy(lefts.Stream(top), same).Dedupe("seen", 5*time.Second).To(output) })
	r.left.Partition(0).At(second(100)).Send("", "a")
	for _, at := range []int64{10, 14, 96} {
		r.left.Partition(1).At(second(at)).Send("", "a")
	}
	records := r.out.Read()
	require.Len(t, records, 2)
	require.Equal(t, second(10), records[1].Time)
}

// reminder counts a key's records, and emits the count a minute after the last by the wall clock.
type reminder struct{}

func (reminder) OnRecord(k *streams.Keyed[string, int, string], value string) error {
	switch *k.State()++; value {
	case "cancel":
		k.CancelTimer("remind")
	case "reject":
		return streams.Reject(errors.New("unwanted"))
	default:
		k.SetWallTimer("remind", k.Now().Add(time.Minute))
	}
	return nil
}

func (reminder) OnTimer(k *streams.Keyed[string, int, string], timer streams.Timer) error {
	k.Emit(text([]any{timer.Name, timer.Wall, *k.State()}))
	return nil
}

func TestWallTimersAreReplacedCancelledAndKept(t *testing.T) {
	r := start(t, 3, func(top topology) { streams.Process(lefts.Stream(top), "reminders", reminder{}).To(output) })
	r.left.Send("a", "")
	r.left.Send("b", "")
	r.Advance(30 * time.Second)
	r.left.Send("a", "")
	r.left.Send("b", "cancel")
	r.Restart()
	r.Advance(59 * time.Second)
	require.Empty(t, r.results())
	r.Advance(time.Second)
	require.Equal(t, []string{"a=[remind true 2]"}, r.results())
	r.Restart()
	r.Advance(time.Hour)
	require.Empty(t, r.results())
	require.ErrorContains(t, r.Try(func() { r.left.Send("a", "reject") }), "cannot Reject")
}

func TestAProcessorsStateExpires(t *testing.T) {
	r := start(t, 1, func(top topology) {
		streams.Process(lefts.Stream(top), "reminders", reminder{}).TTL(10 * time.Second).To(output)
	})
	for _, at := range []int64{0, 10, 19} {
		r.left.At(second(at)).Send("a", "")
	}
	r.Advance(time.Minute)
	require.Equal(t, []string{"a=[remind true 2]"}, r.results())
}

func TestAvroKeysValuesAndState(t *testing.T) {
	type Card struct{ Number string }
	type Payment struct{ Cents int64 }
	payments, totals := streams.NewTopic("payments", avro.Of[Card](), avro.Of[Payment]()), streams.NewTopic("totals", avro.Of[Card](), avro.Of[Payment]())
	top := streams.NewTopology()
	streams.Aggregate(payments.Stream(top), "totals", streams.Reduce(func(a, b Payment) Payment { return Payment{a.Cents + b.Cents} })).To(totals)
	d := streamstest.NewWith(t, top, streamstest.Options{Registry: schematest.Registry(t), OnDisk: true})
	streamstest.Open(d, payments).Send(Card{"1"}, Payment{5})
	d.Restart()
	streamstest.Open(d, payments).Send(Card{"1"}, Payment{7})
	require.Equal(t, map[Card]Payment{{"1"}: {12}}, streamstest.Open(d, totals).Table())
}

func TestTheDriverReadsStateBackThroughItsSerde(t *testing.T) {
	forgetful := serde.New(func(dst []byte, _ int64) ([]byte, error) { return dst, nil }, func([]byte) (int64, error) { return 100, nil })
	r := start(t, 1, func(top topology) {
		streams.Map(lefts.Stream(top).Count("count").WithSerde(forgetful).Changes(), text).To(output)
	})
	r.left.Send("a", "")
	r.left.Send("a", "")
	require.Equal(t, []string{"1", "101"}, r.out.Values())
}

func TestAnOpeningBalanceCountsOnce(t *testing.T) {
	balance := streams.Count[string]().From(func() int64 { return 100 })
	r := start(t, 3, func(top topology) {
		all := streams.KeyBy(lefts.Stream(top), func(string) string { return "all" })
		streams.MapTable(streams.Aggregate(all, "balance", balance), func(_ string, n int64) string { return text(n) }).To(output)
		hopping := streams.AggregateWindows(all.Window(streams.Hopping(2*time.Second, time.Second).Grace(0)), "windows", balance)
		streams.RekeyWindow(hopping.Final(), func(_ string, w streams.Window, n int64) (string, string) { return text(w.Start.Unix()), text(n) }).To(output)
	})
	r.left.At(second(10)).Send("a", "")
	r.left.At(second(11)).Send("b", "")
	r.CloseWindows()
	require.Equal(t, map[string]string{"all": "102", "9": "101", "10": "102", "11": "101"}, r.out.Table())
}
