package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/console"
	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/portal"
	"github.com/millrace-io/millrace/schema"
	"github.com/millrace-io/millrace/serde"
)

type serveOptions struct {
	broker broker.Config
	portal portal.Config
}

func serveCommand() *cobra.Command {
	var o serveOptions
	shared := flag.NewFlagSet("", flag.ContinueOnError)
	loadSecurity := addPortalFlags(shared, &o.portal)
	logJSON := shared.Bool("log-json", false, "write logs as JSON")
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a Kafka-protocol broker, with a schema registry, a REST proxy and a web console",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			security, err := loadSecurity()
			if err != nil {
				return err
			}
			o.portal.Security = security
			o.broker.TLS, o.broker.Users, o.broker.Insecure = security.TLS, security.Users, security.Insecure
			o.broker.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			if *logJSON {
				o.broker.Logger = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
			}
			return serve(cmd.Context(), o)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.broker.Dir, "data", "millrace-data", "data `folder`, which may be that of a stopped program")
	flags.StringVar(&o.broker.Listen, "listen", "127.0.0.1:9092", "`address` for Kafka clients")
	flags.StringVar(&o.broker.Advertise, "advertise", "", "`address` that Kafka clients are told to use (default: the one they reached)")
	flags.AddGoFlagSet(shared)
	flags.Int32Var(&o.broker.DefaultPartitions, "default-partitions", 1, "partitions of a topic whose creator names none")
	flags.BoolVar(&o.broker.NoAutoCreateTopics, "no-auto-create-topics", false, "create a topic only on a request to create it")
	flags.BoolVar(&o.broker.AnyReplicationFactor, "any-replication-factor", false, "take any replication factor as 1")
	flags.BoolVar(&o.broker.VerifyRecords, "verify-records", false, "unpack every compressed batch to check its records")
	flags.Int64Var(&o.broker.CacheBytes, "cache-bytes", 256<<20, "how much of the log stays in the page cache")
	flags.IntVar(&o.broker.MaxConnections, "max-connections", 4096, "limit on Kafka connections")
	flags.Int16Var(&o.broker.TransactionVersion, "transaction-version", 2, "transaction.version to offer clients: 1 or 2")
	return cmd
}

func serve(ctx context.Context, o serveOptions) (err error) {
	if dir, found := brokerFolder(o.broker.Dir, ".", "broker"); found {
		o.broker.Dir = dir
	}
	b, err := broker.Start(o.broker)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	services, measured := portal.Services{Proxy: true}, metrics.Sources{Broker: b}
	cluster, err := portal.OwnCluster(b.Addr(), o.portal.Security)
	if err != nil {
		return err
	}
	registry, err := schema.Open(ctx, schema.Config{Cluster: cluster, Logger: o.broker.Logger})
	if err != nil {
		return err
	}
	defer registry.Close()
	if measured.Admin, err = admin.New(cluster); err != nil {
		return err
	}
	defer measured.Admin.Close()
	services.Registry, services.Console = registry, &console.Sources{Admin: measured.Admin}
	if services.Console.Registry, err = serde.NewRegistry(serde.RegistryConfig{Handler: registry, AutoRegister: true, Logger: o.broker.Logger}); err != nil {
		return err
	}
	server, err := portal.Start(o.portal, services, measured)
	if err != nil {
		return err
	}
	defer server.Close()
	debug.FreeOSMemory() // the garbage of starting
	go releaseMemoryWhenIdle(ctx)
	o.broker.Logger.Info("serving", "kafka", b.Addr(), "http", server.HTTP, "health", server.Health, "console", server.ConsoleURL(), "data", o.broker.Dir)
	select {
	case <-ctx.Done():
	case <-b.Done():
	}
	return nil
}
