// Edits counts Wikipedia's edits by people, for each wiki and hour.
package main

import (
	"time"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

var (
	edits  = streams.NewTopic("edits", serde.String(), serde.JSON[Edit]())
	wikis  = streams.NewTopic("wikis", serde.String(), serde.String())
	hourly = streams.NewTopic("edits-hourly", serde.String(), serde.JSON[Hour]())
)

func topology() *streams.Topology {
	t := streams.NewTopology()
	byPeople := streams.TryMap(edits.Stream(t).EventTime(Edit.When), Edit.Check).Filter(Edit.ByPerson)
	named := streams.LeftJoin(streams.KeyBy(byPeople, Edit.Wiki), wikis.Table(t), "with-name", Edit.Named)
	hours := named.Window(streams.Tumbling(time.Hour).Grace(maxDisorder))
	totals := streams.AggregateWindows(hours, "totals", streams.Fold(Totals.Add))
	streams.MapWindow(totals.Latest(), newHour).To(hourly)
	return t
}

func main() {
	a := app.New("edits") // flags, signals, and a broker in the process unless -brokers names one
	a.Drain, a.Temporary, a.After = true, true, report
	a.Main(topology(), inputs()...)
}
