package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/internal/kafka"
)

// A Group describes a consumer group.
type Group struct {
	Name     string `json:"name"`
	State    string `json:"state"`
	Protocol string `json:"protocol"`
	// Lag counts offsets, among them the marker that ends each transaction.
	Lag     int64      `json:"lag"`
	Members []Member   `json:"members"`
	Offsets []Progress `json:"offsets"`
}

// A Member is one of a group's consumers.
type Member struct {
	ID         string             `json:"id"`
	Instance   string             `json:"instance,omitempty"`
	Client     string             `json:"client"`
	Host       string             `json:"host"`
	Partitions map[string][]int32 `json:"partitions"`
	// Tasks and Standbys are those of a pipeline's copy.
	Tasks    []string `json:"tasks,omitempty"`
	Standbys []string `json:"standbys,omitempty"`
}

// Name is the shortest that tells a member from the others.
func (m Member) Name() string { return cmp.Or(m.Instance, m.ID) }

// Progress is how far a group has read a partition.
type Progress struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"` // -1 if none is committed
	Start     int64  `json:"start"`
	End       int64  `json:"end"`
	Lag       int64  `json:"lag"`
	Member    string `json:"member,omitempty"`
	Metadata  string `json:"metadata,omitempty"`
}

// Topics returns those that the group reads or has read.
func (g Group) Topics() (topics []string) {
	for _, p := range g.Offsets {
		topics = append(topics, p.Topic)
	}
	return slices.Compact(topics)
}

// Committed returns the group's offsets in a topic.
func (g Group) Committed(topic string) map[int32]int64 {
	offsets := map[int32]int64{}
	for _, p := range g.Offsets {
		if p.Topic == topic && p.Offset >= 0 {
			offsets[p.Partition] = p.Offset
		}
	}
	return offsets
}

// CheckStopped fails while the group has members, which would overwrite or miss a change to its offsets.
func (g Group) CheckStopped() error {
	if len(g.Members) == 0 {
		return nil
	}
	return fmt.Errorf("group %q is in use by %d member(s), such as %s on %s; stop them first (one that was killed counts until its session times out)",
		g.Name, len(g.Members), g.Members[0].Name(), g.Members[0].Host)
}

// Groups describes every group.
func (a *Admin) Groups(ctx context.Context) ([]Group, error) {
	listed, err := a.Kafka.ListGroups(ctx)
	if err != nil {
		return nil, err
	}
	names := listed.Groups()
	groups := make([]Group, len(names))
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(16)
	for i, name := range names {
		all.Go(func() (err error) {
			if groups[i], err = a.Group(ctx, name); errors.Is(err, ErrNotFound) {
				groups[i].State, err = listed[name].State, nil
			}
			return err
		})
	}
	return groups, all.Wait()
}

// Group describes one. With [ErrNotFound] it returns an empty group of that name.
func (a *Admin) Group(ctx context.Context, name string) (g Group, err error) {
	g = Group{Name: name, Members: []Member{}, Offsets: []Progress{}}
	var committed kadm.OffsetResponses
	err = settle(ctx, func() (err error) {
		if err = a.describeMembers(ctx, &g); err == nil {
			committed, err = a.Kafka.FetchOffsets(ctx, name)
		}
		return err
	})
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return g, fmt.Errorf("describe group %q: %w", name, err)
	}
	if len(g.Members)+len(committed) == 0 && (g.State == "" || g.State == "Dead") {
		return g, fmt.Errorf("group %q %w", name, ErrNotFound)
	}
	rows := map[string]map[int32]Progress{}
	put := func(topic string, partition int32, change func(*Progress)) {
		if rows[topic] == nil {
			rows[topic] = map[int32]Progress{}
		}
		p, ok := rows[topic][partition]
		if !ok {
			p = Progress{Topic: topic, Partition: partition, Offset: -1}
		}
		change(&p)
		rows[topic][partition] = p
	}
	committed.Each(func(o kadm.OffsetResponse) {
		put(o.Topic, o.Partition, func(p *Progress) { p.Offset, p.Metadata = o.At, o.Metadata })
	})
	for _, m := range g.Members {
		for topic, partitions := range m.Partitions {
			for _, partition := range partitions {
				put(topic, partition, func(p *Progress) { p.Member = m.Name() })
			}
		}
	}
	existing, err := kafka.Describe(ctx, a.Client, sortedKeys(rows)...)
	if err != nil {
		return g, err
	}
	spans, err := a.spans(ctx, sortedKeys(existing)...)
	for _, topic := range sortedKeys(spans) {
		for _, partition := range sortedKeys(spans[topic]) {
			span := spans[topic][partition]
			put(topic, partition, func(p *Progress) {
				p.Start, p.End, p.Lag = span.Start, span.End, max(span.End-max(p.Offset, span.Start), 0)
				if p.Offset < 0 && topic == name+"-positions" { // a source's group only picks its owner, and reads nothing
					p.Lag = 0
				}
				g.Offsets, g.Lag = append(g.Offsets, *p), g.Lag+p.Lag
			})
		}
	}
	return g, err
}

