package avro_test

import (
	"testing"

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
