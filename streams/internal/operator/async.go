package operator

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"sync"
	"time"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/minheap"
	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// waitingPerCall is how many records a task takes in for each call it may make, so that a busy key does not idle the rest.
const waitingPerCall = 4

// Limits bound a task's calls.
type Limits struct {
	InFlight, Attempts int
	Timeout            time.Duration
}

type idempotencyKey struct{}

// IdempotencyKey returns the key of the call that ctx belongs to, or "".
func IdempotencyKey(ctx context.Context) string {
	key, _ := ctx.Value(idempotencyKey{}).(string)
	return key
}

// A request is a record that waits for its call. It is stored until its result is emitted, so input offsets can be
// committed past it, and a restart makes the call again.
type request[K comparable, V any] struct {
	key    K
	value  V
	meta   flow.Meta
	origin flow.Origin // the position alone
	id     [16]byte
}

type call[K comparable, V, R any] struct {
	request[K, V]
	number int64
	next   *call[K, V, R] // of the same key
	done   bool
	result R
	err    error
}

type async[K comparable, V, R any] struct {
	passive
	id     int
	name   string
	limits Limits
	invoke func(context.Context, V) (R, error)
	out    flow.Emit[K, R]
	stored *state.Series[struct{}, request[K, V]]
	detach typeinfo.Copy[request[K, V]]

	loaded     bool
	nextNumber int64
	lastCause  string
	ordinal    int64                // of the record among those that came of lastCause
	last       map[K]*call[K, V, R] // each key's newest call
	ready      []*call[K, V, R]
	times      minheap.Heap[*call[K, V, R]]
	waiting    int
	running    int
	blocked    bool

	mu       sync.Mutex
	finished []*call[K, V, R]
}

// MapAsync returns the emit that calls invoke for each record, in parallel across keys and in order within one.
func MapAsync[K comparable, V, R any](b *flow.Builder, s Storage[K, V], limits Limits, invoke func(context.Context, V) (R, error)) flow.Emit[K, V] {
	a := &async[K, V, R]{
		id: b.ID, name: b.Changelog, limits: limits, invoke: invoke, out: flow.Outlet[K, R](b, 0), last: map[K]*call[K, V, R]{},
		stored: state.NewSeries(b.Cache, 1, state.Keys[struct{}]{}, requests(s.Keys, s.Values.Codec(b.StoreSite()))),
		detach: typeinfo.Detach[request[K, V]](),
	}
	b.Step = a
	return a.add
}

func requests[K comparable, V any](keys serde.Codec[K], values serde.Codec[V]) serde.Codec[request[K, V]] {
	return codec[request[K, V]]{
		func(dst []byte, r request[K, V]) (_ []byte, err error) {
			dst = state.AppendBytes(dst, flow.AppendEnvelope(nil, &r.meta, r.meta.NullKey))
			dst = state.AppendBytes(state.AppendBytes(state.AppendBytes(dst, r.meta.Headers), r.id[:]), []byte(r.origin.Topic))
			dst = binary.AppendVarint(binary.AppendVarint(dst, int64(r.origin.Partition)), r.origin.Offset)
			return pairs(keys, values).Append(dst, pair[K, V]{r.key, r.value})
		},
		func(data []byte) (r request[K, V], err error) {
			f := state.Fields{Rest: data}
			content, _, err := flow.OpenEnvelope(f.Bytes(), &r.meta)
			r.meta.NullKey, r.meta.Headers = content == nil, bytes.Clone(f.Bytes())
			copy(r.id[:], f.Bytes())
			r.origin.Topic, r.origin.Partition, r.origin.Offset = string(f.Bytes()), int32(f.Int()), f.Int()
			r.key, r.value = state.ReadField(&f, keys), state.ReadField(&f, values)
			return r, cmp.Or(f.Err, err)
		},
	}
}

func (a *async[K, V, R]) add(c *flow.Context, key K, value V) error {
	c.Enter(a.id)
	if err := a.load(c); err != nil {
		return err
	}
	r := request[K, V]{key: key, value: value, meta: c.Meta}
	a.identify(c, &r)
	r = a.detach.Of(r)
	rows, err := a.stored.Edit(struct{}{})
	if err != nil {
		return err
	}
	kept, err := rows.Insert(a.nextNumber, recordBytes(c)+64)
	if err != nil {
		return err
	}
	*kept = r
	a.enqueue(c, a.nextNumber, r)
	a.start(c)
	return nil
}

