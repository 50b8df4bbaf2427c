package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/schema/schematest"
	"github.com/millrace-io/millrace/streams/streamstest"
)

func TestRules(t *testing.T) {
	d := streamstest.NewWith(t, topology(askRiskService), streamstest.Options{Registry: schematest.Registry(t)})
	out := streamstest.Open(d, alerts)
	pay := func(id, country string, cents int64) {
		streamstest.Open(d, payments).SendUnkeyed(Payment{id, "card", country, cents, d.Now()})
	}
	streamstest.Open(d, holders).Send("card", Holder{"holder", "NL"})

	pay("probe", "NL", 1)
	d.Advance(watchFor - time.Second)
	d.Restart()
	pay("theft", "NL", 90_000)
	require.Equal(t, []Alert{{"theft", "a large payment just after a tiny one"}}, out.Values())

	pay("parking", "NL", 50)
	d.Advance(watchFor)
	pay("sofa", "NL", 90_000)
	require.Empty(t, out.Values())

	pay("abroad", "BR", 90_000)
	require.Equal(t, []Alert{{"abroad", "the risk service rates it high"}}, out.Values())
}
