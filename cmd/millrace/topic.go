package main

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/kafka"
)

func topicCommand() *cobra.Command {
	cmd := commandGroup("topic", "Create, list, describe, alter and delete topics", topicCreate(), topicList(), topicDescribe(), topicAlter(), topicDelete())
	cmd.Aliases = []string{"topics"}
	return cmd
}

func topicCreate() *cobra.Command {
	c := newCall("create NAME...", "Create topics", cobra.MinimumNArgs(1)).orFolder()
	spec := kafka.TopicSpec{Settings: map[string]string{}}
	c.Flags().Int32VarP(&spec.Partitions, "partitions", "p", 0, "`count` of partitions (default: the broker's)")
	c.Flags().Int16VarP(&spec.Replicas, "replicas", "r", 0, "replication `factor` (default: the broker's)")
	c.pairsFlag("config", "c", "a setting", func(name, value string) { spec.Settings[name] = value })
	compact := c.Flags().Bool("compact", false, "keep each key's last value for good, as a table needs")
	lenient := c.Flags().Bool("if-not-exists", false, "leave a topic that exists as it is, rather than fail")
	return c.does(func(names []string) (any, error) {
		if c.Flags().Changed("partitions") && spec.Partitions < 1 || c.Flags().Changed("replicas") && spec.Replicas < 1 {
			return nil, usage("a topic needs at least one partition and one replica")
		}
		if *compact {
			spec.Settings["cleanup.policy"] = "compact"
		}
		existing, err := kafka.Describe(c.ctx, c.Client, names...)
		for _, spec.Name = range names {
			if _, exists := existing[spec.Name]; exists && *lenient {
				c.say("Topic %s exists.", spec.Name)
			} else if err = c.CreateTopic(c.ctx, spec); err != nil {
				return nil, err
			} else {
				c.say("Created topic %s.", spec.Name)
			}
		}
		if err != nil || !c.json {
			return nil, err
		}
		return c.Topics(c.ctx, names...)
	})
}

func topicList() *cobra.Command {
	c := newCall("list [PREFIX]", "List the topics, with their sizes", cobra.MaximumNArgs(1)).orFolder()
	c.Aliases = []string{"ls"}
	return c.does(func(args []string) (any, error) {
		topics, err := c.Topics(c.ctx)
		if err != nil {
			return nil, err
		}
		topics = slices.DeleteFunc(topics, func(t admin.Topic) bool { return !strings.HasPrefix(t.Name, strings.Join(args, "")) })
		c.topicTable(topics...)
		return topics, nil
	})
}

func (c *call) topicTable(topics ...admin.Topic) {
	c.table("TOPIC PARTITIONS REPLICAS OFFSETS SIZE", len(topics), func(i int) []any {
		t := topics[i]
		return []any{t.Name, len(t.Partitions), t.Replicas, t.Offsets, humanize.IBytes(uint64(t.Bytes))}
	})
}

func topicDescribe() *cobra.Command {
	c := newCall("describe NAME", "Show a topic's partitions and settings", cobra.ExactArgs(1)).orFolder()
	c.completes(false, c.topicNames)
	all := c.Flags().Bool("all", false, "also show the settings that are at their defaults")
	return c.does(func(args []string) (any, error) {
		t, err := c.Topic(c.ctx, args[0])
		if err != nil {
			return nil, err
		}
		c.topicTable(t)
		c.say("")
		c.table("PARTITION LEADER REPLICAS IN-SYNC START END SIZE", len(t.Partitions), func(i int) []any {
			p := t.Partitions[i]
			return []any{p.Partition, p.Leader, p.Replicas, p.InSync, p.Start, p.End, humanize.IBytes(uint64(p.Bytes))}
		})
		shown := slices.DeleteFunc(slices.Clone(t.Settings), func(s admin.Setting) bool {
			return !s.Own && !*all && s.Name != "cleanup.policy" && s.Name != "retention.ms"
		})
		c.say("")
		c.table("SETTING VALUE FROM", len(shown), func(i int) []any {
			return []any{shown[i].Name, shown[i].Value, map[bool]string{true: "topic", false: "default"}[shown[i].Own]}
		})
		return t, nil
	})
}

