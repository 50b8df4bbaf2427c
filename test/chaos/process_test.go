//go:build external && unix

package chaos

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A process is a broker or a copy, which can be stopped and started again.
type process struct {
	t             *testing.T
	name, address string
	dir, log      string
	args, env     []string

	busy   sync.Mutex // held by the fault that has it
	cmd    *exec.Cmd
	exited chan struct{}
}

func newProcess(t *testing.T, name string) *process {
	dir := t.TempDir()
	p := &process{t: t, name: name, dir: filepath.Join(dir, "data"), log: filepath.Join(dir, "log")}
	t.Cleanup(func() { p.stop(syscall.SIGKILL) })
	return p
}

func (p *process) start() {
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		p.t.Error(err)
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	if deadline, ok := p.t.Deadline(); ok { // a test that times out runs no clean-up
		time.AfterFunc(time.Until(deadline)-2*time.Second, cancel)
	}
	cmd, exited := exec.CommandContext(ctx, p.args[0], p.args[1:]...), make(chan struct{})
	context.AfterFunc(ctx, func() { _ = log.Close() })
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append(os.Environ(), p.env...)
	if err := cmd.Start(); err != nil {
		cancel()
		p.t.Error(err)
		return
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		err := cmd.Wait()
		fmt.Fprintln(log, time.Now().Format("15:04:05.000"), "-- exited:", err)
		cancel()
		close(exited)
	}()
}

func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) } // it may have ended, which calm notices

// stop reports a process that had stopped by itself, or does not stop well.
func (p *process) stop(s syscall.Signal) {
	if p.cmd == nil {
		return
	}
	p.signal(s)
	select {
	case <-p.exited:
	case <-time.After(stallLimit):
		p.t.Errorf("%s does not stop on %v", p.name, s)
		p.signal(syscall.SIGKILL)
		<-p.exited
	}
	if p.cmd.ProcessState.ExitCode() > 0 {
		p.t.Errorf("%s failed:\n%s", p.name, p.tail(15))
	}
	p.cmd = nil
}

func (p *process) restart(s syscall.Signal, between func()) {
	p.stop(s)
	between()
	p.start()
}

func (p *process) wipeIf(wipe bool) {
	if wipe {
		if err := os.RemoveAll(p.dir); err != nil {
			p.t.Error(err)
		}
	}
}

func (p *process) tail(lines int) string {
	out, _ := exec.Command("tail", "-n", fmt.Sprint(lines), p.log).Output() // it only adds to a report
	return string(out)
}

// listening waits for a broker's port. Kafka's first start includes its download.
func (p *process) listening() bool {
	for deadline := time.Now().Add(10 * time.Minute); time.Now().Before(deadline); {
		if conn, err := net.Dial("tcp", p.address); err == nil {
			return conn.Close() == nil
		}
		select {
		case <-p.exited:
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return false
}

func startMillrace(t *testing.T, node string, version int) []*process {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	p := newProcess(t, "millrace")
	p.address = listener.Addr().String()
	p.args = []string{node, "-serve", fmt.Sprint(version), "-brokers", p.address, "-dir", p.dir}
	p.start()
	require.True(t, p.listening(), p.tail(20))
	return []*process{p}
}

func startKafka(t *testing.T, nodes, version int) (brokers []*process) {
	for i := range nodes {
		p := newProcess(t, fmt.Sprint("kafka-", i))
		p.address = fmt.Sprint("127.0.0.1:", *kafkaPort+i)
		listener, err := net.Listen("tcp", p.address)
		require.NoError(t, err, "the port must be free")
		require.NoError(t, listener.Close())
		p.args = []string{"../../bench/peers/run", "broker", p.dir, fmt.Sprint(*kafkaPort), fmt.Sprint(i), fmt.Sprint(nodes)}
		p.env = []string{"JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1", "KAFKA_SETTINGS=group.min.session.timeout.ms=1000\n" +
			"transaction.abort.timed.out.transaction.cleanup.interval.ms=500\nbroker.session.timeout.ms=3000\nbroker.heartbeat.interval.ms=500"}
		if p.start(); i == 0 && nodes > 1 {
			require.Eventually(t, func() bool { _, err := os.Stat(p.dir); return err == nil }, 10*time.Minute, 50*time.Millisecond, "the download")
		}
		brokers = append(brokers, p)
	}
	for _, p := range brokers {
		require.True(t, p.listening(), p.tail(20))
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers[0].address))
	require.NoError(t, err)
	defer client.Close()
	require.Eventually(t, func() bool { return setTransactionVersion(t.Context(), client, nodes, int16(version)) }, time.Minute, 100*time.Millisecond)
	return brokers
}

// setTransactionVersion reports whether all brokers are up and say that they have it.
func setTransactionVersion(ctx context.Context, client *kgo.Client, nodes int, version int16) bool {
	const feature, safeDowngrade = "transaction.version", 2
	update := kmsg.NewPtrUpdateFeaturesRequest()
	update.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: feature, MaxVersionLevel: version, UpgradeType: safeDowngrade}}
	if resp, err := update.RequestWith(ctx, client); err != nil || kerr.ErrorForCode(resp.ErrorCode) != nil {
		return false
	}
	for id := range nodes {
		ask := kmsg.NewPtrApiVersionsRequest()
		ask.ClientSoftwareName, ask.ClientSoftwareVersion = "chaos", "1"
		resp, err := ask.RequestWith(ctx, client.Broker(id))
		if err != nil || !slices.ContainsFunc(resp.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
			return f.Name == feature && f.MaxVersionLevel == version
		}) {
			return false
		}
	}
	return true
}
