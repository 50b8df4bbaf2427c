// Package transactions hands out producer ids and coordinates transactions, before and after KIP-890 side by side.
//
// A transaction's outcome, markers and offsets are one change to the store, so there is no state between open and
// ended, and no client is ever told CONCURRENT_TRANSACTIONS. Every exported method runs inside [store.Store.Update].
package transactions

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/broker/internal/groups"
	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/store"
)

const idleLifetime = 7 * 24 * time.Hour

// A State is where a transactional id stands. The numbers are part of the file format.
type State int8

const (
	Empty State = iota
	Ongoing
	Committed
	Aborted
)

func (s State) String() string {
	return [...]string{"Empty", "Ongoing", "CompleteCommit", "CompleteAbort"}[s]
}

// A Producer is an id at an epoch.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer is what a client without an id sends.
var NoProducer = Producer{-1, -1}

// A Status is a transactional id without what it has enrolled.
type Status struct {
	Name          string
	Producer      Producer
	State         State
	Timeout       time.Duration
	ChangedMillis int64 // when the state was entered
	// previous is who the producer was before its last bump, while it may not have heard of that.
	previous Producer
}

type transaction struct {
	Status
	partitions map[log.Address]struct{}
	groups     []string
	timer      *time.Timer
}

// A Coordinator holds every transactional id.
type Coordinator struct {
	store  *store.Store
	log    *log.Log
	groups *groups.Coordinator
	logger *slog.Logger
	now    func() time.Time

	nextProducerID int64
	byName         map[string]*transaction

	takeProducerID func(*int64)
	put            func(*Status)
	enrol          func(*enrolEntry)
	delete         func(*string)
}

// New adds a coordinator to a store that is not yet open.
func New(s *store.Store, l *log.Log, g *groups.Coordinator, logger *slog.Logger, now func() time.Time) *Coordinator {
	c := &Coordinator{store: s, log: l, groups: g, logger: logger, now: now, byName: map[string]*transaction{}}
	c.takeProducerID = store.Define(s, store.TakeProducerID, func(id *int64, c *codec.Coder) { c.Int64s(id) }, func(id *int64) { c.nextProducerID = *id + 1 })
	c.put = store.Define(s, store.PutTransaction, (*Status).code, c.applyStatus)
	c.enrol = store.Define(s, store.Enrol, (*enrolEntry).code, c.applyEnrol)
	c.delete = store.Define(s, store.DeleteTransaction, func(name *string, c *codec.Coder) { c.String(name) }, func(name *string) { delete(c.byName, *name) })
	s.AddPart(c.code)
	l.OnDelete(func(topic *log.Topic) {
		for _, t := range c.byName {
			maps.DeleteFunc(t.partitions, func(a log.Address, _ struct{}) bool { return a.TopicID == topic.ID })
		}
	})
	return c
}

func (c *Coordinator) code(coder *codec.Coder) {
	coder.Int64s(&c.nextProducerID)
	codec.Map(coder, &c.byName, func(name *string, entry **transaction) {
		if coder.Reading() {
			*entry = new(transaction)
		}
		t := *entry
		t.code(coder)
		codec.Map(coder, &t.partitions, func(a *log.Address, _ *struct{}) { a.Code(coder) })
		codeNames(coder, &t.groups)
		*name = t.Name
	})
}

func codeNames(c *codec.Coder, names *[]string) {
	codec.Slice(c, names, func(name *string, c *codec.Coder) { c.String(name) })
}

func (s *Status) code(c *codec.Coder) {
	c.String(&s.Name)
	c.Int64s(&s.Producer.ID, &s.previous.ID, &s.ChangedMillis)
	codec.Int(c, &s.Producer.Epoch)
	codec.Int(c, &s.previous.Epoch)
	codec.Int(c, &s.State)
	codec.Int(c, &s.Timeout)
}

// applyStatus leaves nothing enrolled.
func (c *Coordinator) applyStatus(s *Status) {
	t := c.byName[s.Name]
	if t == nil {
		t = &transaction{partitions: map[log.Address]struct{}{}}
		c.byName[s.Name] = t
	}
	t.Status, t.groups = *s, nil
	clear(t.partitions)
}

type enrolEntry struct {
	name       string
	partitions []log.Address
	groups     []string
}

func (e *enrolEntry) code(c *codec.Coder) {
	c.String(&e.name)
	codec.Slice(c, &e.partitions, (*log.Address).Code)
	codeNames(c, &e.groups)
}

func (c *Coordinator) applyEnrol(e *enrolEntry) {
	t := c.byName[e.name]
	t.groups = append(t.groups, e.groups...)
	for _, a := range e.partitions {
		t.partitions[a] = struct{}{}
	}
}

// Resume follows recovery: the timeouts of open transactions run on.
func (c *Coordinator) Resume() {
	for _, t := range c.byName {
		if t.State == Ongoing {
			c.startTimer(t)
		}
	}
}

// Stop ends the timers.
func (c *Coordinator) Stop() {
	for _, t := range c.byName {
		t.stopTimer()
	}
}

// Expire forgets the transactional ids that have gone unused for a week.
func (c *Coordinator) Expire() {
	before := c.now().Add(-idleLifetime).UnixMilli()
	for name, t := range c.byName {
		if t.State != Ongoing && t.ChangedMillis < before {
			c.delete(&name)
		}
	}
}

// List returns every transactional id by name.
func (c *Coordinator) List() (all []Status) {
	for _, name := range slices.Sorted(maps.Keys(c.byName)) {
		all = append(all, c.byName[name].Status)
	}
	return all
}

// Describe returns a transactional id and the partitions of its open transaction.
func (c *Coordinator) Describe(name string) (status Status, partitions []log.Address, exists bool) {
	t := c.byName[name]
	if t == nil {
		return status, nil, false
	}
	return t.Status, slices.Collect(maps.Keys(t.partitions)), true
}
