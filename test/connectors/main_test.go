//go:build external && linux

// Package connectors tests the sinks against real OpenSearch and PostgreSQL.
package connectors

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/connecttest"
)

var (
	brokers = flag.String("brokers", "", "run on this Kafka, rather than a broker in the process")
	// scratch holds the millrace command.
	scratch string
)

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "connectors"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	if out, err := exec.Command("go", "build", "-o", scratch, "../../cmd/millrace").CombinedOutput(); err != nil {
		panic(string(out))
	}
	m.Run()
}

func newRig(t testing.TB) *connecttest.Rig {
	if *brokers != "" {
		return connecttest.On(t, *brokers)
	}
	return connecttest.New(t)
}

// serverDir is a folder that a server can reach after it has given up root.
func serverDir(t testing.TB) string {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	require.NoError(t, os.Chmod(dir, 0o777))
	return dir
}

func freePort(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	// stop sends a signal and waits.
	stop func()
}

func start(t testing.TB, cmd *exec.Cmd, stopSignal syscall.Signal) *process {
	require.NoError(t, cmd.Start())
	p := &process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	p.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(stopSignal)
		<-p.exited
	})
	t.Cleanup(p.stop)
	return p
}

// startServer waits until the server is ready, and shows its output if it ends instead.
func startServer(t testing.TB, cmd *exec.Cmd, stopSignal syscall.Signal, ready func() bool) *process {
	log, err := os.CreateTemp(t.TempDir(), "log")
	require.NoError(t, err)
	cmd.Stdout, cmd.Stderr = log, log
	p := start(t, cmd, stopSignal)
	require.NoError(t, log.Close())
	for !ready() {
		select {
		case <-p.exited:
			output, _ := os.ReadFile(log.Name())
			t.Fatalf("%s ended:\n%s", cmd, output)
		case <-time.After(100 * time.Millisecond):
		}
	}
	return p
}

// sinkCommand runs a sink named "sink" on the rig's topic.
func sinkCommand(t testing.TB, rig *connecttest.Rig, args ...string) *exec.Cmd {
	shared := []string{"--brokers", rig.Cluster.Brokers[0], "--topic", rig.Topic, "--app", rig.App, "--name", "sink"}
	cmd := exec.CommandContext(t.Context(), filepath.Join(scratch, "millrace"), append(append([]string{"sink"}, args...), shared...)...)
	cmd.Stderr = t.Output()
	return cmd
}

// A history writes random upserts, deletes and bad records to a topic, and knows what they come to.
type history struct {
	rig     *connecttest.Rig
	random  *rand.Rand
	rows    map[string]int // each key's last n
	count   int
	letters int
}

func newHistory(rig *connecttest.Rig) *history {
	return &history{rig: rig, random: rand.New(rand.NewPCG(8, 8)), rows: map[string]int{}}
}

func (h *history) write(count int) {
	records := make([]*kgo.Record, count)
	for i := range records {
		h.count++
		key := fmt.Sprint("k", h.random.IntN(8000))
		switch records[i] = kgo.KeyStringRecord(key, fmt.Sprintf(`{"n":%d}`, h.count)); {
		case h.count%1000 == 500:
			records[i].Value = []byte(`{"n":"not a number"}`)
			h.letters++
		case h.random.IntN(10) == 0:
			records[i].Value = nil
			delete(h.rows, key)
		default:
			h.rows[key] = h.count
		}
	}
	h.rig.Produce(records...)
}

// survive kills a sink 20 times while it writes, restarts its target once, and lets it finish.
func (h *history) survive(t testing.TB, args []string, stopTarget, startTarget func()) {
	for round := range 20 {
		h.write(1000)
		sink := start(t, sinkCommand(t, h.rig, args...), syscall.SIGKILL)
		committed := h.rig.Committed("sink")
		moved := func() bool { return h.rig.Committed("sink") > committed }
		connecttest.Until(t, "a commit", moved)
		h.write(2000)
		time.Sleep(time.Duration(h.random.IntN(40)) * time.Millisecond)
		if round == 10 {
			stopTarget()
			time.Sleep(500 * time.Millisecond) // for a commit of what the target had confirmed
			committed = h.rig.Committed("sink")
			h.write(1000)
			time.Sleep(time.Second)
			require.False(t, moved(), "offsets were committed while the target was down")
			startTarget()
			connecttest.Until(t, "a commit after the restart", moved)
		}
		select {
		case <-sink.exited:
			t.Fatal("the sink stopped by itself")
		default:
			sink.stop()
		}
	}
	require.NoError(t, sinkCommand(t, h.rig, append(args, "--drain")...).Run())
	require.Equal(t, h.letters, len(h.rig.Letters()), "each bad record is one dead letter")
}
