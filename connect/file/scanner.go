package file

import (
	"io"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace-io/millrace/internal/lines"
)

// A scanner walks the lines of a file that are not blank. It hashes their text, with a newline before each, so that a
// file is known again under any name, compression and line ending.
type scanner struct {
	*lines.Reader

	hash   xxhash.Digest
	hashed int64
	// watch is told when hashed reaches watchAt, and returns the next length to stop at.
	watch   func() int64
	watchAt int64
}

func newScanner(r io.Reader) (*scanner, error) {
	reader, err := lines.NewReader(r)
	if err != nil {
		return nil, err
	}
	s := &scanner{Reader: reader, watchAt: -1}
	s.hash.Reset()
	s.Digest = s.digest
	return s, nil
}

// scan starts at the beginning of the file.
func (in input) scan() (*scanner, *io.SectionReader, error) {
	section := io.NewSectionReader(in.file, 0, in.info.Size())
	s, err := newScanner(section)
	return s, section, err
}

func (s *scanner) digest(text []byte) {
	for s.watchAt >= 0 && s.watchAt <= s.hashed+int64(len(text)) {
		n := s.watchAt - s.hashed
		_, _ = s.hash.Write(text[:n])
		s.hashed, text = s.watchAt, text[n:]
		s.watchAt = s.watch()
	}
	_, _ = s.hash.Write(text)
	s.hashed += int64(len(text))
}
