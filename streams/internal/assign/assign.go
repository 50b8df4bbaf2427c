// Package assign shares tasks among the copies of a program. It is pure: a group's leader calls it at each rebalance.
//
// A task never goes straight from one live member to another. It is withheld for a round, in which its owner commits
// and gives it up. A task with state moves only once its next owner has a warm copy.
package assign

import (
	"cmp"
	"slices"

	"github.com/millrace-io/millrace/streams/internal/plan"
)

// A Piece is what assignment needs to know of one.
type Piece struct {
	Tasks    int32
	Stateful bool
}

// A Member is a copy of the program, as it describes itself on joining.
type Member struct {
	Instance string
	// Plan identifies the topology and its partition counts, and Pieces lays it out.
	Plan   string
	Pieces []Piece
	// Started is when the process started. The plan of the newest member is the one that works.
	Started  int64
	Standbys int
	// Generation is that of the assignment that Active comes from. The newer of two claims counts.
	Generation int32
	Active     []plan.TaskID
	// Warm tasks have a copy here that is up to date, and Stored ones have any copy.
	Warm, Stored []plan.TaskID
}

// A Share is what a member should run.
type Share struct {
	Active, Standby []plan.TaskID
	// Warming are the standbys that become active once they are warm. The member rejoins then.
	Warming []plan.TaskID
}

type member struct {
	*Member
	share        *Share
	warm, stored map[plan.TaskID]bool
	extras       int // pieces in which it has a task more than others
	quota        int
}

// affinity ranks how soon a member could run a task.
func (m *member) affinity(id plan.TaskID) int {
	switch {
	case m.warm[id]:
		return 2
	case m.stored[id]:
		return 1
	}
	return 0
}

// Assign returns the plan that works, and each member's share, in the members' order.
func Assign(members []Member) (working string, shares []Share) {
	newest := slices.MaxFunc(members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Started, b.Started), cmp.Compare(a.Plan, b.Plan)) })
	shares = make([]Share, len(members))
	var able []*member
	owners := map[plan.TaskID]*member{}
	for i := range members {
		m := &member{Member: &members[i], share: &shares[i], warm: Set(members[i].Warm), stored: Set(members[i].Stored)}
		if m.Plan != newest.Plan {
			if len(m.Active) > 0 { // it stops first, and then rejoins
				return newest.Plan, shares
			}
			continue
		}
		able = append(able, m)
		for _, id := range m.Active {
			if other := owners[id]; other == nil || other.Generation < m.Generation {
				owners[id] = m
			}
		}
	}
	slices.SortFunc(able, func(a, b *member) int { return cmp.Compare(a.Instance, b.Instance) })
	for index, piece := range newest.Pieces {
		tasks := make([]plan.TaskID, piece.Tasks)
		for partition := range tasks {
			tasks[partition] = plan.TaskID{Piece: int32(index), Partition: int32(partition)}
		}
		targets := balance(able, tasks, owners)
		for _, id := range tasks {
			hand(id, piece.Stateful, owners[id], targets[id], able, newest.Standbys)
		}
	}
	return newest.Plan, shares
}

// Set is for looking tasks up.
func Set(ids []plan.TaskID) map[plan.TaskID]bool {
	s := make(map[plan.TaskID]bool, len(ids))
	for _, id := range ids {
		s[id] = true
	}
	return s
}

// balance returns where a piece's tasks belong in the end, moving as few as it can.
func balance(able []*member, tasks []plan.TaskID, owners map[plan.TaskID]*member) map[plan.TaskID]*member {
	owned := map[*member]int{}
	for _, id := range tasks {
		owned[owners[id]]++
	}
	byClaim := slices.Clone(able)
	slices.SortStableFunc(byClaim, func(a, b *member) int { return cmp.Or(a.extras-b.extras, owned[b]-owned[a]) })
	for i, m := range byClaim {
		if m.quota = len(tasks) / len(able); i < len(tasks)%len(able) {
			m.quota, m.extras = m.quota+1, m.extras+1
		}
	}

	targets := map[plan.TaskID]*member{}
	spare := map[*member]int{nil: len(tasks)} // how many of its tasks an owner has to give up
	room := map[*member]int{}
	for _, m := range able {
		spare[m], room[m] = max(owned[m]-m.quota, 0), max(m.quota-owned[m], 0)
	}
	for affinity := 2; affinity >= 0; affinity-- {
		for _, id := range tasks {
			if targets[id] != nil || spare[owners[id]] == 0 {
				continue
			}
			if i := slices.IndexFunc(able, func(m *member) bool { return room[m] > 0 && m.affinity(id) >= affinity }); i >= 0 {
				targets[id] = able[i]
				room[able[i]]--
				spare[owners[id]]--
			}
		}
	}
	for _, id := range tasks {
		targets[id] = cmp.Or(targets[id], owners[id])
	}
	return targets
}

// hand decides who runs a task in this round, and who follows it.
func hand(id plan.TaskID, stateful bool, owner, target *member, able []*member, standbys int) {
	active := target
	switch {
	case owner == nil && stateful && !target.warm[id]:
		if i := slices.IndexFunc(able, func(m *member) bool { return m.warm[id] }); i >= 0 {
			active = able[i]
		}
	case owner == nil || owner == target:
	case stateful && !target.warm[id]:
		active = owner
	default:
		active = nil
	}
	if active != nil {
		active.share.Active = append(active.share.Active, id)
	}
	if !stateful {
		return
	}
	if active != target {
		target.share.Standby = append(target.share.Standby, id)
		if active != nil {
			target.share.Warming = append(target.share.Warming, id)
		}
	}
	others := slices.DeleteFunc(slices.Clone(able), func(m *member) bool { return m == target || m == active })
	if standbys == 0 || len(others) == 0 {
		return
	}
	slices.SortStableFunc(others, func(a, b *member) int {
		return cmp.Or(b.affinity(id)-a.affinity(id), len(a.share.Standby)-len(b.share.Standby))
	})
	for _, m := range others[:min(standbys, len(others))] {
		m.share.Standby = append(m.share.Standby, id)
	}
}
