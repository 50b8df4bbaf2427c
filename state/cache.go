package state

// A Cache is a task's working copy of one store. It and its maps are for one goroutine.
type Cache struct {
	store     *Store
	maps      []*entries
	epoch     uint32 // the one being filled; they count from 1
	committed uint32 // the store holds every epoch up to this
	key, row  []byte // scratch
}

// Put takes a changelog record. A nil row is a delete. Neither slice may be kept.
type Put func(key, row []byte) error

// NewCache returns an empty cache of a store, which from then on must take no rows but this cache's.
func NewCache(store *Store) *Cache { return &Cache{store: store, epoch: 1} }

// Store returns the committed state behind the cache.
func (c *Cache) Store() *Store { return c.store }

// Dirty reports whether anything changed since the last Seal.
func (c *Cache) Dirty() bool {
	for _, m := range c.maps {
		if m.dirty() {
			return true
		}
	}
	return false
}

// Seal ends an epoch: it encodes every entry that changed in it.
func (c *Cache) Seal(put Put) error {
	for c.Dirty() { // again after a discard
		for _, m := range c.maps {
			if err := m.seal(put); err != nil {
				return err
			}
		}
	}
	c.epoch++
	return nil
}

// Committed says that the store has taken the rows of the oldest sealed epoch. It may move entries.
func (c *Cache) Committed() {
	c.committed++
	for _, m := range c.maps {
		m.forgetDeleted()
	}
}

// Warm prepares for lookups of the keys with some hashes, as bytemap.Map.Warm does.
func (c *Cache) Warm(hashes []uint32) {
	for _, m := range c.maps {
		m.warm(hashes)
	}
}

// Bytes estimates the memory of some caches.
func Bytes(caches ...*Cache) (n int) {
	for _, c := range caches {
		for _, m := range c.maps {
			n += m.bytes()
		}
	}
	return n
}

// Evict frees about a share, from 0 to 1, of the caches' memory, as far as their stores hold the entries.
// All maps are swept at one pace, so that a busy one keeps more than an idle one.
func Evict(share float64, caches ...*Cache) {
	const parts = 32
	target := int((1 - share) * float64(Bytes(caches...)))
	for steps := 2 * parts; steps > 0 && Bytes(caches...) >= target; steps-- {
		for _, c := range caches {
			for _, m := range c.maps {
				m.sweep(parts)
			}
		}
	}
}
