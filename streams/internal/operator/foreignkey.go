package operator

import (
	"cmp"
	"encoding/binary"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
)

// A foreign-key join is three steps. Subscribe tells the task that owns a foreign key which rows refer to it. Answer
// sends each of them the foreign row, then and whenever it changes. Resolve joins an answer if the row still refers
// to that key. Answers about one foreign key stay in order, so the last one wins.

// A Subscription says that a left row refers to a foreign key, or no longer does.
type Subscription struct {
	Key       []byte // the left row's, as state.Keys encodes it; borrowed
	Partition int32  // that owns the left row
	Ends      bool
}

var subscriptions = codec[Subscription]{
	func(dst []byte, s Subscription) ([]byte, error) {
		return append(binary.AppendVarint(dst, int64(s.Partition)<<1|number(s.Ends)), s.Key...), nil
	},
	func(data []byte) (Subscription, error) {
		f := state.Fields{Rest: data}
		n := f.Int()
		return Subscription{f.Rest, int32(n >> 1), n&1 != 0}, f.Err
	},
}

// Subscriptions is their serde.
func Subscriptions() serde.Serde[Subscription] {
	return compound[Subscription](func(serde.Site) codec[Subscription] { return subscriptions })
}

// An Answer is the row under a foreign key, for one left row.
type Answer[F comparable, R any] struct {
	ForeignKey F
	Row        flow.Change[R]
	Partition  int32 // where it goes; not encoded
}

// Answers is their serde.
func Answers[F comparable, R any](keys state.Keys[F], rows serde.Serde[R]) serde.Serde[Answer[F, R]] {
	return compound[Answer[F, R]](func(site serde.Site) codec[Answer[F, R]] {
		inner := pairs(keys, Changes(rows).Codec(site))
		return codec[Answer[F, R]]{
			func(dst []byte, a Answer[F, R]) ([]byte, error) {
				return inner.Append(dst, pair[F, flow.Change[R]]{a.ForeignKey, a.Row})
			},
			func(data []byte) (Answer[F, R], error) {
				p, err := inner.Decode(data)
				return Answer[F, R]{ForeignKey: p.First, Row: p.Second}, err
			},
		}
	})
}

// UnreferencedLane carries the left table's changes that need no answer: deletes, and rows without a foreign key.
const UnreferencedLane = 1

// Subscribe turns the left table's changes into subscriptions. It stores the foreign key that it last sent.
func Subscribe[K, F comparable, L any](b *flow.Builder, keys state.Keys[K], foreign state.Keys[F], refersTo func(L) (F, bool)) flow.Emit[K, flow.Change[L]] {
	id, sent, detach := b.ID, state.NewMap[K, F](b.Cache, 1, keys, foreign), typeinfo.Detach[F]()
	out, unreferenced := flow.Outlet[F, Subscription](b, 0), flow.Outlet[K, flow.Change[L]](b, UnreferencedLane)
	var scratch []byte
	return func(c *flow.Context, key K, change flow.Change[L]) error {
		c.Enter(id)
		var target F
		refers, meta := false, c.Meta
		if !change.Deleted {
			target, refers = refersTo(change.Value)
		}
		e, existed, err := sent.Edit(key)
		if err != nil {
			return err
		}
		subscription := Subscription{Key: keys.Bytes(key, &scratch), Partition: c.Partition}
		if existed && (!refers || e.Value != target) {
			ending := subscription
			ending.Ends = true
			if err := out(c, e.Value, ending); err != nil {
				return err
			}
			c.Meta = meta
		}
		if !refers {
			sent.Delete(e)
			return unreferenced(c, key, change)
		}
		e.Value = detach.Of(target)
		return out(c, target, subscription)
	}
}

// answerer keeps each foreign key's subscribers. A key with a wake time has changed, and its entry's time is the place
// of the first subscriber that has yet to hear. No record is processed until all have.
type answerer[K, F comparable, R any] struct {
	passive
	id          int
	keys        state.Keys[K]
	subscribers *subscribers[F]
	table       *flow.View[F, R]
	out         flow.Emit[K, Answer[F, R]]
}

