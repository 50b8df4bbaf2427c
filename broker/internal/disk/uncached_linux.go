package disk

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel takes at least this many reads at once, and refuses those that it has no room for.
const maxUncachedReads = 128

// An ioQueue is the kernel's asynchronous I/O, with which no thread sleeps and wakes for each read.
type ioQueue struct {
	context    uintptr
	last       atomic.Uint64 // the number of the last read
	results    sync.Map      // by number, a channel for the length read, or a negative errno
	collecting chan struct{} // holds a token while a goroutine collects results
}

// One queue serves the process, as ending one takes tens of milliseconds.
var sharedQueue = sync.OnceValues(func() (*ioQueue, error) {
	q := &ioQueue{collecting: make(chan struct{}, 1)}
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, maxUncachedReads, uintptr(unsafe.Pointer(&q.context)), 0); errno != 0 {
		return nil, os.NewSyscallError("io_setup", errno)
	}
	return q, nil
})

// These follow io_submit(2) and io_getevents(2).
type (
	ioRequest struct {
		number                   uint64
		_                        [3]uint32 // with an opcode of zero, which reads
		fd                       uint32
		buffer, length, position uint64
		_                        [2]uint64
	}
	ioEvent struct {
		number, _ uint64
		result, _ int64
	}
)

func startUncached(path string, data []byte, position int64) (wait func() (int, error), err error) {
	q, err := sharedQueue()
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }() // the read keeps the file open
	number, result := q.last.Add(1), make(chan int64, 1)
	req := &ioRequest{number: number, fd: uint32(fd), buffer: uint64(uintptr(unsafe.Pointer(&data[0]))), length: uint64(len(data)), position: uint64(position)}
	q.results.Store(number, result)
	if _, _, errno := unix.Syscall(unix.SYS_IO_SUBMIT, q.context, 1, uintptr(unsafe.Pointer(&req))); errno != 0 {
		q.results.Delete(number)
		return nil, os.NewSyscallError("io_submit", errno)
	}
	return func() (int, error) {
		defer runtime.KeepAlive(data)
		n := q.await(result)
		if n < 0 {
			return 0, os.NewSyscallError("read "+path, unix.Errno(-n))
		}
		return int(n), nil
	}, nil
}

// await takes turns with others that wait, at collecting everyone's results.
func (q *ioQueue) await(result chan int64) int64 {
	for {
		select {
		case n := <-result:
			return n
		case q.collecting <- struct{}{}:
			if len(result) == 0 {
				q.collect()
			}
			<-q.collecting
		}
	}
}

// collect waits for a read to end, or for a signal.
func (q *ioQueue) collect() {
	var events [16]ioEvent
	n, _, errno := unix.Syscall6(unix.SYS_IO_GETEVENTS, q.context, 1, uintptr(len(events)), uintptr(unsafe.Pointer(&events)), 0, 0)
	if errno != 0 {
		return
	}
	for _, event := range events[:n] {
		result, _ := q.results.LoadAndDelete(event.number)
		result.(chan int64) <- event.result
	}
}
