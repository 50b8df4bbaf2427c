package app

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/millrace-io/millrace/internal/envflag"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/serde"
)

// options are the settings that only flags and variables give.
type options struct {
	loadCluster      func() (kafka.Cluster, error)
	loadSecurity     func() (listen.Security, error)
	registry         serde.RegistryConfig
	embedded         bool
	listen, listenAs string
	http, health     string
	logLevel         slog.Level
	logJSON          bool
	badVariables     []error
	peers            peerOptions
	printPlan        bool
}

func (a *App) addFlags(flags *flag.FlagSet) {
	o := &a.options
	parsed := func(name, usage string, parse func(string) error) {
		variable := envflag.Variable(name)
		if text := strings.TrimSpace(os.Getenv(variable)); text != "" {
			if err := parse(text); err != nil {
				o.badVariables = append(o.badVariables, fmt.Errorf("%s=%q: %w", variable, text, err))
			}
		}
		flags.Func(name, usage+" ($"+variable+")", parse)
	}
	count := func(name, usage string, bits int, set func(int64)) {
		parsed(name, usage, func(text string) error {
			n, err := strconv.ParseUint(text, 10, bits-1)
			if err != nil {
				return fmt.Errorf("it takes a whole number from 0 to %d", 1<<(bits-1)-1)
			}
			set(int64(n))
			return nil
		})
	}
	boolean := func(value *bool, name, usage string) {
		o.badVariables = append(o.badVariables, envflag.Bool(flags, value, name, usage))
	}

	o.loadCluster, o.loadSecurity = kafka.Flags(flags), listen.Flags(flags)
	o.registry.AddFlags(flags)
	parsed("app", "the application's `id` (default "+a.App+")", func(id string) error { a.App = id; return nil })
	envflag.String(flags, &a.DataDir, "data", "`folder` for the embedded broker's data and for local state")
	envflag.String(flags, &a.StateDir, "state-dir", "`folder` for local state (default: within -data)")
	envflag.String(flags, &a.Instance, "instance", "this copy's `name` across restarts (default: from the host and the state folder)")
	boolean(&o.embedded, "embedded", "use the embedded broker even under Kubernetes")
	envflag.String(flags, &o.listen, "listen", "`address` of the embedded broker, to which -tls-cert and -users then apply (default: a free loopback port)")
	envflag.String(flags, &o.listenAs, "listen-as", "`address` that the embedded broker's clients are told to use (default: the one they reached)")
	envflag.String(flags, &o.http, "http", "`address` of the console, and of the embedded schema registry and REST proxy (default: a free loopback port)")
	envflag.String(flags, &o.health, "health", "`address` of /healthz, /readyz and /metrics (default: a free loopback port)")
	count("partitions", "`count` of partitions for new topics (default 4)", 32, func(n int64) { a.Partitions = int32(n) })
	count("replicas", "replication `factor` of new topics (default: the broker's)", 16, func(n int64) { a.Replicas = int16(n) })
	count("standbys", "`count` of warm copies of each task's state", 16, func(n int64) { a.Standbys = int(n) })
	parsed("memory", "memory budget, a `size` such as 2GiB (default: a quarter of the container's limit, or 360MiB)", func(text string) error {
		n, err := humanize.ParseBytes(text)
		a.MemoryBytes = int64(min(n, 1<<60))
		return err
	})
	parsed("session-timeout", "`time` for which a silent copy keeps its tasks (default 10s)", func(text string) (err error) {
		a.SessionTimeout, err = time.ParseDuration(text)
		return err
	})
	o.peers.addFlags(flags)
	flags.BoolVar(&o.printPlan, "plan", false, "print the topology's plan, for \"millrace app diff\", and exit")
	boolean(&a.Drain, "drain", "process what the inputs hold now, and exit")
	boolean(&a.CloseWindows, "close-windows", "with -drain, close all open windows at the end")
	parsed("log-level", "`level`: debug, info, warn or error (default info)", func(text string) error { return o.logLevel.UnmarshalText([]byte(text)) })
	boolean(&o.logJSON, "log-json", "write logs as JSON")
}

// applyFlags fills in what the program has not set itself.
func (a *App) applyFlags() (security listen.Security, err error) {
	o := &a.options
	if a.Logger == nil {
		settings := &slog.HandlerOptions{Level: o.logLevel}
		if a.Logger = slog.New(slog.NewTextHandler(os.Stderr, settings)); o.logJSON {
			a.Logger = slog.New(slog.NewJSONHandler(os.Stderr, settings))
		}
	}
	cluster, clusterErr := o.loadCluster()
	if len(a.Cluster.Brokers) == 0 {
		cluster.Options = a.Cluster.Options
		a.Cluster = cluster
	}
	security, securityErr := o.loadSecurity()
	return security, errors.Join(append(o.badVariables, clusterErr, securityErr)...)
}
