package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/elasticsearch"
	"github.com/millrace-io/millrace/connect/postgres"
	"github.com/millrace-io/millrace/internal/envflag"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/tlsfiles"
	"github.com/millrace-io/millrace/serde"
)

func sinkCommand() *cobra.Command {
	return commandGroup("sink", "Write a topic to a search index or a database", elasticsearchCommand(), postgresCommand())
}

func elasticsearchCommand() *cobra.Command {
	var c elasticsearch.Config
	var caFile, certFile, keyFile string
	cmd, run := newConnectorCommand("elasticsearch", "Index a topic in Elasticsearch or OpenSearch", cobra.NoArgs)
	cmd.Aliases = []string{"opensearch"}
	cmd.Long = cmd.Short + ".\n\nSecrets come from $MILLRACE_ELASTICSEARCH_PASSWORD, $MILLRACE_ELASTICSEARCH_API_KEY or $MILLRACE_ELASTICSEARCH_TOKEN."
	run.addSinkFlags(&c.Objects, &c.Name)
	flags := cmd.Flags()
	flags.StringVar(&c.URL, "url", "http://localhost:9200", "the server's `URL`")
	flags.StringVar(&c.Index, "index", "", "`name` of the index, alias or data stream (default: the topic's)")
	flags.BoolVar(&c.IDFromKey, "id-key", false, "take a document's id from the record's key; a null value deletes it")
	flags.StringVar(&c.IDField, "id-field", "", "take a document's id from the field at this `path`")
	flags.StringVar(&c.User, "user", "", "`name` to log in with")
	flags.StringVar(&caFile, "ca", "", "PEM `file` of authorities to trust instead of the system's")
	flags.StringVar(&certFile, "cert", "", "PEM `file` with a client certificate")
	flags.StringVar(&keyFile, "key", "", "PEM `file` with that certificate's key")
	flags.IntVar(&c.Requests, "requests", 4, "bulk requests in flight")
	run.build = func([]string) (_ connect.Connector, err error) {
		c.Index = cmp.Or(c.Index, run.topic)
		c.Password, c.APIKey, c.Token = os.Getenv("MILLRACE_ELASTICSEARCH_PASSWORD"), os.Getenv("MILLRACE_ELASTICSEARCH_API_KEY"), os.Getenv("MILLRACE_ELASTICSEARCH_TOKEN")
		c.TLS, err = tlsfiles.Load(caFile, certFile, keyFile)
		return elasticsearch.Sink(run.topic, c), err
	}
	return cmd
}

func postgresCommand() *cobra.Command {
	var c postgres.Config
	cmd, run := newConnectorCommand("postgres", "Keep a PostgreSQL table equal to a topic", cobra.NoArgs)
	cmd.Aliases = []string{"postgresql"}
	run.addSinkFlags(&c.Objects, &c.Name)
	flags := cmd.Flags()
	flags.StringVar(&c.URL, "url", "", "the database's `URL`; $PGPASSWORD and the other PG variables fill in what it lacks")
	flags.StringVar(&c.Table, "table", "", "`name` of a table that exists (default: the topic's)")
	flags.StringSliceVar(&c.Key, "key", nil, "`columns` of a unique index that identify a row (default: the primary key)")
	flags.StringSliceVar(&c.Columns, "columns", nil, "write only these `columns`, beside the key")
	run.build = func([]string) (connect.Connector, error) {
		c.Table = cmp.Or(c.Table, run.topic)
		return postgres.Sink(run.topic, c), nil
	}
	return cmd
}

// A connectorRun is what the commands of all sinks and sources share.
type connectorRun struct {
	cmd         *cobra.Command
	topic       string
	env         connect.Env
	registry    serde.RegistryConfig
	loadCluster func() (kafka.Cluster, error)
	build       func(args []string) (connect.Connector, error)
}

func newConnectorCommand(use, short string, args cobra.PositionalArgs) (*cobra.Command, *connectorRun) {
	r := &connectorRun{}
	r.cmd = &cobra.Command{Use: use, Short: short, Args: args, RunE: r.run}
	shared := flag.NewFlagSet("", flag.ContinueOnError)
	r.loadCluster = kafka.Flags(shared)
	envflag.String(shared, &r.env.Instance, "instance", "`name` of this copy among several, the same at each restart; the host's by default")
	flags := r.cmd.Flags()
	flags.AddGoFlagSet(shared)
	flags.StringVar(&r.topic, "topic", "", "the topic's `name`")
	flags.StringVar(&r.env.App, "app", "millrace", "`name` that starts those of the connector's group and topics")
	flags.Int16Var(&r.env.Replicas, "replicas", 0, "replicas of the topics that are created (default: the broker's)")
	return r.cmd, r
}

func (r *connectorRun) addSinkFlags(objects *connect.Objects, name *string) {
	registry := flag.NewFlagSet("", flag.ContinueOnError)
	r.registry.AddFlags(registry)
	flags := r.cmd.Flags()
	flags.AddGoFlagSet(registry)
	flags.Lookup("auto-register").Hidden = true // it is for producers
	flags.BoolVar(&r.env.Drain, "drain", false, "exit at the topic's present end")
	flags.StringVar(name, "name", "", "`name` that progress is stored under; a new one starts from the beginning")
	flags.BoolVar(&objects.RegistryKeys, "registry-keys", false, "keys are in the schema registry's framing too")
	flags.BoolVar(&objects.SkipUndecodable, "skip-undecodable", false, "go on after 100 records in a row that cannot be decoded")
}

func (r *connectorRun) run(cmd *cobra.Command, args []string) (err error) {
	if r.env.Cluster, err = r.loadCluster(); err != nil {
		return err
	}
	if len(r.env.Cluster.Brokers) == 0 || r.topic == "" {
		return errors.New("name the brokers with --brokers and the topic with --topic")
	}
	if r.env.Instance == "" {
		if r.env.Instance, err = os.Hostname(); err != nil {
			return fmt.Errorf("name this copy with --instance: %w", err)
		}
	}
	r.env.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	r.registry.Logger = r.env.Logger
	if r.env.Registry, err = serde.NewRegistry(r.registry); err != nil {
		return err
	}
	connector, err := r.build(args)
	if err != nil {
		return err
	}
	r.env.Logger.Info("starting", string(connector.Kind()), connector.Name())
	if err := connector.Run(cmd.Context(), r.env); err != nil {
		return err
	}
	s := connector.Status()
	r.env.Logger.Info("stopped", "records", s.Records, "dead_letters", s.DeadLetters, "skipped", s.Skipped, "gaps", s.Gaps, "lag", s.Lag)
	if r.env.Drain && cmd.Context().Err() != nil {
		return errors.New("interrupted before the end; run the command again to go on")
	}
	return nil
}
