//go:build external && unix

package chaos

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/test/chaos/model"
	"github.com/millrace-io/millrace/test/internal/proxy"
)

// A fault starts something bad, or sets a trap for it, and returns at once.
type fault func(*world)

const (
	beginning     = kmsg.AddOffsetsToTxn
	before, after = false, true
)

var (
	commitSteps   = []kmsg.Key{beginning, kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.TxnOffsetCommit, kmsg.EndTxn}
	takeoverSteps = []kmsg.Key{kmsg.InitProducerID, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.OffsetFetch, kmsg.ListOffsets, kmsg.Fetch, kmsg.Heartbeat}
)

// copyFaults lists each fault of a copy or its requests as often as it should come.
func copyFaults() (faults []fault) {
	for _, step := range slices.Concat(commitSteps, takeoverSteps) {
		faults = append(faults, dropRequest(step), dropReply(step), delay(step), killAt(step, before), killAt(step, after))
	}
	for _, step := range commitSteps {
		faults = append(faults, dropReply(step), duplicate(step), holdBack(step), holdBack(step), holdBack(step), freezeAt(step, before), freezeAt(step, after))
	}
	faults = append(faults, freezeAt(kmsg.SyncGroup, after), freezeAt(kmsg.OffsetFetch, after), freezeAt(kmsg.ListOffsets, after))
	for range 3 {
		faults = append(faults, corruptOneBatch, denyACommit, cutOff, stopCleanly, loseDisk, spoilDisk)
	}
	return faults
}

func allFaults() []fault { return append(copyFaults(), killBroker, killBroker, freezeBroker) }

func onWire(w *world, kind string, step kmsg.Key, handle proxy.Handler) {
	spring := func(*process) proxy.Handler { w.tallies[kind]++; return handle }
	w.locked(func() { w.traps = append(w.traps, trap{step, spring}) })
}

func dropRequest(step kmsg.Key) fault {
	return func(w *world) {
		onWire(w, "request lost", step, func(*proxy.Request) ([]byte, error) { return nil, proxy.ErrCut })
	}
}

func dropReply(step kmsg.Key) fault {
	return func(w *world) {
		onWire(w, "reply lost", step, func(r *proxy.Request) ([]byte, error) { _, _ = r.Send(); return nil, proxy.ErrCut })
	}
}

func delay(step kmsg.Key) fault {
	return func(w *world) {
		pause := time.Duration(w.random.Int64N(int64(sessionTimeout * 5 / 4)))
		onWire(w, "reply delayed", step, func(r *proxy.Request) ([]byte, error) { defer time.Sleep(pause); return r.Send() })
	}
}

func duplicate(step kmsg.Key) fault {
	return func(w *world) {
		onWire(w, "request doubled", step, func(r *proxy.Request) ([]byte, error) { r.SendAside(); return r.Send() })
	}
}

// holdBack breaks the connection, and delivers the request later, often within the next transaction.
func holdBack(step kmsg.Key) fault {
	return func(w *world) {
		later := w.random.IntN(10)
		onWire(w, "request held back", step, func(r *proxy.Request) ([]byte, error) {
			w.locked(func() { w.held[r.Client] = append(w.held[r.Client], &heldRequest{r, later}) })
			return nil, proxy.ErrCut
		})
	}
}

// corruptOneBatch makes the broker refuse the last partition of a produce request, and take the others.
func corruptOneBatch(w *world) {
	onWire(w, "one batch refused", kmsg.Produce, func(r *proxy.Request) ([]byte, error) {
		r.Frame[len(r.Frame)-8] ^= 0xff
		return r.Send()
	})
}

// denyACommit answers with an error, although the commit happened.
func denyACommit(w *world) {
	code := []*kerr.Error{kerr.UnknownServerError, kerr.NotCoordinator, kerr.RequestTimedOut, kerr.InvalidTxnState}[w.random.IntN(4)]
	onWire(w, "commit denied", kmsg.EndTxn, func(r *proxy.Request) ([]byte, error) {
		const atErrorCode = 4 + 1 + 4 // after the correlation id, its tags and the throttle time
		reply, err := r.Send()
		if err == nil {
			binary.BigEndian.PutUint16(reply[atErrorCode:], uint16(code.Code))
		}
		return reply, err
	})
}

