package faults

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/test/internal/proxy"
)

const changelog = "app-count-changelog"

// stray writes the changelog's first row again, in a transaction of its own that it leaves open.
func (s *site) stray() *kgo.Client {
	var first *kgo.Record
	require.NoError(s, s.config.Cluster.ReadToEnd(s.Context(), changelog, func(r *kgo.Record) error {
		if first == nil {
			first = &kgo.Record{Topic: changelog, Key: r.Key, Value: r.Value}
		}
		return nil
	}))
	client, err := s.config.Cluster.NewClient(kgo.TransactionalID("dead"), kgo.TransactionTimeout(2*time.Second))
	require.NoError(s, err)
	s.Cleanup(client.Close)
	require.NoError(s, client.BeginTransaction())
	require.NoError(s, client.ProduceSync(s.Context(), first).FirstErr())
	return client
}

func TestARestoreEndsWithAllThatIsCommittedAndNothingElse(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*site) (more int){
		"after a marker": func(*site) int { return 0 },
		"after an aborted batch": func(s *site) int {
			require.NoError(s, s.stray().EndTransaction(s.Context(), kgo.TryAbort))
			return 0
		},
		"after an open transaction": func(s *site) int { s.stray(); return 0 },
		"behind an open transaction": func(s *site) int {
			s.stray()
			s.send("in", "k=v")
			s.awaitCounts(1, 3)
			return 1
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			a := s.start(counting())
			for n := range 2 {
				s.send("in", "k=v")
				s.awaitCounts(1, n+1)
			}
			more := spoil(s)
			require.NoError(t, a.stop())
			s.send("in", "k=v")
			require.NoError(t, s.drain(counting(), s.elsewhere))
			s.awaitCounts(1, 3+more)
		})
	}
}

func lookingUp() *streams.Topology {
	t := streams.NewTopology()
	streams.LeftJoin(in.Stream(t), text("side").Table(t), "join", func(_ string, row *string) string {
		if row == nil {
			return "none"
		}
		return (*row)[:1]
	}).To(out)
	return t
}

const sideChangelog = "app-side-table-changelog"

func TestAKeyStaysDeletedAfterItsTombstoneIsCompactedAway(t *testing.T) {
	s := newSite(t)
	s.create(sideChangelog, 1, "cleanup.policy", "compact", "delete.retention.ms", "1", "segment.ms", "1", "min.cleanable.dirty.ratio", "0", "max.compaction.lag.ms", "1")
	s.send("side", "gone=1", "kept=1")
	require.NoError(t, s.drain(lookingUp()))
	other := s.start(lookingUp(), s.elsewhere)
	s.send("side", "gone")
	s.await("the tombstone to go", func() bool {
		s.send("side", "kept=2")
		time.Sleep(100 * time.Millisecond)
		return !slices.ContainsFunc(s.read(sideChangelog), func(record string) bool { return strings.Contains(record, "gone=") })
	})
	require.NoError(t, other.stop())
	s.send("in", "gone=?", "kept=?")
	require.NoError(t, s.drain(lookingUp()))
	require.Equal(t, []string{"gone=none", "kept=2"}, s.read("out"))
}

func TestARestoreFinishesThoughItsChangelogIsTrimmed(t *testing.T) {
	s := newSite(t)
	var cut int64
	for _, version := range []string{"1", "2"} { // the second makes the first obsolete
		if version == "2" {
			_, cut = s.bounds(sideChangelog)
		} else {
			s.create(sideChangelog, 1, "cleanup.policy", "compact,delete", "min.compaction.lag.ms", "3600000")
		}
		for range 3 {
			records := keys(100, version)
			for i := range records {
				for range 20 {
					records[i] += rand.Text()
				}
			}
			s.send("side", records...)
			require.NoError(t, s.drain(lookingUp()))
		}
	}
	s.send("in", keys(100, "?")...)
	var fetches atomic.Int32
	id := s.topicID(sideChangelog)
	require.NoError(t, s.drain(lookingUp(), s.elsewhere, func(c *streams.Config) { c.MemoryBytes = 1 << 20 }, s.through(func(r *proxy.Request) ([]byte, error) {
		if r.Key == kmsg.Fetch && r.Mentions(id) && fetches.Add(1) == 2 {
			s.trim(sideChangelog, cut)
		}
		return r.Send()
	})))
	require.Contains(t, s.logs.String(), "OFFSET_OUT_OF_RANGE")
	require.Equal(t, keys(100, "2"), s.read("out"))
}

func TestLocalStateIsRebuiltWhenItCannotBeTrusted(t *testing.T) {
	t.Parallel()
	overwrite := func(pattern string, content []byte) func(*site) {
		return func(s *site) {
			files, err := filepath.Glob(filepath.Join(s.config.StateDir, app, "stores", pattern))
			require.NoError(s, err)
			require.NotEmpty(s, files)
			for _, file := range files {
				old, err := os.ReadFile(file)
				require.NoError(s, err)
				copy(old, content)
				require.NoError(s, os.WriteFile(file, old, 0o600))
			}
		}
	}
	for name, spoil := range map[string]func(*site){
		"missing":            func(s *site) { require.NoError(s, os.RemoveAll(s.config.StateDir)) },
		"a damaged table":    overwrite("*.table", []byte(strings.Repeat("damage", 20))),
		"a damaged manifest": overwrite("contents", []byte("damage")),
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.send("in", keys(300, "v")...)
			require.NoError(t, s.drain(counting()))
			spoil(s)
			s.send("in", keys(300, "v")...)
			require.NoError(t, s.drain(counting()))
			s.awaitCounts(300, 2)
		})
	}
}

func TestLocalStateOfAnotherClusterIsNotUsed(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		s := openSite(t, broker.Config{})
		s.config.StateDir = dir
		s.send("in", "k=v")
		require.NoError(t, s.drain(counting()))
		require.Equal(t, []string{"k=1"}, s.read("counts"))
	}
}

func TestADrainTakesCommittedInputBehindAnOpenTransaction(t *testing.T) {
	s := newSite(t)
	s.send("in", "a=v")
	stray, err := s.config.Cluster.NewClient(kgo.TransactionalID("slow"))
	require.NoError(t, err)
	defer stray.Close()
	require.NoError(t, stray.BeginTransaction())
	require.NoError(t, stray.ProduceSync(t.Context(), &kgo.Record{Topic: "in", Key: []byte("aborted"), Value: []byte("v")}).FirstErr())
	s.send("in", "b=v")
	time.AfterFunc(500*time.Millisecond, func() { _ = stray.EndTransaction(t.Context(), kgo.TryAbort) }) // or else it times out
	require.NoError(t, s.drain(version(func(_ *streams.Topology, in stream) { in.To(out) })))
	require.Equal(t, []string{"a=v", "b=v"}, s.read("out"))
}
