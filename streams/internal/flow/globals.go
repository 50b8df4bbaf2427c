package flow

import (
	"sync"

	"golang.org/x/sys/cpu"
)

// Globals are the tables that all of a process's tasks read. The tasks that fill them hold the lock as they work.
type Globals struct {
	Views map[int]any // by step

	// Readers of one lock would pass its cache line from core to core for every record.
	stripes [16]struct {
		sync.RWMutex
		_ cpu.CacheLinePad
	}
}

// Reader returns the lock that lets a partition's task peek at the tables.
func (g *Globals) Reader(partition int32) sync.Locker {
	return g.stripes[int(partition)%len(g.stripes)].RLocker()
}

// Lock keeps everyone else from the tables.
func (g *Globals) Lock() {
	for i := range g.stripes {
		g.stripes[i].Lock()
	}
}

// Unlock ends a Lock.
func (g *Globals) Unlock() {
	for i := range g.stripes {
		g.stripes[i].Unlock()
	}
}
