package state

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// ErrDamaged is wrapped by errors from reading the disk. Deleting the DB's folder mends them, as the changelogs hold
// everything in it.
var ErrDamaged = errors.New("local state is damaged")

// disk is the process's Badger database. It opens on first use, so small or stateless programs never pay for it.
// Any goroutine may read; the others hold DB.writing.
type disk struct {
	dir     string
	logger  *slog.Logger
	db      atomic.Pointer[badger.DB]
	version uint64 // we number the writes ourselves, which lets reads skip Badger's transaction oracle
}

func (d *disk) openExisting() error {
	files, err := os.ReadDir(d.dir)
	if d.dir == "" || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, file := range files { // a kill can leave these empty, which Badger refuses
		ext := filepath.Ext(file.Name())
		if info, err := file.Info(); err == nil && info.Size() == 0 && (ext == ".mem" || ext == ".vlog") {
			if err := os.Remove(filepath.Join(d.dir, file.Name())); err != nil {
				return err
			}
		}
	}
	if err := d.open(); err != nil {
		d.logger.Warn("local state cannot be opened, and is rebuilt from the changelogs", "dir", d.dir, "cause", err)
		return os.RemoveAll(d.dir)
	}
	return nil
}

func (d *disk) open() error {
	if d.db.Load() != nil {
		return nil
	}
	// Tables are small because Badger pools up to eight buffers of twice their size.
	settings := badger.DefaultOptions(d.dir).
		WithLogger(nil).WithMetricsEnabled(false).WithDetectConflicts(false).WithSyncWrites(true).
		WithMemTableSize(4 << 20).WithNumMemtables(2).WithNumCompactors(2).
		WithBaseTableSize(2 << 20).WithBaseLevelSize(64 << 20).WithBlockSize(1 << 10).
		WithCompression(options.None).WithBlockCacheSize(0).WithChecksumVerificationMode(options.OnBlockRead).
		WithValueThreshold(64 << 10).WithValueLogFileSize(64 << 20).WithVerifyValueChecksum(true)
	settings.TableSizeMultiplier = 1
	db, err := badger.OpenManaged(settings)
	if err != nil {
		return err
	}
	d.version = db.MaxVersion()
	d.db.Store(db)
	return nil
}

func (d *disk) close() error {
	if db := d.db.Swap(nil); db != nil {
		return db.Close()
	}
	return nil
}

func (d *disk) get(key []byte, use func(value []byte) error) error {
	db := d.db.Load()
	if db == nil {
		return nil
	}
	txn := db.NewTransactionAt(math.MaxUint64, false)
	defer txn.Discard()
	var useErr error
	item, err := txn.Get(key)
	if err == nil {
		err = item.Value(func(value []byte) error { useErr = use(value); return nil })
	}
	if err != nil && !errors.Is(err, badger.ErrKeyNotFound) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return useErr
}

// scan visits the keys with a prefix in order, starting at from, while visit returns true.
func (d *disk) scan(prefix, from []byte, visit func(key []byte) bool) error {
	db := d.db.Load()
	if db == nil {
		return nil
	}
	txn := db.NewTransactionAt(math.MaxUint64, false)
	defer txn.Discard()
	it := txn.NewIterator(badger.IteratorOptions{Prefix: prefix})
	defer it.Close()
	for it.Seek(from); it.Valid() && visit(it.Item().Key()); it.Next() {
	}
	return nil
}

// A diskWriter keeps the slices it is given until the write ends.
type diskWriter struct {
	batch *badger.WriteBatch
	err   error
	spare []byte
}

// room returns an empty buffer for a key with our prefixes, cut from a larger one.
func (w *diskWriter) room(key []byte) []byte {
	n := len(key) + maxPrefixBytes
	if len(w.spare) < n {
		w.spare = make([]byte, max(n, 64<<10))
	}
	buffer := w.spare[:0:n]
	w.spare = w.spare[n:]
	return buffer
}

func (w *diskWriter) set(key, value []byte) {
	if w.err == nil {
		w.err = w.batch.Set(key, value)
	}
}

func (w *diskWriter) delete(key []byte) {
	if w.err == nil {
		w.err = w.batch.Delete(key)
	}
}

// write makes changes durable, though not all at once.
func (d *disk) write(fill func(*diskWriter) error) error {
	db := d.db.Load()
	d.version++
	w := &diskWriter{batch: db.NewWriteBatchAt(d.version)}
	defer w.batch.Cancel()
	w.batch.SetMaxPendingTxns(2)
	if err := fill(w); err != nil || w.err != nil {
		return errors.Join(err, w.err)
	}
	if err := w.batch.Flush(); err != nil {
		return err
	}
	db.SetDiscardTs(d.version)
	if err := db.RunValueLogGC(0.5); err != nil && !errors.Is(err, badger.ErrNoRewrite) && !errors.Is(err, badger.ErrRejected) {
		return err
	}
	return nil
}

func (d *disk) drop(prefix []byte) error { return d.db.Load().DropPrefix(prefix) }
