package faults

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/test/internal/proxy"
)

func quick(c *streams.Config) { c.SessionTimeout = 2 * time.Second }

func TestCopiesComeAndGoUnderLoad(t *testing.T) {
	onBothVersions(t, func(s *site) {
		s.config.Partitions = 6
		rekeyed := func() *streams.Topology {
			t := streams.NewTopology()
			streams.Rekey(in.Stream(t), func(k, v string) (string, string) { return "r" + k, v }).Count("count").Changes().To(counts)
			return t
		}
		rounds := 0
		feedUntil := func(what string, done func() bool) {
			s.await(what, func() bool { s.send("in", keys(30, "v")...); rounds++; return done() })
		}
		a := s.start(rekeyed())
		feedUntil("one copy to run all", func() bool { return a.tasks("running") == 12 })
		b, c := s.start(rekeyed(), s.elsewhere), s.start(rekeyed(), s.elsewhere)
		feedUntil("even shares", func() bool { return a.tasks("running") == 4 && b.tasks("running") == 4 && c.tasks("running") == 4 })
		require.NoError(s, a.stop())
		feedUntil("two copies to share all", func() bool { return b.tasks("running") == 6 && c.tasks("running") == 6 })
		s.awaitCounts(30, rounds)
		require.Zero(s, a.Status().Recoveries+b.Status().Recoveries+c.Status().Recoveries, "tasks that stay are not disturbed")
	})
}

// holdFetches keeps a copy from reading a topic while held is true.
func (s *site) holdFetches(topic string, held *atomic.Bool) func(*streams.Config) {
	id := s.topicID(topic)
	return s.through(func(r *proxy.Request) ([]byte, error) {
		for r.Key == kmsg.Fetch && r.Mentions(id) && held.Load() && s.Context().Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
		return r.Send()
	})
}

func TestATaskMovesOnlyOnceItsNewCopyHasCaughtUp(t *testing.T) {
	s := newSite(t)
	s.config.Partitions = 2
	s.send("in", keys(20, "v")...)
	a := s.start(counting())
	s.awaitCounts(20, 1)
	var held atomic.Bool
	held.Store(true)
	b := s.start(counting(), s.elsewhere, s.holdFetches("app-count-changelog", &held))
	s.await("the new copy to warm up", func() bool { return b.tasks("standby") == 1 })
	s.send("in", keys(20, "v")...)
	s.awaitCounts(20, 2)
	require.Equal(t, 2, a.tasks("running"))
	held.Store(false)
	s.await("the move", func() bool { return b.tasks("running") == 1 })
	s.send("in", keys(20, "v")...)
	s.awaitCounts(20, 3)
}

func TestAStandbyTakesOverFromACopyThatIsCutOff(t *testing.T) {
	onBothVersions(t, func(s *site) {
		s.config.Partitions, s.config.Standbys = 2, 1
		var cut atomic.Bool
		s.send("in", keys(20, "v")...)
		a := s.start(counting(), quick, s.through(func(r *proxy.Request) ([]byte, error) {
			if cut.Load() {
				return nil, proxy.ErrCut
			}
			return r.Send()
		}))
		s.awaitCounts(20, 1)
		b := s.start(counting(), s.elsewhere)
		s.await("a task and a standby", func() bool { return b.tasks("running") == 1 && b.tasks("standby") == 1 })
		cut.Store(true)
		s.send("in", keys(20, "v")...)
		s.awaitCounts(20, 2)
		require.NotContains(s, s.logs.String(), "rebuilt")
		cut.Store(false)
		s.await("the task to move back", func() bool { return a.Status().Recoveries > 0 && a.tasks("running") == 1 })
		s.send("in", keys(20, "v")...)
		s.awaitCounts(20, 3)
	})
}

func TestOfTwoProcessesWithOneIdentityOneStops(t *testing.T) {
	s := newSite(t)
	s.config.Instance = "twin"
	s.send("in", keys(5, "v")...)
	a := s.start(counting())
	s.awaitCounts(5, 1)
	b, rounds := s.start(counting(), s.elsewhere), 1
	s.await("one to stop", func() bool { s.send("in", keys(5, "v")...); rounds++; return a.ended() || b.ended() })
	s.awaitCounts(5, rounds)
	require.Contains(t, fmt.Sprint(a.stop(), b.stop()), "another process has taken the identity twin")
}

func TestOneStateFolderServesOneProcess(t *testing.T) {
	s := newSite(t)
	a := s.start(counting())
	s.await("the first", func() bool { return a.Status().Ready })
	require.ErrorContains(t, s.drain(counting()), "give this one a folder of its own")
}

