package wire

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/buffers"
)

// A connection has a goroutine that reads and one that replies. The first runs ahead through Produce requests, so that
// they share syncs, and notices at once when a client that is waiting goes away.
type connection struct {
	*Server
	socket  net.Conn
	in      *bufio.Reader
	session Session
	turns   chan turn
	loans   loans
	handled sync.WaitGroup // the request other than Produce that is in turns, if any
}

type turn struct {
	correlationID int32
	finish        func() (Reply, error)
}

func (s *Server) serve(parent context.Context, socket net.Conn) {
	ctx, hangUp := context.WithCancel(parent)
	defer socket.Close()
	defer context.AfterFunc(parent, func() { socket.Close() })()
	c := &connection{
		Server: s, socket: socket, in: bufio.NewReaderSize(socket, 4096),
		session: s.NewSession(socket.LocalAddr(), socket.RemoteAddr()), turns: make(chan turn, maxInFlight),
	}
	if tcp, ok := socket.(*net.TCPConn); ok && tcp.RemoteAddr().(*net.TCPAddr).IP.IsLoopback() {
		unpace(tcp)
		c.loans.socket = tcp
	}
	defer c.loans.close()
	var wg sync.WaitGroup
	wg.Go(c.reply)
	err := c.read(ctx)
	hangUp()
	close(c.turns)
	wg.Wait()
	c.report(err)
}

// report logs why a connection ends, unless the client or the broker just closed it.
func (c *connection) report(err error) {
	if _, network := errors.AsType[*net.OpError](err); err == nil || network ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.Canceled) {
		return
	}
	c.warn("closing a connection", "client", c.socket.RemoteAddr().String(), "reason", err)
}

func (c *connection) read(ctx context.Context) error {
	if secure, ok := c.socket.(*tls.Conn); ok {
		handshake, cancel := context.WithTimeout(ctx, loginTimeout)
		err := secure.HandshakeContext(handshake)
		if cancel(); err != nil {
			return fmt.Errorf("TLS handshake: %w", err)
		}
	}
	if !c.session.LoggedIn() {
		timer := time.AfterFunc(loginTimeout, func() {
			if !c.session.LoggedIn() {
				c.socket.Close()
			}
		})
		defer timer.Stop()
	}
	for {
		start, err := c.in.Peek(6)
		if err != nil {
			return err
		}
		size, key := int(int32(binary.BigEndian.Uint32(start))), kmsg.Key(binary.BigEndian.Uint16(start[4:]))
		if key == kmsg.Fetch {
			c.loans.fetchArrives()
		}
		c.handled.Wait()
		limit := MaxRequestBytes
		if !c.session.LoggedIn() {
			limit = smallRequestBytes
		} else if key == kmsg.Produce {
			limit = MaxProduceBytes
		}
		login := c.session.BareLogin()
		if start[0] == 0x16 && start[1] == 3 {
			return errors.New("the client speaks TLS, and this broker was started without it")
		} else if size < 2 || size > limit {
			return fmt.Errorf("a request of %d bytes, where the limit is %d; is it a Kafka client?", size, limit)
		}
		_, _ = c.in.Discard(4) // peeked
		if login != nil {
			err = c.bareLogin(login, size)
		} else {
			err = c.readRequest(ctx, key, size)
		}
		if err != nil {
			return err
		}
	}
}

// bareLogin answers without a turn: the client has had the handshake's reply, and nothing else is in flight.
func (c *connection) bareLogin(login func([]byte) ([]byte, error), size int) error {
	message := make([]byte, size)
	if _, err := io.ReadFull(c.in, message); err != nil {
		return err
	}
	answer, err := login(message)
	if err == nil {
		_, err = c.Write(kbin.AppendBytes(nil, answer))
	}
	return err
}

func (c *connection) readRequest(ctx context.Context, key kmsg.Key, size int) error {
	t, err := c.takeRequest(ctx, key, size)
	if err == nil {
		c.turns <- t // after its memory is given back, as this waits for the client to read
	}
	return err
}

