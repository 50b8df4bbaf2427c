package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/internal/envflag"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
)

func appCommand() *cobra.Command {
	return connectorGroup("app", "Look after an application",
		appSkipCommand(),
		appDiffCommand(),
	)
}

// An appTarget is an application on its cluster.
type appTarget struct {
	id       string
	cluster  kafka.Cluster
	client   *kgo.Client
	manifest *manifest.Manifest
}

// onApp makes cmd take an application's id as its first argument, and the flags that say where it runs.
// run gets the other arguments.
func onApp(cmd *cobra.Command, run func(ctx context.Context, app *appTarget, args []string) error) *cobra.Command {
	flags := flag.NewFlagSet(cmd.Name(), flag.ContinueOnError)
	loadCluster := kafka.Flags(flags)
	var dataDir string
	envflag.String(flags, &dataDir, "data", "without --brokers, the data `folder` of a stopped program with an embedded broker (default millrace-data/APP)")
	cmd.Flags().AddGoFlagSet(flags)
	if cmd.Args == nil {
		cmd.Args = cobra.ExactArgs(1)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		app := &appTarget{id: args[0]}
		if app.cluster, err = loadCluster(); err != nil {
			return err
		}
		if len(app.cluster.Brokers) == 0 {
			b, startErr := openEmbedded(cmd, cmp.Or(dataDir, filepath.Join("millrace-data", app.id)))
			if startErr != nil {
				return startErr
			}
			defer func() { err = errors.Join(err, b.Close()) }()
			app.cluster = kafka.Cluster{Brokers: []string{b.Addr()}}
		}
		if app.client, err = app.cluster.NewClient(); err != nil {
			return err
		}
		defer app.client.Close()
		if app.manifest, err = manifest.Read(cmd.Context(), app.cluster, app.id); err != nil {
			return err
		}
		return run(cmd.Context(), app, args[1:])
	}
	return cmd
}

func openEmbedded(cmd *cobra.Command, dataDir string) (*broker.Broker, error) {
	dir := filepath.Join(dataDir, "broker")
	if _, err := os.Stat(dir); err != nil {
		return nil, fmt.Errorf("name the cluster with --brokers, or the program's data folder with --data: %w", err)
	}
	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	b, err := broker.Start(broker.Config{Dir: dir, Logger: logger, AnyReplicationFactor: true})
	if err != nil {
		return nil, fmt.Errorf("%w; if the program is running, give --brokers the address that it logged", err)
	}
	return b, nil
}
