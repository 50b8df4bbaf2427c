package app_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/internal/listen/listentest"
	"github.com/millrace-io/millrace/internal/shoptest"
	"github.com/millrace-io/millrace/internal/tlsfiles"
	"github.com/millrace-io/millrace/streams"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_SHOP") != "" {
		shoptest.Main()
		return
	}
	os.Exit(m.Run())
}

var shop = shoptest.Shop{ID: "shop"}

func newApp(t *testing.T, args ...string) *app.App {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	a := app.NewWithFlags("shop", flags)
	require.NoError(t, flags.Parse(append([]string{"-data", t.TempDir(), "-partitions", "2"}, args...)))
	a.Logger = slog.New(slog.DiscardHandler)
	return a
}

func TestAFlagBeatsItsVariable(t *testing.T) {
	for name, value := range map[string]string{"MEMORY": "2GiB", "STANDBYS": "1", "REPLICAS": "3", "DRAIN": "true", "APP": "other", "INSTANCE": " pod-0 "} {
		t.Setenv("MILLRACE_"+name, value)
	}
	want := streams.Config{App: "other", Instance: "pod-0", Partitions: 2, Replicas: 3, Standbys: 2, MemoryBytes: 2 << 30}
	got := newApp(t, "-standbys", "2", "-drain=false").Config
	got.Logger = nil
	require.Equal(t, want, got)
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, set := range map[string]func(*testing.T) *app.App{
		`MILLRACE_MEMORY="lots"`:               func(t *testing.T) *app.App { t.Setenv("MILLRACE_MEMORY", "lots"); return newApp(t) },
		"MILLRACE_DRAIN must be true or false": func(t *testing.T) *app.App { t.Setenv("MILLRACE_DRAIN", "yes"); return newApp(t) },
		"private, empty broker":                func(t *testing.T) *app.App { t.Setenv("KUBERNETES_SERVICE_HOST", "set"); return newApp(t) },
		"needs TLS and users":                  func(t *testing.T) *app.App { return newApp(t, "-http", ":0") },
		"only at the end of a drain":           func(t *testing.T) *app.App { return newApp(t, "-close-windows") },
	} {
		t.Run(want, func(t *testing.T) { require.ErrorContains(t, set(t).Run(t.Context(), shop.Topology()), want) })
	}
}

func TestTheEmbeddedBrokerLastsAndPassesTraceHeadersOn(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "set")
	a := newApp(t, "-drain", "-embedded")
	require.NoError(t, a.Run(t.Context(), shop.Topology(), shop.Sources(30)...))
	a.CloseWindows = true
	traces := map[string]bool{}
	a.After = func(ctx context.Context, c streams.Config) error {
		report, err := shop.Report(ctx, c)
		require.Equal(t, "sold=60 jumps=0 windows=3 cents=1830", report)
		return errors.Join(err, c.Cluster.ReadToEnd(ctx, shop.Sold().Name(), func(r *kgo.Record) error {
			for _, h := range r.Headers {
				traces[h.Key+" "+string(h.Value)] = true
			}
			return nil
		}))
	}
	require.NoError(t, a.Run(t.Context(), shop.Topology(), shop.Sources(60)...))
	require.Len(t, traces, 60)
	require.Contains(t, traces, "traceparent "+string(shoptest.Item(42).Headers[0].Value))
}

func TestATemporaryFolderGoesAndBesideCanStopTheProgram(t *testing.T) {
	parent := t.TempDir()
	for _, name := range []string{"TMPDIR", "TMP"} {
		t.Setenv(name, parent)
	}
	a, enough := newApp(t, "-data", ""), errors.New("enough")
	a.Temporary, a.Beside = true, func(context.Context, *streams.Pipeline) error { return enough }
	require.ErrorIs(t, a.Run(t.Context(), shop.Topology()), enough)
	left, err := filepath.Glob(filepath.Join(parent, "*"))
	require.NoError(t, err)
	require.Empty(t, left)
}

// A process is the shop as a program, once it has logged its addresses.
type process struct {
	*exec.Cmd
	Health, HTTP string
	log          *bufio.Reader
}

func start(t *testing.T, args ...string) *process {
	p := &process{Cmd: exec.CommandContext(t.Context(), os.Args[0], append([]string{"-log-json", "-data", t.TempDir(), "-partitions", "2"}, args...)...)}
	p.Env = append(os.Environ(), "BE_THE_SHOP=1", "GORACE=atexit_sleep_ms=0")
	stderr, err := p.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, p.Start())
	t.Cleanup(func() { _ = p.Wait() })
	for p.log = bufio.NewReader(stderr); p.Health == ""; {
		line, err := p.log.ReadBytes('\n')
		require.NoError(t, err)
		var entry struct{ Health, HTTP string }
		require.NoError(t, json.Unmarshal(line, &entry), "%s", line)
		p.Health, p.HTTP = entry.Health, entry.HTTP
	}
	return p
}

func get(t *testing.T, address string) string {
	resp, err := http.Get("http://" + address)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return fmt.Sprint(resp.StatusCode, " ", string(body))
}

func await(t *testing.T, address, want string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(get(t, address), want); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "%s never had %s in: %s", address, want, get(t, address))
	}
}

