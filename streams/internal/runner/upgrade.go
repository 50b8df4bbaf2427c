package runner

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/progress"
	"github.com/millrace-io/millrace/streams/internal/task"
)

// ErrUpgrade is wrapped by the error for a topology that would misread or lose what an earlier one stored.
var ErrUpgrade = errors.New("this topology cannot follow the one that ran before")

// review reads the manifest, and refuses a plan that cannot follow the one in it. It runs before topics are created
// and the group is joined, so that a refused version disturbs nothing, and again when the plan's turn has come.
func (r *Runner) review(ctx context.Context, client *kgo.Client) (*manifest.Manifest, error) {
	m, c, own := &manifest.Manifest{}, newCatalog(client), partition{topic: manifest.Topic(r.App).Name}
	if err := c.learn(ctx, append(r.plan.TopicNames(r.App), own.topic)...); err != nil || c.get(own.topic).Leaders == nil {
		return m, err
	}
	_, err := c.scan(ctx, own, 0, func(record batch.Record) (bool, error) {
		if err := m.Apply(record.Key, record.Value); err != nil {
			return false, stop("topic %s cannot be read: %w", own.topic, err)
		}
		return true, nil
	})
	if err != nil || m.Deployed == nil {
		return m, err
	}
	var refusals []string
	for _, change := range m.Deployed.Compare(r.stored) {
		harmful := false
		switch change.Verdict {
		case manifest.Refused:
			harmful, err = c.holdsRecords(ctx, manifest.ChangelogTopic(r.App, change.Name))
		case manifest.NeedsDrain:
			harmful, err = c.holdsUnread(ctx, r.App, manifest.RepartitionTopic(r.App, change.Name))
		case manifest.Safe:
		}
		if err != nil {
			return nil, err
		}
		if harmful {
			refusals = append(refusals, change.Text)
		}
	}
	if len(refusals) > 0 {
		return nil, stop("%w:\n- %s", ErrUpgrade, strings.Join(refusals, "\n- "))
	}
	return m, r.checkTopics(ctx, c, m.Deployed)
}

// checkTopics notices topics that were deleted while nothing ran. Their offsets went with them.
func (r *Runner) checkTopics(ctx context.Context, c *catalog, deployed *manifest.Deployed) error {
	replaced := func(topic string) bool {
		was, known := deployed.TopicIDs[topic]
		return known && was != c.hexID(topic)
	}
	if missing := slices.DeleteFunc(r.plan.TopicNames(r.App), func(topic string) bool { return !replaced(topic) || c.get(topic).Leaders != nil }); len(missing) > 0 {
		// A new topic takes a moment to reach every broker.
		if err := cmp.Or(kafka.Sleep(ctx, 500*time.Millisecond), c.learn(ctx, missing...)); err != nil {
			return err
		}
	}
	offsetsOf := func(topics ...string) (map[partition]task.Offset, error) {
		if partitions := c.partitions(topics...); len(partitions) > 0 {
			return c.committed(ctx, r.App, partitions...)
		}
		return nil, nil
	}
	for _, topic := range r.stored.Inputs {
		if !replaced(topic) {
			continue
		}
		offsets, err := offsetsOf(topic)
		if err != nil {
			return err
		}
		for at, o := range offsets { // those that a tool has set are the operator's word on where to go on
			if read := progress.ParseMetadata(o.Metadata).Topic; read != nil && hex.EncodeToString(read) != c.hexID(topic) {
				delete(offsets, at)
			}
		}
		if len(offsets) == 0 {
			return recreated(topic)
		}
	}
	for _, store := range r.stored.Stores {
		changelog := manifest.ChangelogTopic(r.App, store.Name)
		if !replaced(changelog) {
			continue
		}
		inputs := slices.Clone(store.Inputs)
		for _, name := range store.Repartitions {
			inputs = append(inputs, manifest.RepartitionTopic(r.App, name))
		}
		offsets, err := offsetsOf(inputs...)
		if err != nil {
			return err
		}
		copied, err := c.holdsRecords(ctx, changelog)
		if err != nil {
			return err
		}
		for _, o := range offsets {
			if !copied && progress.ParseMetadata(o.Metadata).Topic != nil {
				return stop("the changelog %s was deleted, and the state of %q with it. To rebuild that, set the offsets of group %s back; "+
					"to go on with empty state, give the step a new name", changelog, store.Name, r.App)
			}
		}
	}
	return nil
}

// adopt makes this session's plan the stored one. No other plan's task runs any more, and none of this one's yet.
func (s *session) adopt(ctx context.Context) error {
	client, err := s.newClient() // on the session's, its fetches would queue behind one that waits for records
	if err != nil {
		return err
	}
	defer client.Close()
	m, err := s.review(ctx, client)
	if err != nil {
		return err
	}
	ids, internal := map[string]string{}, []string(nil)
	for _, n := range s.env.Nodes {
		if n.Source != nil && n.Source.Topic.Internal {
			internal = append(internal, plan.TopicName(s.App, n.Source.Topic))
		} else if n.Source != nil && !n.Source.Global {
			ids[n.Source.Topic.Name] = s.catalog.hexID(n.Source.Topic.Name)
		}
		if changelog := plan.Changelog(s.App, n); n.Store != nil && !s.env.PieceOf(n).Global {
			internal, ids[changelog] = append(internal, changelog), s.catalog.hexID(changelog)
		}
	}
	next := m.Deployed.Succeed(s.stored, ids, internal)
	if next.Same(m.Deployed) {
		return nil
	}
	if m.Deployed != nil {
		for _, change := range m.Deployed.Compare(s.stored) {
			if change.Verdict == manifest.Safe {
				s.Logger.Info("the topology has changed", "change", change.Text)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	return next.Write(ctx, s.client, s.App)
}

func (c *catalog) holdsRecords(ctx context.Context, topic string) (bool, error) {
	if err := c.learn(ctx, topic); err != nil {
		return false, err
	}
	partitions := c.partitions(topic)
	starts, err := c.list(ctx, logStart, partitions...)
	if err != nil {
		return false, err
	}
	ends, err := c.list(ctx, highWatermark, partitions...)
	return slices.ContainsFunc(partitions, func(p partition) bool { return ends[p] > starts[p] }), err
}

// holdsUnread reports whether a repartition topic has records, other than marks, that the group has yet to process.
func (c *catalog) holdsUnread(ctx context.Context, group, topic string) (unread bool, err error) {
	if err := c.learn(ctx, topic); err != nil || c.get(topic).Leaders == nil {
		return false, err
	}
	offsets, err := c.committed(ctx, group, c.partitions(topic)...)
	for _, at := range c.partitions(topic) {
		if err != nil || unread {
			break
		}
		var whole bool
		whole, err = c.scan(ctx, at, offsets[at].Next, func(record batch.Record) (bool, error) {
			_, mark, _ := flow.OpenEnvelope(record.Value, &flow.Meta{})
			return mark, nil
		})
		unread = !whole || progress.ParseMetadata(offsets[at].Metadata).Holding
	}
	if err != nil {
		return false, fmt.Errorf("look for unread records: %w", err)
	}
	return unread, nil
}
