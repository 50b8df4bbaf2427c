package broker

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/transactions"
)

func TestRule13BothTransactionVersionsRunSideBySide(t *testing.T) {
	f := parallelFixture(t)
	topic, old, current, group := f.newTopic(1), f.newProducer(), f.newProducer(), unique()
	f.ok(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group})
	f.refused(kerr.InvalidTxnState, at(9, old.write(topic, 0, "a")))
	f.refused(kerr.InvalidTxnState, at(3, old.offsets(group, topic, 1)))
	f.ok(old.add(topic))
	f.ok(old.addGroup(group))
	f.ok(at(9, old.write(topic, 0, "a")))
	f.ok(at(3, old.offsets(group, topic, 1)))
	f.ok(current.write(topic, 0, "b"))
	f.ok(at(3, old.end(true)))
	f.ok(at(3, old.end(true)))
	f.refused(kerr.InvalidTxnState, at(3, old.end(false)))
	f.refused(kerr.InvalidTxnState, at(9, old.write(topic, 1, "late")))
	require.EqualValues(t, 1, f.committed(group, topic))

	f.ok(current.offsets(group, topic, 2))
	require.Equal(t, current.epoch+1, f.end(current, true).epoch)
	f.refused(kerr.InvalidProducerEpoch, current.write(topic, 1, "late"))
	f.always(func() {
		f.holds(topic, "0:a", "1:b", "2:commit", "3:commit")
		batches := f.split(f.dump(topic))
		require.Equal(t, []int16{old.epoch, current.epoch + 1}, []int16{batches[2].ProducerEpoch(), batches[3].ProducerEpoch()})
		require.EqualValues(t, 2, f.committed(group, topic))
		require.EqualValues(t, 4, f.list(topic, -1, true).Offset)
	})
}

func TestRule14EndTxnCanBeRetried(t *testing.T) {
	f := parallelFixture(t)
	topic, p := f.newTopic(1), f.newProducer()
	f.ok(p.write(topic, 0, "a"))
	next := f.end(p, true)
	f.always(func() {
		require.Equal(t, next, f.end(p, true))
		f.refused(kerr.InvalidTxnState, p.end(false))
		f.refused(kerr.InvalidTxnState, next.end(true))
		f.refused(kerr.InvalidProducerIDMapping, producer{p.name, p.id + 1, next.epoch, 0}.end(true))
		f.refused(kerr.ProducerFenced, producer{p.name, p.id, next.epoch + 5, 0}.end(true))
		f.holds(topic, "0:a", "1:commit")
	})
	f.ok(next.write(topic, 0, "b"))
	f.refused(kerr.ProducerFenced, p.end(true)) // a delayed retry must not end the next transaction
	next = f.end(next, false)
	require.Equal(t, next.epoch+1, f.end(next, false).epoch)
	f.holds(topic, "0:a", "1:commit", "2:b", "3:abort")
}

// age takes a producer to its last epoch.
func (f *fixture) age(p producer) producer {
	require.NoError(f.t, f.broker.node.Store.Commit(func() {
		for ; p.epoch < math.MaxInt16-1; p.epoch++ {
			if _, err := f.broker.node.Transactions.End(p.name, transactions.Producer{ID: p.id, Epoch: p.epoch}, false, true); err != nil {
				f.t.Error(err)
				return
			}
		}
	}))
	return p
}

func TestRule15AnExhaustedEpochGivesANewID(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	topic, group, p := f.newTopic(1), unique(), f.age(f.newProducer())
	f.ok(p.write(topic, 0, "a"))
	f.ok(p.offsets(group, topic, 1))
	next := f.end(p, true)
	require.True(t, next.id != p.id && next.epoch == 0)
	f.always(func() {
		require.Equal(t, next, f.end(p, true))
		marker := f.split(f.dump(topic))[1]
		require.True(t, marker.ProducerID() == p.id && marker.ProducerEpoch() == math.MaxInt16)
		require.EqualValues(t, 1, f.committed(group, topic))
	})
	f.refused(kerr.InvalidProducerEpoch, p.write(topic, 1, "late"))

	p = f.age(next)
	f.ok(p.write(topic, 0, "b"))
	next = f.init(p)
	require.True(t, next.id != p.id && next.epoch == 0)
	require.Equal(t, next, f.init(p))

	p = f.age(next)
	f.ok(p.write(topic, 0, "c"))
	f.pass(time.Hour)
	f.crash()
	f.eventually(func() bool { return f.list(topic, -1, true).Offset == 6 })
	f.refused(kerr.InvalidTxnState, p.end(true))
	require.NotEqual(t, p.id, f.init(p).id)
	f.holds(topic, "0:a", "1:commit", "2:b", "3:abort", "4:c", "5:abort")
}

