package wire

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// unpace turns off the pacing of BBR, where that is the system's choice: within a machine it only adds timers.
func unpace(socket *net.TCPConn) {
	_ = control(socket, func(fd int) error { // only for speed
		return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	})
}

func control(socket *net.TCPConn, do func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = do(int(fd)) })
	return cmp.Or(controlErr, err)
}

// unread returns how much of what was written to a socket has not been read at its other end, on this machine.
func unread(socket *net.TCPConn) (int, error) {
	var undelivered int // first, so that no bytes pass from one queue to the other unseen
	if err := control(socket, func(fd int) (err error) {
		undelivered, err = unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		return err
	}); err != nil {
		return 0, err
	}
	delivered, err := receiveQueue(socket.RemoteAddr().(*net.TCPAddr), socket.LocalAddr().(*net.TCPAddr))
	return undelivered + delivered, err
}

// These follow sock_diag(7).
type (
	socketID struct {
		Ports     [2][2]byte // local, then remote
		Addresses [2][16]byte
		Interface uint32
		Cookie    uint64
	}
	diagRequest struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              socketID
	}
	diagReply struct {
		Header              unix.NlMsghdr
		Family, State, _, _ uint8
		ID                  socketID
		_, ReceiveQueue     uint32
	}
)

// receiveQueue returns the bytes that wait in the socket that has these addresses.
func receiveQueue(local, remote *net.TCPAddr) (int, error) {
	req := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: ^uint64(0)}}
	req.Header = unix.NlMsghdr{Len: uint32(binary.Size(req)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	for i, address := range []*net.TCPAddr{local, remote} {
		ip := address.AddrPort().Addr().Unmap()
		if ip.Is4() {
			req.Family = unix.AF_INET
		}
		copy(req.ID.Addresses[i][:], ip.AsSlice())
		binary.BigEndian.PutUint16(req.ID.Ports[i][:], uint16(address.Port))
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	netlink := os.NewFile(uintptr(fd), "sock_diag")
	defer func() { _ = netlink.Close() }() // nothing is left to lose
	var reply diagReply
	if err := binary.Write(netlink, binary.NativeEndian, req); err != nil {
		return 0, err
	} else if err := binary.Read(netlink, binary.NativeEndian, &reply); err != nil {
		return 0, err
	}
	// For want of that socket, the kernel describes one that listens on its port.
	if reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY || reply.State != unix.BPF_TCP_ESTABLISHED {
		return 0, errors.New("no such socket on this machine")
	}
	return int(reply.ReceiveQueue), nil
}

// A pipe carries pages to a socket without copying them.
type pipe struct {
	ends   [2]int
	isOpen bool
}

// open fails if descriptors have run out, or in a sandbox that forbids vmsplice.
func (p *pipe) open() error {
	if !p.isOpen {
		if err := unix.Pipe2(p.ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
			return err
		}
		p.isOpen = true
		if _, err := unix.Vmsplice(p.ends[1], nil, 0); err != nil {
			p.close()
			return err
		}
		_, _ = unix.FcntlInt(uintptr(p.ends[0]), unix.F_SETPIPE_SZ, 1<<20) // a smaller one takes more rounds
	}
	return nil
}

func (p *pipe) close() {
	if p.isOpen {
		_, _, p.isOpen = unix.Close(p.ends[0]), unix.Close(p.ends[1]), false
	}
}

// send returns when the socket has the pages, which is before its peer has read them.
func (p *pipe) send(socket *net.TCPConn, data []byte) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	for len(data) > 0 {
		pages := unix.Iovec{Base: &data[0]}
		pages.SetLen(len(data))
		inPipe, err := unix.Vmsplice(p.ends[1], []unix.Iovec{pages}, unix.SPLICE_F_NONBLOCK)
		if err != nil {
			return os.NewSyscallError("vmsplice", err)
		}
		for data = data[inPipe:]; inPipe > 0; {
			if err := raw.Write(func(fd uintptr) (done bool) {
				n, spliceErr := unix.Splice(p.ends[0], nil, int(fd), nil, inPipe, unix.SPLICE_F_NONBLOCK)
				inPipe, err = inPipe-max(int(n), 0), spliceErr
				return !errors.Is(err, unix.EAGAIN)
			}); err != nil {
				return err
			}
			if err != nil && !errors.Is(err, unix.EINTR) {
				return &net.OpError{Op: "splice", Net: "tcp", Err: err}
			}
		}
	}
	return nil
}
