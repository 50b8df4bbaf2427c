package main

import (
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
	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/envflag"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
)

func appCommand() *cobra.Command {
	return connectorGroup("app", "Look after an application",
		appDescribeCommand(),
		appLettersCommand(),
		appResendCommand(),
		appResetCommand(),
		appSkipCommand(),
		appDiffCommand(),
	)
}

// An appTarget is an application on its cluster.
type appTarget struct {
	id       string
	client   *kgo.Client
	manifest *manifest.Manifest
}

// onApp makes cmd take an application's id as its first argument, and the flags that say where it runs.
// run gets the other arguments.
func onApp(cmd *cobra.Command, run func(ctx context.Context, app *appTarget, args []string) error) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = cobra.ExactArgs(1)
	}
	c := asCall(cmd).orEmbedded()
	c.Flags().Lookup("json").Hidden = true
	return c.does(func(args []string) (_ any, err error) {
		app := &appTarget{id: args[0], client: c.Client}
		if app.manifest, err = manifest.Read(c.ctx, c.Cluster, app.id); err != nil {
			return nil, err
		}
		return nil, run(c.ctx, app, args[1:])
	})
}

// orEmbedded lets a call whose first argument is an application work on its data folder, if no brokers are named.
func (c *call) orEmbedded() *call {
	var shared flag.FlagSet
	c.dataDir = new(string)
	envflag.String(&shared, c.dataDir, "data", "without --brokers, the data `folder` of a stopped program with an embedded broker (default millrace-data/APP)")
	c.Flags().AddGoFlagSet(&shared)
	return c
}

// openEmbedded runs a broker on the data folder of a program or of "millrace serve", for this process alone.
func openEmbedded(cmd *cobra.Command, dir string) (_ *admin.Admin, closeAll func() error, err error) {
	if _, err := os.Stat(filepath.Join(dir, "broker")); err == nil {
		dir = filepath.Join(dir, "broker")
	} else if _, err := os.Stat(filepath.Join(dir, "snapshot")); err != nil {
		return nil, nil, fmt.Errorf("%s holds no broker's data; name a program's data folder with --data, or a cluster with --brokers", dir)
	}
	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	b, err := broker.Start(broker.Config{Dir: dir, Logger: logger, AnyReplicationFactor: true})
	if err != nil {
		return nil, nil, fmt.Errorf("%w; if the program is running, stop it, or name the address that it logged", err)
	}
	a, err := admin.New(kafka.Cluster{Brokers: []string{b.Addr()}})
	if err != nil {
		return nil, nil, errors.Join(err, b.Close())
	}
	closeAll = func() error { a.Close(); return b.Close() }
	if err := a.Quiesce(cmd.Context()); err != nil {
		return nil, nil, errors.Join(err, closeAll())
	}
	return a, closeAll, nil
}
