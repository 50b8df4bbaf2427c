package broker_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker"
)

func Example() {
	dir, err := os.MkdirTemp("", "broker")
	if err != nil {
		log.Fatal(err)
	}
	b, err := broker.Start(broker.Config{Dir: dir})
	if err != nil {
		log.Fatal(err)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.AllowAutoTopicCreation())
	if err != nil {
		log.Fatal(err)
	}
	record, err := client.ProduceSync(context.Background(), &kgo.Record{Topic: "greetings", Value: []byte("hello")}).First()
	fmt.Println(record.Offset, err)
	client.Close()
	fmt.Println(b.Close(), os.RemoveAll(dir))
	// Output:
	// 0 <nil>
	// <nil> <nil>
}
