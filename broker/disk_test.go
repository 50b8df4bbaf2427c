package broker

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker/internal/disk/disktest"
	"github.com/millrace-io/millrace/broker/internal/journal"
)

func TestAFullDiskRefusesWritesServesReadsAndRecovers(t *testing.T) {
	for _, size := range []int{2000, 40_000, 300_000} {
		for _, blind := range []bool{false, true} {
			t.Run(fmt.Sprintf("%d bytes, unforeseen %t", size, blind), func(t *testing.T) {
				f := parallelFixture(t, func(f *fixture) { f.checkpointBytes = 1 << 20 })
				f.ours()
				topic, spare, p, text := f.newTopic(1), f.newTopic(1), f.newProducer(), strings.Repeat("x", size)
				for range 8 {
					f.produce(spare, records(strings.Repeat("x", 1_000_000)))
				}
				f.disk.LeaveRoom(2<<20, blind)
				var want []string
				for {
					resp := f.do(p.write(topic, int32(len(want)), text))
					if codeOf(resp) != nil {
						require.ErrorIs(t, codeOf(resp), kerr.KafkaStorageError)
						require.Contains(t, *produced(resp).ErrorMessage, "free some disk space")
						break
					}
					want = append(want, fmt.Sprint(len(want), ":", text))
				}
				f.holds(topic, want...)
				p = f.end(p, true)
				f.ok(commitRequest("group", topic, 1))

				f.ok(deleteRequest(spare))
				f.eventually(func() bool { return codeOf(f.do(p.write(topic, 0, text))) == nil })
				want = append(want, fmt.Sprint(len(want), ":commit"), fmt.Sprint(len(want)+1, ":", text))
				f.always(func() { f.holds(topic, want...) })
				require.Contains(t, f.logged.String(), "refusing writes")
			})
		}
	}
}

func TestABrokerStopsAndStartsOnADiskWithNoRoomAtAll(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	topic := f.newTopic(1)
	f.produce(topic, records("a"))
	f.disk.LeaveRoom(0, true)
	for range 400 { // more than the journal has made room for
		f.send(commitRequest("group", topic, 1))
	}
	f.eventually(func() bool {
		return errors.Is(codeOf(f.another().do(produceRequest(topic, 9, nil))), kerr.KafkaStorageError)
	})
	f.another().holds(topic, "0:a")
	f.restart()
	f.holds(topic, "0:a")
}

func TestAFailedSyncStopsTheBroker(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	topic := f.newTopic(1)
	f.disk.CrashAfter(0)
	f.send(produceRequest(topic, 0, records("a")))
	f.closed()
	<-f.broker.Done()
	require.ErrorIs(t, f.broker.Close(), disktest.ErrCrashed)
}

func flip(at int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[at] ^= 1
		return data
	}
}

// readUntilRefused returns what a consumer is given, and the error that stops it.
func (f *fixture) readUntilRefused(t topic) (data []byte, err error) {
	for offset, drops := int64(0), 0; drops < 5; {
		resp, err := f.another().send(fetchRequest(t, offset, false))()
		if err != nil { // damage found while a reply is on its way ends the connection
			drops++
			continue
		}
		if len(fetched(resp).RecordBatches) == 0 {
			return data, codeOf(resp)
		}
		for _, b := range f.split(fetched(resp).RecordBatches) {
			data, offset = append(data, b...), b.NextOffset()
		}
	}
	return data, nil
}

func TestDamageToAnyByteOfASegmentIsReportedAndNeverServed(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	topic := f.newTopic(1)
	for _, text := range []string{"a", "b", "c"} {
		f.produce(topic, records(text))
	}
	f.restart()
	sound, name, size := f.dump(topic), f.segmentFiles()[0], len(records("a"))
	f.powerOff()
	original := f.disk.AfterKill()
	edits := []func([]byte) []byte{func(data []byte) []byte { return data[:size+5] }, func(data []byte) []byte { return data[:2*size-1] }}
	for at := size; at < 2*size; at += sized(1, 8) {
		edits = append(edits, flip(at))
	}
	for i, edit := range slices.Concat(edits, edits) {
		f.disk = original.AfterKill()
		require.NoError(t, f.start())
		if i >= len(edits) {
			f.dump(topic) // it is damaged after it was indexed
		}
		f.disk.Edit(name, edit)
		served, err := f.readUntilRefused(topic)
		require.ErrorIs(t, err, kerr.CorruptMessage, "edit %d", i)
		require.True(t, len(served) <= size && bytes.HasPrefix(sound, served), "edit %d", i)

		f.ok(trimRequest(topic, 3)) // the way out
		f.produce(topic, records("d"))
		f.holds(topic, "3:d")
		require.NoError(t, f.broker.Close())
	}
	require.Contains(t, f.logged.String(), name)
}

func TestLostOrDamagedFilesAreReported(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	topic := f.newTopic(1)
	f.produce(topic, records("a"))
	f.restart()
	for range 3 {
		f.produce(topic, records("b"))
	}
	f.powerOff()
	original := f.disk.AfterKill()
	for want, damage := range map[string]func(){
		"acknowledged writes follow": func() { f.disk.Edit(journal.Name(1), flip(4096+40)) },
		"journal-0 is missing":       func() { _ = f.disk.Remove(journal.Name(0)) },
		"snapshot is damaged":        func() { f.disk.Edit("snapshot", flip(60)) },
		"snapshot is missing":        func() { _ = f.disk.Remove("snapshot") },
	} {
		f.disk = original.AfterKill()
		damage()
		require.ErrorContains(t, f.start(), want)
		require.Len(t, f.segmentFiles(), 1)
	}
	f.disk = original.AfterKill()
	require.NoError(t, f.disk.Remove(f.segmentFiles()[0]))
	require.NoError(t, f.start())
	require.Contains(t, f.logged.String(), "the file is missing")
	f.refused(kerr.CorruptMessage, fetchRequest(topic, 0, false))
	f.produce(topic, records("c"))
	require.NoError(t, f.broker.Close())
	require.NotContains(t, f.logged.String(), "does not exist", "checkpoints must go on")
}

func TestASecondBrokerOnAFolderIsRefused(t *testing.T) {
	config := Config{Dir: t.TempDir() + "/new/folder"}
	first, err := Start(config)
	require.NoError(t, err)
	_, err = Start(config)
	require.ErrorContains(t, err, "another broker is using")
	require.NoError(t, first.Close())
	second, err := Start(config)
	require.NoError(t, err)
	require.NoError(t, second.Close())
	require.NoError(t, second.Close())
}
