package main

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/envflag"
	"github.com/millrace-io/millrace/internal/kafka"
)

func appCommand() *cobra.Command {
	return commandGroup("app", "Look after an application",
		appDescribeCommand(),
		appLettersCommand(),
		appResendCommand(),
		appResetCommand(),
		appSkipCommand(),
		appDiffCommand(),
	)
}

// orEmbedded lets a call whose first argument is an application work on its data folder, if no brokers are named.
func (c *call) orEmbedded() *call {
	var shared flag.FlagSet
	envflag.String(&shared, &c.dataDir, "data", "without --brokers, the data `folder` of a stopped program with an embedded broker (default millrace-data/APP)")
	c.Flags().AddGoFlagSet(&shared)
	c.MarkFlagsMutuallyExclusive("data", "brokers")
	c.onApp = true
	return c
}

// orFolder lets a call work on a data folder that the command line names.
func (c *call) orFolder() *call {
	c.Flags().StringVar(&c.dataDir, "data", "", "in place of a cluster, the data `folder` of a stopped program or broker")
	c.MarkFlagsMutuallyExclusive("data", "brokers")
	return c
}

// brokerFolder returns the first of some folders within dir that holds a broker's data. A program's is "broker".
func brokerFolder(dir string, within ...string) (_ string, found bool) {
	for _, name := range within {
		if _, err := os.Stat(filepath.Join(dir, name, "snapshot")); err == nil {
			return filepath.Join(dir, name), true
		}
	}
	return dir, false
}

// openEmbedded runs a broker on the data folder of a program or of "millrace serve", for this process alone.
func openEmbedded(cmd *cobra.Command, dir string) (_ *admin.Admin, closeAll func() error, err error) {
	dir, found := brokerFolder(dir, "broker", ".")
	if !found {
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
