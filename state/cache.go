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

// Bytes estimates the cache's memory.
func (c *Cache) Bytes() (n int) {
	for _, m := range c.maps {
		n += m.bytes()
	}
	return n
}

// Evict frees about a share, from 0 to 1, of the cache's memory, as far as the store holds its entries.
func (c *Cache) Evict(share float64) {
	for _, m := range c.maps {
		m.evict(int(share*float64(m.bytes())) + 1)
	}
}
