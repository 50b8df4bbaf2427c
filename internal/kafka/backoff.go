package kafka

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstDelay = 10 * time.Millisecond
	maxDelay   = 2500 * time.Millisecond
)

// A Backoff spaces out attempts at something that keeps failing. The zero value is ready.
type Backoff struct{ failures int }

// Wait sleeps for a jittered time that doubles with each call, from 10 ms to 2.5 s. It fails only when ctx ends.
func (b *Backoff) Wait(ctx context.Context) error {
	b.failures++
	return Sleep(ctx, delay(b.failures))
}

// Reset starts over after a success.
func (b *Backoff) Reset() { b.failures = 0 }

func delay(failures int) time.Duration {
	d := min(firstDelay<<min(max(failures-1, 0), 10), maxDelay)
	return d - rand.N(d/4)
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
