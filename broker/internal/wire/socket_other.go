//go:build !linux

package wire

import (
	"errors"
	"net"
)

func unpace(*net.TCPConn) {}

func unread(*net.TCPConn) (int, error) { return 0, errors.ErrUnsupported }

type pipe struct{}

func (*pipe) open() error                     { return errors.ErrUnsupported }
func (*pipe) close()                          {}
func (*pipe) send(*net.TCPConn, []byte) error { return errors.ErrUnsupported }