func (c *connection) takeRequest(ctx context.Context, key kmsg.Key, size int) (turn, error) {
	if size > smallRequestBytes {
		weight := int64(size)
		if key != kmsg.Produce {
			weight *= decodedWeight
		}
		weight = min(weight, budgetBytes)
		if err := c.budget.Acquire(ctx, weight); err != nil {
			return turn{}, err
		}
		defer c.budget.Release(weight)
	}
	if size > c.in.Buffered() {
		_ = c.socket.SetReadDeadline(time.Now().Add(transferTimeout)) // fails only if closed, as the read then does
		defer func() { _ = c.socket.SetReadDeadline(time.Time{}) }()
	}
	var frame []byte
	if key == kmsg.Produce {
		buffer := buffers.Get(size)
		defer buffer.Release()
		frame = buffer.Bytes
	} else {
		frame = make([]byte, size) // groups keep parts of it
	}
	if _, err := io.ReadFull(c.in, frame); err != nil {
		return turn{}, err
	}
	correlationID, clientID, req, err := Decode(frame, c.session.Supports)
	if err != nil {
		return turn{}, err
	}
	if produce, ok := req.(*kmsg.ProduceRequest); ok {
		return turn{correlationID, c.session.Produce(produce)}, nil
	}
	c.handled.Add(1)
	return turn{correlationID, func() (Reply, error) {
		defer c.handled.Done()
		if fetch, ok := req.(*kmsg.FetchRequest); ok {
			c.loans.settle(fetch)
			defer c.loans.fetchAnswered()
		}
		return c.session.Handle(ctx, clientID, req)
	}}, nil
}

// Decode reads a request that has no length before it. Its bytes refer to frame. ApiVersions of an unknown version is
// returned without its body, so that it can be answered.
func Decode(frame []byte, supports func(key, version int16) bool) (correlationID int32, clientID string, req kmsg.Request, err error) {
	r := kbin.Reader{Src: frame}
	key, version, correlationID := r.Int16(), r.Int16(), r.Int32()
	if !supports(key, version) {
		if kmsg.Key(key) == kmsg.ApiVersions {
			return correlationID, "", &kmsg.ApiVersionsRequest{Version: version}, nil
		}
		return 0, "", nil, fmt.Errorf("version %d of %s (key %d) is not supported, or not before logging in", version, kmsg.NameForKey(key), key)
	}
	if id := r.NullableString(); id != nil {
		clientID = *id
	}
	req = kmsg.RequestForKey(key)
	if req.SetVersion(version); req.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if produce, ok := req.(*kmsg.ProduceRequest); ok {
		err = readProduce(&r, produce)
	} else if err = r.Complete(); err == nil {
		err = req.ReadFrom(r.Src)
	}
	if err != nil {
		return 0, "", nil, fmt.Errorf("malformed %s request: %w", kmsg.NameForKey(key), err)
	}
	return correlationID, clientID, req, nil
}

// reply finishes every turn, even when there is nobody left to tell.
func (c *connection) reply() {
	open := true
	for t := range c.turns {
		reply, err := t.finish()
		if open {
			if err = errors.Join(err, c.write(t.correlationID, reply)); err != nil {
				open = false
				c.socket.Close()
				c.report(err)
			}
		}
		if reply.Fetch != nil {
			reply.Fetch.release()
		}
	}
}

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 16<<10) }}

func (c *connection) write(correlationID int32, reply Reply) error {
	if reply.Response == nil && reply.Fetch == nil {
		return nil
	}
	out := writers.Get().(*bufio.Writer)
	out.Reset(c)
	defer func() {
		out.Reset(nil)
		writers.Put(out)
	}()
	frame := kbin.AppendInt32(append(out.AvailableBuffer(), 0, 0, 0, 0), correlationID)
	if reply.Fetch != nil {
		return reply.Fetch.send(out, frame, &c.loans)
	}
	// A client cannot know the version of an ApiVersions reply before it reads it, so that header never has tags.
	if reply.Response.IsFlexible() && kmsg.Key(reply.Response.Key()) != kmsg.ApiVersions {
		frame = append(frame, 0)
	}
	frame = reply.Response.AppendTo(frame)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	_, err := c.Write(frame)
	return err
}

// Write gives up on a client that has stopped reading.
func (c *connection) Write(data []byte) (int, error) {
	_ = c.socket.SetWriteDeadline(time.Now().Add(transferTimeout)) // fails only if closed, as the write then does
	return c.socket.Write(data)
}
