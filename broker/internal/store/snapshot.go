package store

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/broker/internal/disk"
	"github.com/millrace-io/millrace/broker/internal/journal"
)

// A snapshot is the magic, the format version, the folder's identity, the generation that follows, each part, and a
// CRC of all that. The version covers the journal and the segments too.
const (
	snapshotName  = "snapshot"
	temporaryName = "snapshot.new"
	magic         = "millrace broker\n"
	formatVersion = 1

	// SegmentSuffix ends the name of every file of records.
	SegmentSuffix = ".segment"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type identity struct{ cluster, secret [16]byte }

func (id identity) salt() uint32 { return binary.BigEndian.Uint32(id.secret[:]) }

func (s *Store) codeState(c *codec.Coder, generation *int64) {
	c.ID(&s.id.cluster)
	c.ID(&s.id.secret)
	c.Int64s(generation)
	for _, code := range s.parts {
		code(c)
	}
}

func (s *Store) encodeSnapshot(generation int64) []byte {
	c := &codec.Coder{Data: append([]byte(magic), formatVersion)}
	s.codeState(c, &generation)
	return binary.BigEndian.AppendUint32(c.Data, crc32.Checksum(c.Data, castagnoli))
}

func (s *Store) loadSnapshot() (generation int64, err error) {
	// A killed process may have left names that are not yet durable.
	if err := s.dir.SyncDir(); err != nil {
		return 0, err
	}
	data, err := s.readFile(snapshotName)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, s.create()
	} else if err != nil {
		return 0, err
	}
	end := len(data) - crc32.Size
	if end <= len(magic) || !bytes.HasPrefix(data, []byte(magic)) || crc32.Checksum(data[:end], castagnoli) != binary.BigEndian.Uint32(data[end:]) {
		return 0, errors.New("the snapshot is damaged; restore the folder from a backup")
	}
	if version := data[len(magic)]; version != formatVersion {
		return 0, fmt.Errorf("the folder has format %d and this broker reads format %d; use the release that wrote it", version, formatVersion)
	}
	c := codec.Reader(data[len(magic)+1 : end])
	if s.codeState(c, &generation); c.Err() != nil {
		return 0, fmt.Errorf("the snapshot is damaged: %w", c.Err())
	}
	return generation, nil
}

func (s *Store) readFile(name string) ([]byte, error) {
	f, err := s.dir.Open(name, false)
	if err != nil {
		return nil, err
	}
	data, err := disk.ReadAll(f)
	return data, errors.Join(err, f.Close())
}

// create sets up a folder, unless it holds data that has lost its snapshot.
func (s *Store) create() error {
	names, err := s.dir.List()
	if err != nil {
		return err
	}
	for _, name := range names {
		used := strings.HasSuffix(name, SegmentSuffix)
		if name == journal.Name(0) || name == journal.Name(1) {
			data, err := s.readFile(name)
			if err != nil {
				return err
			}
			used = slices.ContainsFunc(data, func(b byte) bool { return b != 0 })
		}
		if used {
			return fmt.Errorf("the folder holds %s but its snapshot is missing; restore it from a backup, or empty it to start again", name)
		}
	}
	_, _ = rand.Read(s.id.cluster[:]) // never fails
	_, _ = rand.Read(s.id.secret[:])
	s.id.cluster[0] &= 0x7f // in base 64 it must not start with a dash, which tools take for a flag
	if err := journal.Create(s.dir); err != nil {
		return err
	}
	return s.writeSnapshot(s.encodeSnapshot(0))
}

func (s *Store) writeSnapshot(data []byte) error {
	if err := s.dir.Remove(temporaryName); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f, err := s.dir.Open(temporaryName, true)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = disk.SyncFailure(f.Sync())
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := s.dir.Rename(temporaryName, snapshotName); err != nil {
		return err
	}
	return disk.SyncFailure(s.dir.SyncDir())
}
