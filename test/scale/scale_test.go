//go:build external && linux

// Package scale_test watches the memory of a broker that .ci/suites/scale.sh has started.
package scale_test

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/internal/kafka"
)

var (
	address = flag.String("broker", "", "the broker's address")
	pid     = flag.Int("pid", 0, "its process id")
)

const connections, partitionsEach = 1000, 10

func mebibytes(t *testing.T, field string) (n int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", *pid))
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &n)
	require.NoError(t, err)
	t.Logf("%s: %d MiB", field, n>>10)
	return n >> 10
}

func TestTenThousandPartitionsAndAThousandConnections(t *testing.T) {
	require.Less(t, mebibytes(t, "VmRSS"), 30)
	client, err := kafka.Cluster{Brokers: []string{*address}}.NewClient()
	require.NoError(t, err)
	defer client.Close()
	_, err = kafka.Ensure(t.Context(), client, kafka.TopicSpec{Name: "wide", Partitions: connections * partitionsEach})
	require.NoError(t, err)

	sockets := make([]net.Conn, connections)
	for i := range sockets {
		sockets[i], err = net.Dial("tcp", *address)
		require.NoError(t, err)
		defer sockets[i].Close()
	}
	for round, shape := range []struct{ partitions, bytes int }{{10, 100}, {10, 1000}, {10, 16_000}, {10, 1000}, {1, 1_000_000}} {
		var builder batch.Builder
		builder.Add(time.Now().UnixMilli(), nil, make([]byte, shape.bytes), nil)
		b := builder.Finish(nil, batch.None)
		var all errgroup.Group
		for i, socket := range sockets {
			all.Go(func() error { return writeAndRead(socket, i*partitionsEach, shape.partitions, int64(round), b) })
		}
		require.NoError(t, all.Wait())
	}
	require.Less(t, mebibytes(t, "VmHWM"), 300)
}

func writeAndRead(socket net.Conn, first, count int, offset int64, b batch.Batch) error {
	produce := &kmsg.ProduceRequest{Version: 8, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{Topic: "wide"}}}
	fetch := &kmsg.FetchRequest{Version: 6, ReplicaID: -1, MaxBytes: 50 << 20, Topics: []kmsg.FetchRequestTopic{{Topic: "wide"}}}
	for p := int32(first); p < int32(first+count); p++ {
		produce.Topics[0].Partitions = append(produce.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: b})
		fetch.Topics[0].Partitions = append(fetch.Topics[0].Partitions, kmsg.FetchRequestTopicPartition{Partition: p, FetchOffset: offset, PartitionMaxBytes: 1 << 20})
	}
	fetched := fetch.ResponseKind().(*kmsg.FetchResponse)
	if err := errors.Join(exchange(socket, produce, produce.ResponseKind()), exchange(socket, fetch, fetched)); err != nil {
		return err
	}
	for _, p := range fetched.Topics[0].Partitions {
		if got := batch.Batch(p.RecordBatches); len(got) != len(b) || got.BaseOffset() != offset || got.Verify() != nil {
			return errors.Join(fmt.Errorf("partition %d does not hold what was sent", p.Partition), kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return nil
}

func exchange(socket net.Conn, req kmsg.Request, resp kmsg.Response) error {
	if _, err := socket.Write(new(kmsg.RequestFormatter).AppendRequest(nil, req, 0)); err != nil {
		return err
	}
	var size uint32
	if err := binary.Read(socket, binary.BigEndian, &size); err != nil {
		return err
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(socket, frame); err != nil {
		return err
	}
	return resp.ReadFrom(frame[4:])
}
