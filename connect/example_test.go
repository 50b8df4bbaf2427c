package connect_test

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/bluesky"
	"github.com/millrace-io/millrace/connect/debezium"
	"github.com/millrace-io/millrace/connect/elasticsearch"
	"github.com/millrace-io/millrace/streams"
)

func Example() {
	topology := streams.NewTopology() // from the topic events to the topic posts
	app.Main("search", topology,
		bluesky.Source("events", bluesky.Config{}),
		elasticsearch.Sink("posts", elasticsearch.Config{URL: "http://localhost:9200", Index: "posts", IDFromKey: true}))
}

func Example_debezium() {
	type CustomerKey struct {
		ID int64 `json:"id"`
	}
	type Customer struct {
		Name string `json:"name"`
	}
	topology := streams.NewTopology()
	customers := streams.NewTopic("shop.public.customers", debezium.Key[CustomerKey](), debezium.Row[Customer]()).Table(topology)
	customers.Latest().Peek(func(key CustomerKey, c Customer) { fmt.Println(key.ID, c.Name) })
}

func ExampleNewSource() {
	ticks := connect.NewSource("ticks", connect.Topic{Name: "ticks"}, connect.SourceFunc(func(ctx context.Context, w *connect.Writer) error {
		n, _ := strconv.Atoi(string(w.Position("next")))
		for ; ctx.Err() == nil; n++ {
			w.Write(connect.Record{Value: []byte(strconv.Itoa(n))})
			w.Save("next", []byte(strconv.Itoa(n+1)))
			if err := w.Checkpoint(); err != nil {
				return err
			}
			time.Sleep(time.Second)
		}
		return nil
	}))
	fmt.Println(ticks.Kind(), ticks.Name())
	// Output: source ticks
}

func ExampleNewSink() {
	printer := connect.NewSink("printer", "ticks", connect.SinkFunc(func(_ context.Context, batch *connect.Batch) error {
		for _, m := range batch.Messages {
			if _, err := fmt.Printf("%q\n", m.Value); err != nil {
				return connect.Retry(err)
			}
		}
		return nil
	}), nil)
	fmt.Println(printer.Kind(), printer.Name())
	// Output: sink printer
}
