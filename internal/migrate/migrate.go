// Package migrate copies one cluster to another: topics, schemas, and the positions of groups and pipelines.
//
// Only committed records are copied, so offsets change. Everything that names an offset or a topic's id is translated.
// A migration changes nothing in its source, and one that was cut short goes on where it stopped.
package migrate

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/schema"
)

// A Migration says what to copy where.
type Migration struct {
	From, To *admin.Admin
	// Registry, if set, gets the schemas through its API. Otherwise their topic is copied like any other.
	Registry *sr.Client
	// Replicas is for the topics that are created. 0 leaves it to the broker.
	Replicas int16
	Progress func(work string, done, total int64)
}

// A Plan is what a migration will do, and once it is executed, what it did.
type Plan struct {
	Topics  []*Topic `json:"topics"`
	Groups  []string `json:"groups"`
	Schemas int      `json:"schemas"`

	migration    Migration
	byName, byID map[string]*Topic // the id is the source's, in hexadecimal
	groups       []admin.Group
	schemas      *schemas
	offsets      offsets
}

// Plan checks that nothing in the target stands in the way. It writes nothing.
func (m Migration) Plan(ctx context.Context) (*Plan, error) {
	p := &Plan{migration: m, offsets: offsets{}, Topics: []*Topic{}, Groups: []string{}, byName: map[string]*Topic{}, byID: map[string]*Topic{}}
	listed, err := m.From.Topics(ctx)
	if err != nil {
		return nil, err
	}
	compare := false
	for _, source := range listed {
		if source.Name == schema.DefaultTopic && (m.Registry != nil || source.Offsets == 0) {
			if source.Offsets > 0 {
				if p.schemas, err = readSchemas(ctx, m.From.Cluster, m.Registry); err != nil {
					return nil, err
				}
				p.Schemas = len(p.schemas.versions)
			}
			continue
		}
		t, err := p.planTopic(ctx, source.Name)
		if err != nil {
			return nil, err
		}
		p.Topics, compare = append(p.Topics, t), compare || t.Exists
		p.byName[t.Name], p.byID[hex.EncodeToString(t.source.ID[:])] = t, t
	}
	// Those that name offsets of other topics come after them.
	slices.SortStableFunc(p.Topics, func(a, b *Topic) int { return a.rank() - b.rank() })
	if p.groups, err = m.From.Groups(ctx); err != nil {
		return nil, err
	}
	for _, g := range p.groups {
		if err := g.CheckStopped(); err != nil {
			return nil, err
		}
		for _, at := range g.Offsets {
			if at.Offset >= 0 && at.Offset < at.Start {
				return nil, fmt.Errorf("group %q is at offset %d of topic %q, partition %d, which now starts at %d, and the copy would hide that loss; "+
					"reset or delete the group first", g.Name, at.Offset, at.Topic, at.Partition, at.Start)
			}
			p.offsets.want(at.Topic, at.Partition, at.Offset)
		}
		if len(g.Offsets) > 0 {
			p.Groups = append(p.Groups, g.Name)
		}
	}
	if compare {
		for _, t := range p.Topics {
			if err := p.pass(ctx, t, nil); err != nil {
				return nil, err
			}
		}
	}
	return p, p.eachGroup(ctx, func(g, there admin.Group, moves []admin.Move) error {
		if difference(moves, there, false) != nil {
			return fmt.Errorf("group %q has other offsets on the target, and they would be overwritten; if it has not gone on there, delete it there first", g.Name)
		}
		return there.CheckStopped()
	})
}

// Execute carries the plan out, and reads everything back to verify it.
func (p *Plan) Execute(ctx context.Context) error {
	if p.schemas != nil {
		if err := p.schemas.write(ctx); err != nil {
			return err
		}
	}
	for _, step := range []func(context.Context, *Topic) error{p.create, p.copy, p.verify} {
		for _, t := range p.Topics {
			if err := step(ctx, t); err != nil {
				return err
			}
		}
	}
	err := p.eachGroup(ctx, func(g, _ admin.Group, moves []admin.Move) error { return p.migration.To.Commit(ctx, g.Name, moves) })
	if err != nil {
		return err
	}
	if err := p.eachGroup(ctx, func(_, there admin.Group, moves []admin.Move) error { return difference(moves, there, true) }); err != nil {
		return err
	}
	for _, t := range p.Topics {
		if err := p.release(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

// eachGroup calls do with each group, its namesake on the target, and the offsets that it should have there.
func (p *Plan) eachGroup(ctx context.Context, do func(g, there admin.Group, moves []admin.Move) error) error {
	for _, g := range p.groups {
		var moves []admin.Move
		for _, at := range g.Offsets {
			if at.Offset >= 0 && p.byName[at.Topic] != nil {
				to := p.offsets[place{at.Topic, at.Partition}][at.Offset].offset
				moves = append(moves, admin.Move{Topic: at.Topic, Partition: at.Partition, To: to, Metadata: p.withNewIDs(at.Metadata)})
			}
		}
		there, err := p.migration.To.Group(ctx, g.Name)
		if err != nil && !errors.Is(err, admin.ErrNotFound) {
			return err
		}
		if err := do(g, there, moves); err != nil {
			return err
		}
	}
	return nil
}

// difference finds an offset of a group that is not what moves say. Unless all are required, a missing one is no difference.
func difference(moves []admin.Move, g admin.Group, required bool) error {
	have := map[place]admin.Progress{}
	for _, at := range g.Offsets {
		have[place{at.Topic, at.Partition}] = at
	}
	for _, m := range moves {
		at, ok := have[place{m.Topic, m.Partition}]
		if ok = ok && at.Offset >= 0; (ok || required) && (!ok || at.Offset != m.To || at.Metadata != m.Metadata) {
			return fmt.Errorf("on the target, group %q is not at offset %d of topic %q, partition %d", g.Name, m.To, m.Topic, m.Partition)
		}
	}
	return nil
}

// withNewIDs replaces topics' ids, which Millrace always stores in hexadecimal.
func (p *Plan) withNewIDs(text string) string {
	const length = 2 * len(admin.Topic{}.ID)
	var out []byte
	for len(text) >= length {
		if t := p.byID[text[:length]]; t != nil {
			out, text = hex.AppendEncode(out, t.target.ID[:]), text[length:]
		} else {
			out, text = append(out, text[0]), text[1:]
		}
	}
	return string(out) + text
}
