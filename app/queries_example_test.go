package app_test

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

func Example_queries() {
	t := streams.NewTopology()
	views := streams.NewTopic("views", serde.String(), serde.String()).Stream(t)
	totals := views.Count("totals")
	hourly := views.Window(streams.Tumbling(time.Hour).Grace(time.Minute)).Count("hourly")

	program := app.New("pages")
	program.Beside = func(ctx context.Context, pipeline *streams.Pipeline) error {
		total, found, err := totals.View(pipeline).Get(ctx, "/docs")
		if err != nil {
			return err
		}
		fmt.Println(total, found)

		for entry, err := range totals.View(pipeline).Prefix(ctx, "/docs/") {
			if err != nil {
				return err
			}
			fmt.Println(entry.Key, entry.Value)
		}

		windows, err := hourly.View(pipeline).Range(ctx, "/docs", time.Now().Add(-time.Hour), time.Time{})
		fmt.Println(windows)
		return err
	}
	program.Main(t)
}
