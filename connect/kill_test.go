package connect_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/bluesky"
	"github.com/millrace-io/millrace/connect/file"
	"github.com/millrace-io/millrace/connect/wikimedia"
	"github.com/millrace-io/millrace/connect/x"
	"github.com/millrace-io/millrace/internal/connecttest"
)

const (
	victimVariable = "MILLRACE_TEST_VICTIM"
	// testIdle is how long the sources bear a silent feed.
	testIdle = time.Second
)

// A victim describes a source that runs in a process of its own, to be killed.
type victim struct{ Kind, From, Broker, App, Topic string }

func newVictim(rig *connecttest.Rig, kind, from string) victim {
	return victim{kind, from, rig.Cluster.Brokers[0], rig.App, rig.Topic}
}

func (v victim) source() connect.Connector {
	switch v.Kind {
	case "file":
		return file.Lines(v.From, v.Topic)
	case "spool":
		return file.Spool(v.From, v.Topic)
	case "bluesky":
		return bluesky.Source(v.Topic, bluesky.Config{URL: v.From, Since: feedStart, Idle: testIdle})
	case "wikimedia":
		return wikimedia.Source(v.Topic, wikimedia.Config{URL: v.From, Since: feedStart, Idle: testIdle})
	}
	return x.Source(v.Topic, x.Config{URL: v.From, Token: "secret", Rules: []x.Rule{{Value: "#go"}}, Backfill: v.Kind == "x-backfill", Idle: testIdle})
}

func TestMain(m *testing.M) {
	var v victim
	if json.Unmarshal([]byte(os.Getenv(victimVariable)), &v) != nil {
		os.Exit(m.Run())
	}
	go func() { // never outlive the test
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	env := connect.Env{App: v.App, Instance: "one", Cluster: connect.Cluster{Brokers: []string{v.Broker}}, Logger: slog.New(slog.DiscardHandler)}
	if err := v.source().Run(context.Background(), env); err != nil {
		fmt.Println(err)
	}
}

// killRepeatedly starts the victim and kills it a moment after it has written something, until all is written.
func (v victim) killRepeatedly(t *testing.T, rig *connecttest.Rig, times int, all int64) {
	if testing.Short() {
		times = 2
	}
	description, err := json.Marshal(v)
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, uint64(times)))
	for range times {
		before := rig.Written()
		if before >= all {
			return
		}
		child := exec.CommandContext(t.Context(), os.Args[0])
		child.Env, child.Stdout = append(os.Environ(), victimVariable+"="+string(description)), t.Output()
		_, err := child.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, child.Start())
		connecttest.Until(t, "the source to write", func() bool { return rig.Written() > before+1 })
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		_ = child.Process.Kill() // it may have finished
		_ = child.Wait()
	}
}

func TestFileAcrossKills(t *testing.T) {
	t.Parallel()
	rig, want := connecttest.New(t), numbers(300_000)
	path := filepath.Join(t.TempDir(), "numbers")
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(want, "\n")), 0o600))
	v := newVictim(rig, "file", path)
	v.killRepeatedly(t, rig, 6, int64(len(want)))
	rig.Finish(v.source())
	require.Equal(t, want, rig.Values())
}

func TestSpoolAcrossKills(t *testing.T) {
	t.Parallel()
	rig, want, dir := connecttest.New(t), numbers(60_000), t.TempDir()
	for i := range 100 {
		path, written := filepath.Join(dir, fmt.Sprint(i)), time.Unix(int64(1e9+i), 0)
		require.NoError(t, os.WriteFile(path, []byte(strings.Join(want[600*i:][:600], "\r\n")), 0o600))
		require.NoError(t, os.Chtimes(path, written, written))
	}
	v := newVictim(rig, "spool", dir)
	v.killRepeatedly(t, rig, 8, int64(len(want)))
	rig.Finish(v.source())
	require.Equal(t, want, rig.Values())
	done, err := os.ReadDir(filepath.Join(dir, "done"))
	require.NoError(t, err)
	require.Len(t, done, 100)
}
