// Package memory picks a process's memory budget, and has the collector keep to it.
package memory

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"time"
)

const (
	// standard keeps a process's resident memory under 400 MiB.
	standard     = 360 << 20
	leastGarbage = 64 << 20
	// unlimited is below what cgroup v1 shows when there is no limit.
	unlimited = 1 << 60
)

// Default returns a quarter of the container's limit, but no less than the standard 360 MiB where half the limit
// allows that. Outside a container it returns the standard.
func Default() int64 {
	for _, file := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		text, _ := os.ReadFile(file) // a missing file means no limit, as "max" does
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && limit < unlimited {
			return max(limit/4, min(standard, limit/2))
		}
	}
	return standard
}

// Limit has Go's collector keep to the budget, until ctx ends. It leaves the collector alone if GOMEMLIMIT or GOGC is set.
//
// A cycle's cost goes by the pointers in the heap, not by its size, so the garbage allowed between cycles does too.
// A program's own data may outgrow the budget. The limit then follows it, or the collector would run without pause.
func Limit(ctx context.Context, budget int64) {
	if os.Getenv("GOMEMLIMIT")+os.Getenv("GOGC") != "" {
		return
	}
	preferHugePages(budget)
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(budget))
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	for tick := time.Tick(250 * time.Millisecond); ; {
		metrics.Read(samples)
		live, pointers := max(int64(samples[0].Value.Uint64()), 8<<20), int64(samples[1].Value.Uint64())
		debug.SetGCPercent(int(min(100*max(leastGarbage, 8*pointers)/live, 400)))
		debug.SetMemoryLimit(max(budget, 2*live-budget*17/20))
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}
