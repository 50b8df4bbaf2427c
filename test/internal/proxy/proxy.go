// Package proxy stands between Kafka clients and their brokers, and spoils the requests that a test chooses.
package proxy

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxFrameBytes = 128 << 20

// A Request is one on its way to a broker.
type Request struct {
	Client string
	Key    kmsg.Key
	// Frame is the request after its length. A handler may change it.
	Frame  []byte
	broker string
	conn   net.Conn
}

// A Handler decides a request's fate. It returns the reply, or an error to break the connection.
type Handler func(*Request) (reply []byte, err error)

// ErrCut is for a handler that breaks the connection.
var ErrCut = errors.New("the connection is cut")

// Send passes the request on, and returns the reply after its length.
func (r *Request) Send() ([]byte, error) { return exchange(r.conn, r.Frame) }

// SendAside is Send on a connection of its own. It works after the client's has gone.
func (r *Request) SendAside() {
	if conn, err := net.DialTimeout("tcp", r.broker, time.Second); err == nil {
		_ = conn.SetDeadline(time.Now().Add(2 * time.Second)) // nobody waits for the outcome
		_, _ = exchange(conn, r.Frame)
		_ = conn.Close()
	}
}

// Mentions reports whether the request holds a name, such as a topic's.
func (r *Request) Mentions(name []byte) bool { return bytes.Contains(r.Frame, name) }

// A Proxy serves clients that use [Dialer].
type Proxy struct {
	listener net.Listener
	brokers  []string
	handle   Handler
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Start listens on a free loopback port. It connects to the named brokers and nothing else.
func Start(brokers []string, handle Handler) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, brokers: brokers, handle: handle}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(conn) })
		}
	})
	return p, nil
}

// Addr returns the address for [Dialer].
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close breaks all connections, and waits for the handlers.
func (p *Proxy) Close() {
	p.stop()
	_ = p.listener.Close()
	p.running.Wait()
}

// Dialer makes a client reach every broker through a proxy, under a name.
func Dialer(proxy, client string) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, broker string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, proxy)
		if err != nil {
			return nil, err
		}
		if _, err = fmt.Fprintln(conn, client, broker); err == nil {
			_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second)) // the read reports a closed connection
			_, err = conn.Read(make([]byte, 1))                       // so that a dead broker fails the dial, as it would without us
		}
		if err = errors.Join(err, conn.SetReadDeadline(time.Time{})); err != nil {
			_ = conn.Close()
			return nil, &net.OpError{Op: "dial", Net: network, Err: err}
		}
		return conn, nil
	})
}

func (p *Proxy) serve(client net.Conn) {
	ctx, hangUp := context.WithCancel(p.ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	in := bufio.NewReader(client)
	greeting, _ := in.ReadString('\n') // a broken one names no broker
	name, address, _ := strings.Cut(strings.TrimSpace(greeting), " ")
	if !slices.Contains(p.brokers, address) {
		return
	}
	broker, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = broker.Close() })
	for _, err = client.Write([]byte{1}); err == nil; {
		var frame []byte
		if frame, err = readFrame(in); err == nil {
			frame, err = p.handle(&Request{name, kmsg.Key(binary.BigEndian.Uint16(frame)), frame, address, broker})
		}
		if err == nil {
			err = writeFrame(client, frame)
		}
	}
}

func exchange(conn net.Conn, frame []byte) ([]byte, error) {
	if err := writeFrame(conn, frame); err != nil {
		return nil, err
	}
	return readFrame(conn)
}

func readFrame(in io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(in, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size < 4 || size > maxFrameBytes {
		return nil, fmt.Errorf("a frame of %d bytes", size)
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(in, frame)
	return frame, err
}

func writeFrame(out net.Conn, frame []byte) error {
	_, err := (&net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame}).WriteTo(out)
	return err
}
