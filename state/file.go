package state

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"

	"github.com/edsrzf/mmap-go"
)

// ErrDamaged is wrapped by errors from reading the disk. Deleting the DB's folder mends them, as the changelogs hold
// everything in it.
var ErrDamaged = errors.New("local state is damaged")

// A file is a table, mapped into memory. It never changes.
type file struct {
	ID   uint64
	Size int64

	table       table
	mapping     mmap.MMap
	first, last []byte
}

func (f *file) name() string { return fmt.Sprintf("%06d.table", f.ID) }

// readingFiles runs read, and takes a fault for damage: that is how a mapped file fails.
func readingFiles(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, fault := cause.(interface{ Addr() uintptr }); fault {
			err = fmt.Errorf("%w: a file cannot be read", ErrDamaged)
		} else if cause != nil {
			panic(cause)
		}
	}()
	return read()
}

func (f *file) open(dir string) error {
	handle, err := os.Open(filepath.Join(dir, f.name()))
	if err != nil {
		return err
	}
	f.mapping, err = mmap.MapRegion(handle, int(f.Size), mmap.RDONLY, 0, 0)
	if err = errors.Join(err, handle.Close()); err != nil {
		return err
	}
	return readingFiles(func() (err error) {
		if f.table, err = parseTable(f.mapping); err != nil {
			return f.damaged(err)
		}
		c := tableCursor{table: &f.table}
		if _, err = c.next(); err == nil {
			f.last, err = f.table.lastKey()
		}
		f.first = c.key
		return f.damaged(err)
	})
}

func (f *file) close() error {
	if f.mapping == nil {
		return nil
	}
	return f.mapping.Unmap()
}

func (f *file) remove(dir string) error {
	return errors.Join(f.close(), os.Remove(filepath.Join(dir, f.name())))
}

func (f *file) damaged(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %s: %w", ErrDamaged, f.name(), err)
}

// get returns a key's value, which is nil for a delete. It lies in the mapping.
func (f *file) get(key []byte, hash uint64) (value []byte, found bool, err error) {
	if bytes.Compare(f.first, key) <= 0 {
		value, found, err = f.table.get(key, hash)
	}
	return value, found, f.damaged(err)
}

// A cursor walks a run's files. It has none left at the end.
type cursor struct {
	tableCursor
	files []*file
}

// seek goes to the first key that is not before from.
func (c *cursor) seek(from []byte) error {
	if c.files = filesFrom(c.files, from); len(c.files) == 0 {
		return nil
	}
	_, err := c.tableCursor.seek(&c.files[0].table, from)
	return c.files[0].damaged(err)
}

func (c *cursor) next() error {
	if ok, err := c.tableCursor.next(); ok || err != nil {
		return c.files[0].damaged(err)
	}
	c.files = c.files[1:]
	return c.seek(nil)
}

// A fileWriter turns rows that come in order of key into files. Its first failure stands.
type fileWriter struct {
	disk      *disk
	fileBytes int
	files     []*file
	err       error
	builder   *tableBuilder
}

var builders = sync.Pool{New: func() any { return new(tableBuilder) }}

// newWriter returns a writer, which must be finished.
func (d *disk) newWriter(fileBytes int) *fileWriter {
	return &fileWriter{disk: d, fileBytes: fileBytes, builder: builders.Get().(*tableBuilder)}
}

// add keeps neither slice. A nil value is a delete.
func (w *fileWriter) add(key, value []byte) {
	if w.builder.add(key, value); w.builder.bytes() >= w.fileBytes {
		w.endFile()
	}
}

func (w *fileWriter) endFile() {
	if w.builder.bytes() == 0 {
		return
	}
	if data := w.builder.finish(); w.err == nil {
		f := &file{ID: w.disk.newID(), Size: int64(len(data))}
		if w.files, w.err = append(w.files, f), writeDurably(filepath.Join(w.disk.dir, f.name()), data); w.err == nil {
			w.err = f.open(w.disk.dir)
		}
	}
}

// finish returns the files, or after any failure removes them.
func (w *fileWriter) finish(err error) ([]*file, error) {
	w.err = cmp.Or(w.err, err)
	w.endFile()
	if builders.Put(w.builder); w.err == nil {
		return w.files, nil
	}
	for _, f := range w.files {
		_ = f.remove(w.disk.dir) // or else the next start does
	}
	return nil, w.err
}
