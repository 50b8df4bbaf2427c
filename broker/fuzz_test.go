package broker

import (
	"context"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/wire"
	"github.com/millrace-io/millrace/internal/batch"
)

// FuzzRequest gives a broker that holds some of everything one request. Its reply must decode, and it must recover.
func FuzzRequest(fuzz *testing.F) {
	setup := newFixture(fuzz)
	setup.ours()
	setup.ok(createRequest("t", 2, "cleanup.policy=compact,delete"))
	topic, p := topic{name: "t"}, setup.init(producer{"p", -1, -1, 900_000})
	setup.ok(at(12, p.write(topic, 0, "a=1")))
	m := setup.newMember("g", "i")
	m.joined(m.do(m.join()))
	m.ok(m.sync(m))
	seeds := []kmsg.Request{
		at(12, p.write(topic, 1, "b=2")), at(7, produceRequest(topic, 1, packed(batch.Snappy, "c="+string(make([]byte, 99))))),
		at(12, fetchRequest(topic, 0, false)), listRequest(topic, 0, 5, false), trimRequest(topic, 1), deleteRequest(topic),
		createRequest("u", 1, "retention.ms=1"), p.initRequest(), p.add(topic), p.addGroup("g"), p.offsets("g", topic, 1), p.end(true),
		m.join(), m.sync(m), m.heartbeat(), m.commit(topic), offsetRequest("g", topic),
	}
	for _, api := range setup.ok(new(kmsg.ApiVersionsRequest)).(*kmsg.ApiVersionsResponse).ApiKeys {
		seeds = append(seeds, at(api.MinVersion, kmsg.RequestForKey(api.ApiKey)), at(api.MaxVersion, kmsg.RequestForKey(api.ApiKey)))
	}
	for _, req := range seeds {
		fuzz.Add(frameOf(req, 1)[4:])
	}
	setup.restart()
	setup.powerOff()

	fuzz.Fuzz(func(t *testing.T, frame []byte) {
		f := newFixture(t, func(f *fixture) { f.disk = setup.disk.AfterKill() })
		session := f.broker.node.NewSession(f.socket.RemoteAddr(), f.socket.LocalAddr())
		_, clientID, req, err := wire.Decode(frame, session.Supports)
		if err != nil {
			return
		}
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		var reply wire.Reply
		if produce, ok := req.(*kmsg.ProduceRequest); ok {
			for _, topic := range produce.Topics {
				for _, p := range topic.Partitions {
					if len(p.Records) >= batch.HeaderSize && binary.BigEndian.Uint32(p.Records[8:]) == uint32(len(p.Records)-12) {
						batch.Batch(p.Records).Seal() // or the CRC would stop nearly every change
					}
				}
			}
			reply, _ = session.Produce(produce)()
		} else {
			reply, _ = session.Handle(gone, clientID, req)
		}
		if reply.Response != nil {
			echo := at(reply.Response.GetVersion(), req).ResponseKind()
			require.NoError(t, echo.ReadFrom(reply.Response.AppendTo(nil)))
		}
		f.upkeep()
		f.crash()
	})
}
