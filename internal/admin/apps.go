package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/manifest"
)

// An App describes an application by what it keeps on the cluster.
type App struct {
	Name   string     `json:"name"`
	Since  time.Time  `json:"plan_since"`
	Steps  []string   `json:"steps"`
	Topics []AppTopic `json:"topics"`
	Group  Group      `json:"group"`
	// Readers are the other groups that read its outputs, such as its sinks.
	Readers []Group `json:"readers"`
}

// An AppTopic is a topic with the part that it plays in an application.
type AppTopic struct {
	Topic
	Role Role `json:"role"`
}

// A Role is a part that a topic plays. One that is both read and written is listed for each.
type Role string

const (
	RoleStream      Role = "stream"
	RoleTable       Role = "table"
	RoleGlobal      Role = "global table"
	RoleOutput      Role = "output"
	RoleChangelog   Role = "changelog"
	RoleRepartition Role = "repartition"
	RoleLetters     Role = "dead letters"
)

// App describes one that has run on the cluster.
func (a *Admin) App(ctx context.Context, name string) (app App, err error) {
	m, err := manifest.Read(ctx, a.Cluster, name)
	if err != nil {
		return app, err
	}
	plan := m.Deployed
	app = App{Name: name, Since: plan.Since, Steps: plan.Steps, Readers: []Group{}}
	topics, err := a.Topics(ctx)
	if err != nil {
		return app, err
	}
	add := func(role Role, has func(string) bool) {
		for _, t := range topics {
			if has(t.Name) {
				app.Topics = append(app.Topics, AppTopic{t, role})
			}
		}
	}
	shared := func(topic string) bool { return slices.Contains(plan.Inputs, topic) && plan.TopicIDs[topic] != "" }
	changelog := func(topic string) bool { return strings.HasSuffix(topic, "-changelog") }
	add(RoleStream, func(t string) bool { return shared(t) && !slices.Contains(plan.Tables, t) })
	add(RoleTable, func(t string) bool { return shared(t) && slices.Contains(plan.Tables, t) })
	add(RoleGlobal, func(t string) bool { return slices.Contains(plan.Inputs, t) && !shared(t) })
	add(RoleOutput, func(t string) bool { return slices.Contains(plan.Outputs, t) })
	add(RoleChangelog, func(t string) bool { return slices.Contains(plan.Internal, t) && changelog(t) })
	add(RoleRepartition, func(t string) bool { return slices.Contains(plan.Internal, t) && !changelog(t) })
	add(RoleLetters, func(t string) bool { return t == deadletter.Topic(name).Name })

	groups, err := a.Groups(ctx)
	app.Group = Group{Name: name}
	for _, g := range groups {
		if g.Name == name {
			app.Group = g
		} else if slices.ContainsFunc(g.Topics(), func(topic string) bool { return slices.Contains(plan.Outputs, topic) }) {
			app.Readers = append(app.Readers, g)
		}
	}
	return app, err
}

// A Reset is the plan to have an application process its input again, from empty state.
type Reset struct {
	App string `json:"app"`
	// Moves take streams to the chosen time, and tables, which have to be read whole again, to their starts.
	Moves  []Move     `json:"moves"`
	Delete []AppTopic `json:"delete"`
	// Outputs are emptied if ClearOutputs is set. Their offsets go on either way, so that sinks take what comes as newer.
	Outputs      []AppTopic `json:"outputs"`
	ClearOutputs bool       `json:"clear_outputs"`
	Readers      []Group    `json:"readers"`
}

