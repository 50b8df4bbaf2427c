package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/memory"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

// Run is Main without the command line, the signals and the exit. It returns nil when a drain is done or, unless it
// drains, when ctx ends.
func (a App) Run(ctx context.Context, t *streams.Topology, connectors ...connect.Connector) (err error) {
	if a.options.printPlan {
		plan, err := t.Plan()
		if err == nil {
			_, err = os.Stdout.Write(plan)
		}
		return err
	}
	security, err := a.applyFlags()
	if err = errors.Join(err, t.Check()); err != nil {
		return err
	}
	if a.DataDir == "" && a.Temporary {
		if a.DataDir, err = os.MkdirTemp("", "millrace-"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(a.DataDir)) }()
	}
	a.DataDir = cmp.Or(a.DataDir, filepath.Join("millrace-data", a.App))
	a.StateDir = cmp.Or(a.StateDir, filepath.Join(a.DataDir, "state"))

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var inside *embedded
	if len(a.Cluster.Brokers) == 0 {
		if inside, err = a.embed(ctx, security, fail); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, inside.close()) }()
	}
	if a.options.registry.Logger = a.Logger; a.Registry == nil {
		if a.Registry, err = serde.NewRegistry(a.options.registry); err != nil {
			return err
		}
	}
	pipeline, err := streams.New(t, a.Config)
	if err != nil {
		return err
	}
	a.Config = pipeline.Config()
	go memory.Limit(ctx, a.MemoryBytes)
	stopServing, err := a.serve(security, inside, pipeline, connectors)
	if err != nil {
		return err
	}
	defer stopServing()

	err = a.work(ctx, pipeline, connectors)
	if stopped := ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))); !stopped {
		return err
	} else if a.Drain {
		return errInterrupted
	}
	return nil
}

func (a *App) work(ctx context.Context, pipeline *streams.Pipeline, connectors []connect.Connector) error {
	env := connect.Env{
		App: a.App, Instance: a.Instance, Cluster: a.Cluster, Registry: a.Registry, Logger: a.Logger,
		Drain: a.Drain, Partitions: a.Partitions, Replicas: a.Replicas,
	}
	stages := map[connect.Kind][]func(context.Context) error{}
	names := map[string]bool{}
	for _, c := range connectors {
		if names[c.Name()] {
			return fmt.Errorf("two connectors are named %q, and would share their progress", c.Name())
		}
		names[c.Name()] = true
		stages[c.Kind()] = append(stages[c.Kind()], func(ctx context.Context) error { return c.Run(ctx, env) })
	}
	if len(connectors) > 0 { // the topology knows which topics must have equal partition counts
		if err := pipeline.CreateTopics(ctx); err != nil {
			return err
		}
	}
	process := pipeline.Run
	if a.Beside != nil {
		process = func(ctx context.Context) error {
			ctx, stop := context.WithCancel(ctx)
			return together(ctx, func(ctx context.Context) error { defer stop(); return pipeline.Run(ctx) }, func(ctx context.Context) error {
				if err := a.Beside(ctx, pipeline); ctx.Err() == nil {
					return err
				}
				return nil
			})
		}
	}
	if !a.Drain {
		return together(ctx, append(append(stages[connect.KindSource], process), stages[connect.KindSink]...)...)
	}
	for _, stage := range [][]func(context.Context) error{stages[connect.KindSource], {process}, stages[connect.KindSink]} {
		if err := together(ctx, stage...); err != nil || ctx.Err() != nil {
			return cmp.Or(err, errInterrupted)
		}
	}
	if a.After != nil {
		return a.After(ctx, a.Config)
	}
	return nil
}

var errInterrupted = errors.New("stopped before the drain was done; what was committed is kept, and the next run goes on from there")

// together runs functions at once. The first error stops the rest.
func together(ctx context.Context, runs ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, run := range runs {
		group.Go(func() error { return run(ctx) })
	}
	return group.Wait()
}
