package serde

import (
	"encoding/json"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func lossOf[T any]() error { return JSON[T]().(Lossy).Loses() }

type writeOnly int

func (writeOnly) MarshalText() ([]byte, error) { return nil, nil }

func TestJSONKnowsWhatItWouldLose(t *testing.T) {
	type embedded struct{ N int }
	type whole struct {
		embedded
		At    time.Time
		Raw   json.RawMessage
		Peers map[netip.Addr][]*whole
	}
	type other struct{ N int }
	type twins struct {
		embedded
		other
	}
	type hiding struct {
		embedded
		N string
	}
	type apart struct {
		embedded
		N string `json:"n"`
	}
	type stamped struct {
		time.Time
		N int
	}
	require.NoError(t, lossOf[whole]())
	require.NoError(t, lossOf[apart]())
	require.NoError(t, lossOf[struct{ time.Time }]())
	for want, err := range map[string]error{
		"unexported field n": lossOf[[]map[string]*struct{ n int }](),
		"remove its": lossOf[struct {
			N int `json:"-"`
		}](),
		"both embedded.N and other.N": lossOf[twins](),
		"both embedded.N and N":       lossOf[hiding](),
		"embeds a time.Time":          lossOf[[]stamped](),
		"does not keep the type":      lossOf[map[string]any](),
		"no form for the keys":        lossOf[map[embedded]int](),
		"no form for func":            lossOf[func()](),
		"no method to read that back": lossOf[writeOnly](),
	} {
		require.ErrorContains(t, err, want)
	}
}
