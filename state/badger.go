package state

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
	"slices"

	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"github.com/dgraph-io/ristretto/v2/z"
)

// Rows lie in Badger's sorted tables, but not in its database: the changelog is already their log and the tail their
// memtable, and going through both again took three quarters of a large store's time.

// ErrDamaged is wrapped by errors from reading the disk. Deleting the DB's folder mends them, as the changelogs hold
// everything in it.
var ErrDamaged = errors.New("local state is damaged")

const (
	deletedMeta = 1
	// versionSuffix ends each key, as Badger wants. Which row is newer goes by its run.
	versionSuffix = "\x00\x00\x00\x00\x00\x00\x00\x00"
	// footerBytes cover the lengths at a table's end, which Badger trusts.
	footerBytes = 32
)

var tableOptions = table.Options{TableSize: 2 << 20, BlockSize: 1 << 10, BloomFalsePositive: 0.01, ChkMode: options.OnBlockRead}

// A file is a table, mapped into memory. It never changes.
type file struct {
	ID     uint64
	Size   int64
	Footer uint32 // a checksum

	table       *table.Table
	first, last []byte
}

// readingFiles runs read, and takes a panic for damage: Badger looks into a block before it checks it.
func readingFiles(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %.200v", ErrDamaged, cause)
		}
	}()
	return read()
}

func footerSum(data []byte) uint32 { return crc32.ChecksumIEEE(data[max(len(data)-footerBytes, 0):]) }

func (f *file) open(dir string) error {
	handle, err := os.Open(table.NewFilename(f.ID, dir))
	if err != nil {
		return err
	}
	data, err := z.Mmap(handle, false, f.Size)
	if err = errors.Join(err, handle.Close()); err != nil {
		return err
	}
	err = readingFiles(func() (err error) {
		if footerSum(data) != f.Footer {
			return f.damaged()
		}
		f.table, err = table.OpenInMemoryTable(data, f.ID, &tableOptions)
		return err
	})
	if err != nil {
		return errors.Join(err, z.Munmap(data))
	}
	f.first, f.last = y.ParseKey(f.table.Smallest()), y.ParseKey(f.table.Biggest())
	return nil
}

func (f *file) close() error {
	if f.table == nil {
		return nil
	}
	return z.Munmap(f.table.Data)
}

func (f *file) remove(dir string) error {
	return errors.Join(f.close(), os.Remove(table.NewFilename(f.ID, dir)))
}

func (f *file) damaged() error {
	return fmt.Errorf("%w: %s fails its checksum", ErrDamaged, table.IDToFilename(f.ID))
}

func keyHash(key []byte) uint32 { return y.Hash(key) }

func (f *file) mayHave(key []byte, hash uint32) bool {
	return bytes.Compare(f.first, key) <= 0 && !f.table.DoesNotHave(hash)
}

// A cursor walks a run's files. Badger's iterator ends alike at a bad block and after the last, so it tells them apart.
type cursor struct {
	files []*file
	at    *table.Iterator
	key   []byte // nil at the end
	last  bool   // of its file
}

// seek goes to the first key that is not before from.
func (c *cursor) seek(from []byte) error {
	if c.files, c.key = filesFrom(c.files, from), nil; len(c.files) == 0 {
		return nil
	}
	c.at = c.files[0].table.NewIterator(table.NOCACHE) // it holds nothing that needs closing
	c.at.Seek(append(append(make([]byte, 0, len(from)+len(versionSuffix)), from...), versionSuffix...))
	return c.settle()
}

func (c *cursor) settle() error {
	if !c.at.Valid() {
		return c.files[0].damaged()
	}
	c.key = y.ParseKey(c.at.Key())
	c.last = bytes.Equal(c.key, c.files[0].last)
	return nil
}

func (c *cursor) next() error {
	if c.last {
		c.files = c.files[1:]
		return c.seek(nil)
	}
	c.at.Next()
	return c.settle()
}

func (c *cursor) value() (value []byte, deleted bool) {
	v := c.at.Value()
	return v.Value, v.Meta == deletedMeta
}

// A fileWriter turns rows that come in order of key into files. Its first failure stands.
type fileWriter struct {
	disk      *disk
	fileBytes int
	files     []*file
	err       error

	builder   *table.Builder
	memory    *z.AllocatorPool
	bytes     int
	key, data []byte
}

// add keeps neither slice.
func (w *fileWriter) add(key, value []byte, deleted bool) {
	if w.builder == nil {
		if w.memory == nil {
			w.memory = z.NewAllocatorPool(1)
		}
		settings := tableOptions
		settings.AllocPool = w.memory
		w.builder = table.NewTableBuilder(settings)
	}
	v := y.ValueStruct{Value: value}
	if w.key = append(append(w.key[:0], key...), versionSuffix...); deleted {
		v.Meta = deletedMeta
	}
	w.builder.Add(w.key, v, 0)
	if w.bytes += len(w.key) + len(value) + 16; w.bytes >= w.fileBytes {
		w.endFile()
	}
}

func (w *fileWriter) endFile() {
	if w.builder == nil {
		return
	}
	built := w.builder.Done()
	w.data = slices.Grow(w.data[:0], built.Size)
	data := w.data[:built.Copy(w.data[:built.Size])]
	w.builder.Close()
	if w.builder, w.bytes = nil, 0; w.err == nil {
		f := &file{ID: w.disk.newID(), Size: int64(len(data)), Footer: footerSum(data)}
		if w.files, w.err = append(w.files, f), writeDurably(table.NewFilename(f.ID, w.disk.dir), data); w.err == nil {
			w.err = f.open(w.disk.dir)
		}
	}
}

// finish returns the files, or after any failure removes them.
func (w *fileWriter) finish(err error) ([]*file, error) {
	w.err = cmp.Or(w.err, err)
	w.endFile()
	if w.memory.Release(); w.err == nil {
		return w.files, nil
	}
	for _, f := range w.files {
		_ = f.remove(w.disk.dir) // or else the next start does
	}
	return nil, w.err
}

func fileName(f *file) string { return table.IDToFilename(f.ID) }