// PlanReset fails while the application runs.
func (a *Admin) PlanReset(ctx context.Context, name string, from Position, clearOutputs bool) (*Reset, error) {
	app, err := a.App(ctx, name)
	if err == nil {
		err = app.Group.CheckStopped()
	}
	if err != nil {
		return nil, err
	}
	r := &Reset{App: name, ClearOutputs: clearOutputs, Readers: app.Readers}
	for _, t := range app.Topics {
		switch t.Role {
		case RoleStream, RoleTable:
			moves, err := a.PlanMoves(ctx, app.Group, map[Role]Position{RoleStream: from, RoleTable: Earliest()}[t.Role], t.Name)
			if r.Moves = append(r.Moves, moves...); err != nil {
				return nil, err
			}
		case RoleChangelog, RoleRepartition:
			r.Delete = append(r.Delete, t)
		case RoleOutput:
			r.Outputs = append(r.Outputs, t)
			if clearOutputs && slices.ContainsFunc(app.Topics, func(other AppTopic) bool { return other.Name == t.Name && other.Role != RoleOutput }) {
				return nil, fmt.Errorf("topic %q is also an input, and so cannot be cleared", t.Name)
			}
		default:
		}
	}
	if clearOutputs {
		err = a.checkRead(ctx, r)
	}
	return r, err
}

// checkRead keeps records that a reader has yet to take: a sink would stop at the gap.
func (a *Admin) checkRead(ctx context.Context, r *Reset) error {
	for _, g := range r.Readers {
		for _, at := range g.Offsets {
			if at.Offset >= 0 && at.Lag > 0 && slices.ContainsFunc(r.Outputs, func(t AppTopic) bool { return t.Name == at.Topic }) {
				return fmt.Errorf("group %q has %d offsets of topic %q, partition %d, to read, and would lose them; let it catch up, or reset it to the latest",
					g.Name, at.Lag, at.Topic, at.Partition)
			}
		}
	}
	return nil
}

// Reset carries the plan out. State goes first: cut short there, the application refuses to start, whereas moved
// offsets beside old state would count records twice.
func (a *Admin) Reset(ctx context.Context, r *Reset) error {
	var names []string
	for _, t := range r.Delete {
		names = append(names, t.Name)
	}
	if err := a.DeleteTopics(ctx, names...); err != nil {
		return err
	}
	for _, t := range r.Outputs {
		if r.ClearOutputs {
			if err := a.clear(ctx, t.Name); err != nil {
				return fmt.Errorf("clear topic %q: %w", t.Name, err)
			}
		}
	}
	if _, err := a.Kafka.DeleteGroup(ctx, r.App); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return fmt.Errorf("forget the offsets of group %q: %w", r.App, err)
	}
	return a.Commit(ctx, r.App, r.Moves)
}

func (a *Admin) clear(ctx context.Context, name string) (err error) {
	t, err := a.Topic(ctx, name)
	if err != nil {
		return err
	}
	if t.Setting("cleanup.policy") == "compact" { // under which Kafka deletes no records
		setPolicy := func(policy string) error {
			return a.AlterTopic(context.WithoutCancel(ctx), name, map[string]string{"cleanup.policy": policy}, nil)
		}
		if err := setPolicy("compact,delete"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, setPolicy("compact")) }()
	}
	var ends kadm.Offsets
	for _, p := range t.Partitions {
		ends.AddOffset(name, p.Partition, p.End, -1)
	}
	return settle(ctx, func() error {
		replies, err := a.Kafka.DeleteRecords(ctx, ends)
		if err = cmp.Or(err, replies.Error()); errors.Is(err, kerr.PolicyViolation) { // the setting has yet to reach the leader
			return fmt.Errorf("%w: %w", kerr.RequestTimedOut, err)
		}
		return err
	})
}

// Quiesce ends the memberships and transactions that a killed program left behind. It is for a broker that has been
// opened on that program's folder, where no other client can be.
func (a *Admin) Quiesce(ctx context.Context) error {
	open, err := a.Kafka.ListTransactions(ctx, nil, []string{"Ongoing"})
	if err != nil {
		return err
	}
	for id := range open {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionalID, req.TransactionTimeoutMillis = &id, 1000
		resp, err := req.RequestWith(ctx, a.Client)
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err != nil {
			return fmt.Errorf("abort transaction %q: %w", id, err)
		}
	}
	groups, err := a.Kafka.DescribeGroups(ctx)
	for _, g := range groups {
		req := &kmsg.LeaveGroupRequest{Group: g.Group}
		for _, m := range g.Members {
			req.Members = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: m.MemberID, InstanceID: m.InstanceID})
		}
		if len(req.Members) > 0 && err == nil {
			_, err = req.RequestWith(ctx, a.Client)
		}
	}
	return err
}
