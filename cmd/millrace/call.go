package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/serde"
)

// defaultBroker is where "millrace serve" listens.
const defaultBroker = "127.0.0.1:9092"

// A call is a command that works on a cluster, and what it has once it runs.
type call struct {
	*cobra.Command
	*admin.Admin
	ctx           context.Context
	json, execute bool
	loadCluster   func() (kafka.Cluster, error)
	dataDir       string // see orEmbedded and orFolder
	onApp         bool   // the first argument is an application
	registry      serde.RegistryConfig
	plain         strings.Builder // what is printed unless --json is given
}

// An action returns what --json prints, if anything. It prints its plain form through the call.
type action func(args []string) (any, error)

// newCall returns a command whose action is set by does.
func newCall(use, short string, args cobra.PositionalArgs) *call {
	c := &call{Command: &cobra.Command{Use: use, Short: short, Args: args, ValidArgsFunction: cobra.NoFileCompletions}}
	var shared flag.FlagSet
	c.loadCluster = kafka.Flags(&shared)
	c.Flags().AddGoFlagSet(&shared)
	c.Flags().BoolVar(&c.json, "json", false, "print JSON")
	return c
}

func (c *call) does(act action) *cobra.Command {
	c.RunE = func(cmd *cobra.Command, args []string) (err error) {
		disconnect, err := c.connect(cmd.Context(), args)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, disconnect()) }()
		result, err := act(args)
		if c.json && result != nil && err == nil {
			c.plain.Reset()
			encoder := json.NewEncoder(&c.plain)
			encoder.SetEscapeHTML(false)
			return errors.Join(encoder.Encode(result), c.write())
		}
		return errors.Join(err, c.flush())
	}
	return c.Command
}

func (c *call) connect(ctx context.Context, args []string) (disconnect func() error, err error) {
	cluster, err := c.loadCluster()
	switch c.ctx = ctx; {
	case err != nil:
		return nil, err
	case c.dataDir != "" && c.Flags().Changed("data"), c.onApp && len(cluster.Brokers) == 0: // the flag beats MILLRACE_BROKERS
		if c.dataDir == "" {
			c.dataDir = filepath.Join("millrace-data", args[0])
		}
		c.Admin, disconnect, err = openEmbedded(c.Command, c.dataDir)
		return disconnect, err
	case len(cluster.Brokers) > 0:
		c.Admin, err = admin.Connect(ctx, cluster)
	default:
		cluster.Brokers = []string{defaultBroker}
		if c.Admin, err = admin.Connect(ctx, cluster); err != nil {
			err = fmt.Errorf(`%w; name one with --brokers or MILLRACE_BROKERS, or start one with "millrace serve"`, err)
		}
	}
	return func() error { c.Close(); return nil }, err
}

func (c *call) explain(text string) { c.Long = c.Short + ".\n\n" + text }

func (c *call) addRegistryFlags() {
	var shared flag.FlagSet
	c.registry.AddFlags(&shared)
	c.Flags().AddGoFlagSet(&shared)
	c.Flags().Lookup("auto-register").Hidden = true
}

// openRegistry returns nil if none is named.
func (c *call) openRegistry() (*serde.Registry, error) {
	c.registry.Logger = c.logger()
	return serde.NewRegistry(c.registry)
}

func (c *call) logger() *slog.Logger { return slog.New(slog.NewTextHandler(c.ErrOrStderr(), nil)) }

func (c *call) addExecuteFlag() {
	c.Flags().BoolVar(&c.execute, "execute", false, "carry the plan out; without this it is only shown")
}

// carryOut shows the plan that has been printed, and with --execute does it.
func (c *call) carryOut(plan any, do func() error) (any, error) {
	err := c.flush()
	switch {
	case err != nil:
	case !c.execute:
		fmt.Fprintln(c.ErrOrStderr(), "Nothing was changed. Add --execute to carry this out.")
	default:
		err = do()
		if err == nil {
			c.say("Done.")
		}
	}
	return map[string]any{"plan": plan, "executed": c.execute}, err
}

// say prints a line, whose arguments may be anybody's text.
func (c *call) say(format string, args ...any) {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			args[i] = oneLine(text)
		}
	}
	fmt.Fprintf(&c.plain, format+"\n", args...)
}

// table prints count rows under headings that spaces separate.
func (c *call) table(headings string, count int, row func(i int) []any) {
	w := tabwriter.NewWriter(&c.plain, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ReplaceAll(headings, " ", "\t"))
	for i := range count {
		var cells []string
		for _, cell := range row(i) {
			if t, ok := cell.(time.Time); ok {
				cell = t.UTC().Format(time.RFC3339)
			} else if cell == "" {
				cell = "-"
			}
			cells = append(cells, oneLine(fmt.Sprint(cell)))
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // into memory
}

func (c *call) flush() error {
	if c.json {
		c.plain.Reset()
	}
	return c.write()
}

func (c *call) write() error {
	defer c.plain.Reset()
	_, err := io.WriteString(c.OutOrStdout(), withoutControls(c.plain.String()))
	return err
}

// orNone shows an offset that is missing.
func orNone(offset int64) any {
	if offset < 0 {
		return ""
	}
	return offset
}

// completes has the shell complete the first argument, or with many each one, from what the cluster lists.
func (c *call) completes(many bool, list func() ([]string, error)) {
	c.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		if len(args) > 0 && !many || c.dataDir != "" { // a key press must not open a folder, which ends its transactions
			return nil, cobra.ShellCompDirectiveNoFileComp
		} else if _, err := c.connect(ctx, args); err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer c.Close()
		names, _ := list() // nothing to offer
		for i, name := range names {
			names[i] = oneLine(name)
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func (c *call) topicNames() ([]string, error) {
	topics, err := c.Kafka.ListTopics(c.ctx)
	return topics.Names(), err
}

func (c *call) groupNames() ([]string, error) {
	groups, err := c.Kafka.ListGroups(c.ctx)
	return groups.Groups(), err
}

// timeFlag defines a flag that takes what [admin.ParseTime] does.
func (c *call) timeFlag(name, usage string, set func(time.Time)) {
	c.Flags().Func(name, usage, func(text string) error {
		t, err := admin.ParseTime(text, time.Now())
		set(t)
		return err
	})
}

// pairsFlag defines a flag for NAME=VALUE that may be repeated. A value may hold commas.
func (c *call) pairsFlag(name, short, usage string, add func(name, value string)) {
	c.Flags().FuncP(name, short, usage+", as `NAME=VALUE`; may be repeated", func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok || name == "" {
			return errors.New("write it as NAME=VALUE")
		}
		add(name, value)
		return nil
	})
}
