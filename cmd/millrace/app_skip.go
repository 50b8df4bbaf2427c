package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
)

func appSkipCommand() *cobra.Command {
	var skip manifest.Skip
	var undo bool
	cmd := &cobra.Command{
		Use:   "skip APP",
		Short: "Get past what stops a pipeline",
		Long: `Get past what stops a pipeline. Its stop message gives the flags; start it again afterwards.

With --partition and --offset, that record goes to the dead letters unprocessed.
With --oversized, whatever is too large for the topic under that key goes to the dead letters, now and later.
If the topic is a changelog, the key's state then starts over.
Without --topic, it lists the skips.`,
	}
	flags := cmd.Flags()
	flags.StringVar(&skip.Topic, "topic", "", "the topic's `name`")
	flags.Int32Var(&skip.Partition, "partition", 0, "the record's partition")
	flags.Int64Var(&skip.Offset, "offset", 0, "the record's offset")
	flags.StringVar(&skip.Oversized, "oversized", "", "the key's `digest`")
	flags.BoolVar(&undo, "undo", false, "withdraw the skip")
	cmd.MarkFlagsRequiredTogether("partition", "offset")
	cmd.MarkFlagsMutuallyExclusive("offset", "oversized")
	return onApp(cmd, func(ctx context.Context, app *appTarget, _ []string) error {
		skips := slices.SortedFunc(maps.Values(app.manifest.Skips), func(a, b manifest.Skip) int { return strings.Compare(a.String(), b.String()) })
		switch named := flags.Changed("offset") || skip.Oversized != ""; {
		case skip.Topic == "" && !named && !undo:
			for _, s := range skips {
				fmt.Fprintf(cmd.OutOrStdout(), "%q\n", s)
			}
			return nil
		case skip.Topic == "" || !named:
			return errors.New("give --topic, with --partition and --offset or with --oversized, as the stop message does")
		case undo && !slices.ContainsFunc(skips, func(s manifest.Skip) bool { return s.String() == skip.String() }):
			return fmt.Errorf("%s has no such skip; without flags this command lists them", app.id)
		case undo:
			return skip.Withdraw(ctx, app.client, app.id)
		}
		if err := resolveSkip(ctx, app, &skip); err != nil {
			return err
		}
		if err := skip.Write(ctx, app.client, app.id); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s will send that to its dead letters; start it again\n", app.id)
		return nil
	})
}

// resolveSkip refuses a skip that names nothing, which could otherwise hit a good record later, and ties it to its topic.
func resolveSkip(ctx context.Context, app *appTarget, skip *manifest.Skip) error {
	topics, err := kafka.Describe(ctx, app.client, skip.Topic)
	topic, ok := topics[skip.Topic]
	if err != nil || !ok {
		return errors.Join(err, fmt.Errorf("topic %q was not found", skip.Topic))
	}
	skip.TopicID = hex.EncodeToString(topic.ID[:])
	if skip.Oversized != "" {
		if _, err := hex.DecodeString(skip.Oversized); err != nil || len(skip.Oversized) != len(manifest.Digest(nil)) {
			return fmt.Errorf("--oversized takes the %d hexadecimal digits from the stop message, not the key itself", len(manifest.Digest(nil)))
		}
		digest, _ := hex.DecodeString(skip.Oversized)
		skip.Oversized = hex.EncodeToString(digest)
		return nil
	}
	plan := app.manifest.Deployed
	if !slices.Contains(plan.Inputs, skip.Topic) &&
		!slices.ContainsFunc(plan.Repartitions, func(r manifest.Repartition) bool { return manifest.RepartitionTopic(app.id, r.Name) == skip.Topic }) {
		return fmt.Errorf("%s does not read topic %q; its inputs are %q", app.id, skip.Topic, plan.Inputs)
	}
	ends, err := kadm.NewClient(app.client).ListEndOffsets(ctx, skip.Topic)
	end, ok := ends.Lookup(skip.Topic, skip.Partition)
	switch {
	case err != nil || end.Err != nil:
		return errors.Join(err, end.Err)
	case !ok:
		return fmt.Errorf("topic %s has no partition %d", skip.Topic, skip.Partition)
	case skip.Offset < 0 || skip.Offset >= end.Offset:
		return fmt.Errorf("partition %d of %s has no offset %d: it ends before %d", skip.Partition, skip.Topic, skip.Offset, end.Offset)
	}
	return nil
}
