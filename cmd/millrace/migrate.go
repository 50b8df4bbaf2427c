package main

import (
	"errors"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/migrate"
)

func migrateCommand() *cobra.Command {
	c := newCall("migrate {--data FOLDER | --from ADDRESS} --brokers ADDRESSES", "Copy an embedded broker's topics, schemas, groups and state to a Kafka cluster", cobra.NoArgs)
	c.explain(`Stop the program first, and afterwards start it with the same --brokers. The source is left as it is, every record is
read back and compared, and a run that was cut short can be repeated.

Only committed records are copied, so offsets change; those of groups, dead letters and skips are translated.
A topic on the default retention that has older records than that gets retention.ms=-1, or Kafka would delete them.
With --registry the schemas are imported there under their ids. Without it their topic, _schemas, is copied, and
"millrace console --serve-registry" can serve it. A PostgreSQL sink keeps offsets in its database: it stops, and
names the statement that has it write the table again.`)
	c.Example = "millrace migrate --data millrace-data/fraud --brokers kafka:9092 --registry http://registry:8081 --execute"
	c.addRegistryFlags()
	c.addExecuteFlag()
	var m migrate.Migration
	dataDir := c.Flags().String("data", "", "the data `folder` of a stopped program, or of \"millrace serve\"")
	address := c.Flags().String("from", "", "the `address` of a running broker that needs no login, in place of --data")
	c.Flags().Int16Var(&m.Replicas, "replicas", 0, "replication `factor` of the topics (default: the target's)")
	c.MarkFlagsOneRequired("data", "from")
	c.MarkFlagsMutuallyExclusive("data", "from")
	c.PreRunE = func(*cobra.Command, []string) error {
		if cluster, err := c.loadCluster(); err == nil && len(cluster.Brokers) == 0 {
			return errors.New("name the target with --brokers")
		}
		return nil
	}
	return c.does(func([]string) (_ any, err error) {
		closeSource := func() error { m.From.Close(); return nil }
		if *dataDir != "" {
			m.From, closeSource, err = openEmbedded(c.Command, *dataDir)
		} else {
			m.From, err = admin.Connect(c.ctx, kafka.Cluster{Brokers: []string{*address}})
		}
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, closeSource()) }()
		if registry, err := c.openRegistry(); err != nil {
			return nil, err
		} else if registry != nil {
			m.Registry = registry.Client()
		}
		shown := newProgress(c.ErrOrStderr())
		defer shown.clear()
		m.To, m.Progress = c.Admin, shown.show
		plan, err := m.Plan(c.ctx)
		if shown.clear(); err != nil {
			return nil, err
		}
		c.table("TOPIC PARTITIONS SIZE PLAN", len(plan.Topics), func(i int) []any {
			t := plan.Topics[i]
			return []any{t.Name, t.Partitions, humanize.IBytes(uint64(t.Bytes)), map[bool]string{false: "create and copy", true: "copy what it lacks"}[t.Exists]}
		})
		if len(plan.Groups) > 0 {
			c.say("Groups: %s", strings.Join(plan.Groups, ", "))
		}
		if plan.Schemas > 0 {
			c.say("Schema versions to import: %d", plan.Schemas)
		}
		return c.carryOut(plan, func() error {
			if err := plan.Execute(c.ctx); err != nil {
				return err
			}
			var records int64
			for _, t := range plan.Topics {
				if records += t.Records; t.KeptForEver {
					c.say("Topic %s has records older than the default retention, so its copy has retention.ms=-1.", t.Name)
				}
			}
			c.say("Verified %d records in %d topics, and the offsets of %d groups.", records, len(plan.Topics), len(plan.Groups))
			return nil
		})
	})
}
