package broker

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/batch"
)

// A conn sends requests exactly as given, with none of a real client's help.
type conn struct {
	t      testing.TB
	socket net.Conn
	sent   int32
}

func dial(t testing.TB, address string) *conn {
	socket, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { socket.Close() })
	return &conn{t: t, socket: socket}
}

func (c *conn) another() *conn { return dial(c.t, c.socket.RemoteAddr().String()) }

func frameOf(req kmsg.Request, correlationID int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, correlationID)
}

// send returns what reads the reply.
func (c *conn) send(req kmsg.Request) func() (kmsg.Response, error) {
	c.sent++
	id := c.sent
	_, err := c.socket.Write(frameOf(req, id))
	return func() (kmsg.Response, error) {
		if err != nil {
			return nil, err
		}
		frame, err := c.readFrame()
		if err != nil {
			return nil, err
		}
		if got := int32(binary.BigEndian.Uint32(frame)); got != id {
			return nil, fmt.Errorf("reply %d came in place of %d", got, id)
		}
		resp, body := req.ResponseKind(), frame[4:]
		if resp.IsFlexible() && kmsg.Key(req.Key()) != kmsg.ApiVersions {
			body = body[1:]
		}
		return resp, resp.ReadFrom(body)
	}
}

func (c *conn) readFrame() ([]byte, error) {
	_ = c.socket.SetReadDeadline(time.Now().Add(patience))
	var size uint32
	if err := binary.Read(c.socket, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(c.socket, frame)
	return frame, err
}

// park sends a request, and returns what waits for the reply.
func (c *conn) park(req kmsg.Request) func() kmsg.Response {
	receive := c.send(req)
	return func() kmsg.Response {
		c.t.Helper()
		resp, err := receive()
		require.NoError(c.t, err)
		return resp
	}
}

func (c *conn) do(req kmsg.Request) kmsg.Response {
	c.t.Helper()
	for {
		resp := c.park(req)()
		if *peer == "" {
			return resp
		}
		if code := codeOf(resp); !slices.Contains([]error{kerr.NotCoordinator, kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable, kerr.ConcurrentTransactions}, code) {
			time.Sleep(50 * time.Millisecond) // Kafka replies before it has written markers and metadata
			return resp
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// codeOf returns the first error anywhere in a response.
func codeOf(resp kmsg.Response) error {
	return kerr.ErrorForCode(firstCode(reflect.ValueOf(resp).Elem()))
}

func firstCode(v reflect.Value) (code int16) {
	if v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct {
		for i := 0; i < v.Len() && code == 0; i++ {
			code = firstCode(v.Index(i))
		}
	} else if v.Kind() == reflect.Struct {
		if field := v.FieldByName("ErrorCode"); field.IsValid() {
			code = int16(field.Int())
		}
		for i := 0; i < v.NumField() && code == 0; i++ {
			code = firstCode(v.Field(i))
		}
	}
	return code
}

func (c *conn) ok(req kmsg.Request) kmsg.Response {
	c.t.Helper()
	resp := c.do(req)
	require.NoError(c.t, codeOf(resp), kmsg.NameForKey(req.Key()))
	return resp
}

func (c *conn) refused(want *kerr.Error, req kmsg.Request) kmsg.Response {
	c.t.Helper()
	resp := c.do(req)
	if got := codeOf(resp); !errors.Is(got, want) {
		c.t.Errorf("%s: got %v, want %s", kmsg.NameForKey(req.Key()), got, want.Message)
	}
	return resp
}

// silent checks that no reply comes for a moment.
func (c *conn) silent() {
	c.t.Helper()
	_ = c.socket.SetReadDeadline(time.Now().Add(40 * time.Millisecond))
	_, err := c.socket.Read(make([]byte, 1))
	require.ErrorIs(c.t, err, os.ErrDeadlineExceeded)
}

func (c *conn) closed() {
	c.t.Helper()
	_, err := c.readFrame()
	require.Error(c.t, err)
	require.NotErrorIs(c.t, err, os.ErrDeadlineExceeded)
}

func at[R kmsg.Request](version int16, req R) R {
	req.SetVersion(version)
	return req
}

// records makes a batch of "key=value", "key=" for a tombstone, and "value" for a record without a key.
func records(texts ...string) batch.Batch { return packed(batch.None, texts...) }

func packed(codec batch.Codec, texts ...string) batch.Batch {
	var b batch.Builder
	for _, text := range texts {
		switch key, value, keyed := strings.Cut(text, "="); {
		case !keyed:
			b.Add(time.Now().UnixMilli(), nil, []byte(text), nil)
		case value == "":
			b.Add(time.Now().UnixMilli(), []byte(key), nil, nil)
		default:
			b.Add(time.Now().UnixMilli(), []byte(key), []byte(value), nil)
		}
	}
	return b.Finish(nil, codec)
}

// edited returns a batch with other header fields and the right CRC.
func edited(b batch.Batch, edit func(*kmsg.RecordBatch)) batch.Batch {
	var header kmsg.RecordBatch
	if err := header.ReadFrom(b); err != nil {
		panic(err)
	}
	edit(&header)
	b = header.AppendTo(nil)
	b.Seal()
	return b
}

func produceRequest(t topic, partition int32, data []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 13, Acks: -1, TimeoutMillis: 10_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: data}},
	}}}
}

