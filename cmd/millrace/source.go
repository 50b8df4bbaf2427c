package main

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/bluesky"
	"github.com/millrace-io/millrace/connect/file"
	"github.com/millrace-io/millrace/connect/wikimedia"
	"github.com/millrace-io/millrace/connect/x"
	"github.com/millrace-io/millrace/internal/admin"
)

func sourceCommand() *cobra.Command {
	return commandGroup("source", "Read files or a live feed into a topic",
		fileCommand(), spoolCommand(), xCommand(), blueskyCommand(), wikimediaCommand())
}

func newSourceCommand(use, short string, args cobra.PositionalArgs) (*cobra.Command, *connectorRun) {
	cmd, run := newConnectorCommand(use, short, args)
	cmd.Flags().Int32Var(&run.env.Partitions, "partitions", 0, "partitions of the topic, if it is created (default: the broker's)")
	return cmd, run
}

// addLineFlags returns a function for the options that the flags come to.
func addLineFlags(cmd *cobra.Command) func() []file.Option {
	key := cmd.Flags().String("key-field", "", "take each line's key from the JSON field at this `path`")
	when := cmd.Flags().String("time-field", "", "take each line's time from the JSON field at this `path`: RFC 3339 or Unix milliseconds")
	return func() (options []file.Option) {
		if *key != "" {
			options = append(options, file.KeyField(*key))
		}
		if *when != "" {
			options = append(options, file.TimeField(*when))
		}
		return options
	}
}

func fileCommand() *cobra.Command {
	cmd, run := newSourceCommand("file FILE...", "Read files of lines, plain or gzip, and exit", cobra.MinimumNArgs(1))
	options := addLineFlags(cmd)
	cmd.Flags().BoolVar(&run.env.Drain, "drain", true, "exit at the end, as this command always does")
	run.build = func(paths []string) (connect.Connector, error) {
		return file.LinesOf(paths, run.topic, options()...), nil
	}
	return cmd
}

func spoolCommand() *cobra.Command {
	cmd, run := newSourceCommand("spool DIR", "Read each file that appears in a folder, then move it to DIR/done", cobra.ExactArgs(1))
	options := addLineFlags(cmd)
	remove := cmd.Flags().Bool("remove", false, "delete a file that has been read, rather than move it")
	cmd.Flags().BoolVar(&run.env.Drain, "drain", false, "exit when the folder is empty")
	run.build = func(args []string) (connect.Connector, error) {
		all := options()
		if *remove {
			all = append(all, file.Remove())
		}
		return file.Spool(args[0], run.topic, all...), nil
	}
	return cmd
}

func xCommand() *cobra.Command {
	var c x.Config
	cmd, run := newSourceCommand("x", "Read X's filtered stream, with the bearer token in $MILLRACE_X_TOKEN", cobra.NoArgs)
	cmd.Aliases = []string{"twitter"}
	rules := cmd.Flags().StringArray("rule", nil, "a `rule` such as '#golang lang:en'; may be repeated")
	cmd.Flags().BoolVar(&c.Backfill, "backfill", false, "ask for the posts of a short outage (Enterprise accounts)")
	cmd.Flags().StringVar(&c.URL, "url", "", "the API's `URL` (default: X's)")
	run.build = func([]string) (connect.Connector, error) {
		if c.Token = os.Getenv("MILLRACE_X_TOKEN"); c.Token == "" {
			return nil, errors.New("set MILLRACE_X_TOKEN to the bearer token of a developer account's app")
		}
		for _, rule := range *rules {
			c.Rules = append(c.Rules, x.Rule{Value: rule})
		}
		return x.Source(run.topic, c), nil
	}
	return cmd
}

func addSinceFlag(cmd *cobra.Command, since *time.Time) {
	cmd.Flags().Func("since", "start the first run this `duration` ago, such as 2h (default: now)", func(text string) error {
		ago, err := admin.ParsePeriod(text)
		*since = time.Now().Add(-ago)
		return err
	})
}

func blueskyCommand() *cobra.Command {
	var c bluesky.Config
	cmd, run := newSourceCommand("bluesky", "Read Bluesky's Jetstream", cobra.NoArgs)
	cmd.Flags().StringSliceVar(&c.Collections, "collection", nil, "`kinds` of record (default: app.bsky.feed.post)")
	cmd.Flags().StringSliceVar(&c.DIDs, "did", nil, "read only these `accounts`")
	cmd.Flags().BoolVar(&c.Accounts, "accounts", false, "also write the events about accounts themselves")
	cmd.Flags().StringVar(&c.URL, "url", "", "`URL` of a Jetstream instance (default: one of Bluesky's)")
	addSinceFlag(cmd, &c.Since)
	run.build = func([]string) (connect.Connector, error) { return bluesky.Source(run.topic, c), nil }
	return cmd
}

func wikimediaCommand() *cobra.Command {
	var c wikimedia.Config
	cmd, run := newSourceCommand("wikimedia", "Read the recent changes of Wikipedia and its sister projects", cobra.NoArgs)
	cmd.Flags().StringSliceVar(&c.Domains, "domain", nil, "keep only these `wikis`, such as en.wikipedia.org")
	cmd.Flags().StringVar(&c.UserAgent, "user-agent", "", "`text` that tells Wikimedia who you are and how to reach you")
	cmd.Flags().StringVar(&c.URL, "url", "", "the stream's `URL` (default: recentchange)")
	addSinceFlag(cmd, &c.Since)
	run.build = func([]string) (connect.Connector, error) { return wikimedia.Source(run.topic, c), nil }
	return cmd
}
