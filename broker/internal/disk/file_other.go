//go:build !linux

package disk

import (
	"errors"
	"os"
)

func syncData(f *os.File) error { return f.Sync() }

func uncache(*os.File, int64, int64) {}

func startUncached(string, []byte, int64) (func() (int, error), error) {
	return nil, errors.ErrUnsupported
}
