package broker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/disk"
	"github.com/millrace-io/millrace/broker/internal/disk/disktest"
	"github.com/millrace-io/millrace/internal/listen"
)

// A load is writers that run transactions until the broker dies, and know what must then be there. A transaction writes
// its number to each partition of a plain topic, to a key of a compacted one, and to its group's offset.
type load struct {
	plain, compacted topic
	writers          []*writer
	ended            atomic.Int64 // transactions
}

type writer struct {
	producer
	random    *rand.Rand
	number    int64
	committed []int64
	inDoubt   bool // whether the commit of number was sent and not answered
}

const loadPartitions, loadKeys = 3, 7

func newLoad(c *conn, seed uint64) *load {
	l := &load{
		plain:     c.newTopic(loadPartitions, "segment.bytes=400000"),
		compacted: c.newTopic(1, "cleanup.policy=compact", "segment.bytes=2000", "delete.retention.ms=0", "min.cleanable.dirty.ratio=0.1"),
	}
	for i := range uint64(3) {
		l.writers = append(l.writers, &writer{producer: producer{fmt.Sprint("writer", i), -1, -1, 60_000}, random: rand.New(rand.NewPCG(seed, i))})
	}
	return l
}

// run calls during beside the writers, which go on until the broker is dead.
func (l *load) run(t testing.TB, address string, during func()) {
	var wg sync.WaitGroup
	for _, w := range l.writers {
		wg.Go(func() {
			if socket, err := net.Dial("tcp", address); err == nil {
				defer socket.Close()
				c := &conn{t: t, socket: socket}
				for alive := w.recover(c, l); alive; alive = w.transact(c, l) {
				}
			}
		})
	}
	during()
	wg.Wait()
}

// try returns nil if the broker has died.
func (c *conn) try(req kmsg.Request) kmsg.Response {
	resp, err := c.send(req)()
	if err != nil {
		return nil
	}
	if err := codeOf(resp); err != nil {
		if !errors.Is(err, kerr.KafkaStorageError) {
			c.t.Errorf("%s: %v", kmsg.NameForKey(req.Key()), err)
		}
		return nil
	}
	return resp
}

// recover learns the fate of the last transaction from the group's offset.
func (w *writer) recover(c *conn, l *load) (alive bool) {
	init, _ := c.try(w.fresh().initRequest()).(*kmsg.InitProducerIDResponse)
	if init == nil {
		return false
	}
	w.id, w.epoch = init.ProducerID, init.ProducerEpoch
	resp := c.try(offsetRequest(w.name, l.plain))
	if resp == nil {
		return false
	}
	if w.inDoubt && offsetIn(resp) == w.number {
		w.committed = append(w.committed, w.number)
	}
	w.inDoubt = false
	if last := append([]int64{-1}, w.committed[max(len(w.committed)-1, 0):]...); offsetIn(resp) != last[len(last)-1] {
		c.t.Errorf("%s has offset %d, not %d", w.name, offsetIn(resp), last[len(last)-1])
	}
	return true
}

func (w *writer) key(number int64) string { return fmt.Sprint(w.name, "-", number%loadKeys) }

func (w *writer) transact(c *conn, l *load) (alive bool) {
	w.number++
	requests := []kmsg.Request{w.write(l.compacted, 0, fmt.Sprint(w.key(w.number), "=", w.number)), w.offsets(w.name, l.plain, w.number)}
	for partition := range int32(loadPartitions) {
		padding := w.random.IntN(500)
		if chance := w.random.IntN(100); chance < 4 {
			padding = []int{270_000, 40_000, 20_000, 9_000}[chance]
		}
		requests = append(requests, w.writeBatch(l.plain, partition, 0, records(fmt.Sprint(w.name, "=", w.number, strings.Repeat(" ", padding)))))
	}
	requests = append(requests, requests[len(requests)-1]) // a retry
	for _, req := range requests {
		if c.try(req) == nil {
			return false
		}
	}
	w.inDoubt = w.random.IntN(4) > 0
	ended, _ := c.try(w.end(w.inDoubt)).(*kmsg.EndTxnResponse)
	if ended == nil {
		return false
	}
	if w.inDoubt {
		w.committed = append(w.committed, w.number)
	}
	l.ended.Add(1)
	w.id, w.epoch, w.inDoubt = ended.ProducerID, ended.ProducerEpoch, false
	return true
}

