package operator

import (
	"cmp"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A Process runs user code with state and timers for each key. Its exported methods are for that code, and act on the
// key of the current call; their first failure ends the call.
type Process[K comparable, S, R any] struct {
	passive
	Context *flow.Context
	Key     K

	id      int
	clock   *flow.Clock
	ttl     int64
	states  *state.Map[K, S]
	keys    state.Keys[K]
	scratch []byte
	timers  [2]*timers // by event time, and by the wall clock
	onTimer func(t Timer, wall bool) error
	out     flow.Emit[K, R]
	unshare typeinfo.Copy[R]
	grows   bool

	meta  flow.Meta
	entry *state.Entry[S] // once the call has asked for its state
	spare S               // stands in after a failure
	err   error
}

// NewProcess makes the step.
func NewProcess[K comparable, S, R any](b *flow.Builder, s Storage[K, S], onTimer func(t Timer, wall bool) error) *Process[K, S, R] {
	p := &Process[K, S, R]{
		Context: b.Context, id: b.ID, clock: b.Clock, ttl: s.TTL, onTimer: onTimer,
		states: state.NewMap(b.Cache, 1, s.Keys, s.Values.Codec(b.StoreSite())),
		keys:   s.Keys, timers: [2]*timers{newTimers(b.Cache, 2), newTimers(b.Cache, 5)},
		out: flow.Outlet[K, R](b, 0), unshare: typeinfo.Unshare[R](), grows: typeinfo.HoldsReferences[S](),
	}
	b.Step = p
	return p
}

// Feed returns the emit that calls onRecord.
func Feed[K comparable, V, S, R any](p *Process[K, S, R], onRecord func(V) error) flow.Emit[K, V] {
	var detachKey typeinfo.Copy[K]
	var detach typeinfo.Copy[V]
	if p.grows {
		detachKey, detach = typeinfo.Detach[K](), typeinfo.Detach[V]()
	}
	return func(c *flow.Context, key K, value V) error {
		c.Enter(p.id)
		if c.NullKey {
			return flow.GiveUp(c, key, value, flow.ErrNullKey)
		}
		p.begin(detachKey.Of(key))
		return p.end(onRecord(detach.Of(value)))
	}
}

func (p *Process[K, S, R]) begin(key K) {
	p.Key, p.meta, p.entry, p.err = key, p.Context.Meta, nil, nil
}

func (p *Process[K, S, R]) end(err error) error {
	if p.err == nil {
		p.Context.Step = p.id
	}
	return cmp.Or(p.err, err)
}

func (p *Process[K, S, R]) fail(err error) { p.err = cmp.Or(p.err, err) }

// String names the current key.
func (p *Process[K, S, R]) String() string { return state.Describe(p.Key) }

// Meta returns what rides with the current record or timer.
func (p *Process[K, S, R]) Meta() *flow.Meta { return &p.meta }

// State returns the key's state for changing.
func (p *Process[K, S, R]) State() *S {
	if p.entry != nil {
		return &p.entry.Value
	}
	e, existed, err := p.states.Edit(p.Key)
	if err != nil {
		p.fail(err)
		return &p.spare
	}
	if existed && p.ttl > 0 && e.Time+p.ttl <= p.meta.Time {
		e.Value = *new(S)
	}
	if !existed || p.meta.Time > e.Time {
		e.Time = p.meta.Time
	}
	if p.ttl > 0 {
		p.states.WakeBy(e, e.Time+p.ttl)
	}
	if p.grows {
		p.states.Grew(e, recordBytes(p.Context)/8)
	}
	p.entry = e
	return &e.Value
}

// ClearState deletes the key's state.
func (p *Process[K, S, R]) ClearState() {
	e, err := p.states.Get(p.Key)
	if p.fail(err); e != nil {
		p.states.Delete(e)
	}
	p.entry = nil
}

// Emit passes on a result.
func (p *Process[K, S, R]) Emit(result R) {
	if c := p.Context; p.err == nil {
		c.Meta = p.meta
		if p.fail(p.out(c, p.Key, p.unshare.Of(result))); p.err == nil {
			c.Step = p.id
		}
	}
}

// SetTimer sets a timer, in place of any of that name on the same clock.
func (p *Process[K, S, R]) SetTimer(t Timer, wall bool) {
	p.fail(p.timers[number(wall)].set(p.encodedKey(), t))
	switch c := p.Context; {
	case wall:
		c.WakeAt = min(c.WakeAt, t.At)
	case t.At <= p.clock.Time:
		c.Unfinished = true
	case c.Origin != nil: // or a timer that sets the next would keep a drain from ending
		p.clock.Cover(c, t.At)
	}
}

// CancelTimer removes the timers of a name.
func (p *Process[K, S, R]) CancelTimer(name string) {
	for _, timers := range p.timers {
		p.fail(timers.cancel(p.encodedKey(), name))
	}
}

// encodedKey is good until the next call.
func (p *Process[K, S, R]) encodedKey() string { return borrowed(p.keys.Bytes(p.Key, &p.scratch)) }

// Advance fires timers, and then deletes the state whose time to live is over.
func (p *Process[K, S, R]) Advance(c *flow.Context) error {
	c.Subject = p
	if err := p.fire(c, false, p.clock.Time); err != nil {
		return err
	}
	if err := p.fire(c, true, c.Now); err != nil {
		return err
	}
	c.Subject = nil
	next, err := p.timers[1].byTime.NextWake()
	if err != nil {
		return err
	}
	c.WakeAt = min(c.WakeAt, next)
	return expire(c, p.states, p.clock, p.ttl, func(e *state.Entry[S]) error {
		p.states.Delete(e)
		return nil
	})
}

// NextDue counts the timers that other timers have set.
func (p *Process[K, S, R]) NextDue() (int64, error) { return p.timers[0].byTime.NextWake() }

func (p *Process[K, S, R]) fire(c *flow.Context, wall bool, now int64) error {
	for !c.Yield() {
		encoded, t, err := p.timers[number(wall)].due(now)
		if err != nil || t.At == flow.Never {
			return err
		}
		key, err := p.keys.Decode([]byte(encoded))
		if err != nil {
			return err
		}
		c.Meta, c.Step = flow.Meta{Time: t.At}, p.id
		if wall && p.clock.Time != flow.NoTime {
			c.Time = p.clock.Time
		}
		p.begin(key)
		if err := p.end(p.onTimer(t, wall)); err != nil {
			return err
		}
	}
	return nil
}
