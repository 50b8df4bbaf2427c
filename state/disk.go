package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace-io/millrace/internal/dirsync"
)

// The contents file says which others count: a checksum in hexadecimal, a space, and JSON. It is replaced whole, so a
// checkpoint's rows and positions appear together.
const contentsName, contentsFormat = "contents", 1

type contents struct {
	Format int
	LastID uint64 // of files and stores
	Runs   []*run // oldest first
	Stores map[string]savedStore
}

type savedStore struct {
	Prefix   storePrefix
	Position Position
}

// disk holds the rows of a process's stores. It makes no file before the first checkpoint. Any goroutine may read.
type disk struct {
	dir    string
	lastID atomic.Uint64

	changing sync.Mutex   // held for each change, and for runs' merging flags
	mu       sync.RWMutex // held by readers of the files, and to replace contents
	contents contents

	merges  int
	merged  *sync.Cond // on changing
	closing atomic.Bool
	failed  func(error)
}

func (d *disk) newID() uint64 { return d.lastID.Add(1) }

// open takes up what an earlier process left, and removes what it had not finished.
func (d *disk) open() error {
	data, err := os.ReadFile(filepath.Join(d.dir, contentsName))
	if errors.Is(err, fs.ErrNotExist) {
		return os.RemoveAll(d.dir)
	} else if err != nil {
		return err
	}
	_, text, _ := bytes.Cut(data, []byte(" "))
	if !bytes.Equal(data, checksummed(text)) || json.Unmarshal(text, &d.contents) != nil || d.contents.Format != contentsFormat {
		return fmt.Errorf("%w, or of another format: its list of files cannot be read", ErrDamaged)
	}
	d.lastID.Store(d.contents.LastID)
	listed := map[string]bool{contentsName: true}
	for f := range d.contents.files {
		if err := f.open(d.dir); err != nil {
			return err
		}
		listed[f.name()] = true
	}
	found, err := os.ReadDir(d.dir)
	for _, entry := range found {
		if !listed[entry.Name()] {
			err = errors.Join(err, os.Remove(filepath.Join(d.dir, entry.Name())))
		}
	}
	return err
}

func checksummed(text []byte) []byte {
	return fmt.Appendf(nil, "%08x %s", crc32.ChecksumIEEE(text), text)
}

func (c *contents) files(yield func(*file) bool) {
	for _, r := range c.Runs {
		for _, f := range r.Files {
			if !yield(f) {
				return
			}
		}
	}
}

// release forgets the files, and leaves them on the disk.
func (d *disk) release() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for f := range d.contents.files {
		err = errors.Join(err, f.close())
	}
	d.contents = contents{}
	return err
}

func (d *disk) saved(store string) (savedStore, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	saved, ok := d.contents.Stores[store]
	return saved, ok
}

// change makes an edit to the contents durable, and removes the files that it leaves out. The caller holds changing.
func (d *disk) change(edit func(*contents)) error {
	old := d.contents
	next := contents{contentsFormat, d.lastID.Load(), slices.Clone(old.Runs), map[string]savedStore{}}
	maps.Copy(next.Stores, old.Stores)
	edit(&next)
	text, err := json.Marshal(next)
	if err != nil {
		return err
	}
	path := filepath.Join(d.dir, contentsName)
	if err := errors.Join(writeDurably(path+".new", checksummed(text)), dirsync.Sync(d.dir)); err != nil {
		return err
	}
	if err := errors.Join(os.Rename(path+".new", path), dirsync.Sync(d.dir)); err != nil {
		return err
	}
	d.mu.Lock()
	d.contents = next
	d.mu.Unlock()
	kept := map[*file]bool{}
	for f := range next.files {
		kept[f] = true
	}
	for f := range old.files {
		if !kept[f] {
			err = errors.Join(err, f.remove(d.dir))
		}
	}
	return err
}

func writeDurably(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}

// get returns a copy of the value under key, or nil.
func (d *disk) get(key []byte) (value []byte, err error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	err = readingFiles(func() error {
		hash := keyHash(key)
		for _, r := range slices.Backward(d.contents.Runs) {
			if files := filesFrom(r.Files, key); len(files) > 0 {
				if stored, found, err := files[0].get(key, hash); found || err != nil {
					value = bytes.Clone(stored)
					return err
				}
			}
		}
		return nil
	})
	return value, err
}

// scan visits the rows with a prefix in order, starting at from, while visit returns true.
func (d *disk) scan(prefix, from []byte, visit func(key, value []byte) bool) error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return walk(d.contents.Runs, from, func(key, value []byte) bool {
		return bytes.HasPrefix(key, prefix) && (value == nil || visit(key, value))
	})
}

// write adds the rows that fill gives, in order of key, together with their stores' positions.
func (d *disk) write(stores map[string]savedStore, fill func(*fileWriter) error) error {
	w := d.newWriter(fileBytes)
	files, err := w.finish(fill(w))
	if err != nil {
		return err
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	for len(d.contents.Runs) >= maxRuns && d.merges > 0 {
		d.merged.Wait()
	}
	defer d.startMerges()
	return d.change(func(c *contents) {
		maps.Copy(c.Stores, stores)
		c.Runs = withFiles(c.Runs, files)
	})
}

// drop forgets a store. The rows that share files with others' go at their next merge.
func (d *disk) drop(store string) error {
	d.changing.Lock()
	defer d.changing.Unlock()
	return d.change(func(c *contents) {
		prefix := c.Stores[store].Prefix
		delete(c.Stores, store)
		for i, r := range c.Runs {
			if !r.merging {
				c.Runs[i] = &run{Files: slices.DeleteFunc(slices.Clone(r.Files), func(f *file) bool { return prefixOf(f.first) == prefix && prefixOf(f.last) == prefix })}
			}
		}
		c.Runs = slices.DeleteFunc(c.Runs, func(r *run) bool { return len(r.Files) == 0 })
	})
}
