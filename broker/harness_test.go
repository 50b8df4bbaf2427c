package broker

import (
	"bytes"
	"crypto/rand"
	"flag"
	"log/slog"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/disk/disktest"
	"github.com/millrace-io/millrace/broker/internal/store"
	"github.com/millrace-io/millrace/internal/listen"
)

var peer = flag.String("peer", "", "send the rule tests to the broker at this address, as far as they need only the protocol")

const patience = 20 * time.Second

// A fixture is a broker on a disk in memory, with a clock that the test can move, and a connection to it.
type fixture struct {
	*conn
	config          Config
	checkpointBytes int64
	upkeepEvery     time.Duration
	disk            *disktest.FS
	broker          *Broker
	skew            atomic.Int64
	logged          syncBuffer
}

type syncBuffer struct {
	sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.buffer.Write(data)
}

func (b *syncBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.buffer.String()
}

func newFixture(t testing.TB, options ...func(*fixture)) *fixture {
	f := &fixture{conn: &conn{t: t}, disk: disktest.New(), checkpointBytes: 32 << 20, upkeepEvery: time.Hour}
	if *peer != "" {
		f.conn = dial(t, *peer)
		return f
	}
	for _, option := range options {
		option(f)
	}
	require.NoError(t, f.start())
	t.Cleanup(func() {
		if _ = f.broker.Close(); t.Failed() { // its disk may have been crashed
			t.Log(f.logged.String())
		}
	})
	return f
}

func parallelFixture(t *testing.T, options ...func(*fixture)) *fixture {
	t.Parallel()
	return newFixture(t, options...)
}

func (f *fixture) start() error {
	f.config.Dir, f.config.Logger = "memory", slog.New(slog.NewTextHandler(&f.logged, nil))
	config, err := f.config.withDefaults()
	require.NoError(f.t, err)
	listener, err := listen.Security{}.Listen("")
	require.NoError(f.t, err)
	b, err := start(config, listener, environment{f.disk, f.now, f.upkeepEvery, f.checkpointBytes})
	if err != nil {
		listener.Close()
		return err
	}
	f.broker = b
	*f.conn = *dial(f.t, b.Addr())
	return nil
}

func (f *fixture) now() time.Time { return time.Now().Add(time.Duration(f.skew.Load())) }

// ours ends a test that goes on to need more than the protocol, or to check where we differ from Kafka on purpose.
func (f *fixture) ours() {
	if *peer != "" {
		f.t.Skip("the rest is for our broker alone")
	}
}

func (f *fixture) pass(d time.Duration) {
	f.ours()
	f.skew.Add(int64(d))
}

// upkeep applies retention and compaction once.
func (f *fixture) upkeep() {
	f.ours()
	f.broker.expire()
	f.broker.node.Log.NewCleaner().Clean(f.t.Context())
}

// powerOff loses all that was not synced.
func (f *fixture) powerOff() {
	f.ours()
	f.disk = f.disk.AfterPowerLoss(mathrand.New(mathrand.NewPCG(1, 1)), 0)
	_ = f.broker.Close() // its syncs fail
}

func (f *fixture) crash() {
	f.powerOff()
	require.NoError(f.t, f.start())
}

func (f *fixture) restart() {
	f.ours()
	require.NoError(f.t, f.broker.Close())
	f.crash()
}

// always checks now, after recovery from the journal, and after recovery from a snapshot.
func (f *fixture) always(check func()) {
	check()
	if *peer == "" {
		f.crash()
		check()
		f.restart()
		check()
	}
}

func (f *fixture) segmentFiles() (names []string) {
	all, _ := f.disk.List()
	for _, name := range all {
		if strings.HasSuffix(name, store.SegmentSuffix) {
			names = append(names, name)
		}
	}
	return names
}

func (c *conn) eventually(condition func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "it never happened")
	}
}

func sized(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

func unique() string { return rand.Text() }

// A topic is named with its id.
type topic struct {
	name string
	id   [16]byte
}

func createRequest(name string, partitions int32, settings ...string) *kmsg.CreateTopicsRequest {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 10_000, Topics: []kmsg.CreateTopicsRequestTopic{t}}
}

func (c *conn) newTopic(partitions int32, settings ...string) topic {
	name := unique()
	t := topic{name, c.ok(createRequest(name, partitions, settings...)).(*kmsg.CreateTopicsResponse).Topics[0].TopicID}
	c.eventually(func() bool { return codeOf(c.do(listRequest(t, partitions-1, -1, false))) == nil })
	return t
}
