// Package operators tests the DSL's rules one at a time, through streamstest.
package operators

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/streamstest"
)

var (
	lefts  = streams.NewTopic("lefts", serde.String(), serde.String())
	rights = streams.NewTopic("rights", serde.String(), serde.String())
	output = streams.NewTopic("output", serde.String(), serde.String())
)

type (
	topology = *streams.Topology
	topic    = streamstest.Topic[string, string]
)

// A rig is a driver with the three topics open. The topology need not use them all.
type rig struct {
	*streamstest.Driver
	left, right, out topic
}

func start(t *testing.T, partitions int32, build func(topology)) rig {
	t.Helper()
	top := streams.NewTopology()
	build(top)
	r := rig{Driver: streamstest.NewWith(t, top, streamstest.Options{Partitions: partitions})}
	for declared, opened := range map[*streams.Topic[string, string]]*topic{&lefts: &r.left, &rights: &r.right, &output: &r.out} {
		if strings.Contains(top.String(), strconv.Quote(declared.Name())) {
			*opened = streamstest.Open(r.Driver, *declared)
		}
	}
	return r
}

// results returns the new output as key=value, or key=deleted.
func (r rig) results() (results []string) {
	for _, record := range r.out.Read() {
		if record.Deleted {
			record.Value = "deleted"
		}
		results = append(results, record.Key+"="+record.Value)
	}
	return results
}

func second(n int64) time.Time { return time.Unix(n, 0).UTC() }

func text[V any](v V) string { return fmt.Sprint(v) }

func both(l, r string) string { return l + "|" + r }

func leftOrBoth(l string, r *string) string {
	if r == nil {
		return l + "|-"
	}
	return both(l, *r)
}

func same(value string) string { return value }

// showWindows writes each result as start-end:value, in seconds.
func showWindows[V any](s streams.Stream[string, V]) {
	streams.MapWindow(s, func(_ string, w streams.Window, v V) string {
		return fmt.Sprintf("%d-%d:%v", w.Start.Unix(), w.End.Unix(), v)
	}).To(output)
}

func tenSeconds() streams.WindowSpec { return streams.Tumbling(10 * time.Second).Grace(0) }
