package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin"
)

func groupCommand() *cobra.Command {
	cmd := commandGroup("group", "List, describe, reset and delete consumer groups", groupList(), groupDescribe(), groupReset(), groupDelete())
	cmd.Aliases = []string{"groups"}
	return cmd
}

func groupList() *cobra.Command {
	c := newCall("list", "List the groups, with their lag", cobra.NoArgs).orFolder()
	c.Aliases = []string{"ls"}
	return c.does(func([]string) (any, error) {
		groups, err := c.Admin.Groups(c.ctx)
		if err == nil {
			c.groupTable(groups...)
		}
		return groups, err
	})
}

func (c *call) groupTable(groups ...admin.Group) {
	c.table("GROUP STATE MEMBERS LAG TOPICS", len(groups), func(i int) []any {
		g := groups[i]
		return []any{g.Name, g.State, len(g.Members), g.Lag, strings.Join(g.Topics(), ",")}
	})
}

func groupDescribe() *cobra.Command {
	c := newCall("describe GROUP", "Show a group's members, offsets and lag", cobra.ExactArgs(1)).orFolder()
	c.explain("Lag counts offsets. The marker that ends a transaction takes one, so some clients rest at a lag of 1.")
	c.completes(false, c.groupNames)
	return c.does(func(args []string) (any, error) {
		g, err := c.Group(c.ctx, args[0])
		if err == nil {
			c.groupTable(g)
			c.groupDetails(g)
		}
		return g, err
	})
}

func (c *call) groupDetails(g admin.Group) {
	c.say("")
	c.table("TOPIC PARTITION OFFSET END LAG MEMBER", len(g.Offsets), func(i int) []any {
		p := g.Offsets[i]
		return []any{p.Topic, p.Partition, orNone(p.Offset), p.End, p.Lag, p.Member}
	})
	if len(g.Members) > 0 {
		c.say("")
		c.table("MEMBER HOST CLIENT TASKS STANDBYS", len(g.Members), func(i int) []any {
			m := g.Members[i]
			return []any{m.Name(), m.Host, m.Client, strings.Join(m.Tasks, ","), strings.Join(m.Standbys, ",")}
		})
	}
}

func groupReset() *cobra.Command {
	c := newCall("reset GROUP", "Move the offsets of a group that is stopped", cobra.ExactArgs(1)).orFolder()
	c.explain("An offset outside a partition becomes the nearest within it. This leaves a pipeline's state as it is, so\n" +
		"records that are read again count twice: to reprocess, use \"millrace app reset\".")
	c.Example = "millrace group reset billing --by-period 2h --topic payments:0,1 --execute"
	c.completes(false, c.groupNames)
	var to admin.Position
	flags := c.Flags()
	number := func(name, usage string, position func(int64) admin.Position) {
		flags.Func(name, usage, func(text string) error {
			n, err := strconv.ParseInt(text, 10, 64)
			to = position(n)
			return err
		})
	}
	flags.Bool("to-earliest", false, "to the first record that is kept")
	latest := flags.Bool("to-latest", false, "past the last record")
	number("to-offset", "to this `offset`", admin.AtOffset)
	number("shift-by", "forward by this `count` of offsets, or back if it is negative", admin.Shifted)
	c.timeFlag("to-time", "to the first record at or after this `time`, such as 2026-03-01T14:30:00Z", func(t time.Time) { to = admin.AtTime(t) })
	flags.Func("by-period", "to the first record of the last `period`, such as 90m or 7d", func(text string) error {
		ago, err := admin.ParsePeriod(text)
		to = admin.AtTime(time.Now().Add(-ago))
		return err
	})
	targets := []string{"to-earliest", "to-latest", "to-offset", "shift-by", "to-time", "by-period"}
	c.MarkFlagsOneRequired(targets...)
	c.MarkFlagsMutuallyExclusive(targets...)
	topics := flags.StringArrayP("topic", "t", nil, "only this `TOPIC[:PARTITION,...]`; may be repeated (default: all that the group has read)")
	flags.Bool("all-topics", false, "all topics that the group has read, as without --topic")
	c.MarkFlagsMutuallyExclusive("topic", "all-topics")
	c.addExecuteFlag()
	return c.does(func(args []string) (any, error) {
		g, err := c.Group(c.ctx, args[0])
		if err != nil && (len(*topics) == 0 || !errors.Is(err, admin.ErrNotFound)) {
			return nil, err
		}
		if *latest {
			to = admin.Latest()
		}
		if len(*topics) == 0 {
			if *topics = g.Topics(); len(*topics) == 0 {
				return nil, fmt.Errorf("group %q has no offsets; name a topic with --topic", g.Name)
			}
		}
		var moves []admin.Move
		for _, text := range *topics {
			topic, partitions, err := parseTopicPartitions(text)
			if err != nil {
				return nil, err
			}
			some, err := c.PlanMoves(c.ctx, g, to, topic, partitions...)
			if err != nil {
				return nil, err
			}
			moves = append(moves, some...)
		}
		c.moveTable(moves)
		if err := g.CheckStopped(); err != nil {
			return nil, err
		}
		return c.carryOut(moves, func() error { return c.Commit(c.ctx, g.Name, moves) })
	})
}

func (c *call) moveTable(moves []admin.Move) {
	c.table("TOPIC PARTITION FROM TO", len(moves), func(i int) []any {
		return []any{moves[i].Topic, moves[i].Partition, orNone(moves[i].From), moves[i].To}
	})
}

func parseTopicPartitions(text string) (topic string, partitions []int32, err error) {
	topic, list, some := strings.Cut(text, ":")
	if !some {
		return topic, nil, nil
	}
	for number := range strings.SplitSeq(list, ",") {
		partition, err := strconv.ParseInt(strings.TrimSpace(number), 10, 32)
		if err != nil {
			return "", nil, usage("%q is not a topic with partitions, such as payments:0,1", text)
		}
		partitions = append(partitions, int32(partition))
	}
	return topic, partitions, nil
}

func groupDelete() *cobra.Command {
	c := newCall("delete GROUP", "Delete a group that is stopped, with its offsets", cobra.ExactArgs(1)).orFolder()
	c.completes(false, c.groupNames)
	c.addExecuteFlag()
	return c.does(func(args []string) (any, error) {
		g, err := c.Group(c.ctx, args[0])
		if err == nil {
			err = g.CheckStopped()
		}
		if err != nil {
			return nil, err
		}
		c.say("To be deleted:")
		c.groupTable(g)
		return c.carryOut(g, func() error { return c.DeleteGroup(c.ctx, g.Name) })
	})
}
