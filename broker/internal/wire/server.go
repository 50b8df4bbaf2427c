// Package wire carries Kafka requests and replies over connections, in order and within bounds. It knows no API but the
// layouts of Produce and Fetch, whose records must not be copied.
package wire

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/millrace-io/millrace/broker/internal/buffers"
)

const (
	// MaxProduceBytes bounds a Produce request, as socket.request.max.bytes does in Kafka.
	MaxProduceBytes = 100 << 20
	// MaxRequestBytes bounds any other, which takes many times its size to decode.
	MaxRequestBytes = 4 << 20
	decodedWeight   = 16
	// A small request never waits for memory, so heartbeats and commits pass a crowd of producers.
	// It is also all that a client may send before it has logged in.
	smallRequestBytes = 16 << 10
	budgetBytes       = 24 << 20

	maxInFlight     = 16
	loginTimeout    = 10 * time.Second
	transferTimeout = 30 * time.Second
)

// A Session answers the requests of one connection.
type Session interface {
	// LoggedIn reports whether the client may send more than it takes to log in.
	LoggedIn() bool
	// BareLogin returns what answers the next message, if that is SASL without Kafka's headers (SaslHandshake 0).
	BareLogin() func(message []byte) ([]byte, error)
	// Produce takes a request as it arrives, and keeps none of its records. finish is called once, in turn, and waits
	// until the reply may go.
	Produce(req *kmsg.ProduceRequest) (finish func() (Reply, error))
	// Handle answers any other request, once all before it have been. ctx ends when the client goes.
	// An error closes the connection, after the reply if there is one.
	Handle(ctx context.Context, clientID string, req kmsg.Request) (Reply, error)
	// Supports says whether a request can be decoded at all.
	Supports(key, version int16) bool
}

// A Reply is a response or, for a Fetch, its bytes. With neither, nothing is sent.
type Reply struct {
	Response kmsg.Response
	Fetch    *FetchReply
}

// Records are batches that a reply sends without holding them in memory.
type Records interface {
	Len() int
	// NextOffset is what a client that has read them asks for.
	NextOffset() int64
	Send(buffers.Sink) error
	Release()
}

// A Server serves one listener.
type Server struct {
	NewSession     func(local, remote net.Addr) Session
	MaxConnections int
	Logger         *slog.Logger

	budget      *semaphore.Weighted
	connections atomic.Int64
	lastWarning atomic.Int64
}

// Serve returns once ctx has ended and every connection has closed.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	s.budget = semaphore.NewWeighted(budgetBytes)
	context.AfterFunc(ctx, func() { listener.Close() })
	var wg sync.WaitGroup
	defer wg.Wait()
	for {
		socket, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors, most likely
			s.warn("cannot accept a connection", "error", err)
			time.Sleep(50 * time.Millisecond)
		case s.connections.Load() >= int64(s.MaxConnections):
			s.warn("refusing a connection: there are too many", "limit", s.MaxConnections)
			socket.Close()
		default:
			s.connections.Add(1)
			wg.Go(func() {
				defer s.connections.Add(-1)
				s.serve(ctx, socket)
			})
		}
	}
}

// Connections returns how many are open.
func (s *Server) Connections() int { return int(s.connections.Load()) }

// warn logs once a second at most, as clients decide how often it is called.
func (s *Server) warn(message string, args ...any) {
	if now := time.Now().Unix(); s.lastWarning.Swap(now) != now {
		s.Logger.Warn(message, args...)
	}
}
