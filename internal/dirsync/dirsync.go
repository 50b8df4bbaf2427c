// Package dirsync makes the names in a folder durable.
package dirsync

import (
	"errors"
	"os"
	"runtime"
)

// Sync returns once files that were made, renamed or removed in the folder would be so after a power cut.
func Sync(path string) error {
	if runtime.GOOS == "windows" { // which has no such call; NTFS logs changes to names itself
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
