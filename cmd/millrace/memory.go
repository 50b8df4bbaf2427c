package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// releaseMemoryWhenIdle gives back a burst's buffers once it is over, which Go would take minutes to do.
func releaseMemoryWhenIdle(ctx context.Context) {
	const period, quietBytes, worthBytes = 10 * time.Second, 1 << 20, 8 << 20
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var before, released uint64
	for ticks := time.Tick(period); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		if allocated-before < quietBytes && allocated-released > worthBytes {
			runtime.GC() // a pooled buffer outlives one collection
			debug.FreeOSMemory()
			released = allocated
		}
		before = allocated
	}
}
