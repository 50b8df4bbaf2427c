//go:build external && unix

package chaos

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/test/internal/proxy"
)

const copies, sessionTimeout = 3, 2 * time.Second

func copyName(i int) string { return fmt.Sprint("copy-", i) }

// A world is one run's processes, with the traps that wait for their requests.
type world struct {
	t               *testing.T
	random          *rand.Rand // for the test's goroutine
	oracle          *oracle
	brokers, copies []*process
	underWay        sync.WaitGroup

	mu      sync.Mutex
	traps   []trap
	held    map[string][]*heldRequest
	cutOff  map[string]time.Time // until when a copy's requests get no answer
	deaf    map[string]time.Time // the same for its heartbeats alone
	tallies map[string]int
}

// A trap takes the next request of a kind from any copy. It returns nil to wait for another.
type trap struct {
	key    kmsg.Key
	spring func(c *process) proxy.Handler
}

// A heldRequest reaches its broker after so many more of its copy's transactional requests.
type heldRequest struct {
	*proxy.Request
	after int
}

func newWorld(t *testing.T, node string, brokers []*process, seed uint64) *world {
	w := &world{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), brokers: brokers,
		held: map[string][]*heldRequest{}, cutOff: map[string]time.Time{}, deaf: map[string]time.Time{}, tallies: map[string]int{},
	}
	var addresses []string
	for _, b := range brokers {
		addresses = append(addresses, b.address)
	}
	w.oracle = newOracle(t, addresses, seed)
	for i := range copies {
		w.copies = append(w.copies, newProcess(t, copyName(i)))
	}
	p, err := proxy.Start(addresses, w.handle)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	t.Cleanup(w.disarm)
	for _, c := range w.copies {
		c.args = []string{node, "-brokers", strings.Join(addresses, ","), "-proxy", p.Addr(), "-name", c.name, "-dir", c.dir,
			"-session-timeout", sessionTimeout.String(), "-standbys", fmt.Sprint(seed % 2)}
		c.start()
	}
	return w
}

func (w *world) handle(r *proxy.Request) ([]byte, error) {
	handler, due, cutOff, deaf := w.decide(r)
	for _, late := range due {
		late.SendAside()
	}
	if time.Sleep(time.Until(deaf)); time.Now().Before(cutOff) {
		time.Sleep(time.Until(cutOff))
		return nil, proxy.ErrCut
	}
	if handler != nil {
		defer w.underWay.Done()
		return handler(r)
	}
	return r.Send()
}

func (w *world) decide(r *proxy.Request) (handler proxy.Handler, due []*heldRequest, cutOff, deaf time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.Key == kmsg.Heartbeat {
		deaf = w.deaf[r.Client]
	}
	if cutOff = w.cutOff[r.Client]; time.Now().Before(cutOff) || time.Now().Before(deaf) {
		return nil, nil, cutOff, deaf
	}
	if slices.Contains(commitSteps, r.Key) {
		w.held[r.Client] = slices.DeleteFunc(w.held[r.Client], func(h *heldRequest) bool {
			if h.after--; h.after < 0 {
				due = append(due, h)
			}
			return h.after < 0
		})
	}
	c := w.copies[slices.IndexFunc(w.copies, func(c *process) bool { return c.name == r.Client })]
	for i, trap := range w.traps {
		if trap.key != r.Key {
			continue
		}
		if handler = trap.spring(c); handler != nil {
			w.traps = slices.Delete(w.traps, i, i+1)
			w.underWay.Add(1)
			break
		}
	}
	return handler, due, time.Time{}, time.Time{}
}

func (w *world) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// count notes a fault that has really happened. A trap that no request springs is none.
func (w *world) count(kind string) { w.locked(func() { w.tallies[kind]++ }) }

func (w *world) injected() (n int) {
	w.locked(func() {
		for _, count := range w.tallies {
			n += count
		}
	})
	return n
}

func (w *world) summary() string {
	var kinds []string
	w.locked(func() {
		for _, kind := range slices.Sorted(maps.Keys(w.tallies)) {
			kinds = append(kinds, fmt.Sprint(kind, " ", w.tallies[kind]))
		}
	})
	return fmt.Sprintf("%d faults (%s)", w.injected(), strings.Join(kinds, ", "))
}

func (w *world) disarm() {
	w.locked(func() { w.traps = nil })
	w.underWay.Wait()
}

// calm lets the faults run out, and requires the application to catch up.
func (w *world) calm() error {
	w.disarm()
	for _, p := range slices.Concat(w.brokers, w.copies) {
		select {
		case <-p.exited:
			return fmt.Errorf("%s stopped by itself", p.name)
		default:
		}
	}
	return w.oracle.catchUp()
}

func (w *world) dumpLogs() {
	for _, p := range slices.Concat(w.brokers, w.copies) {
		w.t.Logf("the log of %s ends:\n%s", p.name, p.tail(20))
	}
}
