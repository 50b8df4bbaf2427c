// Package lines reads text as people save it: plain or gzip, in UTF-8 or in UTF-16 with a byte-order mark, with any
// line ending, and with blank lines, which it leaves out.
package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the longest line that a Reader gives whole.
const MaxBytes = 1 << 20

var byteOrderMark, newline = []byte("\ufeff"), []byte{'\n'}

// A Reader walks lines. It gives each as soon as it has arrived, so it suits pipes too.
type Reader struct {
	Line       []byte // valid until the next call
	Number     int64
	Terminated bool
	Overlong   bool // Line is only the start
	Err        error

	Compressed bool
	Separator  byte
	// Digest, if set, is given all of each line's text, with a newline before it.
	Digest func([]byte)

	in  *bufio.Reader
	raw bool
}

// NewReader reads as far as the first line's end, to see how r is written.
func NewReader(r io.Reader) (*Reader, error) {
	s := &Reader{Separator: '\n'}
	size := int64(MaxBytes)
	if sized, ok := r.(*io.SectionReader); ok { // clearing a whole buffer would cost a small file more than reading it
		size = min(size, 2*sized.Size()+1) // UTF-16 grows by half at most
	}
	raw := bufio.NewReader(r)
	r = raw
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		unpacked, err := gzip.NewReader(raw)
		if err != nil {
			return nil, damaged(err)
		}
		s.Compressed, size = true, MaxBytes
		raw = bufio.NewReader(unpacked)
		r = raw
	}
	if mark, _ := raw.Peek(2); string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff" {
		r = transform.NewReader(raw, unicode.BOMOverride(transform.Nop))
	}
	s.in = bufio.NewReaderSize(r, int(size))
	for seen := 0; ; {
		_, err := s.in.Peek(seen + 1)
		head, _ := s.in.Peek(s.in.Buffered())
		switch {
		case bytes.IndexByte(head[seen:], '\n') >= 0:
			return s, nil
		case errors.Is(err, io.EOF), errors.Is(err, bufio.ErrBufferFull):
			if bytes.IndexByte(head, '\r') >= 0 {
				s.Separator = '\r'
			}
			return s, nil
		case err != nil:
			return nil, s.explain(err)
		}
		seen = len(head)
	}
}

// NewRawReader splits r at each newline, and changes or leaves out nothing else.
func NewRawReader(r io.Reader) *Reader {
	return &Reader{Separator: '\n', in: bufio.NewReaderSize(r, MaxBytes), raw: true}
}

// Next moves to the next line, and reports whether there is one.
func (s *Reader) Next() bool {
	for s.Err == nil {
		line, err := s.in.ReadSlice(s.Separator)
		s.Overlong, s.Terminated = false, err == nil
		if err != nil {
			if s.Overlong = errors.Is(err, bufio.ErrBufferFull); !s.Overlong && !s.atEnd(err) || len(line) == 0 {
				return false
			}
		}
		if s.Number++; s.raw {
			s.Line = bytes.TrimSuffix(line, newline)
		} else if s.Line = bytes.TrimPrefix(trimEnding(line), byteOrderMark); !s.Overlong && len(bytes.TrimSpace(s.Line)) == 0 {
			continue
		}
		s.digest(newline)
		s.digest(s.Line)
		if s.Overlong {
			s.skipRest()
		}
		return s.Err == nil
	}
	return false
}

// CheckText refuses a line in an encoding that could only be guessed at.
func CheckText(line []byte) error {
	if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
		return errors.New("the line is not UTF-8 text; save the file as UTF-8")
	}
	return nil
}

func (s *Reader) skipRest() {
	s.Line = bytes.Clone(s.Line)
	for {
		part, err := s.in.ReadSlice(s.Separator)
		s.digest(trimEnding(part))
		if !errors.Is(err, bufio.ErrBufferFull) {
			s.Terminated = err == nil || !s.atEnd(err)
			return
		}
	}
}

// atEnd reports whether err is the proper end of the file, and keeps it if not.
func (s *Reader) atEnd(err error) bool {
	if !errors.Is(err, io.EOF) {
		s.Err = s.explain(err)
	}
	return s.Err == nil
}

func (s *Reader) digest(text []byte) {
	if s.Digest != nil {
		s.Digest(text)
	}
}

func trimEnding(line []byte) []byte {
	for len(line) > 0 && (line[len(line)-1] == '\n' || line[len(line)-1] == '\r') {
		line = line[:len(line)-1]
	}
	return line
}

func (s *Reader) explain(err error) error {
	if s.Compressed {
		return damaged(err)
	}
	return err
}

func damaged(err error) error {
	return fmt.Errorf("the gzip file is cut short or damaged; fetch or pack it again: %w", err)
}
