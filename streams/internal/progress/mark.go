package progress

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A Report is what one upstream task promises about the records it has yet to send through a repartition topic.
type Report struct {
	Reading
	// Next is its time while it has input to read, and flow.Never once it has caught up.
	Next int64
}

// A Mark carries the reports of one process's tasks to every partition of a repartition topic.
type Mark struct {
	Sent   int64 // wall time
	Groups []Group
}

// A Group is a set of tasks, and a report that holds for them together.
type Group struct {
	Report
	Tasks []int32 // ascending
}

// Summarize returns the mark for some tasks' reports, by partition. Its size does not grow with the reports' variety:
// a group has the least time of its tasks, and the furthest of the idle ones is a group by itself.
func Summarize(reports map[int32]Report, now int64) Mark {
	tasks, furthest := slices.Sorted(maps.Keys(reports)), int32(-1)
	for _, task := range tasks {
		if r := reports[task]; r.Idle && (furthest < 0 || r.Time > reports[furthest].Time) {
			furthest = task
		}
	}
	groups := slices.Repeat([]Group{{Report: Report{Reading{Time: flow.Never}, flow.Never}}}, 3)
	for _, task := range tasks {
		r, g := reports[task], &groups[0]
		if task == furthest {
			g = &groups[2]
		} else if r.Idle {
			g = &groups[1]
		}
		g.Reading, g.Next, g.Tasks = Reading{min(g.Time, r.Time), r.Idle}, min(g.Next, r.Next), append(g.Tasks, task)
	}
	return Mark{Sent: now, Groups: slices.DeleteFunc(groups, func(g Group) bool { return len(g.Tasks) == 0 })}
}

// Append adds the mark's encoding to dst.
func (m Mark) Append(dst []byte) []byte {
	dst = appendInts(dst, m.Sent, int64(len(m.Groups)))
	for _, g := range m.Groups {
		idle := int64(0)
		if g.Idle {
			idle = 1
		}
		dst = appendInts(dst, g.Time, idle, g.Next, int64(len(g.Tasks)))
		last := int32(0)
		for _, task := range g.Tasks {
			dst, last = appendInts(dst, int64(task-last)), task
		}
	}
	return dst
}

func appendInts(dst []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		dst = binary.AppendVarint(dst, n)
	}
	return dst
}

// ParseMark reads what Append wrote.
func ParseMark(data []byte) (Mark, error) {
	f := state.Fields{Rest: data}
	m := readMark(&f)
	return m, f.Err
}

func readMark(f *state.Fields) Mark {
	m := Mark{Sent: f.Int()}
	for n := f.Count(); n > 0 && f.Err == nil; n-- {
		g := Group{Report: Report{Reading{Time: f.Int(), Idle: f.Int() != 0}, f.Int()}}
		task := int32(0)
		g.Tasks = make([]int32, f.Count())
		for i := range g.Tasks {
			if task += int32(f.Int()); task < 0 {
				f.Err = errors.New("a mark names a negative task")
			}
			g.Tasks[i] = task
		}
		m.Groups = append(m.Groups, g)
	}
	return m
}

// Upstream is what a task has heard through one repartition topic: for each upstream task, the last mark that named it.
type Upstream struct{ marks []Mark }

// Hear takes a mark. Tasks beyond the first n are ignored.
func (u *Upstream) Hear(m Mark, n int32) {
	named := make([]bool, n)
	for i := len(m.Groups) - 1; i >= 0; i-- {
		m.Groups[i].Tasks = slices.DeleteFunc(m.Groups[i].Tasks, func(task int32) bool { return task >= n || named[task] })
		for _, task := range m.Groups[i].Tasks {
			named[task] = true
		}
	}
	for i := range u.marks {
		for j := range u.marks[i].Groups {
			g := &u.marks[i].Groups[j]
			g.Tasks = slices.DeleteFunc(g.Tasks, func(task int32) bool { return task >= n || named[task] })
		}
	}
	u.marks = append(u.marks, m)
	for i := range u.marks {
		u.marks[i].Groups = slices.DeleteFunc(u.marks[i].Groups, func(g Group) bool { return len(g.Tasks) == 0 })
	}
	u.marks = slices.DeleteFunc(u.marks, func(m Mark) bool { return len(m.Groups) == 0 })
}

// Senders are the tasks that write a repartition topic.
type Senders struct {
	Count int32
	// Abreast means that they all take their time from the same marks. One that is idle and behind the others has only
	// yet to hear them, and so still holds time back.
	Abreast bool
	// ClosesWhenIdle means that the wall clock takes each as far as it needs, so they come to rest at different times.
	ClosesWhenIdle bool
}

// Report returns what all senders promise together. One not yet heard from holds everything back. So does one
// last heard before trustFrom: it said that it was idle or caught up, but input may have come while nothing ran.
func (u *Upstream) Report(from Senders, trustFrom int64) Report {
	all, least, heard := Report{Silent, flow.Never}, int64(flow.Never), int32(0)
	for _, m := range u.marks {
		for _, g := range m.Groups {
			if m.Sent < trustFrom {
				g.Idle, g.Next = false, min(g.Next, g.Time)
			}
			all, heard = Report{all.Meet(g.Reading), min(all.Next, g.Next)}, heard+int32(len(g.Tasks))
			least = min(least, g.Time)
		}
	}
	if heard < from.Count {
		return Report{Reading{Time: flow.NoTime}, flow.NoTime}
	}
	if from.Abreast && (!all.Idle || !from.ClosesWhenIdle) {
		all.Time = least
	}
	return all
}

// AppendUpstream and DecodeUpstream store an Upstream.
func AppendUpstream(dst []byte, u Upstream) ([]byte, error) {
	for _, m := range u.marks {
		dst = m.Append(dst)
	}
	return dst, nil
}

func DecodeUpstream(data []byte) (u Upstream, err error) {
	f := state.Fields{Rest: data}
	for len(f.Rest) > 0 && f.Err == nil {
		u.marks = append(u.marks, readMark(&f))
	}
	return u, f.Err
}
