package assign

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/streams/internal/plan"
)

// A cluster plays the members' part in rebalances.
type cluster struct {
	pieces     map[string][]Piece
	members    []Member
	shares     []Share
	generation int32
	started    int64
}

func (c *cluster) join(version string, standbys int) {
	c.started++
	c.members = append(c.members, Member{Instance: fmt.Sprint("copy-", c.started*7%11, c.started), Plan: version, Pieces: c.pieces[version], Started: c.started, Standbys: standbys})
}

// round rebalances, checks what must hold in every round, and reports whether a member would ask for another.
func (c *cluster) round(t *rapid.T, warms func() bool) (again bool) {
	working, shares := Assign(c.members)
	c.shares, c.generation = shares, c.generation+1
	running := map[plan.TaskID]bool{}
	for i, share := range shares {
		m := c.members[i]
		for _, id := range share.Active {
			require.Equal(t, working, m.Plan)
			require.False(t, running[id], "%v runs twice", id)
			require.NotContains(t, share.Standby, id)
			running[id] = true
			for j, other := range c.members {
				require.False(t, j != i && slices.Contains(other.Active, id), "%v goes straight from one live member to another", id)
				require.False(t, other.Plan != working && len(other.Active) > 0, "two plans work at once")
			}
		}
		require.Subset(t, share.Standby, share.Warming)
		for _, id := range m.Active {
			if !slices.Contains(share.Active, id) && m.Plan == working && m.Pieces[id.Piece].Stateful {
				require.True(t, slices.ContainsFunc(c.members, func(to Member) bool { return slices.Contains(to.Warm, id) }), "%v stops before a copy is warm", id)
			}
		}
	}
	for i, share := range shares {
		m := &c.members[i]
		again = again || len(share.Warming) > 0 || slices.ContainsFunc(m.Active, func(id plan.TaskID) bool { return !slices.Contains(share.Active, id) })
		m.Warm = slices.DeleteFunc(slices.Clone(share.Standby), func(id plan.TaskID) bool { return !slices.Contains(m.Warm, id) && !warms() })
		m.Active, m.Generation = share.Active, c.generation
		for _, id := range slices.Concat(share.Active, share.Standby) {
			if m.Pieces[id.Piece].Stateful && !slices.Contains(m.Stored, id) {
				m.Stored = append(m.Stored, id)
			}
		}
	}
	return again
}

func (c *cluster) settle(t *rapid.T) {
	for rounds := 0; c.round(t, func() bool { return true }); rounds++ {
		require.Less(t, rounds, 12, "the group never settles")
	}
}

func (c *cluster) owners() map[plan.TaskID]string {
	owners := map[plan.TaskID]string{}
	for _, m := range c.members {
		for _, id := range m.Active {
			owners[id] = m.Instance
		}
	}
	return owners
}

func drawPieces(t *rapid.T) []Piece {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Piece {
		return Piece{Tasks: rapid.Int32Range(0, 9).Draw(t, "tasks"), Stateful: rapid.Bool().Draw(t, "stateful")}
	}), 1, 3).Draw(t, "pieces")
}

func TestAnyHistorySettlesWholeAndEven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &cluster{pieces: map[string][]Piece{"a": drawPieces(t), "b": drawPieces(t)}}
		standbys := rapid.IntRange(0, 2).Draw(t, "standbys")
		c.join("a", standbys)
		for range rapid.IntRange(0, 20).Draw(t, "events") {
			switch event, i := rapid.IntRange(0, 5).Draw(t, "event"), rapid.IntRange(0, len(c.members)-1).Draw(t, "member"); {
			case event <= 1:
				c.join(rapid.SampledFrom([]string{"a", "a", "a", "b"}).Draw(t, "plan"), standbys)
			case event == 2 && len(c.members) > 1:
				c.members = slices.Delete(c.members, i, i+1)
			case event == 3: // it restarts with its disk
				c.members[i].Active, c.members[i].Warm = nil, nil
			}
			c.round(t, func() bool { return rapid.Bool().Draw(t, "warms") })
		}
		c.settle(t)

		newest := c.members[len(c.members)-1]
		able := slices.DeleteFunc(slices.Clone(c.members), func(m Member) bool { return m.Plan != newest.Plan })
		totals := make([]int, len(able))
		for index, piece := range newest.Pieces {
			inPiece := func(ids []plan.TaskID) int {
				return len(slices.DeleteFunc(slices.Clone(ids), func(id plan.TaskID) bool { return id.Piece != int32(index) }))
			}
			active, warm := 0, 0
			for i, m := range able {
				n := inPiece(m.Active)
				require.InDelta(t, float64(piece.Tasks)/float64(len(able)), n, 0.999, "a piece is spread evenly")
				active, warm, totals[i] = active+n, warm+inPiece(m.Warm), totals[i]+n
			}
			require.EqualValues(t, piece.Tasks, active, "every task runs")
			if piece.Stateful {
				require.Equal(t, int(piece.Tasks)*min(standbys, len(able)-1), warm, "every task has its standbys")
			}
		}
		require.LessOrEqual(t, slices.Max(totals)-slices.Min(totals), 1)

		before := c.owners()
		require.False(t, c.round(t, func() bool { return true }))
		require.Equal(t, before, c.owners(), "a rebalance without a cause moves nothing")
	})
}

func TestANewCopyTakesOnlyItsShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &cluster{pieces: map[string][]Piece{"a": drawPieces(t)[:1]}}
		for range rapid.IntRange(1, 5).Draw(t, "copies") {
			c.join("a", 0)
		}
		c.settle(t)
		before := c.owners()
		c.join("a", 0)
		c.settle(t)
		for id, owner := range c.owners() {
			require.Contains(t, []string{before[id], c.members[len(c.members)-1].Instance}, owner)
		}
	})
}

func TestALostCopysTasksGoToTheirStandbys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &cluster{pieces: map[string][]Piece{"a": {{Tasks: rapid.Int32Range(1, 12).Draw(t, "tasks"), Stateful: true}}}}
		for range rapid.IntRange(2, 5).Draw(t, "copies") {
			c.join("a", 1)
		}
		c.settle(t)
		lost := c.members[0].Active
		c.members = c.members[1:]
		_, shares := Assign(c.members)
		for _, id := range lost {
			i := slices.IndexFunc(shares, func(s Share) bool { return slices.Contains(s.Active, id) })
			require.Contains(t, c.members[i].Warm, id)
		}
	})
}