// identify gives a request an idempotency key that is the same if its record is processed again.
func (a *async[K, V, R]) identify(c *flow.Context, r *request[K, V]) {
	var cause string
	r.origin.Partition, r.origin.Offset = c.Partition, -1
	switch o := c.Origin; {
	case o != nil:
		r.origin.Topic, r.origin.Partition, r.origin.Offset = o.Topic, o.Partition, o.Offset
		cause = fmt.Sprintf("%s %d %d %d", o.Topic, o.Partition, o.Offset, o.Time)
	case c.Call != nil:
		cause = string(c.Call)
	default:
		cause = fmt.Sprintf("%d %v %q %q", c.Time, c.Window, flow.Show(r.key), flow.Show(r.value))
	}
	if a.ordinal++; cause != a.lastCause {
		a.lastCause, a.ordinal = cause, 0
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %d", a.name, cause, a.ordinal))
	r.id = [16]byte(sum[:])
}

// load takes up the requests that an earlier run left.
func (a *async[K, V, R]) load(c *flow.Context) error {
	if a.loaded {
		return nil
	}
	a.loaded = true
	rows, err := a.stored.Get(struct{}{})
	if err != nil {
		return err
	}
	return rows.Scan(0, flow.Never, func(row *state.Row[request[K, V]]) state.Action {
		a.enqueue(c, row.Time, row.Value)
		return state.Keep
	})
}

func (a *async[K, V, R]) enqueue(c *flow.Context, number int64, r request[K, V]) {
	next := &call[K, V, R]{request: r, number: number}
	a.nextNumber = number + 1
	a.times.Push(r.meta.Time, next)
	a.waiting++
	c.Calls++
	if before := a.last[r.key]; before != nil && !r.meta.NullKey {
		before.next = next
	} else {
		a.ready = append(a.ready, next)
	}
	if !r.meta.NullKey {
		a.last[r.key] = next
	}
}

func (a *async[K, V, R]) start(c *flow.Context) {
	for ; len(a.ready) > 0 && a.running < a.limits.InFlight; a.running++ {
		next := a.ready[0]
		a.ready[0], a.ready = nil, a.ready[1:]
		ctx, host, skipped := c.Ctx, c.Host, c.Skips(&next.origin)
		go func() {
			if next.err = (flow.Rejected{Err: flow.ErrSkipped}); !skipped {
				next.result, next.err = a.attempt(ctx, next)
			}
			a.mu.Lock()
			a.finished = append(a.finished, next)
			a.mu.Unlock()
			host.Notify()
		}()
	}
	blocked := a.running >= a.limits.InFlight || a.waiting >= waitingPerCall*a.limits.InFlight
	c.Blocked += int(number(blocked) - number(a.blocked))
	a.blocked = blocked
}

func (a *async[K, V, R]) attempt(ctx context.Context, next *call[K, V, R]) (result R, err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = flow.Panicked(recovered)
		}
	}()
	ctx = context.WithValue(ctx, idempotencyKey{}, hex.EncodeToString(next.id[:]))
	unshare := typeinfo.Unshare[V]() // the stored request must stay as it is
	var backoff kafka.Backoff
	for attempts := 1; ; attempts++ {
		bounded, cancel := context.WithTimeout(ctx, a.limits.Timeout)
		result, err = a.invoke(bounded, unshare.Of(next.value))
		cancel()
		if err == nil || flow.IsRejected(err) {
			return result, err
		}
		if attempts >= a.limits.Attempts && !flow.IsRetriable(err) {
			return result, fmt.Errorf("after %d attempts: %w", attempts, err)
		}
		if err := backoff.Wait(ctx); err != nil {
			return result, err
		}
	}
}

// Advance emits the results that have come, and starts more calls.
func (a *async[K, V, R]) Advance(c *flow.Context) error {
	if err := a.load(c); err != nil {
		return err
	}
	a.mu.Lock()
	finished := a.finished
	a.finished = nil
	a.mu.Unlock()
	for _, done := range finished {
		if err := a.finish(c, done); err != nil {
			return err
		}
	}
	c.Origin = nil
	for a.times.Len() > 0 && a.times.Peek().done {
		a.times.Pop()
	}
	a.start(c)
	return nil
}

func (a *async[K, V, R]) finish(c *flow.Context, done *call[K, V, R]) error {
	done.done, a.running, a.waiting, c.Calls = true, a.running-1, a.waiting-1, c.Calls-1
	if done.next != nil {
		a.ready = append(a.ready, done.next)
	} else if a.last[done.key] == done {
		delete(a.last, done.key)
	}
	rows, err := a.stored.Get(struct{}{})
	if err == nil {
		err = rows.Scan(done.number, done.number, func(*state.Row[request[K, V]]) state.Action { return state.Remove })
	}
	if err != nil {
		return err
	}
	c.Meta, c.Step, c.Origin = done.meta, a.id, nil
	if done.err == nil {
		c.Call = done.id[:]
		err = a.out(c, done.key, done.result)
		c.Call = nil
		return err
	}
	origin := &done.origin
	origin.Derived = true
	origin.Key, origin.Value, origin.Time, origin.Headers = flow.Show(done.key), flow.Show(done.value), done.meta.Time, done.meta.Headers
	if flow.IsRejected(done.err) {
		return c.DeadLetter(origin, done.err)
	}
	c.Origin = origin
	return done.err
}

func (a *async[K, V, R]) Passes(t int64) int64 { return min(t, a.times.Min()) }