// atStep does something to the copy that sends a request, just before the broker gets it or just after.
func atStep(w *world, kind string, step kmsg.Key, when bool, do func(*process)) {
	spring := func(c *process) proxy.Handler {
		if !c.busy.TryLock() {
			return nil
		}
		w.tallies[kind]++
		return func(r *proxy.Request) (reply []byte, err error) {
			defer c.busy.Unlock()
			if when == after {
				defer do(c)
				return r.Send()
			}
			if do(c); kind == "kill" {
				return nil, proxy.ErrCut
			}
			return r.Send()
		}
	}
	w.locked(func() { w.traps = append(w.traps, trap{step, spring}) })
}

func killAt(step kmsg.Key, when bool) fault {
	return func(w *world) {
		atStep(w, "kill", step, when, func(c *process) { c.restart(syscall.SIGKILL, func() {}) })
	}
}

// freezeAt thaws a copy once others have taken its tasks. It hears of that late, so that it tries to commit first.
func freezeAt(step kmsg.Key, when bool) fault {
	return func(w *world) {
		pause := sessionTimeout + time.Duration(w.random.Int64N(int64(sessionTimeout)))
		freeze := func(c *process) {
			c.signal(syscall.SIGSTOP)
			time.Sleep(pause)
			w.locked(func() { w.deaf[c.name] = time.Now().Add(sessionTimeout / 2) })
			c.signal(syscall.SIGCONT)
		}
		if w.random.IntN(3) > 0 {
			atStep(w, "freeze", step, when, freeze)
		} else { // anywhere, such as between transactions or in a checkpoint
			strike(w, "freeze", w.copies, freeze)
		}
	}
}

// strike does something to a process now, unless another fault has it.
func strike(w *world, kind string, among []*process, do func(*process)) {
	if p := among[w.random.IntN(len(among))]; p.busy.TryLock() {
		w.count(kind)
		w.underWay.Go(func() { defer p.busy.Unlock(); do(p) })
	}
}

func cutOff(w *world) {
	pause := time.Duration(w.random.Int64N(int64(2 * sessionTimeout)))
	strike(w, "cut off", w.copies, func(c *process) {
		w.locked(func() { w.cutOff[c.name] = time.Now().Add(pause) })
		time.Sleep(pause)
	})
}

// stopCleanly scales in and out again.
func stopCleanly(w *world) {
	pause := time.Duration(w.random.Int64N(int64(sessionTimeout)))
	strike(w, "clean stop", w.copies, func(c *process) { c.restart(syscall.SIGTERM, func() { time.Sleep(pause) }) })
}

func loseDisk(w *world) {
	strike(w, "disk lost", w.copies, func(c *process) { c.restart(syscall.SIGKILL, func() { c.wipeIf(true) }) })
}

// spoilDisk leaves files empty, as a crash can, or swaps the folder for the one from an earlier time.
func spoilDisk(w *world) {
	stale := w.random.IntN(2) == 0
	strike(w, "disk spoilt", w.copies, func(c *process) {
		c.restart(syscall.SIGKILL, func() {
			if stale { // whichever is missing, the copy gets some folder or none
				_, _, _ = os.Rename(c.dir, c.dir+".now"), os.Rename(c.dir+".old", c.dir), os.Rename(c.dir+".now", c.dir+".old")
				return
			}
			for _, name := range []string{"contents.new", "999999.table"} {
				_ = os.WriteFile(filepath.Join(c.dir, model.App, "stores", name), nil, 0o600) // there is no folder before a checkpoint
			}
		})
	})
}

// oneBroker keeps to one broker's fault at a time, and lets the cluster heal, as replication promises no more.
// Each of them leads partitions, the coordinators' among them.
func oneBroker(w *world, kind string, do func(*process)) {
	b := w.brokers[w.random.IntN(len(w.brokers))]
	strike(w, kind, w.brokers[:1], func(*process) {
		do(b)
		w.awaitReplicas()
	})
}

func killBroker(w *world) {
	oneBroker(w, "broker killed", func(b *process) {
		b.restart(syscall.SIGKILL, func() {})
		b.listening() // calm reports one that has stopped
	})
}

func freezeBroker(w *world) {
	pause := time.Duration(w.random.Int64N(int64(3 * sessionTimeout)))
	oneBroker(w, "broker frozen", func(b *process) {
		b.signal(syscall.SIGSTOP)
		time.Sleep(pause)
		b.signal(syscall.SIGCONT)
	})
}

func (w *world) awaitReplicas() {
	for deadline := time.Now().Add(stallLimit); len(w.brokers) > 1 && time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		resp, err := kmsg.NewPtrMetadataRequest().RequestWith(w.t.Context(), w.oracle.client)
		if err == nil && !slices.ContainsFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool {
			return slices.ContainsFunc(t.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < len(p.Replicas) })
		}) {
			return
		}
	}
}
