package transactions

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker/internal/groups"
	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/internal/batch"
)

const (
	MaxTimeout   = 15 * time.Minute
	maxNames     = 200_000
	maxNameBytes = 1000
)

// NewProducer returns an id that has never been used.
func (c *Coordinator) NewProducer() Producer {
	id := c.nextProducerID
	c.takeProducerID(&id)
	return Producer{ID: id}
}

// bump returns who p is next. The last epoch is kept for the markers that fence the one before.
func (c *Coordinator) bump(p Producer) Producer {
	if p.Epoch+1 == math.MaxInt16 {
		return c.NewProducer()
	}
	return Producer{p.ID, p.Epoch + 1}
}

// Init fences whoever had the transactional id and aborts what they left open. A client that had it says who it was, and
// a new one says NoProducer.
func (c *Coordinator) Init(name string, timeout time.Duration, was Producer) (Producer, error) {
	t := c.byName[name]
	next := Status{Name: name, Timeout: timeout, ChangedMillis: c.now().UnixMilli(), previous: was}
	switch {
	case name == "" || len(name) > maxNameBytes:
		return NoProducer, kerr.InvalidRequest
	case timeout <= 0 || timeout > MaxTimeout:
		return NoProducer, kerr.InvalidTransactionTimeout
	case t == nil && len(c.byName) >= maxNames:
		return NoProducer, kerr.PolicyViolation
	case t == nil:
		next.Producer = c.NewProducer()
	case was == NoProducer || was == t.Producer:
		c.settle(t, t.Producer.Epoch+1, false)
		next.Producer = c.bump(t.Producer)
	case was == t.previous: // a retry, or its transaction timed out; nobody has come since
		next.Producer = t.Producer
	default:
		return NoProducer, kerr.ProducerFenced
	}
	c.put(&next)
	return next.Producer, nil
}

// find returns the transactional id if p holds it.
func (c *Coordinator) find(name string, p Producer) (*transaction, error) {
	switch t := c.byName[name]; {
	case t != nil && t.Producer == p:
		return t, nil
	case t == nil || p.ID != t.Producer.ID && (p.ID != t.previous.ID || p.ID < 0):
		return nil, kerr.InvalidProducerIDMapping
	default:
		return nil, kerr.ProducerFenced
	}
}

// add opens the transaction if need be, and enrols what it lacks.
func (c *Coordinator) add(t *transaction, partitions []log.Address, groupIDs []string) {
	if t.State != Ongoing {
		next := t.Status
		next.State, next.ChangedMillis, next.previous = Ongoing, c.now().UnixMilli(), NoProducer
		c.put(&next)
		c.startTimer(t)
	}
	partitions = slices.DeleteFunc(partitions, t.has)
	groupIDs = slices.DeleteFunc(groupIDs, func(id string) bool { return slices.Contains(t.groups, id) })
	if len(partitions)+len(groupIDs) > 0 {
		c.enrol(&enrolEntry{t.Name, partitions, groupIDs})
	}
}

func (t *transaction) has(a log.Address) bool {
	_, ok := t.partitions[a]
	return ok
}

// Add enrols partitions and groups. It may change the slices.
func (c *Coordinator) Add(name string, p Producer, partitions []log.Address, groupIDs []string) error {
	t, err := c.find(name, p)
	if err == nil {
		c.add(t, partitions, groupIDs)
	}
	return err
}

// Append adds a checked batch to a transaction. With selfEnrol (KIP-890) the partition need not have been added.
func (c *Coordinator) Append(name string, partition *log.Partition, b batch.Batch, selfEnrol bool) (offset int64, err error) {
	t, err := c.find(name, Producer{b.ProducerID(), b.ProducerEpoch()})
	if err != nil {
		return -1, err
	}
	if t.has(partition.Address) {
		return partition.Append(b, selfEnrol)
	}
	if !selfEnrol {
		return -1, refusal.New(kerr.InvalidTxnState, "%s has not been added to the transaction", partition)
	}
	if offset, err = partition.Append(b, selfEnrol); err == nil {
		c.add(t, []log.Address{partition.Address}, nil)
	}
	return offset, err
}

// CommitOffsets adds offsets to a transaction. With selfEnrol (KIP-890) the group need not have been added.
func (c *Coordinator) CommitOffsets(name string, p Producer, by groups.Committer, offsets groups.Offsets, selfEnrol bool) error {
	t, err := c.find(name, p)
	if err != nil {
		return err
	}
	if !selfEnrol && !slices.Contains(t.groups, by.Group) {
		return kerr.InvalidTxnState
	}
	c.add(t, nil, []string{by.Group})
	return c.groups.Commit(by, offsets)
}

// End commits or aborts, and returns who the producer is afterwards: with bump (KIP-890), someone new.
func (c *Coordinator) End(name string, p Producer, commit, bump bool) (Producer, error) {
	outcome := Aborted
	if commit {
		outcome = Committed
	}
	t, err := c.find(name, p)
	if err != nil {
		if t = c.byName[name]; !bump || t == nil || p != t.previous || p == NoProducer || t.State == Empty {
			return NoProducer, err
		}
	}
	switch retry := p != t.Producer || !bump && t.State != Ongoing; {
	case retry && t.State != outcome, !retry && t.State != Ongoing && commit:
		return NoProducer, kerr.InvalidTxnState
	case !retry:
		c.end(t, outcome, bump)
	}
	return t.Producer, nil
}

func (c *Coordinator) end(t *transaction, outcome State, bump bool) {
	next, markerEpoch := t.Status, t.Producer.Epoch
	next.State, next.ChangedMillis = outcome, c.now().UnixMilli()
	if bump {
		next.Producer, next.previous, markerEpoch = c.bump(t.Producer), t.Producer, markerEpoch+1
	}
	c.settle(t, markerEpoch, outcome == Committed)
	c.put(&next)
}

// settle ends the transaction in its partitions and groups.
func (c *Coordinator) settle(t *transaction, markerEpoch int16, commit bool) {
	t.stopTimer()
	for address := range t.partitions {
		c.log.At(address).AppendMarker(t.Producer.ID, markerEpoch, commit)
	}
	for _, group := range t.groups {
		c.groups.Settle(group, t.Producer.ID, commit)
	}
}

func (c *Coordinator) startTimer(t *transaction) {
	var timer *time.Timer
	left := min(time.UnixMilli(t.ChangedMillis).Add(t.Timeout).Sub(c.now()), t.Timeout)
	timer = time.AfterFunc(left, func() {
		_ = c.store.Commit(func() { // a failure stops the broker
			if t.timer == timer {
				c.logger.Warn("aborting a transaction that outlasted its timeout", "transactional_id", t.Name, "timeout", t.Timeout)
				c.end(t, Aborted, true)
			}
		})
	})
	t.timer = timer
}

func (t *transaction) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
}
