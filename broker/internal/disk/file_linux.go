package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// syncData leaves the file's times out, which saves a second write when only its contents changed.
func syncData(f *os.File) error {
	for {
		if err := unix.Fdatasync(int(f.Fd())); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fdatasync "+f.Name(), err)
		}
	}
}

func uncache(f *os.File, from, to int64) {
	_ = unix.Fadvise(int(f.Fd()), from, to-from, unix.FADV_DONTNEED) // only a hint
}

func readUncached(path string, data []byte, position int64) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	n, err := unix.Pread(fd, data, position)
	return n, errors.Join(err, unix.Close(fd))
}
