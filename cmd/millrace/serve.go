package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/internal/listen"
)

type serveOptions struct {
	broker   broker.Config
	http     string
	security listen.Security
}

func serveCommand() *cobra.Command {
	var o serveOptions
	shared := flag.NewFlagSet("", flag.ContinueOnError)
	loadSecurity := listen.Flags(shared)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a Kafka-protocol broker and a schema registry",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.security, err = loadSecurity(); err != nil {
				return err
			}
			o.broker.TLS, o.broker.Users, o.broker.Insecure = o.security.TLS, o.security.Users, o.security.Insecure
			o.broker.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			go releaseMemoryWhenIdle(cmd.Context())
			return serve(cmd.Context(), o)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.broker.Dir, "data", "millrace-data", "data `folder`")
	flags.StringVar(&o.broker.Listen, "listen", "127.0.0.1:9092", "`address` for Kafka clients")
	flags.StringVar(&o.http, "http", "", "`address` for HTTP (default: a free loopback port)")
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

func serve(ctx context.Context, o serveOptions) error {
	listener, err := o.security.Listen(o.http)
	if err != nil {
		return err
	}
	defer listener.Close()
	b, err := broker.Start(o.broker)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	if registry, err := openRegistry(ctx, b, o.broker); errors.Is(err, errNoRegistryLogin) {
		o.broker.Logger.Warn(err.Error())
	} else if err != nil {
		return errors.Join(err, b.Close())
	} else {
		defer registry.Close()
		mux.Handle("/", o.security.Guard(registry))
	}
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	o.broker.Logger.Info("serving", "kafka", b.Addr(), "http", listener.Addr().String(), "data", o.broker.Dir)
	select {
	case <-ctx.Done():
	case <-b.Done():
	case err = <-failed:
	}
	return errors.Join(err, server.Close(), b.Close())
}
