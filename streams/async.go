package streams

import (
	"cmp"
	"context"
	"time"

	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
)

// Async bounds the calls of a [MapAsync]. A zero field has its default.
type Async struct {
	// InFlight is how many calls each partition makes at once. The default is 64.
	InFlight int
	// Timeout ends each attempt's context. The default is 30 s.
	Timeout time.Duration
	// Attempts is how often a call may fail or time out before the pipeline stops. The default is 5.
	// An error from [Retry] is tried without limit, and one from [Reject] goes to the dead letters at once.
	Attempts int
}

// MapAsync is Map for slow calls: they run in parallel, and each key's run and come out in order.
//
// Each result appears exactly once, but a call may be made more than once, as after a crash. To keep its effects from
// repeating, hand [IdempotencyKey] to the service. Records that wait for a call are kept as state under name.
func MapAsync[K comparable, V, R any](s Stream[K, V], name string, call func(context.Context, V) (R, error), limits Async) Stream[K, R] {
	if limits.InFlight < 0 || limits.Timeout < 0 || limits.Attempts < 0 {
		s.e.g.Mistake("MapAsync %q: its limits cannot be negative", name)
	}
	bounds := operator.Limits{InFlight: cmp.Or(limits.InFlight, 64), Timeout: cmp.Or(limits.Timeout, 30*time.Second), Attempts: cmp.Or(limits.Attempts, 5)}
	storage := newStorage[K](s.e.g, s.e.values)
	n := stateful[K]("MapAsync", name, "", storedAs(s.e.values))
	return Stream[K, R]{e: follow[K, V, R](placed(s.e, name, nil), n, func(b *flow.Builder) flow.Emit[K, V] {
		return operator.MapAsync(b, *storage, bounds, call)
	})}
}

// IdempotencyKey returns, within a call of [MapAsync], 32 hexadecimal digits that are the same each time that call is
// made for that record, also after a restart.
func IdempotencyKey(ctx context.Context) string { return operator.IdempotencyKey(ctx) }