func produced(resp kmsg.Response) kmsg.ProduceResponseTopicPartition {
	return resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

func (c *conn) produce(t topic, b batch.Batch) (offset int64) {
	c.t.Helper()
	return produced(c.ok(produceRequest(t, 0, b))).BaseOffset
}

func fetchRequest(t topic, offset int64, committed bool) *kmsg.FetchRequest {
	req, p := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 1<<20
	req.Version, req.MinBytes, req.IsolationLevel = 18, 1, isolation(committed)
	req.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

func isolation(committed bool) int8 {
	if committed {
		return 1
	}
	return 0
}

func fetched(resp kmsg.Response) kmsg.FetchResponseTopicPartition {
	return resp.(*kmsg.FetchResponse).Topics[0].Partitions[0]
}

func (c *conn) fetch(t topic, offset int64, committed bool) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	return fetched(c.ok(fetchRequest(t, offset, committed)))
}

func (c *conn) split(data []byte) (batches []batch.Batch) {
	for len(data) > 0 {
		b, rest, err := batch.Split(data)
		if *peer != "" && errors.Is(err, batch.ErrShort) {
			break
		}
		require.NoError(c.t, err)
		require.NoError(c.t, b.Verify())
		batches, data = append(batches, b), rest
	}
	return batches
}

// show gives each record as "offset:text", with "commit" and "abort" for markers and "empty" for a batch that is.
func (c *conn) show(data []byte) (shown []string) {
	for _, b := range c.split(data) {
		if b.Count() == 0 {
			shown = append(shown, fmt.Sprint(b.NextOffset()-1, ":empty"))
		}
		reader, err := b.Records(nil, 1<<30)
		require.NoError(c.t, err)
		for r := new(batch.Record); reader.Next(r); {
			text := string(r.Value)
			if b.Control() {
				text = map[bool]string{true: "abort", false: "commit"}[b.Aborts()]
			} else if r.Key != nil {
				text = string(r.Key) + "=" + text
			}
			shown = append(shown, fmt.Sprint(r.Offset, ":", text))
		}
	}
	return shown
}

// dump returns all the batches of partition 0.
func (c *conn) dump(t topic) (data []byte) {
	for offset, end := c.list(t, -2, false).Offset, c.list(t, -1, false).Offset; offset < end; {
		batches := c.split(c.fetch(t, offset, false).RecordBatches)
		require.NotEmpty(c.t, batches, "nothing at offset %d of %d", offset, end)
		for _, b := range batches {
			data, offset = append(data, b...), b.NextOffset()
		}
	}
	return data
}

func (c *conn) holds(t topic, want ...string) {
	c.t.Helper()
	require.Equal(c.t, want, c.show(c.dump(t)))
}

func listRequest(t topic, partition int32, time int64, committed bool) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, IsolationLevel: isolation(committed), Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: time}},
	}}}
}

func (c *conn) list(t topic, time int64, committed bool) kmsg.ListOffsetsResponseTopicPartition {
	return c.ok(listRequest(t, 0, time, committed)).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
}

func trimRequest(t topic, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 10_000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}},
	}}}
}

func deleteRequest(t topic) *kmsg.DeleteTopicsRequest {
	return &kmsg.DeleteTopicsRequest{Version: 5, TimeoutMillis: 10_000, TopicNames: []string{t.name}}
}

// A producer makes the requests of a transactional id. Copy it to keep a zombie.
type producer struct {
	name    string
	id      int64
	epoch   int16
	timeout int32
}

func (c *conn) newProducer() producer { return c.init(producer{unique(), -1, -1, 60_000}) }

func (c *conn) init(p producer) producer {
	c.t.Helper()
	if *peer != "" { // Kafka makes its coordinator on demand
		c.ok(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: p.name, CoordinatorType: 1})
	}
	resp := c.ok(p.initRequest()).(*kmsg.InitProducerIDResponse)
	p.id, p.epoch = resp.ProducerID, resp.ProducerEpoch
	return p
}

func (p producer) initRequest() *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{Version: 5, TransactionalID: &p.name, TransactionTimeoutMillis: p.timeout, ProducerID: p.id, ProducerEpoch: p.epoch}
}

func (p producer) fresh() producer { return producer{p.name, -1, -1, p.timeout} }

func (p producer) write(t topic, sequence int32, texts ...string) *kmsg.ProduceRequest {
	return p.writeBatch(t, 0, sequence, records(texts...))
}

func (p producer) writeBatch(t topic, partition, sequence int32, b batch.Batch) *kmsg.ProduceRequest {
	b.SetProducer(p.id, p.epoch, sequence)
	req := produceRequest(t, partition, b)
	req.TransactionID = &p.name
	return req
}

func (p producer) add(t topic) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: t.name, Partitions: []int32{0}}},
	}
}

func (p producer) addGroup(group string) *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{Version: 4, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: group}
}

func (p producer) offsets(group string, t topic, offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		Version: 5, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: t.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}},
	}
}

func (p producer) end(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{Version: 5, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit}
}

// end returns who the producer is afterwards.
func (c *conn) end(p producer, commit bool) producer {
	c.t.Helper()
	resp := c.ok(p.end(commit)).(*kmsg.EndTxnResponse)
	p.id, p.epoch = resp.ProducerID, resp.ProducerEpoch
	return p
}

func commitRequest(group string, t topic, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 9, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: t.name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}},
	}}}
}

func offsetRequest(group string, t topic) *kmsg.OffsetFetchRequest {
	return &kmsg.OffsetFetchRequest{Version: 7, Group: group, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: t.name, Partitions: []int32{0}}}}
}

func offsetIn(resp kmsg.Response) int64 {
	return resp.(*kmsg.OffsetFetchResponse).Topics[0].Partitions[0].Offset
}

func (c *conn) committed(group string, t topic) int64 { return offsetIn(c.ok(offsetRequest(group, t))) }
