package log

import (
	"fmt"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/broker/internal/store"
	"github.com/millrace-io/millrace/internal/batch"
)

const indexIntervalBytes = 16 << 10

// segmentMeta is what the snapshot says of a segment. Times are Unix milliseconds.
type segmentMeta struct {
	base, next        int64 // it holds offsets from base up to next, with gaps once compacted
	size              int64
	offsetSum         int64 // of the batches' base offsets, which their CRCs do not cover
	maxTime           int64 // of any record
	created, modified int64 // first and last append, by the broker's clock
	closed            bool
	version           int64 // 0 until compacted
	expires           int64 // when a compaction would find a tombstone or marker to remove; 0 if never
}

func (m *segmentMeta) code(c *codec.Coder) {
	c.Int64s(&m.base, &m.next, &m.size, &m.offsetSum, &m.maxTime, &m.created, &m.modified, &m.version, &m.expires)
	c.Bool(&m.closed)
}

// A segment is a run of batches in wire format: the first written bytes in a file, and the tail in memory.
// It is written inside Update and under the partition's lock; either is enough to read.
type segment struct {
	segmentMeta
	file      *file
	written   int64
	tail      []byte // only ever appended to, so a reader may keep it
	tailBytes int    // how much of the log's tailBytes is this segment's

	// Guarded by the partition's lock alone.
	index   index
	read    bool    // since the last upkeep
	damaged []int64 // positions of batches that failed their checks

	broken atomic.Bool // its batches cannot be walked to the end
}

func (p *Partition) newSegment(m segmentMeta) *segment {
	name := fmt.Sprintf("%x-%d-%d-%d%s", p.TopicID, p.Index, m.base, m.version, store.SegmentSuffix)
	return &segment{segmentMeta: m, file: p.log.files.new(name, m.size > 0), written: m.size}
}

// add needs only the batch's header.
func (s *segment) add(b batch.Batch) {
	if s.index.size == s.size {
		s.index.add(b)
	}
	s.next, s.maxTime = b.NextOffset(), max(s.maxTime, b.MaxTime())
	s.size += int64(b.Size())
	s.offsetSum += b.BaseOffset()
}

// An index finds batches in the first size bytes of a segment. It lives in memory, and is built when first needed.
type index struct {
	entries   []indexEntry // only ever appended to
	size      int64
	next      int64
	offsetSum int64
	maxTime   int64
}

// An indexEntry is the first batch that starts indexIntervalBytes or more after the entry before.
type indexEntry struct {
	offset, position int64
	timeBefore       int64 // the largest in all earlier batches
}

func (x *index) add(b batch.Batch) {
	if len(x.entries) == 0 {
		x.maxTime = -1
	}
	if len(x.entries) == 0 || x.size-x.entries[len(x.entries)-1].position >= indexIntervalBytes {
		x.entries = append(x.entries, indexEntry{b.BaseOffset(), x.size, x.maxTime})
	}
	x.next, x.maxTime = b.NextOffset(), max(x.maxTime, b.MaxTime())
	x.size += int64(b.Size())
	x.offsetSum += b.BaseOffset()
}

// last returns the number of the last entry that is early enough, or 0.
func (x *index) last(early func(indexEntry) bool) int {
	return max(sort.Search(len(x.entries), func(i int) bool { return !early(x.entries[i]) })-1, 0)
}

// boundary returns where entry i starts, or where the index ends if there is none.
func (x *index) boundary(i int) (position, offset int64) {
	if i < len(x.entries) {
		return x.entries[i].position, x.entries[i].offset
	}
	return x.size, x.next
}

// A view is a segment as it was at one moment. It can be read without a lock until release.
type view struct {
	segmentMeta
	partition *Partition
	segment   *segment
	written   int64
	tail      []byte
	index     index
	damaged   []int64
}

// view is called under mu.
func (p *Partition) view(s *segment) *view {
	s.file.hold()
	s.read = true
	v := &view{s.segmentMeta, p, s, s.written, s.tail, s.index, s.damaged}
	v.index.entries = slices.Clip(v.index.entries)
	return v
}

func (v *view) release() { v.segment.file.release() }

// bytes returns the segment from one position to another, in buffer unless it is all in memory.
func (v *view) bytes(buffer []byte, from, to int64) ([]byte, error) {
	if from >= v.written {
		return v.tail[from-v.written : to-v.written], nil
	}
	buffer = buffer[:to-from]
	inFile := min(to, v.written) - from
	copy(buffer[inFile:], v.tail)
	return buffer, v.segment.file.readAt(buffer[:inFile], from)
}
