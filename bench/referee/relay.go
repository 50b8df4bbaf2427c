//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// startRelay returns an address at which the broker seems to be a delay away.
func startRelay(ctx context.Context, broker string, delay time.Duration) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client, broker, delay)
		}
	}()
	return listener.Addr().String(), nil
}

// relay holds each reply back for the delay, without holding up the requests behind it.
func relay(client net.Conn, address string, delay time.Duration) {
	defer client.Close()
	broker, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	type reply struct {
		frame []byte
		due   time.Time
	}
	asked, replies := make(chan [8]byte, 1000), make(chan reply, 1000)
	go func() {
		defer broker.Close()
		defer close(asked)
		var start [8]byte // the length, the key and the version
		for _, err := io.ReadFull(client, start[:]); err == nil; _, err = io.ReadFull(client, start[:]) {
			asked <- start
			_, _ = broker.Write(start[:]) // the copy fails too
			if _, err := io.CopyN(broker, client, int64(binary.BigEndian.Uint32(start[:]))-4); err != nil {
				return
			}
		}
	}()
	go func() {
		defer close(replies)
		for start := range asked {
			var size uint32
			if binary.Read(broker, binary.BigEndian, &size) != nil {
				return
			}
			frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+size), size)[:4+size]
			if _, err := io.ReadFull(broker, frame[4:]); err != nil {
				return
			}
			key, version := kmsg.Key(binary.BigEndian.Uint16(start[4:])), int16(binary.BigEndian.Uint16(start[6:]))
			replies <- reply{redirect(frame, key, version, int32(client.LocalAddr().(*net.TCPAddr).Port)), time.Now().Add(delay)}
		}
	}()
	for r := range replies {
		time.Sleep(time.Until(r.due))
		_, _ = client.Write(r.frame) // a client that has gone ends the requests
	}
}

// redirect puts the relay's port in the replies that say where the broker is.
func redirect(frame []byte, key kmsg.Key, version int16, port int32) []byte {
	if key != kmsg.Metadata && key != kmsg.FindCoordinator {
		return frame
	}
	resp, body := key.Response(), 8
	if resp.SetVersion(version); resp.IsFlexible() {
		body++ // the header's tags
	}
	if resp.ReadFrom(frame[body:]) != nil {
		return frame
	}
	switch r := resp.(type) {
	case *kmsg.MetadataResponse:
		for i := range r.Brokers {
			r.Brokers[i].Port = port
		}
	case *kmsg.FindCoordinatorResponse:
		r.Port = port
		for i := range r.Coordinators {
			r.Coordinators[i].Port = port
		}
	}
	frame = resp.AppendTo(frame[:body:body])
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}
