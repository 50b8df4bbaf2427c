// Package journal makes changes durable in one order, many to a sync.
//
// It has no goroutine and no timer. A caller of Wait that finds no write running writes all that is queued, and the
// callers that arrive meanwhile form the next group.
package journal

import (
	"errors"
	"sync"
	"time"

	"github.com/millrace-io/millrace/broker/internal/disk"
)

const (
	// A file is filled with zeros ahead of use, a step at a time: syncing blocks that were written before needs no
	// change to the inode, and the slack lets commits and deletions through when the disk has just filled up.
	stepBytes  = 256 << 10
	slackBytes = 4 * stepBytes

	maxSpareBytes = 6 << 20
	retryDelay    = 100 * time.Millisecond
)

// ErrClosed is returned for what was not durable when the journal stopped.
var ErrClosed = errors.New("the broker is closed")

var zeros [stepBytes]byte

// A Ticket is a place in the journal's order.
type Ticket int64

// A Change is entries that become durable together or not at all.
type Change struct {
	Entries []byte
	// Before makes durable what the entries refer to. An error from it stops the journal.
	Before []func() error
	// After runs once the entries are durable, in the journal's order, before any Wait for them returns.
	After []func()
}

type group struct {
	Change     // Entries starts with room for a header
	generation int64
	last       Ticket
}

// A Journal may be used by many goroutines at once.
type Journal struct {
	mu                sync.Mutex
	changed           sync.Cond
	queue             []*group
	spare             *group
	appended, durable Ticket
	generation        int64
	bytes             int64 // of this generation, queued ones too
	queuedBytes       int
	writing           bool
	full              error // why a file cannot grow
	err               error // why the journal has stopped

	// Whoever set writing owns these.
	salt  uint32
	head  header // of the next frame
	files [2]struct {
		disk.File
		size int64
	}
}

// Append queues a copy of the change. Nothing is written until someone waits for the ticket or a later one.
func (j *Journal) Append(c Change) Ticket {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(c.Entries) == 0 {
		return j.appended
	}
	if len(j.queue) == 0 || j.queue[len(j.queue)-1].generation != j.generation {
		g := j.spare
		if j.spare = nil; g == nil {
			g = new(group)
		}
		g.generation, g.Entries = j.generation, append(g.Entries[:0], zeros[:headerBytes]...)
		j.queue = append(j.queue, g)
		j.bytes += blockBytes
	}
	j.appended++
	g := j.queue[len(j.queue)-1]
	g.Entries, g.last = append(g.Entries, c.Entries...), j.appended
	g.Before, g.After = append(g.Before, c.Before...), append(g.After, c.After...)
	j.bytes += int64(len(c.Entries))
	j.queuedBytes += len(c.Entries)
	return j.appended
}

// Rotate starts the next generation, over the file of the one before this, which the caller must need no more.
// This one must not be empty.
func (j *Journal) Rotate() (generation int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.generation, j.bytes = j.generation+1, 0
	return j.generation
}

// Status is how much the journal holds.
type Status struct {
	Last        Ticket
	Bytes       int64 // in this generation, roughly
	QueuedBytes int   // not yet durable
	Full        error // why a file could not grow when last tried
	Err         error // why the journal has stopped
}

func (j *Journal) Status() Status {
	j.mu.Lock()
	defer j.mu.Unlock()
	return Status{j.appended, j.bytes, j.queuedBytes, j.full, j.err}
}

// Wait returns once all up to the ticket is durable. While the disk has no room for it, that is not until it has.
func (j *Journal) Wait(ticket Ticket) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.durable < ticket {
		switch {
		case j.err != nil:
			return j.err
		case j.writing:
			j.changed.Wait()
		default:
			j.writeNext()
		}
	}
	return nil
}

// writeNext is called with mu held, and lets go of it meanwhile.
func (j *Journal) writeNext() {
	g := j.queue[0]
	j.queue = append(j.queue[:0], j.queue[1:]...)
	queued := len(g.Entries) - headerBytes
	j.writing = true
	j.mu.Unlock()
	err := j.write(g)
	j.mu.Lock()
	j.writing = false
	j.changed.Broadcast()
	if err != nil {
		j.stop(err)
		return
	}
	j.durable, j.queuedBytes = g.last, j.queuedBytes-queued
	if cap(g.Entries) <= maxSpareBytes {
		clear(g.Before)
		clear(g.After)
		g.Before, g.After, j.spare = g.Before[:0], g.After[:0], g
	}
}

func (j *Journal) write(g *group) error {
	if err := disk.InParallel(g.Before); err != nil {
		return err
	}
	if g.generation != j.head.generation {
		j.head = header{generation: g.generation, previousBytes: j.head.position}
	}
	g.Entries = j.head.seal(g.Entries, j.salt)
	f := &j.files[g.generation%2]
	for {
		_, err := f.WriteAt(g.Entries, j.head.position)
		if err == nil {
			break
		}
		if stopped := j.setFull(err); stopped != nil {
			return stopped
		}
		time.Sleep(retryDelay)
	}
	j.head.position += int64(len(g.Entries))
	f.size = max(f.size, j.head.position)
	j.grow()
	if err := f.Sync(); err != nil {
		return disk.SyncFailure(err)
	}
	for _, after := range g.After {
		after()
	}
	return nil
}

func (j *Journal) grow() {
	var err error
	if f := &j.files[j.head.generation%2]; f.size < j.head.position+slackBytes {
		if _, err = f.WriteAt(zeros[:], f.size); err == nil {
			f.size += stepBytes
		}
	}
	_ = j.setFull(err)
}

// Probe finds out whether a journal that was full has room again.
func (j *Journal) Probe() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.full == nil || j.writing || j.err != nil {
		return
	}
	j.writing = true
	j.mu.Unlock()
	j.grow()
	j.mu.Lock()
	j.writing = false
	j.changed.Broadcast()
}

func (j *Journal) setFull(err error) (stopped error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.full = err
	return j.err
}

// Stop makes every Wait fail that has not been satisfied.
func (j *Journal) Stop(cause error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stop(cause)
}

func (j *Journal) stop(cause error) {
	if j.err == nil {
		j.err = cause
		j.changed.Broadcast()
	}
}

// Close stops the journal and closes its files.
func (j *Journal) Close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.stop(ErrClosed); j.writing; {
		j.changed.Wait()
	}
	return j.closeFiles()
}

func (j *Journal) closeFiles() (err error) {
	for _, f := range j.files {
		if f.File != nil {
			err = errors.Join(err, f.Close())
		}
	}
	return err
}
