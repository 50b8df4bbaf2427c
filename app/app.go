// Package app turns a topology into a program: flags and their environment variables, signals, a memory limit, health
// checks, metrics, a web console, and with no brokers named, a durable broker and a schema registry inside the process.
package app

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/streams"
)

// Main runs a topology and its connectors as the program, until it is told to stop. It does not return on an error.
func Main(id string, t *streams.Topology, connectors ...connect.Connector) {
	New(id).Main(t, connectors...)
}

// An App is a program's settings. Flags and variables fill them in, and the program may change them before it runs.
type App struct {
	streams.Config
	// DataDir holds the embedded broker's data and, unless StateDir is set, local state.
	// The default is millrace-data/ID in the working folder.
	DataDir string
	// Temporary makes the default for DataDir a new folder, which is deleted at the end.
	Temporary bool
	// Beside, if set, runs while the pipeline does, such as to serve queries. Its error stops the program.
	Beside func(context.Context, *streams.Pipeline) error
	// After, if set, runs once a drain is done, while the embedded broker is still up.
	After func(context.Context, streams.Config) error

	options options
}

// New returns the settings of the application with an id, and adds their flags to the program's own.
func New(id string) *App { return NewWithFlags(id, flag.CommandLine) }

// NewWithFlags is New for another flag set, which the caller parses.
func NewWithFlags(id string, flags *flag.FlagSet) *App {
	a := &App{Config: streams.Config{App: id}}
	a.addFlags(flags)
	return a
}

// Main parses the command line if the program has not, and calls Run. The first SIGINT or SIGTERM stops it cleanly and
// the second at once. After an error it exits with status 1.
func (a *App) Main(t *streams.Topology, connectors ...connect.Connector) {
	if !flag.Parsed() {
		flag.Parse()
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	err := a.Run(ctx, t, connectors...)
	if stop(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", a.App, err)
		os.Exit(1)
	}
}