func (a *Admin) describeMembers(ctx context.Context, g *Group) error {
	described, err := a.Kafka.DescribeGroups(ctx, g.Name)
	d := described[g.Name]
	if err = cmp.Or(d.Err, err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	g.State, g.Protocol, g.Members = d.State, d.Protocol, g.Members[:0]
	for _, m := range d.Members {
		member := Member{ID: m.MemberID, Client: m.ClientID, Host: strings.TrimPrefix(m.ClientHost, "/"), Partitions: map[string][]int32{}}
		if m.InstanceID != nil {
			member.Instance = *m.InstanceID
		}
		if assigned, ok := m.Assigned.AsConsumer(); ok {
			for _, t := range assigned.Topics {
				member.Partitions[t.Topic] = t.Partitions
			}
			if strings.HasPrefix(d.Protocol, pipelineProtocol) {
				member.Tasks, member.Standbys = grantedTasks(assigned.UserData)
			}
		}
		g.Members = append(g.Members, member)
	}
	if g.State == "" || g.State == "Dead" {
		a.describeModernMembers(ctx, g)
	}
	return nil
}

// describeModernMembers covers groups on the protocol of KIP-848, which the classic request does not find.
func (a *Admin) describeModernMembers(ctx context.Context, g *Group) {
	resp, err := (&kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.Name}}).RequestWith(ctx, a.Client)
	if err != nil || len(resp.Groups) != 1 || resp.Groups[0].ErrorCode != 0 { // the cluster lacks that protocol, or the group
		return
	}
	d := resp.Groups[0]
	g.State, g.Protocol = d.State, d.AssignorName
	for _, m := range d.Members {
		member := Member{ID: m.MemberID, Client: m.ClientID, Host: strings.TrimPrefix(m.ClientHost, "/"), Partitions: map[string][]int32{}}
		if m.InstanceID != nil {
			member.Instance = *m.InstanceID
		}
		for _, t := range m.Assignment.TopicPartitions {
			member.Partitions[t.Topic] = t.Partitions
		}
		g.Members = append(g.Members, member)
	}
}

// A Move changes a group's offset in one partition.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      int64  `json:"from"` // -1 if none is committed
	To        int64  `json:"to"`
	Metadata  string `json:"-"`
}

// PlanMoves returns what takes a group to a position in a topic, or in some of its partitions.
func (a *Admin) PlanMoves(ctx context.Context, g Group, to Position, topic string, partitions ...int32) (moves []Move, err error) {
	spans, err := a.Spans(ctx, topic, partitions...)
	if err != nil {
		return nil, err
	}
	current := g.Committed(topic)
	offsets, err := a.Locate(ctx, topic, spans, to, current)
	for _, partition := range sortedKeys(offsets) {
		from, ok := current[partition]
		if !ok {
			from = -1
		}
		moves = append(moves, Move{Topic: topic, Partition: partition, From: from, To: offsets[partition]})
	}
	return moves, err
}

// Commit carries out moves for a group that has no members.
func (a *Admin) Commit(ctx context.Context, group string, moves []Move) error {
	if len(moves) == 0 {
		return nil
	}
	var offsets kadm.Offsets
	for _, m := range moves {
		offsets.Add(kadm.Offset{Topic: m.Topic, Partition: m.Partition, At: m.To, LeaderEpoch: -1, Metadata: m.Metadata})
	}
	err := settle(ctx, func() error {
		replies, err := a.Kafka.CommitOffsets(ctx, group, offsets)
		return cmp.Or(err, replies.Error())
	})
	if err != nil {
		return fmt.Errorf("set the offsets of group %q: %w", group, err)
	}
	return nil
}

// DeleteGroup deletes a group that has no members, with its offsets.
func (a *Admin) DeleteGroup(ctx context.Context, name string) error {
	if _, err := a.Kafka.DeleteGroup(ctx, name); err != nil {
		return fmt.Errorf("delete group %q: %w", name, err)
	}
	return nil
}
