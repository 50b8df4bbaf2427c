// Evolution takes a producer and a pipeline through a change of schema, and then tries one that is refused.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/schema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

func main() {
	if err := withServers(context.Background(), evolve); err != nil {
		log.Fatal(err)
	}
}

func evolve(ctx context.Context, config streams.Config) error {
	client, err := config.Cluster.NewClient(kgo.AllowAutoTopicCreation(), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	defer client.Close()
	registry := config.Registry

	old := Payment{Card: "ada", Cents: 500, At: time.Now()}
	if err := produce(ctx, client, registry, payments, "ada", old); err != nil {
		return err
	}
	fmt.Println("release 1 wrote 500 cents, with no currency")

	if err := produce(ctx, client, registry, paymentsWithCurrency, "ada", PaymentWithCurrency{Payment{Card: "ada", Cents: 70, At: time.Now()}, "NOK"}); err != nil {
		return err
	}
	fmt.Println("release 2 wrote 70 cents in NOK")

	if err := streams.Run(ctx, topology(), config); err != nil {
		return err
	}
	total, err := awaitTotal(ctx, client, registry, 2)
	if err != nil {
		return err
	}
	fmt.Println("the pipeline read both:", total.Cents)

	err = produce(ctx, client, registry, paymentsAsText, "ada", PaymentAsText{"ada", "12.50"})
	if !errors.Is(err, serde.ErrSetup) {
		return errors.Join(errors.New("release 3 was not refused"), err)
	}
	fmt.Println("release 3 wrote nothing:", err)
	return nil
}

// produce is a producer that is not a pipeline: a serde works with any Kafka client.
func produce[V any](ctx context.Context, client *kgo.Client, registry *serde.Registry, topic streams.Topic[string, V], key string, v V) error {
	value, err := topic.Values().Codec(serde.Site{Context: ctx, Topic: topic.Name(), Registry: registry}).Append(nil, v)
	if err != nil {
		return err
	}
	return client.ProduceSync(ctx, &kgo.Record{Topic: topic.Name(), Key: []byte(key), Value: value}).FirstErr()
}

// awaitTotal reads the pipeline's output until a card has spent in some number of currencies.
func awaitTotal(ctx context.Context, client *kgo.Client, registry *serde.Registry, currencies int) (total Spent, err error) {
	codec := spent.Values().Codec(serde.Site{Context: ctx, Topic: spent.Name(), Registry: registry})
	client.AddConsumeTopics(spent.Name())
	for len(total.Cents) < currencies {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return total, err
		}
		for r := range fetches.RecordsAll() {
			if total, err = codec.Decode(r.Value); err != nil {
				return total, err
			}
		}
	}
	return total, nil
}

// withServers starts a broker and a registry on a temporary folder, as app.Main does for a program of one pipeline.
func withServers(ctx context.Context, use func(context.Context, streams.Config) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "evolution-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	b, err := broker.Start(broker.Config{Dir: filepath.Join(dir, "broker"), Logger: logger})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()

	config := streams.Config{App: "spending", StateDir: filepath.Join(dir, "state"), Logger: logger, Drain: true}
	config.Cluster.Brokers = []string{b.Addr()}
	server, err := schema.Open(ctx, schema.Config{Cluster: config.Cluster, Logger: logger})
	if err != nil {
		return err
	}
	defer server.Close()
	if config.Registry, err = serde.NewRegistry(serde.RegistryConfig{Handler: server, AutoRegister: true}); err != nil {
		return err
	}
	return use(ctx, config)
}
