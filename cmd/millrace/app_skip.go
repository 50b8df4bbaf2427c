package main

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
)

func appSkipCommand() *cobra.Command {
	var skip manifest.Skip
	var undo bool
	c := newCall("skip APP", "Get past what stops a pipeline", cobra.ExactArgs(1)).orEmbedded()
	c.Long = `Get past what stops a pipeline. Its stop message gives the flags; start it again afterwards.

With --partition and --offset, that record goes to the dead letters unprocessed.
With --oversized, whatever is too large for the topic under that key goes to the dead letters, now and later.
If the topic is a changelog, the key's state then starts over.
Without --topic, it lists the skips.`
	flags := c.Flags()
	flags.Lookup("json").Hidden = true
	flags.StringVar(&skip.Topic, "topic", "", "the topic's `name`")
	flags.Int32Var(&skip.Partition, "partition", 0, "the record's partition")
	flags.Int64Var(&skip.Offset, "offset", 0, "the record's offset")
	flags.StringVar(&skip.Oversized, "oversized", "", "the key's `digest`")
	flags.BoolVar(&undo, "undo", false, "withdraw the skip")
	c.MarkFlagsRequiredTogether("partition", "offset")
	c.MarkFlagsMutuallyExclusive("offset", "oversized")
	return c.does(func(args []string) (any, error) {
		app := args[0]
		stored, err := manifest.Read(c.ctx, c.Cluster, app)
		if err != nil {
			return nil, err
		}
		skips := slices.SortedFunc(maps.Values(stored.Skips), func(a, b manifest.Skip) int { return strings.Compare(a.String(), b.String()) })
		switch named := flags.Changed("offset") || skip.Oversized != ""; {
		case skip.Topic == "" && !named && !undo:
			for _, s := range skips {
				c.say("%q", s)
			}
			return nil, nil
		case skip.Topic == "" || !named:
			return nil, usage("give --topic, with --partition and --offset or with --oversized, as the stop message does")
		case undo && !slices.ContainsFunc(skips, func(s manifest.Skip) bool { return s.String() == skip.String() }):
			return nil, fmt.Errorf("%s has no such skip; without flags this command lists them", app)
		case undo:
			return nil, skip.Withdraw(c.ctx, c.Client, app)
		}
		if err := c.resolveSkip(app, stored, &skip); err != nil {
			return nil, err
		}
		if err := skip.Write(c.ctx, c.Client, app); err != nil {
			return nil, err
		}
		c.say("%s will send that to its dead letters; start it again", app)
		return nil, nil
	})
}

// resolveSkip refuses a skip that names nothing, which could otherwise hit a good record later, and ties it to its topic.
func (c *call) resolveSkip(app string, stored *manifest.Manifest, skip *manifest.Skip) error {
	topics, err := kafka.Describe(c.ctx, c.Client, skip.Topic)
	topic, ok := topics[skip.Topic]
	if err != nil || !ok {
		return errors.Join(err, fmt.Errorf("topic %q was not found", skip.Topic))
	}
	skip.TopicID = hex.EncodeToString(topic.ID[:])
	if skip.Oversized != "" {
		digest, err := hex.DecodeString(skip.Oversized)
		if err != nil || len(skip.Oversized) != len(manifest.Digest(nil)) {
			return fmt.Errorf("--oversized takes the %d hexadecimal digits from the stop message, not the key itself", len(manifest.Digest(nil)))
		}
		skip.Oversized = hex.EncodeToString(digest)
		return nil
	}
	plan := stored.Deployed
	if !slices.Contains(plan.Inputs, skip.Topic) &&
		!slices.ContainsFunc(plan.Repartitions, func(r manifest.Repartition) bool { return manifest.RepartitionTopic(app, r.Name) == skip.Topic }) {
		return fmt.Errorf("%s does not read topic %q; its inputs are %q", app, skip.Topic, plan.Inputs)
	}
	spans, err := c.Spans(c.ctx, skip.Topic, skip.Partition)
	if end := spans[skip.Partition].End; err == nil && (skip.Offset < 0 || skip.Offset >= end) {
		return fmt.Errorf("partition %d of %s has no offset %d: it ends before %d", skip.Partition, skip.Topic, skip.Offset, end)
	}
	return err
}
