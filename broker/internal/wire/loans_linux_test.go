package wire

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/buffers"
)

// Small enough to wait in any socket.
const loanBytes = 8 << 10

// A loanFixture has lent a buffer, which ends before offset 1, to a client that has yet to read it.
type loanFixture struct {
	*testing.T
	loans  loans
	arena  buffers.Arena
	peer   net.Conn // the client, or its proxy
	client net.Conn
	lent   *byte
}

func socketPair(t *testing.T, host string) (near, far *net.TCPConn) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Skip("this machine lacks the address:", err)
	}
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	accepted, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { accepted.Close(); dialled.Close() })
	return accepted.(*net.TCPConn), dialled.(*net.TCPConn)
}

func newLoan(t *testing.T, host string) *loanFixture {
	t.Parallel()
	f := &loanFixture{T: t}
	if f.loans.socket, f.client = socketPair(t, host); !f.loans.possible() {
		t.Skip("this kernel does not describe sockets")
	}
	f.peer = f.client
	t.Cleanup(f.arena.Close)
	t.Cleanup(f.loans.close)
	buffer := f.arena.Get(loanBytes)
	f.lent = &buffer.Bytes[0]
	copy(buffer.Bytes, bytes.Repeat([]byte("a"), loanBytes))
	w := lender{bufio.NewWriter(f.loans.socket), &f.loans, cursor{topic: "t", offset: 1}}
	require.NoError(t, w.Give(buffer.Bytes, buffer))
	f.loans.pipe.close()
	return f
}

// behindProxy puts a proxy before the client, and waits until it has passed the pages on. io.Copy splices them.
func (f *loanFixture) behindProxy() {
	out, client := socketPair(f.T, "127.0.0.1")
	_, err := io.CopyN(out, f.client, loanBytes)
	require.NoError(f, err)
	f.client = client
}

func (f *loanFixture) fetch(topic string, partition int32, offset int64) {
	// A byte stands in for the request, which carries the client's acknowledgement.
	_, err := f.peer.Write([]byte{0})
	require.NoError(f, err)
	_, err = f.loans.socket.Read([]byte{0})
	require.NoError(f, err)
	f.loans.settle(&kmsg.FetchRequest{Topics: []kmsg.FetchRequestTopic{
		{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{{Partition: partition, FetchOffset: offset}}},
	}})
}

// scribble writes over the next free buffer. It reports whether that was the lent one, and whether with the same pages.
func (f *loanFixture) scribble() (returned, samePages bool) {
	buffer := f.arena.Get(loanBytes)
	defer buffer.Release()
	returned, samePages = &buffer.Bytes[0] == f.lent, buffer.Bytes[0] == 'a'
	copy(buffer.Bytes, bytes.Repeat([]byte("b"), loanBytes))
	return returned, samePages
}

func (f *loanFixture) readsIntact() {
	data := make([]byte, loanBytes)
	_, err := io.ReadFull(f.client, data)
	require.NoError(f, err)
	require.Equal(f, loanBytes, bytes.Count(data, []byte("a")))
}

func TestALoanIsUsedAgainOnceItIsReadAndTheClientGoesOn(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1"} {
		t.Run(host, func(t *testing.T) {
			f := newLoan(t, host)
			f.readsIntact()
			f.fetch("t", 0, 1)
			returned, samePages := f.scribble()
			require.True(t, returned && samePages)
			require.True(t, f.loans.possible())
		})
	}
}

func TestALoanStaysIntactForAClientThatFetchesOnBeforeReading(t *testing.T) {
	f := newLoan(t, "127.0.0.1")
	f.fetch("t", 0, 1)
	f.scribble()
	f.readsIntact()
	require.False(t, f.loans.possible())
}

func TestALoanStaysIntactBehindAProxyWhileTheClientFetchesSomethingElse(t *testing.T) {
	f := newLoan(t, "127.0.0.1")
	f.behindProxy()
	f.fetch("t", 0, 0)
	f.fetch("t", 1, 1)
	f.fetch("u", 0, 1)
	f.scribble()
	f.readsIntact()
}

func TestALoanStaysIntactBehindAProxyForAClientWhoseFetchesOverlap(t *testing.T) {
	f := newLoan(t, "127.0.0.1")
	f.behindProxy()
	f.loans.fetchArrives()
	f.loans.fetchArrives()
	f.fetch("t", 0, 1)
	f.scribble()
	f.readsIntact()
	require.False(t, f.loans.possible())
}

func TestAPausedClientLosesItsLoanButNotItsRecords(t *testing.T) {
	f := newLoan(t, "127.0.0.1")
	require.Eventually(t, func() bool {
		returned, _ := f.scribble()
		return returned
	}, 20*loanPeriod, 10*time.Millisecond)
	f.readsIntact()
}

func TestALoanOutlivesItsConnection(t *testing.T) {
	f := newLoan(t, "127.0.0.1")
	require.NoError(t, f.loans.socket.Close())
	f.loans.close()
	returned, _ := f.scribble()
	require.True(t, returned)
	f.arena.Close()
	f.readsIntact()
}

func TestAListenerDoesNotPassForTheClientsSocket(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	_, err = receiveQueue(listener.Addr().(*net.TCPAddr), listener.Addr().(*net.TCPAddr))
	require.Error(t, err)
}
