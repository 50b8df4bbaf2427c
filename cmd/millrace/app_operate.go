package main

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/records"
	"github.com/millrace-io/millrace/serde/transcode"
)

func appDescribeCommand() *cobra.Command {
	c := newCall("describe APP", "Show an application's steps, topics, instances and lag", cobra.ExactArgs(1)).orEmbedded()
	return c.does(func(args []string) (any, error) {
		app, err := c.App(c.ctx, args[0])
		if err != nil {
			return nil, err
		}
		c.say("%s has %d instance(s) running and a lag of %d. Its plan is from %s.\n", app.Name, len(app.Group.Members), app.Group.Lag, app.Since.Format(time.RFC3339))
		for _, step := range app.Steps {
			c.say("%s", step)
		}
		c.say("")
		c.appTopicTable(app.Topics)
		c.groupDetails(app.Group)
		if len(app.Readers) > 0 {
			c.say("\nIts outputs are read by:")
			c.groupTable(app.Readers...)
		}
		return app, nil
	})
}

func (c *call) appTopicTable(topics []admin.AppTopic) {
	c.table("TOPIC ROLE PARTITIONS OFFSETS SIZE", len(topics), func(i int) []any {
		t := topics[i]
		return []any{t.Name, t.Role, len(t.Partitions), t.Offsets, humanize.IBytes(uint64(t.Bytes))}
	})
}

func appResetCommand() *cobra.Command {
	c := newCall("reset APP", "Have a stopped application process its input again", cobra.ExactArgs(1)).orEmbedded()
	c.explain(`It deletes the state and the repartition topics, takes streams back to --from, and takes tables to their starts.
Each copy drops its local state when it next starts. Windows that span --from get only the records after it.

New results follow the old ones in the output topics. A sink that writes by key replaces its documents or rows with
them, and any other gets both. --clear-outputs deletes the old results from the topics, though not from a sink's target.`)
	from := admin.Earliest()
	c.timeFlag("from", "read streams from this `time`, such as 2026-03-01, or this long ago, such as 7d (default: their starts)", func(t time.Time) { from = admin.AtTime(t) })
	clearOutputs := c.Flags().Bool("clear-outputs", false, "also delete all records of the output topics")
	c.addExecuteFlag()
	return c.does(func(args []string) (any, error) {
		plan, err := c.PlanReset(c.ctx, args[0], from, *clearOutputs)
		if err != nil {
			return nil, err
		}
		c.say("Offsets to be set:")
		c.moveTable(plan.Moves)
		if len(plan.Delete) > 0 {
			c.say("\nTo be deleted:")
			c.appTopicTable(plan.Delete)
		}
		if len(plan.Outputs) > 0 {
			c.say(map[bool]string{true: "\nTo be emptied:", false: "\nTo be kept, with the new results after the old:"}[plan.ClearOutputs])
			c.appTopicTable(plan.Outputs)
		}
		if len(plan.Readers) > 0 {
			c.say("\nSinks and other readers, which keep their offsets and will get the new results:")
			c.groupTable(plan.Readers...)
		}
		return c.carryOut(plan, func() error { return c.Reset(c.ctx, plan) })
	})
}

// addLetterFilter returns whether a letter is one that the flags ask for.
func (c *call) addLetterFilter() func(admin.Letter) bool {
	var since time.Time
	numbers := c.Flags().Int64Slice("number", nil, "only the letters with these `numbers`")
	topic := c.Flags().String("topic", "", "only those from the topic with this `name`")
	step := c.Flags().String("step", "", "only those whose step contains this `text`")
	cause := c.Flags().String("cause", "", "only those whose cause contains this `text`")
	c.timeFlag("since", "only those made since this `time`, or in this period, such as 2h", func(t time.Time) { since = t })
	return func(l admin.Letter) bool {
		return (len(*numbers) == 0 || slices.Contains(*numbers, l.Number)) && (*topic == "" || l.Topic == *topic) &&
			strings.Contains(l.Step, *step) && strings.Contains(l.Cause, *cause) && !l.At.Before(since)
	}
}

// A letterView is a dead letter as JSON: its record, and why it was given up.
type letterView struct {
	Number int64        `json:"number"`
	At     time.Time    `json:"at"`
	Step   string       `json:"step"`
	Cause  string       `json:"cause"`
	Resent bool         `json:"resent"`
	Record records.View `json:"record"`
}

func appLettersCommand() *cobra.Command {
	c := newCall("dead-letters APP", "List the records that an application gave up, and why", cobra.ExactArgs(1)).orEmbedded()
	c.Aliases = []string{"letters"}
	c.addRegistryFlags()
	wanted := c.addLetterFilter()
	limit := c.Flags().IntP("count", "n", 100, "show the last this `many`; 0 for all")
	return c.does(func(args []string) (any, error) {
		registry, err := c.openRegistry()
		if err != nil {
			return nil, err
		}
		var letters []admin.Letter
		found := 0
		err = c.Letters(c.ctx, args[0], func(l admin.Letter) error {
			if wanted(l) {
				if found, letters = found+1, append(letters, l); *limit > 0 && len(letters) > *limit {
					letters = letters[1:]
				}
			}
			return nil
		})
		if errors.Is(err, admin.ErrNotFound) {
			return nil, errors.Join(err, errors.New("no application with that id has run here"))
		} else if err != nil {
			return nil, err
		}
		viewer, views := records.NewViewer(c.ctx, registry, "", transcode.Plain), []letterView{}
		c.table("NUMBER TIME TOPIC PARTITION OFFSET STEP RESENT CAUSE VALUE", len(letters), func(i int) []any {
			l := letters[i]
			views = append(views, letterView{l.Number, l.At, l.Step, l.Cause, l.Resent, viewer.View(l.Original())})
			value, _ := viewer.Values.Readable(l.Original(), l.Value)
			return []any{l.Number, l.At, l.Topic, orNone(int64(l.Partition)), orNone(l.Offset), l.Step, l.Resent, clip(l.Cause, 100), clip(string(value), 60)}
		})
		if found > len(letters) {
			c.PrintErrf("These are the last %d of %d; --count 0 shows all.\n", len(letters), found)
		}
		return views, nil
	})
}

func clip(text string, limit int) string {
	for at := range text {
		if limit--; limit < 0 {
			return text[:at] + "…"
		}
	}
	return text
}

func appResendCommand() *cobra.Command {
	c := newCall("resend APP", "Send dead letters' records back to the topics that they came from", cobra.ExactArgs(1)).orEmbedded()
	c.explain(`Mend the cause first. Each record goes back once, with its key, headers and time, however often this is run.
All the topic's readers and all the pipeline's steps see it as a new record. One that was late will be late again.`)
	wanted := c.addLetterFilter()
	c.addExecuteFlag()
	return c.does(func(args []string) (any, error) {
		shown := newProgress(c.ErrOrStderr())
		defer shown.clear()
		plan, err := c.Resend(c.ctx, args[0], wanted, false, nil)
		if err != nil {
			return nil, err
		}
		var total int64
		c.table("TOPIC LETTERS PLAN", len(plan), func(i int) []any {
			if plan[i].Obstacle != "" {
				return []any{plan[i].Topic, plan[i].Count, "leave: " + plan[i].Obstacle}
			}
			total += plan[i].Count
			return []any{plan[i].Topic, plan[i].Count, "send again"}
		})
		return c.carryOut(append([]admin.Resend{}, plan...), func() error {
			_, err := c.Resend(c.ctx, args[0], wanted, true, func(sent int64) { shown.show("records sent", sent, total) })
			return err
		})
	})
}
