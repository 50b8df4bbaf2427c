// Millrace runs the broker on its own, and holds the tools that go with it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

const exitFailed, exitUsage, exitInterrupted = 1, 2, 130

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	os.Exit(execute(ctx, rootCommand(), os.Stderr))
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "millrace",
		Short:         "Stream processing for Go, exactly once",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(serveCommand(), consoleCommand(), schemaCommand(), usersCommand(), appCommand(), sinkCommand(), sourceCommand(),
		topicCommand(), produceCommand(), consumeCommand(), groupCommand(), migrateCommand())
	return root
}

func commandGroup(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short}
	cmd.AddCommand(commands...)
	return cmd
}

// A usageError is a mistake on the command line.
type usageError struct{ error }

func usage(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// execute runs the command line and returns the exit status. What fails before a command starts is a usage error.
func execute(ctx context.Context, root *cobra.Command, stderr io.Writer) int {
	started := false
	var watch func(*cobra.Command)
	watch = func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error { started = true; return run(cmd, args) }
		} else if cmd != root && cmd.Run == nil { // cobra would take a misspelled subcommand for a request for help
			cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
		for _, sub := range cmd.Commands() {
			watch(sub)
		}
	}
	watch(root)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(stderr, "millrace:", withoutControls(err.Error()))
	switch {
	case !started || errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "See \"%s --help\".\n", cmd.CommandPath())
		return exitUsage
	case ctx.Err() != nil:
		return exitInterrupted
	}
	return exitFailed
}
