package log

import (
	"container/list"
	"errors"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/millrace-io/millrace/broker/internal/disk"
)

const maxIdleHandles = 256

// files keeps a few of the segments' files open, and removes those that nobody needs any more.
type files struct {
	dir    disk.FS
	logger *slog.Logger

	mu       sync.Mutex
	idle     list.List // of *file, open and unused, oldest first
	removals []string
	removing bool
	wg       sync.WaitGroup

	cache pageCache

	dirMu      sync.Mutex
	created    atomic.Int64
	dirCreated int64 // created, as of the last sync of the folder
	dirErr     error
}

// A file is removed when its last holder lets go. Its segment is the first.
type file struct {
	owner *files
	name  string

	holders atomic.Int32

	syncMu  sync.Mutex
	changes atomic.Int64
	synced  int64 // changes, as of the last sync
	syncErr error

	// Guarded by owner.mu.
	exists bool
	handle disk.File
	users  int
	place  *list.Element
}

func (s *files) new(name string, exists bool) *file {
	f := &file{owner: s, name: name, exists: exists}
	f.holders.Store(1)
	return f
}

// markMissing has the next write make the file again, with zeros, which no reader accepts, for what was lost.
func (f *file) markMissing() {
	f.owner.mu.Lock()
	defer f.owner.mu.Unlock()
	f.exists = false
}

// hold keeps the file from being removed, unless it is too late.
func (f *file) hold() bool {
	for {
		if n := f.holders.Load(); n == 0 || f.holders.CompareAndSwap(n, n+1) {
			return n > 0
		}
	}
}

func (f *file) release() {
	if f.holders.Add(-1) > 0 {
		return
	}
	f.owner.mu.Lock()
	defer f.owner.mu.Unlock()
	f.closeIdle()
	f.owner.removals = append(f.owner.removals, f.name)
	if !f.owner.removing { // freeing a large file takes too long for a reply to wait
		f.owner.removing = true
		f.owner.wg.Go(f.owner.remove)
	}
}

func (s *files) remove() {
	for {
		s.mu.Lock()
		names := s.removals
		s.removals, s.removing = nil, len(names) > 0
		s.mu.Unlock()
		if len(names) == 0 {
			return
		}
		for _, name := range names {
			if err := s.dir.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				s.logger.Warn("cannot remove a segment; the next start will try again", "error", err)
			}
		}
	}
}

// use lends the open file to a holder.
func (f *file) use(create bool, do func(disk.File) error) error {
	s := f.owner
	s.mu.Lock()
	if f.handle == nil {
		handle, err := s.dir.Open(f.name, create)
		if err != nil {
			s.mu.Unlock()
			return err
		}
		if f.handle = handle; !f.exists {
			f.exists = true
			s.created.Add(1)
		}
	} else if f.place != nil {
		s.idle.Remove(f.place)
		f.place = nil
	}
	f.users++
	handle := f.handle
	s.mu.Unlock()

	err := do(handle)

	s.mu.Lock()
	defer s.mu.Unlock()
	if f.users--; f.users == 0 {
		f.place = s.idle.PushBack(f)
		if s.idle.Len() > maxIdleHandles {
			s.idle.Front().Value.(*file).closeIdle()
		}
	}
	return err
}

// closeIdle need not sync: a sync through a later handle covers these writes, and reports their failure.
func (f *file) closeIdle() {
	if f.place == nil {
		return
	}
	f.owner.idle.Remove(f.place)
	if err := f.handle.Close(); err != nil {
		f.owner.logger.Error("cannot close a segment", "error", err)
	}
	f.handle, f.place = nil, nil
}

func (f *file) writeAt(data []byte, position int64) error {
	defer f.changes.Add(1)
	f.owner.cache.touch(f, position, len(data))
	return f.use(true, func(handle disk.File) error {
		_, err := handle.WriteAt(data, position)
		return err
	})
}

func (f *file) readAt(data []byte, position int64) error {
	f.owner.cache.touch(f, position, len(data))
	return f.use(false, func(handle disk.File) error {
		_, err := handle.ReadAt(data, position)
		return err
	})
}

// syncData makes the contents durable. A sync that failed is never tried again.
func (f *file) syncData() error {
	f.syncMu.Lock()
	defer f.syncMu.Unlock()
	if changes := f.changes.Load(); f.syncErr == nil && changes != f.synced {
		if err := f.use(false, func(handle disk.File) error {
			f.synced, f.syncErr = changes, disk.SyncFailure(handle.Sync())
			return nil
		}); err != nil {
			return err
		}
	}
	return f.syncErr
}

// sync makes the contents and the name durable.
func (f *file) sync() error {
	if err := f.syncData(); err != nil {
		return err
	}
	return f.owner.syncNames()
}

func (s *files) syncNames() error {
	s.dirMu.Lock()
	defer s.dirMu.Unlock()
	if created := s.created.Load(); s.dirErr == nil && created != s.dirCreated {
		s.dirCreated, s.dirErr = created, disk.SyncFailure(s.dir.SyncDir())
	}
	return s.dirErr
}

func (s *files) close() {
	s.wg.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.idle.Len() > 0 {
		s.idle.Front().Value.(*file).closeIdle()
	}
}
