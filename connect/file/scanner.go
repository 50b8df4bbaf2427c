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
	// atStop is called as hashed reaches each of the rising stops.
	stops  []int64
	atStop func()
}

func newScanner(r io.Reader) (*scanner, error) {
	reader, err := lines.NewReader(r)
	if err != nil {
		return nil, err
	}
	s := &scanner{Reader: reader}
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

func (s *scanner) content() content { return content{s.hashed, s.hash.Sum64()} }

func (s *scanner) digest(text []byte) {
	for ; len(s.stops) > 0 && s.stops[0] <= s.hashed+int64(len(text)); s.stops = s.stops[1:] {
		n := s.stops[0] - s.hashed
		_, _ = s.hash.Write(text[:n])
		s.hashed, text = s.stops[0], text[n:]
		s.atStop()
	}
	_, _ = s.hash.Write(text)
	s.hashed += int64(len(text))
}