// verify reads everything as a real client does, and returns how many transactions were committed.
func (l *load) verify(c *conn) (commits int) {
	want, got := map[string][]int64{}, map[string][]int64{}
	for _, w := range l.writers {
		require.True(c.t, w.recover(c, l))
		for _, number := range w.committed {
			want[w.key(number)], commits = []int64{number}, commits+1
			for partition := range loadPartitions {
				want[fmt.Sprint(w.name, " in ", partition)] = w.committed
			}
		}
	}
	c.produce(l.compacted, records("end=0"))
	for partition := range int32(loadPartitions) {
		c.ok(produceRequest(l.plain, partition, records("end=0")))
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(c.socket.RemoteAddr().String()), kgo.ConsumeTopics(l.plain.name, l.compacted.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	require.NoError(c.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	for ends := 0; ends <= loadPartitions; {
		fetches := client.PollFetches(ctx)
		require.NoError(c.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			var number int64
			_, err := fmt.Sscan(string(r.Value[:min(len(r.Value), 20)]), &number)
			require.NoError(c.t, err)
			switch key := fmt.Sprint(string(r.Key), " in ", r.Partition); {
			case string(r.Key) == "end":
				ends++
			case r.Topic == l.compacted.name:
				got[string(r.Key)] = []int64{number}
			default:
				got[key] = append(got[key], number)
			}
		}
	}
	require.Equal(c.t, want, got)
	return commits
}

func TestPowerLossesAndKillsLoseNothingAcknowledged(t *testing.T) {
	for seed := range uint64(sized(12, 2)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			f := parallelFixture(t, func(f *fixture) { f.checkpointBytes, f.upkeepEvery = 20_000<<(seed%5), 2*time.Millisecond })
			f.ours()
			l := newLoad(f.conn, seed)
			reboot := func() {
				if chance := random.IntN(6); chance < 4 {
					f.disk = f.disk.AfterPowerLoss(random, []float64{0, 0.5, 0.9, 0.995}[chance])
				} else {
					f.disk = f.disk.AfterKill()
				}
			}
			for range sized(20, 8) {
				f.disk.CrashAfter(1 + random.IntN(300))
				l.run(t, f.broker.Addr(), func() { <-f.broker.Done() })
				require.ErrorIs(t, f.broker.Close(), disktest.ErrCrashed)
				if reboot(); random.IntN(3) == 0 { // and again, during recovery or as it closes
					f.disk.CrashAfter(1 + random.IntN(12))
					if f.start() == nil {
						_ = f.broker.Close()
					}
					reboot()
				}
				require.NoError(t, f.start())
			}
			require.Positive(t, l.verify(f.conn))
			require.NotContains(t, f.logged.String(), "damaged")
		})
	}
}

const childVariable = "BROKER_TEST_DIR"

func TestMain(m *testing.M) {
	if dir := os.Getenv(childVariable); dir != "" {
		fmt.Fprintln(os.Stderr, serveUntilKilled(dir))
		os.Exit(1)
	}
	m.Run()
}

// serveUntilKilled checkpoints and compacts often, so that kills land in both.
func serveUntilKilled(path string) error {
	config, bad := Config{Dir: path}.withDefaults()
	dir, locked := disk.Lock(path)
	listener, taken := listen.Security{}.Listen("")
	if err := errors.Join(bad, locked, taken); err != nil {
		return err
	}
	b, err := start(config, listener, environment{dir, time.Now, 3 * time.Millisecond, 200_000})
	if err != nil {
		return err
	}
	fmt.Println(b.Addr())
	_, err = io.Copy(io.Discard, os.Stdin) // until the test has gone
	return errors.Join(err, dir.Unlock())
}

func TestTwoHundredKillsLoseShowAndRepeatNothing(t *testing.T) {
	t.Parallel()
	kills, dir := sized(200, 8), t.TempDir()
	spawn := func() (address string, kill func()) {
		child := exec.CommandContext(t.Context(), os.Args[0])
		child.Env, child.Stderr = append(os.Environ(), childVariable+"="+dir), t.Output()
		_, err := child.StdinPipe()
		require.NoError(t, err)
		output, err := child.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, child.Start())
		address, err = bufio.NewReader(output).ReadString('\n')
		require.NoError(t, err)
		return strings.TrimSpace(address), func() {
			require.NoError(t, child.Process.Kill())
			require.Error(t, child.Wait())
		}
	}
	address, kill := spawn()
	l := newLoad(dial(t, address), 1)
	for range kills {
		l.run(t, address, func() {
			before := l.ended.Load()
			(&conn{t: t}).eventually(func() bool { return l.ended.Load() > before })
			time.Sleep(rand.N(10 * time.Millisecond))
			kill()
		})
		address, kill = spawn()
	}
	defer kill()
	commits := l.verify(dial(t, address))
	require.Positive(t, commits)
	t.Logf("%d kills, %d commits", kills, commits)
}