// A topicChange is a line of the plan to alter a topic.
type topicChange struct {
	Setting string `json:"setting"`
	From    string `json:"from"`
	To      string `json:"to"`
	Risk    string `json:"risk,omitempty"`
}

func topicAlter() *cobra.Command {
	c := newCall("alter NAME", "Change a topic's settings, or add partitions", cobra.ExactArgs(1)).orFolder()
	c.explain("A change that can delete records or move keys is only shown, unless --execute is given.")
	c.completes(false, c.topicNames)
	set := map[string]string{}
	c.pairsFlag("config", "c", "a setting", func(name, value string) { set[name] = value })
	unset := c.Flags().StringSlice("unset", nil, "`settings` to return to their defaults")
	partitions := c.Flags().IntP("partitions", "p", 0, "the new `count` of partitions, which can only grow")
	c.addExecuteFlag()
	c.MarkFlagsOneRequired("config", "unset", "partitions")
	return c.does(func(args []string) (any, error) {
		t, err := c.Topic(c.ctx, args[0])
		if err != nil {
			return nil, err
		}
		var changes []topicChange
		for _, name := range slices.Sorted(maps.Keys(set)) {
			changes = append(changes, topicChange{name, t.Setting(name), set[name], settingRisk(name, t.Setting(name), set[name])})
		}
		for _, name := range *unset {
			changes = append(changes, topicChange{name, t.Setting(name), "default", settingRisk(name, t.Setting(name), "default")})
		}
		grow := c.Flags().Changed("partitions") && *partitions != len(t.Partitions)
		if grow && *partitions < len(t.Partitions) {
			return nil, usage("topic %q has %d partitions, and none can be taken away", t.Name, len(t.Partitions))
		} else if grow {
			change := topicChange{Setting: "partitions", From: strconv.Itoa(len(t.Partitions)), To: strconv.Itoa(*partitions)}
			if t.Offsets > 0 || slices.ContainsFunc(t.Partitions, func(p admin.Partition) bool { return p.End > 0 }) {
				change.Risk = "keys move, and a pipeline with state on this topic stops"
			}
			changes = append(changes, change)
		}
		c.table("SETTING FROM TO RISK", len(changes), func(i int) []any { return []any{changes[i].Setting, changes[i].From, changes[i].To, changes[i].Risk} })
		c.execute = c.execute || !slices.ContainsFunc(changes, func(change topicChange) bool { return change.Risk != "" })
		return c.carryOut(changes, func() error {
			if err := c.AlterTopic(c.ctx, t.Name, set, *unset); err != nil || !grow {
				return err
			}
			return c.GrowTopic(c.ctx, t.Name, *partitions)
		})
	})
}

func settingRisk(name, from, to string) string {
	before, _ := strconv.ParseInt(from, 10, 64)
	after, err := strconv.ParseInt(to, 10, 64)
	longer := err == nil && (after < 0 || before >= 0 && after >= before)
	if from != to && (name == "cleanup.policy" || (name == "retention.ms" || name == "retention.bytes" || name == "delete.retention.ms") && !longer) {
		return "records may be deleted"
	}
	return ""
}

func topicDelete() *cobra.Command {
	c := newCall("delete NAME...", "Delete topics and all their records", cobra.MinimumNArgs(1)).orFolder()
	c.completes(true, c.topicNames)
	c.addExecuteFlag()
	return c.does(func(names []string) (any, error) {
		names = slices.Compact(slices.Sorted(slices.Values(names)))
		for _, name := range names {
			if _, err := c.Spans(c.ctx, name); err != nil {
				return nil, err
			}
		}
		topics, err := c.Topics(c.ctx, names...)
		if err != nil {
			return nil, err
		}
		c.say("To be deleted:")
		c.topicTable(topics...)
		groups, _ := c.Admin.Groups(c.ctx) // a courtesy, which not every user may ask for
		for _, g := range groups {
			for _, topic := range g.Topics() {
				if slices.Contains(names, topic) {
					c.say("Group %s reads %s, with %d member(s) now.", g.Name, topic, len(g.Members))
				}
			}
		}
		return c.carryOut(topics, func() error { return c.DeleteTopics(c.ctx, names...) })
	})
}
