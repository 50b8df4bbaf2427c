package file

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// bufferBytes holds any line that fits a record.
const bufferBytes = 1 << 20

var byteOrderMark = []byte("\ufeff")

// A scanner walks the lines of a file that are not blank. It hashes their text, with a newline before each, so that a
// file is known again under any name, compression and line ending.
type scanner struct {
	line       []byte // valid until the next call
	number     int64
	terminated bool
	overlong   bool // line is only the start
	err        error

	hash   xxhash.Digest
	hashed int64
	// watch is told when hashed reaches watchAt, and returns the next length to stop at.
	watch   func() int64
	watchAt int64

	compressed bool
	in         *bufio.Reader
	separator  byte
}

func newScanner(r io.Reader) (*scanner, error) {
	s := &scanner{separator: '\n', watchAt: -1}
	s.hash.Reset()
	raw := bufio.NewReader(r)
	r = raw
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		unpacked, err := gzip.NewReader(raw)
		if err != nil {
			return nil, damaged(err)
		}
		s.compressed = true
		raw = bufio.NewReader(unpacked)
		r = raw
	}
	if mark, _ := raw.Peek(2); string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff" {
		r = transform.NewReader(raw, unicode.BOMOverride(transform.Nop))
	}
	s.in = bufio.NewReaderSize(r, bufferBytes)
	head, err := s.in.Peek(bufferBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, s.explain(err)
	}
	if bytes.IndexByte(head, '\n') < 0 && bytes.IndexByte(head, '\r') >= 0 {
		s.separator = '\r'
	}
	return s, nil
}

// scan starts at the beginning of the file.
func (in input) scan() (*scanner, *io.SectionReader, error) {
	section := io.NewSectionReader(in.file, 0, in.info.Size())
	s, err := newScanner(section)
	return s, section, err
}

func (s *scanner) next() bool {
	for s.err == nil {
		line, err := s.in.ReadSlice(s.separator)
		s.overlong, s.terminated = false, err == nil
		if err != nil {
			if s.overlong = errors.Is(err, bufio.ErrBufferFull); !s.overlong && !s.atEnd(err) || len(line) == 0 {
				return false
			}
		}
		s.number++
		s.line = bytes.TrimPrefix(trimEnding(line), byteOrderMark)
		if !s.overlong && len(bytes.TrimSpace(s.line)) == 0 {
			continue
		}
		s.digest([]byte{'\n'})
		s.digest(s.line)
		if s.overlong {
			s.skipRest()
		}
		return s.err == nil
	}
	return false
}

func (s *scanner) skipRest() {
	s.line = bytes.Clone(s.line)
	for {
		part, err := s.in.ReadSlice(s.separator)
		s.digest(trimEnding(part))
		if !errors.Is(err, bufio.ErrBufferFull) {
			s.terminated = err == nil || !s.atEnd(err)
			return
		}
	}
}

// atEnd reports whether err is the proper end of the file, and keeps it if not.
func (s *scanner) atEnd(err error) bool {
	if !errors.Is(err, io.EOF) {
		s.err = s.explain(err)
	}
	return s.err == nil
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

func trimEnding(line []byte) []byte {
	for len(line) > 0 && (line[len(line)-1] == '\n' || line[len(line)-1] == '\r') {
		line = line[:len(line)-1]
	}
	return line
}

func (s *scanner) explain(err error) error {
	if s.compressed {
		return damaged(err)
	}
	return err
}

func damaged(err error) error {
	return fmt.Errorf("the gzip file is cut short or damaged; fetch or pack it again: %w", err)
}
