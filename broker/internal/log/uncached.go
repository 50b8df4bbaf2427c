package log

import "github.com/millrace-io/millrace/broker/internal/disk"

// A diskRead is under way, past the page cache. It must be finished.
type diskRead struct {
	chunk
	wait   func() (int, error)
	needed int
	stale  bool // it was read ahead before the last expire
}

// startRead returns nil if the page cache is the better way, or the only one.
func (v *view) startRead(from, to int64) *diskRead {
	f := v.segment.file
	// The last unit of a file is never dropped from the cache.
	if to-from < largeReadBytes || to > v.written/cacheUnitBytes*cacheUnitBytes || !f.owner.cache.bypasses(f, from) {
		return nil
	}
	start, end := from&^(disk.Alignment-1), (to+disk.Alignment-1)&^(disk.Alignment-1)
	buffer := v.partition.log.arena.Get(int(end - start)) // one this large is on a page boundary, also in Go's heap
	wait, err := f.owner.dir.StartUncached(f.name, buffer.Bytes, start)
	if err != nil {
		buffer.Release()
		return nil
	}
	return &diskRead{chunk: chunk{buffer.Bytes[from-start : to-start], buffer}, wait: wait, needed: int(to - start)}
}

// finish reports whether the chunk was read. If not it is released, and a read through the cache will find out why.
func (r *diskRead) finish() bool {
	n, err := r.wait()
	if err != nil || n < r.needed {
		r.release()
		return false
	}
	return true
}
