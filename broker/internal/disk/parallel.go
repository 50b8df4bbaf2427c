package disk

import (
	"sync"
	"sync/atomic"
)

// maxParallel bounds the threads that wait for the disk on one caller's behalf.
const maxParallel = 8

// InParallel runs syncs side by side, so that the device can merge their flushes. It returns the first error.
func InParallel(syncs []func() error) error {
	if len(syncs) == 0 {
		return nil
	}
	var (
		next   atomic.Int64
		failed atomic.Pointer[error]
		wg     sync.WaitGroup
	)
	work := func() {
		for i := next.Add(1); i <= int64(len(syncs)) && failed.Load() == nil; i = next.Add(1) {
			if err := syncs[i-1](); err != nil {
				failed.CompareAndSwap(nil, &err)
			}
		}
	}
	for range min(len(syncs), maxParallel) - 1 {
		wg.Go(work)
	}
	work()
	wg.Wait()
	if err := failed.Load(); err != nil {
		return *err
	}
	return nil
}
