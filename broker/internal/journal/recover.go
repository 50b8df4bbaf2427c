package journal

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/millrace-io/millrace/broker/internal/disk"
)

// ErrDamaged means that acknowledged entries cannot be read.
var ErrDamaged = errors.New("the journal is damaged")

// Name returns the file that holds a generation. Two files take turns.
func Name(generation int64) string { return fmt.Sprintf("journal-%d", generation%2) }

// Create makes the files of an empty journal.
func Create(dir disk.FS) error {
	for generation := range int64(2) {
		f, err := dir.Open(Name(generation), true)
		if err != nil {
			return err
		}
		_, err = f.WriteAt(zeros[:], 0)
		if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return dir.SyncDir()
}

// Open replays the frames of a generation and, after calling rotated, those of the next if there are any.
// A last frame that is not whole was never acknowledged, and is dropped.
func Open(dir disk.FS, generation int64, salt uint32, replay func(entries []byte) error, rotated func()) (*Journal, error) {
	j := &Journal{salt: salt, head: header{generation: generation}}
	j.changed.L = &j.mu
	for i := range int64(2) {
		if err := j.recover(dir, generation+i, replay, rotated); err != nil {
			return nil, errors.Join(err, j.closeFiles())
		}
	}
	j.generation, j.bytes = j.head.generation, j.head.position
	return j, nil
}

func (j *Journal) recover(dir disk.FS, generation int64, replay func([]byte) error, rotated func()) error {
	f, err := dir.Open(Name(generation), false)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s is missing", ErrDamaged, Name(generation))
	} else if err != nil {
		return err
	}
	j.files[generation%2].File = f
	// A killed process leaves frames that can be read but are not yet durable.
	if err := f.Sync(); err != nil {
		return err
	}
	data, err := disk.ReadAll(f)
	if err != nil {
		return err
	}
	j.files[generation%2].size = int64(len(data))
	for position, end := int64(0), int64(0); position < int64(len(data)); {
		h, entries, ok := readFrame(data, generation, position, j.salt)
		if !ok {
			position += blockBytes
			continue
		}
		if position != end {
			return unreadable(generation, end)
		}
		if generation != j.head.generation {
			if h.previousBytes != j.head.position {
				return unreadable(j.head.generation, j.head.position)
			}
			rotated()
		}
		if err := replay(entries); err != nil {
			return fmt.Errorf("%w: %s at byte %d: %w", ErrDamaged, Name(generation), position, err)
		}
		end += int64(padded(headerBytes + len(entries)))
		position, h.position = end, end
		j.head = h
	}
	return nil
}

func unreadable(generation, position int64) error {
	return fmt.Errorf("%w: %s cannot be read at byte %d, and acknowledged writes follow", ErrDamaged, Name(generation), position)
}
