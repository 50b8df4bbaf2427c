package progress

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams/internal/flow"
)

func TestPartitionProgress(t *testing.T) {
	const now, far = 100 * maxJump, 10 * maxJump
	for rule, tc := range map[string]struct {
		times []int64
		want  int64
	}{
		"it never goes back":               {[]int64{9, 5}, 9},
		"a jump alone does not count":      {[]int64{far}, 0},
		"the next record confirms a jump":  {[]int64{far, far + 1}, far + 1},
		"or else disowns it":               {[]int64{far, 1, far}, 1},
		"a record from the future is none": {[]int64{now + flow.MaxLead + 1, now + flow.MaxLead + 2}, 0},
	} {
		p := Partition{pending: flow.NoTime}
		for _, at := range tc.times {
			p.Observe(at, now)
		}
		require.Equal(t, tc.want, p.Time, rule)
	}
}

func TestAPendingJumpSurvivesARestart(t *testing.T) {
	m := Metadata{Partition: NewPartition(), Undecodable: 3, Topic: []byte{0, 1}, Idle: true, Holding: true}
	m.Observe(5, 5)
	restored := ParseMetadata(m.String())
	require.Equal(t, m, restored)
	require.True(t, restored.CaughtUp())
	require.Equal(t, int64(5), restored.Time)
	require.Equal(t, NewPartition(), ParseMetadata("set by a tool").Partition)
}

func TestUpstreamGoesByEachTasksLastMark(t *testing.T) {
	active := func(at int64) Report { return Report{Reading{Time: at}, at} }
	idle := func(at int64) Report { return Report{Reading{at, true}, flow.Never} }
	var u Upstream
	hear := func(reports map[int32]Report) Report {
		u.Hear(Summarize(reports, 100), 3)
		return u.Report(Senders{Count: 3}, 100)
	}
	require.Equal(t, active(flow.NoTime), hear(map[int32]Report{0: active(5), 1: active(7)}), "one is unheard")
	require.Equal(t, active(5), hear(map[int32]Report{2: idle(1)}))
	require.Equal(t, active(8), hear(map[int32]Report{0: idle(5), 1: active(8)}))
	require.Equal(t, idle(8), hear(map[int32]Report{1: idle(8)}))
	require.Equal(t, active(1), u.Report(Senders{Count: 3}, 101), "idleness from before the start is not trusted")
}

func TestSendersAbreastWaitForOneThatIsIdle(t *testing.T) {
	reading := func(from Senders, readings ...Reading) Reading {
		reports := map[int32]Report{}
		for task, r := range readings {
			reports[int32(task)] = Report{r, flow.Never}
		}
		var u Upstream
		u.Hear(Summarize(reports, 0), from.Count)
		return u.Report(from, 0).Reading
	}
	abreast, closing := Senders{3, true, false}, Senders{3, true, true}
	require.Equal(t, Reading{1, false}, reading(abreast, Reading{9, false}, Reading{5, true}, Reading{1, true}))
	require.Equal(t, Reading{1, true}, reading(abreast, Reading{9, true}, Reading{5, true}, Reading{1, true}))
	require.Equal(t, Reading{1, false}, reading(closing, Reading{9, false}, Reading{5, true}, Reading{1, true}))
	require.Equal(t, Reading{9, true}, reading(closing, Reading{5, true}, Reading{9, true}, Reading{1, true}))
}

func FuzzMark(f *testing.F) {
	f.Add(Summarize(map[int32]Report{0: {Reading{5, true}, flow.Never}, 1: {}, 3: {}}, 9).Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := ParseMark(data)
		if err != nil {
			return
		}
		again, err := ParseMark(m.Append(nil))
		require.NoError(t, err)
		require.Equal(t, m, again)
		var u Upstream
		u.Hear(m, 2)
		stored, _ := AppendUpstream(nil, u)
		restored, err := DecodeUpstream(stored)
		require.NoError(t, err)
		require.Equal(t, u.Report(Senders{Count: 2}, 0), restored.Report(Senders{Count: 2}, 0))
	})
}
