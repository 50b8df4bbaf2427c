package log

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker/internal/buffers"
	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/internal/batch"
)

// walk shows the header of each batch from position from, until visit returns false or a batch starts at or after
// position to. It reads window bytes at a time.
func (v *view) walk(from, to int64, window int, visit func(position int64, header batch.Batch) bool) error {
	buffer := buffers.Get(window)
	defer buffer.Release()
	var data []byte
	for position, next, length := from, v.base, int64(window); position < to; {
		if len(data) < batch.HeaderSize {
			var err error
			data, err = v.bytes(buffer.Bytes, position, min(position+length, to+batch.HeaderSize, v.size))
			if endsEarly(err) && length > batch.HeaderSize { // find just where
				data, length, window = nil, batch.HeaderSize, batch.HeaderSize
				continue
			} else if err != nil {
				return v.fault(position, true, err)
			}
		}
		if err := v.checkHeader(data, position, next); err != nil {
			return v.fault(position, true, err)
		}
		header := batch.Batch(data)
		if !visit(position, header) {
			break
		}
		if length = int64(window); header.Size() > window {
			length = batch.HeaderSize // the next is likely large too
		}
		position, next, data = position+int64(header.Size()), header.NextOffset(), data[min(header.Size(), len(data)):]
	}
	return nil
}

func endsEarly(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) }

// checkHeader checks what the CRC does not cover, for a batch that follows offset next.
func (v *view) checkHeader(data []byte, position, next int64) error {
	if _, _, err := batch.Split(data); len(data) < batch.HeaderSize || err != nil && !errors.Is(err, batch.ErrShort) {
		return fmt.Errorf("%w: no batch starts there", batch.ErrCorrupt)
	}
	b := batch.Batch(data)
	if b.LeaderEpoch() != LeaderEpoch || position+int64(b.Size()) > v.size || b.BaseOffset() < next || b.LastOffsetDelta() < 0 || b.BaseOffset() >= v.next-int64(b.LastOffsetDelta()) {
		return fmt.Errorf("%w: its header is impossible", batch.ErrCorrupt)
	}
	return nil
}

// fault remembers damage, so that readers stop before it, and returns what they are told. Other errors may pass.
func (v *view) fault(position int64, broken bool, cause error) error {
	p := v.partition
	if !endsEarly(cause) && !errors.Is(cause, batch.ErrCorrupt) {
		p.log.logger.Error("cannot read a segment", "partition", p.String(), "error", cause)
		return refusal.New(kerr.KafkaStorageError, "read %s: %v", p, cause)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noteDamage(v.segment, position, broken, cause)
	return v.damageAt(position)
}

func (v *view) damageAt(position int64) error {
	return refusal.New(kerr.CorruptMessage, "%s is damaged at byte %d of %s", v.partition, position, v.segment.file.name)
}

// noteDamage is called under mu.
func (p *Partition) noteDamage(s *segment, position int64, broken bool, cause error) {
	if broken {
		s.broken.Store(true)
	}
	if !slices.Contains(s.damaged, position) {
		s.damaged = append(s.damaged, position)
		p.log.logger.Error("a segment is damaged, and readers stop there; restore the file from a backup, or delete the records before next_offset",
			"partition", p.String(), "file", s.file.name, "byte", position, "next_offset", s.next, "error", cause)
	}
}

// buildIndex makes the index cover the view, or as much of it as lies before damage.
func (v *view) buildIndex() error {
	x := &v.index
	if x.size == v.size || slices.Contains(v.damaged, x.size) {
		return nil
	}
	var bad error
	err := v.walk(x.size, v.size, 256<<10, func(position int64, header batch.Batch) bool {
		if v.version == 0 && header.BaseOffset() != max(x.next, v.base) {
			bad = v.fault(position, true, fmt.Errorf("%w: its offset is out of turn", batch.ErrCorrupt))
			return false
		}
		x.add(header)
		return true
	})
	if err == nil && bad == nil && x.offsetSum != v.offsetSum {
		*x = index{}
		return v.fault(0, true, fmt.Errorf("%w: an offset in the segment has changed", batch.ErrCorrupt))
	}
	if err != nil && !errors.Is(err, kerr.CorruptMessage) {
		return err
	}
	v.partition.mu.Lock()
	defer v.partition.mu.Unlock()
	if v.damaged = v.segment.damaged; v.segment.index.size < x.size {
		v.segment.index = *x
	}
	return nil
}

// seek returns the first batch from index entry i on that is wanted, or else the next entry's: where it starts, and its
// base offset.
func (v *view) seek(i int, wanted func(position int64, header batch.Batch) bool) (position, offset int64, err error) {
	from, _ := v.index.boundary(i)
	position, offset = v.index.boundary(i + 1)
	err = v.walk(from, min(position, from+indexIntervalBytes), indexIntervalBytes+batch.HeaderSize, func(at int64, header batch.Batch) bool {
		if !wanted(at, header) {
			return true
		}
		position, offset = at, header.BaseOffset()
		return false
	})
	return position, offset, err
}

// locate returns the first batch that ends after offset, or the end of the index.
func (v *view) locate(offset int64) (position, base int64, err error) {
	if offset >= v.index.next {
		return v.index.size, v.index.next, nil
	}
	i := v.index.last(func(e indexEntry) bool { return e.offset <= offset })
	if e := v.index.entries[i]; e.offset >= offset {
		return e.position, e.offset, nil
	}
	return v.seek(i, func(_ int64, header batch.Batch) bool { return header.NextOffset() > offset })
}

// locateByte returns the batch that holds a position within the index.
func (v *view) locateByte(at int64) (position, base int64, err error) {
	i := v.index.last(func(e indexEntry) bool { return e.position <= at })
	return v.seek(i, func(position int64, header batch.Batch) bool { return position+int64(header.Size()) > at })
}
