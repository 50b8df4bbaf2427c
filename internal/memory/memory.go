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
	standard = 360 << 20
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

// Limit has Go's collector use the budget and keep to it, until ctx ends. GOMEMLIMIT and GOGC, if set, stand.
//
// A program's own data may outgrow the budget. The limit then follows it, as the collector would otherwise run
// without pause.
func Limit(ctx context.Context, budget int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	preferHugePages(budget)
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(400))
	}
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(budget))
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			metrics.Read(live)
			debug.SetMemoryLimit(max(budget, int64(live[0].Value.Uint64())*5/4))
		}
	}
}
