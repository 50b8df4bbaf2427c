// Workloads is the referee's application: each workload as a user would write it, with default settings.
package main

import (
	"flag"
	"log"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/streams"
)

func main() {
	name := flag.String("workload", "filter-map", "the workload's `name`")
	a := app.New("workloads")
	flag.Parse()
	build, ok := workloads[*name]
	if !ok {
		log.Fatalf("there is no workload %q", *name)
	}
	t := streams.NewTopology()
	build(t, names(a.App))
	a.Main(t)
}
