package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/file"
)

var input = flag.String("input", "", "a `file` of edits as JSON lines, plain or gzip (default: a simulation)")

var wikiNames = map[string]string{
	"#de.wikipedia": "German", "#en.wikipedia": "English", "#es.wikipedia": "Spanish", "#fr.wikipedia": "French",
	"#it.wikipedia": "Italian", "#ja.wikipedia": "Japanese", "#ru.wikipedia": "Russian",
}

// inputs returns the sources of the edits and of the wikis' names. The names are written at time 0, so that edits of
// any age find them.
func inputs() []connect.Connector {
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "edits: unexpected argument %q; name a file with -input\n", flag.Arg(0))
		os.Exit(2)
	}
	names := connect.Table(wikis.Name(), wikis.Keys(), wikis.Values(), wikiNames)
	if *input != "" {
		return []connect.Connector{names, file.Lines(*input, edits.Name())}
	}
	fmt.Fprintln(os.Stderr, "These edits are simulated. Give -input FILE for real ones.")
	return []connect.Connector{names, connect.Items[string](edits.Name(), nil, edits.Values(), simulate)}
}

// simulate yields three hours of made-up edits, the same each time.
func simulate(yield func(connect.Item[string, Edit]) bool) {
	random := rand.New(rand.NewPCG(1, 2))
	channels := append(slices.Sorted(maps.Keys(wikiNames))[:4], "#eo.wikipedia")
	start := time.Date(2025, time.January, 15, 9, 0, 0, 0, time.UTC)
	for second := range 3 * 3600 {
		edit := Edit{
			Timestamp: start.Add(time.Duration(second) * time.Second),
			Channel:   channels[random.IntN(1+random.IntN(len(channels)))],
			IsRobot:   random.IntN(3) == 0,
			Added:     int64(random.ExpFloat64() * 300),
		}
		if !yield(connect.Item[string, Edit]{Value: edit}) {
			return
		}
	}
}