func TestAProgramServesQuietlyUntilASignal(t *testing.T) {
	t.Parallel()
	p := start(t, "-sales", "600")
	await(t, p.Health+"/readyz", "200 ready")
	for _, sample := range []string{
		`millrace_pipeline_ready{app="shop"} 1`,
		`millrace_step_records_total{app="shop",label="To shop-sold",step="`,
		`millrace_step_records_total{app="shop",label="TryMap",step="1"} 600`,
		`millrace_input_lag_offsets{app="shop",partition="0",topic="shop-sales"} 0`,
		`millrace_step_event_time_seconds{app="shop",label="TryMap",step="1"} 1.70925125`,
		`millrace_connector_records_total{connector="records-shop-sales",kind="source"} 600`,
		`millrace_broker_topic_partitions{topic="shop-sales"} 2`,
		`millrace_group_members{group="shop"} 1`,
		"go_goroutines",
	} {
		await(t, p.Health+"/metrics", sample)
	}
	await(t, p.HTTP+"/console/api/pipeline", `"Waiting":{"Until":"2024-03-01T01:01:00Z","Input":{"Topic":"shop-sales"`)
	await(t, p.HTTP+"/console/api/group?name=shop", `"tasks":["0_0","0_1","1_0","1_1"]`)
	require.Contains(t, get(t, p.HTTP+"/subjects"), "shop-sales-value")
	require.Contains(t, get(t, p.HTTP+"/topics"), "shop-sales")
	require.Contains(t, get(t, p.Health+"/console/"), "404")
	if runtime.GOOS == "windows" { // which has no such signal to send
		return
	}
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	rest, err := io.ReadAll(p.log)
	require.NoError(t, err)
	require.NoError(t, p.Wait())
	require.NotRegexp(t, "WARN|ERROR", string(rest))
}

func TestWithoutItsBrokerAProgramIsAliveButNotReady(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	p := start(t, "-brokers", silent.Addr().String())
	require.Equal(t, "200 ok\n", get(t, p.Health+"/healthz"))
	require.Equal(t, "503 not ready\n", get(t, p.Health+"/readyz"))
	require.Contains(t, get(t, p.Health+"/metrics"), `millrace_pipeline_ready{app="shop"} 0`)
	require.Contains(t, get(t, p.HTTP+"/console/api/pipeline"), `"Ready":false`)
	require.Contains(t, get(t, p.HTTP+"/topics"), "404", "the REST proxy would lend out the program's credentials")
}

func TestAnErrorIsStatus1(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-app", "not a name", "-data", t.TempDir())
	cmd.Env = append(os.Environ(), "BE_THE_SHOP=1")
	output, _ := cmd.CombinedOutput()
	require.Equal(t, 1, cmd.ProcessState.ExitCode())
	require.Contains(t, string(output), "cannot be used in a topic's name")
}

func TestTLSAndUsersProtectTheEmbeddedBrokersAddress(t *testing.T) {
	certFile, keyFile := listentest.Certificate(t)
	usersFile, accounts := filepath.Join(t.TempDir(), "users"), listen.Accounts{}
	require.NoError(t, errors.Join(accounts.SetPassword("ada", "secret"), accounts.Write(usersFile)))
	trust, err := tlsfiles.Load(certFile, "", "")
	require.NoError(t, err)
	a := newApp(t, "-drain", "-listen", "127.0.0.1:0", "-tls-cert", certFile, "-tls-key", keyFile, "-users", usersFile)
	a.After = func(ctx context.Context, c streams.Config) error {
		for password, want := range map[string]error{"secret": nil, "wrong": kerr.SaslAuthenticationFailed} {
			client, err := streams.Cluster{Brokers: c.Cluster.Brokers, TLS: trust, User: "ada", Password: password}.NewClient()
			require.NoError(t, err)
			defer client.Close()
			require.ErrorIs(t, client.Ping(ctx), want)
		}
		report, err := shop.Report(ctx, c)
		require.Contains(t, report, "sold=30 ")
		return err
	}
	require.NoError(t, a.Run(t.Context(), shop.Topology(), shop.Sources(30)...))
}

func TestTheEmbeddedBrokerCanGoByAnotherAddress(t *testing.T) {
	a := newApp(t, "-drain", "-listen-as", "mapped.invalid:19092")
	a.After = func(ctx context.Context, c streams.Config) error {
		client, err := c.Cluster.NewClient()
		require.NoError(t, err)
		defer client.Close()
		metadata, err := kadm.NewClient(client).BrokerMetadata(ctx)
		require.NoError(t, err)
		require.Equal(t, "mapped.invalid", metadata.Brokers[0].Host)
		require.EqualValues(t, 19092, metadata.Brokers[0].Port)
		return nil
	}
	require.NoError(t, a.Run(t.Context(), shop.Topology(), shop.Sources(30)...))
}

func TestAStopBeforeTheBrokersAnswerFailsOnlyADrain(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	for _, cause := range []error{nil, errors.New("a signal")} {
		ctx, stop := context.WithCancelCause(t.Context())
		stop(cause)
		a := newApp(t, "-brokers", silent.Addr().String())
		require.NoError(t, a.Run(ctx, shop.Topology(), shop.Sources(1)...))
		a.Drain = true
		require.ErrorContains(t, a.Run(ctx, shop.Topology(), shop.Sources(1)...), "before the drain was done")
	}
}
