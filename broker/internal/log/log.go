// Package log holds topics and their partitions: appends, reads, retention and compaction.
//
// A method that changes anything says that it runs inside [store.Store.Update]. Reads need no such lock, and see only
// what is durable.
package log

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/broker/internal/buffers"
	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/broker/internal/disk"
	"github.com/millrace-io/millrace/broker/internal/store"
)

// A Log is all of a broker's topics.
type Log struct {
	store  *store.Store
	files  *files
	logger *slog.Logger
	now    func() time.Time

	// Written inside Update and under mu; either is enough to read.
	mu     sync.RWMutex
	byName map[string]*Topic
	byID   map[[16]byte]*Topic

	// Guarded by Update.
	partitions int
	unsaved    map[*segment]*Partition // changed since the last checkpoint
	tailBytes  int
	onDelete   []func(*Topic)

	appendedAtExpire int64

	appendedBytes atomic.Int64
	waitingBytes  atomic.Int64 // in buffers that wait for a client to read
	ahead         readAhead
	arena         buffers.Arena // for large reads
	verifying     sync.Mutex

	putTopic        func(*topicEntry)
	deleteTopic     func(*[16]byte)
	appendBatch     func(*appendEntry)
	closeSegment    func(*Address)
	trim            func(*trimEntry)
	replaceSegments func(*replaceEntry)
}

// New adds a log to a store that is not yet open. Its files keep about cacheBytes in the page cache.
func New(s *store.Store, dir disk.FS, cacheBytes int64, logger *slog.Logger, now func() time.Time) *Log {
	l := &Log{
		store: s, files: &files{dir: dir, logger: logger, cache: pageCache{limit: cacheBytes}}, logger: logger, now: now,
		byName: map[string]*Topic{}, byID: map[[16]byte]*Topic{}, unsaved: map[*segment]*Partition{},
		ahead: readAhead{reads: map[place]*diskRead{}},
	}
	l.putTopic = store.Define(s, store.PutTopic, (*topicEntry).code, l.applyTopic)
	l.deleteTopic = store.Define(s, store.DeleteTopic, func(id *[16]byte, c *codec.Coder) { c.ID(id) }, l.applyDeletion)
	l.appendBatch = store.Define(s, store.AppendBatch, (*appendEntry).code, func(e *appendEntry) { l.At(e.Address).applyAppend(e) })
	l.closeSegment = store.Define(s, store.CloseSegment, (*Address).Code, func(a *Address) { l.At(*a).applyClose() })
	l.trim = store.Define(s, store.TrimLog, (*trimEntry).code, func(e *trimEntry) { l.At(e.Address).applyTrim(e.start) })
	l.replaceSegments = store.Define(s, store.ReplaceSegments, (*replaceEntry).code, func(e *replaceEntry) { l.At(e.Address).applyReplace(e) })
	s.AddPart(l.code)
	s.OnCheckpoint(l.takeUnsaved)
	return l
}

// AppendedBytes returns the size of all batches appended since the start.
func (l *Log) AppendedBytes() int64 { return l.appendedBytes.Load() }

func (l *Log) code(c *codec.Coder) {
	topics := l.Topics()
	codec.Slice(c, &topics, func(t **Topic, c *codec.Coder) {
		var e topicEntry
		if !c.Reading() {
			e = (*t).entry()
		}
		if e.code(c); c.Reading() {
			l.applyTopic(&e)
		}
		for _, p := range l.byID[e.id].Partitions {
			p.code(c)
		}
	})
}

// Sweep follows recovery. It removes the files that a crash left behind, and reports those that are missing.
func (l *Log) Sweep() error {
	names, err := l.files.dir.List()
	if err != nil {
		return err
	}
	stray := map[string]bool{}
	for _, name := range names {
		stray[name] = strings.HasSuffix(name, store.SegmentSuffix)
	}
	for _, t := range l.Topics() {
		for _, p := range t.Partitions {
			p.mu.Lock()
			for _, s := range p.segments {
				if !stray[s.file.name] && s.written > 0 {
					s.file.markMissing()
					p.noteDamage(s, 0, true, errors.New("the file is missing"))
				}
				delete(stray, s.file.name)
			}
			p.mu.Unlock()
		}
	}
	for name, isSegment := range stray {
		if isSegment {
			if err := l.files.dir.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// takeUnsaved returns what makes durable all that has been appended so far.
func (l *Log) takeUnsaved() func() error {
	unsaved := l.unsaved
	l.unsaved = map[*segment]*Partition{}
	return func() error {
		var syncs []func() error
		for s, p := range unsaved {
			if !s.file.hold() {
				continue
			}
			defer s.file.release()
			var err error
			l.store.Update(func() { err = p.writeTail(s) })
			if err != nil {
				return fmt.Errorf("%s: %w", p, err)
			}
			syncs = append(syncs, s.file.syncData)
		}
		if err := disk.InParallel(syncs); err != nil {
			return err
		}
		return l.files.syncNames()
	}
}

// drop removes a segment's file once the entry that gave it up is durable and its readers have finished.
func (l *Log) drop(s *segment) {
	l.tailBytes -= s.tailBytes
	s.tailBytes = 0
	delete(l.unsaved, s)
	if l.store.Replaying() {
		s.file.holders.Store(0) // Sweep removes it
	} else {
		l.store.After(s.file.release)
	}
}

// Close follows the store's.
func (l *Log) Close() {
	l.ahead.close()
	l.arena.Close()
	l.files.close()
}