func TestRule16InitProducerIDFences(t *testing.T) {
	f := parallelFixture(t)
	topic, p := f.newTopic(1), f.newProducer()
	next := f.init(p)
	require.Greater(t, next.epoch, p.epoch)
	f.always(func() { require.Equal(t, next, f.init(p)) })
	f.ok(next.write(topic, 0, "a"))
	rival := f.init(p.fresh())
	require.Greater(t, rival.epoch, next.epoch)
	f.always(func() {
		f.holds(topic, "0:a", "1:abort")
		f.refused(kerr.ProducerFenced, p.initRequest())
		f.refused(kerr.ProducerFenced, next.initRequest())
		f.refused(kerr.InvalidProducerEpoch, at(3, next.initRequest()))
		f.refused(kerr.InvalidProducerEpoch, next.write(topic, 1, "b"))
		for _, req := range []kmsg.Request{next.add(topic), next.addGroup("g"), next.end(true)} {
			f.refused(kerr.ProducerFenced, at(2, req))
			f.refused(kerr.InvalidProducerEpoch, at(1, req))
		}
	})
}

func TestRule17ATransactionTimesOut(t *testing.T) {
	f := parallelFixture(t)
	f.refused(kerr.InvalidTransactionTimeout, producer{unique(), -1, -1, 900_001}.initRequest())
	topic, p := f.newTopic(1), f.init(producer{unique(), -1, -1, 50})
	time.Sleep(100 * time.Millisecond) // it runs from the first write
	f.ok(p.write(topic, 0, "a"))
	f.eventually(func() bool { return f.list(topic, -1, true).Offset == 2 })
	require.Error(t, codeOf(f.do(p.end(true))))
	f.refused(kerr.InvalidProducerEpoch, p.write(topic, 1, "late"))

	f.ours()
	p = f.newProducer()
	f.ok(p.write(topic, 0, "b"))
	f.always(func() { require.EqualValues(t, 2, f.list(topic, -1, true).Offset) })
	f.pass(time.Minute)
	f.restart()
	f.eventually(func() bool { return f.list(topic, -1, true).Offset == 4 })
	require.Error(t, codeOf(f.do(at(3, p.end(true)))))
	f.holds(topic, "0:a", "1:abort", "2:b", "3:abort")
}

func TestRule18OffsetsArePendingUntilTheCommit(t *testing.T) {
	f := parallelFixture(t)
	topic, p, group := f.newTopic(1), f.newProducer(), unique()
	f.ok(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group})
	f.ok(p.offsets(group, topic, 5))
	f.always(func() {
		f.refused(kerr.UnstableOffsetCommit, offsetRequest(group, topic))
		require.EqualValues(t, -1, offsetIn(f.ok(at(5, offsetRequest(group, topic)))))
	})
	f.ok(commitRequest(group, topic, 3))
	f.refused(kerr.UnstableOffsetCommit, &kmsg.OffsetFetchRequest{Version: 9, RequireStable: true, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}})
	p = f.end(p, true)
	f.always(func() { require.EqualValues(t, 3, f.committed(group, topic), "the later write wins") })
	for _, commit := range []bool{false, true} {
		f.ok(p.offsets(group, topic, 7))
		p = f.end(p, commit)
		require.Equal(t, commit, f.committed(group, topic) == 7)
	}

	m := f.newMember(group, "instance")
	m.joined(m.do(m.join()))
	by := func(memberID string, generation int32, instance string) kmsg.Request {
		req := p.offsets(group, topic, 9)
		req.MemberID, req.Generation, req.InstanceID = memberID, generation, &instance
		return req
	}
	f.refused(kerr.IllegalGeneration, by(m.id, m.generation-1, "instance"))
	f.refused(kerr.FencedInstanceID, by("zombie", m.generation, "instance"))
	f.refused(kerr.UnknownMemberID, by("zombie", m.generation, "other"))
	f.ok(by(m.id, m.generation, "instance")) // though the assignment is awaited
}
