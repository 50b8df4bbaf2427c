//go:build !linux

package disk

import (
	"errors"
	"os"
)

func syncData(f *os.File) error { return f.Sync() }

func uncache(*os.File, int64, int64) {}

func readUncached(string, []byte, int64) (int, error) { return 0, errors.ErrUnsupported }
