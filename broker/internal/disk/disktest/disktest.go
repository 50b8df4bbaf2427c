// Package disktest is a file system in memory that can fill up, and that drops, tears and reorders unsynced writes when
// its power fails.
package disktest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/millrace-io/millrace/broker/internal/disk"
)

const sectorBytes = 512

// ErrCrashed is what a sync returns after a crash.
var ErrCrashed = errors.New("the machine has crashed")

// An FS implements [disk.FS].
type FS struct {
	mu        sync.Mutex
	state     state
	capacity  int64
	blind     bool
	held      chan struct{}
	syncs     int
	countdown int
	crashed   *state
}

type state struct {
	names, syncedNames map[string]*inode
	renames            []rename // since the folder was synced
}

// A rename without from is a creation, and one without to is a removal.
type rename struct {
	from, to string
	inode    *inode
}

type inode struct {
	data, synced []byte
	writes       []write
}

type write struct {
	position int64
	data     []byte
}

func New() *FS {
	return &FS{state: state{names: map[string]*inode{}, syncedNames: map[string]*inode{}}, capacity: 1 << 40}
}

// CrashAfter has the machine crash before that many more changes and syncs. Nothing that follows is kept, or synced.
func (d *FS) CrashAfter(steps int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.countdown = steps; steps == 0 && d.crashed == nil {
		d.crashed = d.state.clone()
	}
}

// step locks the file system, and may crash it.
func (d *FS) step() {
	runtime.Gosched()
	d.mu.Lock()
	if d.countdown--; d.countdown == 0 && d.crashed == nil {
		d.crashed = d.state.clone()
	}
}

func (s *state) clone() *state {
	copies := map[*inode]*inode{}
	copyOf := func(n *inode) *inode {
		if copies[n] == nil {
			copies[n] = &inode{bytes.Clone(n.data), bytes.Clone(n.synced), slices.Clone(n.writes)}
		}
		return copies[n]
	}
	c := &state{names: map[string]*inode{}, syncedNames: map[string]*inode{}}
	for name, n := range s.names {
		c.names[name] = copyOf(n)
	}
	for name, n := range s.syncedNames {
		c.syncedNames[name] = copyOf(n)
	}
	for _, r := range s.renames {
		c.renames = append(c.renames, rename{r.from, r.to, copyOf(r.inode)})
	}
	return c
}

// AfterKill returns what the next process finds: all that was written, and no more durable than it was.
func (d *FS) AfterKill() *FS {
	d.CrashAfter(0)
	return &FS{state: *d.crashed.clone(), capacity: d.capacity}
}

// AfterPowerLoss returns what the disk holds: each unsynced sector and change of name with the given chance.
func (d *FS) AfterPowerLoss(random *rand.Rand, chance float64) *FS {
	next := d.AfterKill()
	s := &next.state
	for _, r := range s.renames {
		if random.Float64() < chance {
			r.apply(s.syncedNames)
		}
	}
	s.names, s.renames = maps.Clone(s.syncedNames), nil
	for _, name := range slices.Sorted(maps.Keys(s.names)) {
		n := s.names[name]
		for _, w := range n.writes {
			for len(w.data) > 0 {
				length := min(len(w.data), int(sectorBytes-w.position%sectorBytes))
				if random.Float64() < chance {
					n.synced = write{w.position, w.data[:length]}.apply(n.synced)
				}
				w = write{w.position + int64(length), w.data[length:]}
			}
		}
		n.data, n.writes = bytes.Clone(n.synced), nil
	}
	return next
}

func (r rename) apply(names map[string]*inode) {
	if names[r.from] == r.inode {
		delete(names, r.from)
	}
	if r.to != "" {
		names[r.to] = r.inode
	}
}

func (w write) apply(data []byte) []byte {
	data = append(data, make([]byte, max(int(w.position)+len(w.data)-len(data), 0))...)
	copy(data[w.position:], w.data)
	return data
}

// LeaveRoom sets how much more can be written. If blind, Space does not give that away.
func (d *FS) LeaveRoom(room int64, blind bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity, d.blind = d.used()+room, blind
}

func (d *FS) used() (n int64) {
	for _, inode := range d.state.names {
		n += int64(len(inode.data))
	}
	return n
}

// HoldSyncs makes the syncs of files wait until release is called.
func (d *FS) HoldSyncs() (release func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	held := make(chan struct{})
	d.held = held
	return sync.OnceFunc(func() { close(held) })
}

// Syncs counts the syncs of files that have begun.
func (d *FS) Syncs() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.syncs
}

// Edit changes a file behind the broker's back.
func (d *FS) Edit(name string, edit func([]byte) []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.state.names[name]
	n.data = edit(n.data)
	n.synced, n.writes = bytes.Clone(n.data), nil
}

func (d *FS) Space() (free, total int64, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.blind {
		return 1 << 40, 1 << 40, nil
	}
	return d.capacity - d.used(), d.capacity, nil
}

func (d *FS) Open(name string, create bool) (disk.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.state.names[name] == nil {
		if !create {
			return nil, fs.ErrNotExist
		}
		d.rename(rename{to: name, inode: new(inode)})
	}
	return file{d, d.state.names[name]}, nil
}

func (d *FS) StartUncached(name string, data []byte, position int64) (func() (int, error), error) {
	f, err := d.Open(name, false)
	if err != nil {
		return nil, err
	}
	if position%disk.Alignment != 0 || len(data)%disk.Alignment != 0 {
		panic("an uncached read is not aligned")
	}
	return func() (int, error) { return f.ReadAt(data, position) }, nil
}

func (d *FS) rename(r rename) {
	r.apply(d.state.names)
	d.state.renames = append(d.state.renames, r)
}

func (d *FS) Remove(name string) error { return d.Rename(name, "") }

func (d *FS) Rename(from, to string) error {
	d.step()
	defer d.mu.Unlock()
	if d.state.names[from] == nil {
		return fs.ErrNotExist
	}
	d.rename(rename{from, to, d.state.names[from]})
	return nil
}

func (d *FS) List() ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.state.names)), nil
}

func (d *FS) SyncDir() error {
	d.step()
	defer d.mu.Unlock()
	if d.crashed != nil {
		return ErrCrashed
	}
	d.state.syncedNames, d.state.renames = maps.Clone(d.state.names), nil
	return nil
}

type file struct {
	*FS
	*inode
}

func (file) Close() error         { return nil }
func (file) Uncache(int64, int64) {}

func (f file) Size() (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return int64(len(f.data)), nil
}

func (f file) ReadAt(data []byte, position int64) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := copy(data, f.data[min(position, int64(len(f.data))):]); n < len(data) {
		return n, io.EOF
	}
	return len(data), nil
}

func (f file) WriteAt(data []byte, position int64) (n int, err error) {
	f.step()
	defer f.mu.Unlock()
	if fits := int64(len(f.data)) + max(f.capacity-f.used(), 0) - position; fits <= 0 {
		return 0, syscall.ENOSPC
	} else if fits < int64(len(data)) {
		data, err = data[:fits], syscall.ENOSPC
	}
	w := write{position, bytes.Clone(data)}
	f.data, f.writes = w.apply(f.data), append(f.writes, w)
	return len(data), err
}

func (f file) Sync() error {
	f.mu.Lock()
	held := f.held
	f.syncs++
	f.mu.Unlock()
	if held != nil {
		<-held
	}
	f.step()
	defer f.mu.Unlock()
	if f.crashed != nil {
		return ErrCrashed
	}
	for _, w := range f.writes {
		f.synced = w.apply(f.synced)
	}
	f.writes = nil
	return nil
}