func TestAnOffsetCommitThatIsHeldBackCannotRewindTheNext(t *testing.T) {
	s := newSiteWith(t, broker.Config{TransactionVersion: 1})
	var late atomic.Pointer[proxy.Request]
	var deliver atomic.Bool
	a := s.start(counting(), s.through(func(r *proxy.Request) ([]byte, error) {
		if r.Key == kmsg.TxnOffsetCommit && late.CompareAndSwap(nil, r) {
			return nil, proxy.ErrCut
		}
		if r.Key == kmsg.EndTxn && deliver.Load() {
			late.Load().SendAside()
		}
		return r.Send()
	}))
	s.send("in", "k=v")
	s.awaitCounts(1, 1)
	deliver.Store(true)
	s.send("in", "k=v")
	s.awaitCounts(1, 2)
	require.NoError(t, a.stop())
	require.NoError(t, s.drain(counting()))
	s.awaitCounts(1, 2)
}

func TestAJoinThatWaitsDoesNotStarveTheTaskItWaitsFor(t *testing.T) {
	s := newSite(t)
	s.config.Partitions, s.config.MemoryBytes = 2, 1<<20
	noise := func() string { return rand.Text() + rand.Text() + rand.Text() }
	for range 30 {
		var records []string
		for i := range 200 {
			records = append(records, fmt.Sprint("k", i, "=", noise()))
		}
		s.send("side", records...)
		s.send("in", records...)
	}
	top := streams.NewTopology()
	streams.LeftJoin(in.Stream(top), text("side").Table(top).Repartition("moved", 0), "join", func(string, *string) string { return "" }).To(out)
	require.NoError(t, s.drain(top))
	require.Len(t, s.read("out"), 6000)
}

func TestADrainClosesWindowsAndPurgesWhatItRepartitioned(t *testing.T) {
	onBothVersions(t, func(s *site) {
		windows := func() *streams.Topology {
			t := streams.NewTopology()
			seconds := streams.NewTopic("in", serde.String(), serde.Int64()).Stream(t).EventTime(func(n int64) time.Time { return time.Unix(n, 0) })
			streams.KeyBy(seconds, func(int64) string { return "all" }).Window(streams.Tumbling(time.Minute).Grace(0)).Count("count").Final().To(counts)
			return t
		}
		s.send("in", "a=1", "b=2", "c=61")
		require.NoError(s, s.drain(windows()))
		require.Equal(s, []string{"all=2"}, s.read("counts"))
		s.send("in", "d=62")
		require.NoError(s, s.drain(windows(), func(c *streams.Config) { c.CloseWindows = true }))
		require.Equal(s, []string{"all=2", "all=2"}, s.read("counts"))
		for _, left := range s.read("app-count-repartition") {
			require.NotContains(s, left, "all=")
		}
		start, _ := s.bounds("app-count-repartition")
		require.Positive(s, start)
	})
}

func TestTwoCopiesDrainTogether(t *testing.T) {
	s := newSite(t)
	s.config.Partitions, s.config.Drain = 4, true
	s.send("in", keys(500, "v")...)
	a, b := s.start(counting()), s.start(counting(), s.elsewhere)
	s.await("both to end", func() bool { return a.ended() && b.ended() })
	require.NoError(t, errors.Join(a.err, b.err))
	require.Len(t, s.read("counts"), 500)
}

func TestASlowCallAtACrashComesOutOnce(t *testing.T) {
	s := newSite(t)
	calls := func(slow bool) *streams.Topology {
		t := streams.NewTopology()
		streams.MapAsync(in.Stream(t), "call", func(ctx context.Context, v string) (string, error) {
			if slow && v == "slow" {
				<-ctx.Done()
			}
			return v, ctx.Err()
		}, streams.Async{}).To(out)
		return t
	}
	s.config.Instance = "pod"
	s.send("in", "a=slow", "b=1", "c=2")
	var dead atomic.Bool
	a := s.start(calls(true), quick, s.through(func(r *proxy.Request) ([]byte, error) {
		if dead.Load() { // for the broker that is a kill: it never hears from this process again
			return nil, proxy.ErrCut
		}
		return r.Send()
	}))
	require.ElementsMatch(t, []string{"b=1", "c=2"}, s.awaitRecords("out", 2))
	dead.Store(true)
	a.cancel()
	require.NoError(t, s.drain(calls(false), s.elsewhere))
	require.ElementsMatch(t, []string{"a=slow", "b=1", "c=2"}, s.read("out"))
}

func TestABacklogGetsThroughASlowLink(t *testing.T) {
	s := newSite(t)
	var records []string
	for i := range 600 {
		records = append(records, fmt.Sprint(i, "=", rand.Text(), rand.Text(), rand.Text()))
	}
	s.send("in", records...)
	copying := version(func(_ *streams.Topology, in stream) { in.To(out) })
	require.NoError(t, s.drain(copying, func(c *streams.Config) { c.SessionTimeout = time.Second }, s.through(func(r *proxy.Request) ([]byte, error) {
		if r.Key == kmsg.Produce { // all of it at once would take about two seconds
			time.Sleep(time.Duration(len(r.Frame)) * 40 * time.Microsecond)
		}
		return r.Send()
	})))
	require.Contains(t, s.logs.String(), "work was interrupted")
	require.ElementsMatch(t, records, s.read("out"))
}
