package buffers

import "golang.org/x/sys/unix"

// mapRegion returns nil if it fails.
func mapRegion(size int) []byte {
	region, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil
	}
	_ = unix.Madvise(region, unix.MADV_HUGEPAGE) // only a hint
	return region
}

func unmapRegion(region []byte) { _ = unix.Munmap(region) } // fails only for what was never mapped

func discard(pages []byte) error { return unix.Madvise(pages, unix.MADV_DONTNEED) }
