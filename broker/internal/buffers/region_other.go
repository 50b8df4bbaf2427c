//go:build !linux

package buffers

import "errors"

func mapRegion(int) []byte { return nil }

func unmapRegion([]byte) {}

func discard([]byte) error { return errors.ErrUnsupported }
