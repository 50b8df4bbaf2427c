package manifest

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
)

const planKey, skipPrefix = "plan", "skip "

// Topic holds an application's manifest.
func Topic(app string) kafka.TopicSpec {
	return kafka.TopicSpec{Name: app + "-plan", Partitions: 1, Settings: map[string]string{"cleanup.policy": "compact"}}
}

// A Manifest is the content of that topic.
type Manifest struct {
	// Deployed is nil if the application has never run.
	Deployed *Deployed
	// Skips are by their records' keys.
	Skips map[string]Skip
}

// Deployed is the plan that worked last.
type Deployed struct {
	Plan
	Since time.Time `json:"since"`
	// Dormant are the stores of earlier plans, whose changelogs may still be there.
	Dormant []Store `json:"dormant,omitempty"`
	// TopicIDs has the inputs and changelogs, by their full names, in hexadecimal.
	TopicIDs map[string]string `json:"topicIds"`
	// Internal names every changelog and repartition topic of this plan and of earlier ones. Some may be gone.
	// To start an application over, delete them and [Topic].
	Internal []string `json:"internal,omitempty"`
}

// Succeed returns what to store once next works in place of d, which may be nil.
func (d *Deployed) Succeed(next *Plan, topicIDs map[string]string, internal []string) *Deployed {
	after := &Deployed{Plan: *next, Since: time.Now().UTC(), TopicIDs: topicIDs}
	if d != nil {
		internal = slices.Concat(internal, d.Internal)
		after.Dormant = slices.DeleteFunc(slices.Concat(d.Dormant, d.Stores), func(s Store) bool { return next.store(s.Name) != nil })
	}
	after.Internal = slices.Compact(slices.Sorted(slices.Values(internal)))
	return after
}

// Same reports whether storing d in place of other, which may be nil, would say nothing new.
func (d *Deployed) Same(other *Deployed) bool {
	return other != nil && slices.Equal(d.JSON(), other.JSON()) && maps.Equal(d.TopicIDs, other.TopicIDs) && slices.Equal(d.Internal, other.Internal)
}

// A Skip lets an application get past what would stop it: one record that it reads, or with Oversized, every record of
// one key that is too large for a topic that it writes.
type Skip struct {
	Format    int    `json:"format"`
	Topic     string `json:"topic"`
	TopicID   string `json:"topicId"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	// Oversized is the key's [Digest].
	Oversized string `json:"oversized,omitempty"`
}

// Digest names a key in a way that is short and safe to paste into a command.
func Digest(key []byte) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:8])
}

// Command returns the command line that asks for the skip.
func (s Skip) Command(app string) string { return "millrace app skip " + app + " " + s.String() }

func (s Skip) String() string {
	if s.Oversized != "" {
		return fmt.Sprintf("--topic %s --oversized %s", s.Topic, s.Oversized)
	}
	return fmt.Sprintf("--topic %s --partition %d --offset %d", s.Topic, s.Partition, s.Offset)
}

// Apply takes the topic's next record.
func (m *Manifest) Apply(key, value []byte) (err error) {
	switch name := string(key); {
	case name == planKey && value == nil:
		m.Deployed = nil
	case name == planKey:
		m.Deployed = &Deployed{}
		err = decode(value, m.Deployed)
	case !strings.HasPrefix(name, skipPrefix):
		return fmt.Errorf("it holds a record with the key %.40q, which Millrace did not write; choose another application id", key)
	case value == nil:
		delete(m.Skips, name)
	default:
		var skip Skip
		if err = decode(value, &skip); m.Skips == nil {
			m.Skips = map[string]Skip{}
		}
		m.Skips[name] = skip
	}
	return err
}

// Read returns an application's manifest, or an error if it has never run on the cluster.
func Read(ctx context.Context, cluster kafka.Cluster, app string) (*Manifest, error) {
	client, err := cluster.NewClient()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	m, name := &Manifest{}, Topic(app).Name
	topics, err := kafka.Describe(ctx, client, name)
	if len(topics) > 0 {
		err = cluster.ReadToEnd(ctx, name, func(r *kgo.Record) error { return m.Apply(r.Key, r.Value) })
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the stored plan: %w", err)
	case m.Deployed == nil:
		return nil, fmt.Errorf("%w: %q has no plan in topic %s on %v", ErrUnknown, app, name, cluster)
	}
	return m, nil
}

// ErrUnknown is wrapped by Read's error for an application that has never run.
var ErrUnknown = errors.New("no such application")

// Write stores the plan.
func (d *Deployed) Write(ctx context.Context, client *kgo.Client, app string) error {
	return write(ctx, client, app, planKey, d)
}

// Write stores the skip.
func (s Skip) Write(ctx context.Context, client *kgo.Client, app string) error {
	s.Format = Format
	return write(ctx, client, app, skipPrefix+s.String(), s)
}

// Withdraw removes the skip.
func (s Skip) Withdraw(ctx context.Context, client *kgo.Client, app string) error {
	return write(ctx, client, app, skipPrefix+s.String(), nil)
}

func write(ctx context.Context, client *kgo.Client, app, key string, value any) (err error) {
	r := &kgo.Record{Topic: Topic(app).Name, Key: []byte(key)}
	if value != nil {
		if r.Value, err = json.Marshal(value); err != nil {
			return err
		}
	}
	done := make(chan error, 1) // a record in flight is not given up when its context ends
	go func() { done <- client.ProduceSync(ctx, r).FirstErr() }()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("write topic %s: %w", r.Topic, err)
	}
	return nil
}
