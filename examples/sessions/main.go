// Sessions finds each visitor's sessions in a web server's access log.
package main

import (
	"flag"
	"time"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

var (
	gap   = flag.Duration("gap", 30*time.Minute, "the longest pause within a session")
	grace = flag.Duration("grace", 10*time.Minute, "how far out of order the log's lines may be")

	hits   = streams.NewTopic("access-log", serde.String(), serde.New(appendHit, parseHit)).Partitions(1)
	visits = streams.NewTopic("visits", serde.String(), serde.JSON[Visit]())
)

// Traffic is what a session adds up.
type Traffic struct {
	Hits  int64 `json:"hits"`
	Bytes int64 `json:"bytes"`
}

func (t Traffic) Add(h Hit) Traffic { return t.Merge(Traffic{1, h.Bytes}) }
func (t Traffic) Merge(other Traffic) Traffic {
	return Traffic{t.Hits + other.Hits, t.Bytes + other.Bytes}
}

// A Visit is one session.
type Visit struct {
	Visitor string    `json:"visitor"`
	Start   time.Time `json:"start"`
	End     time.Time `json:"end"`
	Traffic
}

func newVisit(visitor string, w streams.Window, t Traffic) Visit {
	return Visit{visitor, w.Start, w.End, t}
}

func topology() *streams.Topology {
	t := streams.NewTopology()
	byVisitor := streams.KeyBy(hits.Stream(t).EventTime(Hit.When), Hit.Visitor)
	sessions := byVisitor.Window(streams.Session(*gap).Grace(*grace))
	traffic := streams.AggregateWindows(sessions, "traffic", streams.Fold(Traffic.Add).Merging(Traffic.Merge))
	streams.MapWindow(traffic.Final(), newVisit).To(visits)
	return t
}

func main() {
	a := app.New("sessions")
	a.Drain, a.CloseWindows, a.Temporary, a.After = true, true, true, report
	flag.Parse()
	a.Main(topology(), source())
}
