package avro_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
)

type original struct {
	Count int32
	Name  string
}

// evolves checks the registry's verdicts on a change from original to T, and that a T can then be read as promised.
func evolves[T any](t *testing.T, backward, forward bool, want T) {
	t.Helper()
	before, after := avro.Named[original]("R"), avro.Named[T]("R")
	for level, allowed := range map[sr.CompatibilityLevel]bool{sr.CompatBackward: backward, sr.CompatForward: forward} {
		site := newSite(t)
		require.NoError(t, site.Registry.Client().SetCompatibility(t.Context(), sr.SetCompatibility{Level: level})[0].Err)
		old := write(t, site, before, original{7, "Ada"})
		data, err := after.Codec(site).Append(nil, want)
		switch {
		case !allowed:
			require.ErrorIs(t, err, serde.ErrSetup, "%T under %s", want, level)
		case level == sr.CompatBackward:
			require.NoError(t, err)
			require.Equal(t, want, read(t, site, after, old))
		default:
			require.NoError(t, err)
			require.EqualValues(t, 7, read(t, site, before, data).Count)
		}
	}
}

func TestChangesToAStruct(t *testing.T) {
	type optional struct {
		Note *string
		original
		Tags []string
		Tier string `avro:"tier,default=basic"`
	}
	type required struct {
		original
		Age int
	}
	type removed struct{ Count int32 }
	type renamed struct {
		Count int32
		Who   string `avro:"who,alias=Name"`
	}
	type widened[N any] struct {
		Name  string
		Count N
	}
	first := original{7, "Ada"}
	evolves(t, true, true, optional{original: first, Tier: "basic"})
	evolves(t, false, true, required{original: first})
	evolves(t, true, false, removed{7})
	evolves(t, true, false, renamed{7, "Ada"})
	evolves(t, true, false, widened[int64]{"Ada", 7})
	evolves(t, true, false, widened[float64]{"Ada", 7})
	evolves(t, true, false, widened[*int32]{"Ada", new(int32(7))})
	evolves(t, false, false, widened[string]{})
}

type times struct {
	At, Never time.Time
	Maybe     *time.Time
	ByName    map[string][]time.Time
	Day       time.Time `avro:"day,date"`
}

func TestStateKeepsTimesExactly(t *testing.T) {
	site := newSite(t)
	site.Internal = true
	at := time.Date(2030, 1, 2, 3, 4, 5, 678_901_234, time.FixedZone("", 5*3600+2700+60))
	v := times{At: at, Maybe: &at, ByName: map[string][]time.Time{"a": {at}}, Day: at}
	data := write(t, site, avro.Named[times]("R"), v)
	require.Equal(t, v, read(t, site, avro.Named[times]("R"), data))
	require.Equal(t, at, read(t, site, avro.Of[time.Time](), write(t, serde.Site{Topic: "u", Internal: true, Registry: site.Registry}, avro.Of[time.Time](), at)))

	type later struct {
		times
		Since time.Time `avro:"since,default=1500000"`
	}
	next := read(t, site, avro.Named[later]("R"), data)
	require.Equal(t, later{v, time.UnixMicro(1_500_000).UTC()}, next)
	require.Equal(t, next, read(t, site, avro.Named[later]("R"), write(t, site, avro.Named[later]("R"), next)))

	type earlier struct{ Maybe *time.Time }
	require.Equal(t, earlier{&at}, read(t, site, avro.Named[earlier]("R"), data))
	require.Equal(t, times{}.Maybe, read(t, site, avro.Named[times]("R"), write(t, site, avro.Named[later]("R"), later{})).Maybe)
}

func TestATopicKeepsMicroseconds(t *testing.T) {
	at := time.Date(2030, 1, 2, 3, 4, 5, 678_901_000, time.UTC)
	roundTrip(t, avro.Of[times](), times{At: at, Maybe: &at, ByName: map[string][]time.Time{"a": {at}}})
}

func TestTheUnitOfABareNumberIsNotGuessed(t *testing.T) {
	type untagged struct{ At time.Time }
	type tagged struct {
		At time.Time `avro:"At,timestamp-millis"`
	}
	site := newSite(t)
	data := write(t, site, avro.Of[struct{ At int64 }](), struct{ At int64 }{1500})
	_, err := avro.Of[untagged]().Codec(site).Decode(data)
	require.ErrorContains(t, err, "no unit of time")
	require.Equal(t, time.UnixMilli(1500).UTC(), read(t, site, avro.Of[tagged](), data).At)
}

func TestFieldsThatWouldBeLostAreNamed(t *testing.T) {
	type hiding struct {
		original
		Count string
	}
	type stamped struct {
		time.Time
		N int
	}
	require.NoError(t, avro.Of[times]().Loses())
	require.ErrorContains(t, avro.Of[hiding]().Loses(), "both original.Count and Count")
	require.ErrorContains(t, avro.Of[struct{ S stamped }]().Loses(), "embeds a time.Time")
	_, err := avro.Of[stamped]().Schema()
	require.ErrorContains(t, err, "no field for Time")
}
