package operator

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A Timer is a named time of one key.
type Timer struct {
	Name string
	At   int64
}

var timerLists = codec[[]Timer]{
	func(dst []byte, timers []Timer) ([]byte, error) {
		for _, t := range timers {
			dst = state.AppendBytes(binary.AppendVarint(dst, t.At), append([]byte{}, t.Name...))
		}
		return dst, nil
	},
	func(data []byte) (timers []Timer, err error) {
		f := state.Fields{Rest: data}
		for len(f.Rest) > 0 {
			timers = append(timers, Timer{At: f.Int(), Name: string(f.Bytes())})
		}
		return timers, f.Err
	},
}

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
	timers  [2]*state.Map[K, []Timer] // by event time, and by the wall clock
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
		timers: [2]*state.Map[K, []Timer]{state.NewMap[K, []Timer](b.Cache, 2, s.Keys, timerLists), state.NewMap[K, []Timer](b.Cache, 3, s.Keys, timerLists)},
		out:    flow.Outlet[K, R](b, 0), unshare: typeinfo.Unshare[R](), grows: typeinfo.HoldsReferences[S](),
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

// Time returns the step's event time.
func (p *Process[K, S, R]) Time() int64 { return p.clock.Time }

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
	timers := p.timers[number(wall)]
	e, _, err := timers.Edit(p.Key)
	if err != nil {
		p.fail(err)
		return
	}
	if i := slices.IndexFunc(e.Value, func(other Timer) bool { return other.Name == t.Name }); i >= 0 {
		t.Name = e.Value[i].Name
		e.Value = slices.Delete(e.Value, i, i+1)
	} else {
		t.Name = strings.Clone(t.Name)
		timers.Grew(e, len(t.Name)+32)
	}
	i := len(e.Value)
	for i > 0 && e.Value[i-1].At > t.At {
		i--
	}
	e.Value = slices.Insert(e.Value, i, t)
	timers.WakeBy(e, t.At)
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
		e, err := timers.Get(p.Key)
		if p.fail(err); e == nil {
			continue
		}
		if i := slices.IndexFunc(e.Value, func(t Timer) bool { return t.Name == name }); i >= 0 {
			removeTimer(timers, e, i)
		}
	}
}

func removeTimer[K comparable](timers *state.Map[K, []Timer], e *state.Entry[[]Timer], i int) {
	if e.Value = slices.Delete(e.Value, i, i+1); len(e.Value) == 0 {
		timers.Delete(e)
		return
	}
	timers.Touch(e)
	timers.WakeBy(e, e.Value[0].At)
}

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
	next, err := p.timers[1].NextWake()
	if err != nil {
		return err
	}
	c.WakeAt = min(c.WakeAt, next)
	return expire(c, p.states, p.clock, p.ttl, func(e *state.Entry[S]) error {
		p.states.Delete(e)
		return nil
	})
}

func (p *Process[K, S, R]) fire(c *flow.Context, wall bool, now int64) error {
	timers := p.timers[number(wall)]
	for !c.Yield() {
		e, at, err := timers.Due(now)
		if e == nil {
			return err
		}
		t := e.Value[0]
		if t.At > at {
			timers.WakeBy(e, t.At)
			continue
		}
		key, err := timers.Key(e)
		if err != nil {
			return err
		}
		removeTimer(timers, e, 0)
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
