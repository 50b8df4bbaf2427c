// Package disk is the broker's whole view of the file system, so that tests can put one in its place that loses what
// was not synced.
package disk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/millrace-io/millrace/internal/dirsync"
)

// Alignment is what uncached reads need.
const Alignment = 4096

// ErrSync is wrapped around a failed sync. The kernel may have dropped the data, and will not say so twice, so such a
// sync is never tried again.
var ErrSync = errors.New("a sync failed")

// SyncFailure wraps the result of a sync in ErrSync.
func SyncFailure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrSync, err)
}

// An FS is one flat folder.
type FS interface {
	// Open opens a file for reading and writing. With create, a missing file is made.
	Open(name string, create bool) (File, error)
	// StartUncached begins to read past the page cache, or fails where the system cannot. The system has data until wait,
	// which is called once, returns how much was read. The position, the length and the address of data are multiples
	// of Alignment.
	StartUncached(name string, data []byte, position int64) (wait func() (int, error), err error)
	Remove(name string) error
	Rename(from, to string) error
	List() ([]string, error)
	// SyncDir makes earlier creations, removals and renames durable.
	SyncDir() error
	// Space returns the bytes that can still be written, and the size of the volume.
	Space() (free, total int64, err error)
}

// A File may be used by many goroutines at once.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Sync makes the contents and the length durable, but not the name.
	Sync() error
	// Uncache hints that a range need not stay in the page cache.
	Uncache(from, to int64)
}

// A Dir is a folder of the real file system.
type Dir struct {
	path string
	lock *flock.Flock
}

// LockName is the file whose lock keeps a second broker out.
const LockName = "lock"

// Lock makes the folder if it is missing, and holds it for this broker until Unlock.
func Lock(path string) (*Dir, error) {
	if err := makeDir(filepath.Clean(path)); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(path, LockName))
	if ok, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("lock %s: %w", path, err)
	} else if !ok {
		return nil, fmt.Errorf("another broker is using %s; stop it, or name another folder", path)
	}
	return &Dir{path, lock}, nil
}

// makeDir is os.MkdirAll, made durable.
func makeDir(path string) error {
	parent := filepath.Dir(path)
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) || parent == path {
		return err
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return dirsync.Sync(parent)
}

func (d *Dir) Unlock() error                         { return d.lock.Unlock() }
func (d *Dir) Remove(name string) error              { return os.Remove(d.join(name)) }
func (d *Dir) Rename(from, to string) error          { return os.Rename(d.join(from), d.join(to)) }
func (d *Dir) SyncDir() error                        { return dirsync.Sync(d.path) }
func (d *Dir) Space() (free, total int64, err error) { return space(d.path) }
func (d *Dir) join(name string) string               { return filepath.Join(d.path, name) }

func (d *Dir) Open(name string, create bool) (File, error) {
	flags := os.O_RDWR
	if create {
		flags |= os.O_CREATE
	}
	f, err := os.OpenFile(d.join(name), flags, 0o600)
	if err != nil {
		return nil, err
	}
	return file{f}, nil
}

func (d *Dir) StartUncached(name string, data []byte, position int64) (func() (int, error), error) {
	return startUncached(d.join(name), data, position)
}

func (d *Dir) List() ([]string, error) {
	dir, err := os.Open(d.path)
	if err != nil {
		return nil, err
	}
	names, err := dir.Readdirnames(0)
	return names, errors.Join(err, dir.Close())
}

type file struct{ *os.File }

func (f file) Sync() error { return syncData(f.File) }

func (f file) Uncache(from, to int64) { uncache(f.File, from, to) }

func (f file) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// ReadAll returns the contents of f.
func ReadAll(f File) ([]byte, error) {
	size, err := f.Size()
	if err != nil || size == 0 {
		return nil, err
	}
	data := make([]byte, size)
	_, err = f.ReadAt(data, 0)
	return data, err
}