// AnswerWith returns the emits for subscriptions and for the right table's changes.
func AnswerWith[K, F comparable, R any](b *flow.Builder, keys state.Keys[K], foreign state.Keys[F], table int) (flow.Emit[F, Subscription], flow.Emit[F, flow.Change[R]]) {
	a := &answerer[K, F, R]{
		id: b.ID, keys: keys, subscribers: newSubscribers(b.Cache, foreign),
		table: flow.ViewOf[F, R](b, table), out: flow.Outlet[K, Answer[F, R]](b, 0),
	}
	b.Step = a
	return a.subscribe, a.changed
}

func (a *answerer[K, F, R]) subscribe(c *flow.Context, foreignKey F, s Subscription) error {
	c.Enter(a.id)
	set := a.subscribers.open(foreignKey)
	if err := set.apply(s); err != nil || s.Ends {
		return err
	}
	answer, time, err := a.current(c, foreignKey)
	if err != nil {
		return err
	}
	c.Time = max(c.Time, time)
	return a.send(c, s, answer)
}

func (a *answerer[K, F, R]) current(c *flow.Context, foreignKey F) (Answer[F, R], int64, error) {
	row, time, ok, err := a.table.Get(c, foreignKey)
	return Answer[F, R]{ForeignKey: foreignKey, Row: flow.Change[R]{Value: row, Deleted: !ok}}, time, err
}

func (a *answerer[K, F, R]) send(c *flow.Context, to Subscription, answer Answer[F, R]) error {
	key, err := a.keys.Decode(to.Key)
	if err != nil {
		return err
	}
	answer.Partition = to.Partition
	return a.out(c, key, answer)
}

func (a *answerer[K, F, R]) changed(c *flow.Context, foreignKey F, _ flow.Change[R]) error {
	c.Enter(a.id)
	return a.tell(c, foreignKey, 0, c.Time)
}

// tell answers a key's subscribers from a place on. If the task must pause, it leaves the rest to Advance.
func (a *answerer[K, F, R]) tell(c *flow.Context, foreignKey F, from, at int64) error {
	set := a.subscribers.open(foreignKey)
	if set.entry == nil {
		return set.err
	}
	answer, _, err := a.current(c, foreignKey)
	if err != nil {
		return err
	}
	rest := int64(flow.Never)
	readErr := set.each(from, func(place int64, to Subscription) bool {
		if place > from && c.Yield() {
			rest = place
			return false
		}
		c.Meta = flow.Meta{Time: at}
		err = a.send(c, to, answer)
		return err == nil
	})
	if rest != flow.Never {
		set.entry.Time = rest
		set.edit() // so that it is stored
		a.subscribers.sets.WakeBy(set.entry, at)
	}
	return cmp.Or(err, readErr)
}

// Advance goes on with the keys whose subscribers have not all heard.
func (a *answerer[K, F, R]) Advance(c *flow.Context) error {
	for !c.Yield() {
		e, at, err := a.subscribers.sets.Due(flow.Never - 1)
		if e == nil {
			return err
		}
		foreignKey, err := a.subscribers.sets.Key(e)
		if err == nil {
			err = a.tell(c, foreignKey, e.Time, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ResolveInto returns the emits for answers and for unreferenced rows, which keep the join's table.
func ResolveInto[K, F comparable, L, R, O any](b *flow.Builder, t *Table[K, O], leftTable int, refersTo func(L) (F, bool), join Joiner[L, R, O]) (flow.Emit[K, Answer[F, R]], flow.Emit[K, flow.Change[L]]) {
	left := flow.ViewOf[K, L](b, leftTable)
	alone := func(c *flow.Context, key K, change flow.Change[L]) error {
		if c.Step = t.id; change.Deleted || join.Left == nil {
			return t.Put(c, key, flow.Change[O]{Deleted: true})
		}
		return t.Put(c, key, flow.Change[O]{Value: join.Left(change.Value)})
	}
	return func(c *flow.Context, key K, answer Answer[F, R]) error {
		row, time, ok, err := left.Get(c, key)
		if !ok {
			return err
		}
		c.Step, c.Time = t.id, max(c.Time, time)
		if target, refers := refersTo(row); !refers || target != answer.ForeignKey {
			return nil
		}
		if answer.Row.Deleted {
			return alone(c, key, flow.Change[L]{Value: row})
		}
		return t.Put(c, key, flow.Change[O]{Value: join.Both(row, answer.Row.Value)})
	}, alone
}
