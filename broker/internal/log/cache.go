package log

import (
	"sync"

	"github.com/millrace-io/millrace/broker/internal/disk"
)

// cacheUnitBytes is the kernel's largest page, which it drops only whole.
const cacheUnitBytes = 2 << 20

// A pageCache keeps the log from filling all memory with pages that are never read again. In a virtual machine a page
// that has not been used lately costs several times as much as the write that fills it.
type pageCache struct {
	limit int64

	mu      sync.Mutex
	units   []cacheUnit // oldest first
	present map[cacheUnit]bool
}

type cacheUnit struct {
	file  *file
	index int64
}

// touch notes an access, and has the kernel drop what that pushes over the limit. A unit counts once its end is reached,
// so that many slow partitions do not push out each other's last few bytes.
func (c *pageCache) touch(f *file, position int64, length int) {
	for index := position / cacheUnitBytes; index < (position+int64(length))/cacheUnitBytes; index++ {
		if old := c.add(cacheUnit{f, index}); old.file != nil && old.file.hold() {
			_ = old.file.use(false, func(handle disk.File) error { // only a hint
				handle.Uncache(old.index*cacheUnitBytes, (old.index+1)*cacheUnitBytes)
				return nil
			})
			old.file.release()
		}
	}
}

// bypasses reports whether a read is better made past the cache, which is full and lacks it.
func (c *pageCache) bypasses(f *file, position int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int64(len(c.units)+1)*cacheUnitBytes > c.limit && !c.present[cacheUnit{f, position / cacheUnitBytes}]
}

func (c *pageCache) add(u cacheUnit) (evicted cacheUnit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.present[u] {
		return evicted
	}
	if c.present == nil {
		c.present = map[cacheUnit]bool{}
	}
	if c.units, c.present[u] = append(c.units, u), true; int64(len(c.units))*cacheUnitBytes > c.limit {
		evicted, c.units = c.units[0], c.units[1:]
		delete(c.present, evicted)
	}
	return evicted
}
