package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// A Codec is a batch's compression, numbered as on the wire.
type Codec byte

const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// ErrTooLarge means that a batch unpacks to more than the caller allows.
var ErrTooLarge = errors.New("record batch unpacks to more than the limit")

// xerialMagic starts the framing that Java puts around Snappy blocks: 16 bytes, then each block after its length.
const xerialMagic, xerialHeaderSize = "\x82SNAPPY\x00", 16

type (
	resettableReader struct {
		io.WriterTo
		reset func(io.Reader) error
	}
	resettableWriter interface {
		io.WriteCloser
		Reset(io.Writer)
	}
)

var readers = [...]sync.Pool{
	Gzip: {New: func() any { r := new(gzip.Reader); return &resettableReader{r, r.Reset} }},
	LZ4: {New: func() any {
		r := lz4.NewReader(nil)
		return &resettableReader{r, func(src io.Reader) error { r.Reset(src); return nil }}
	}},
	Zstd: {New: func() any {
		r, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(128<<20))
		return &resettableReader{r, r.Reset}
	}},
}

var writers = [...]sync.Pool{
	Gzip: {New: func() any { return gzip.NewWriter(nil) }},
	LZ4: {New: func() any {
		w := lz4.NewWriter(nil)
		_ = w.Apply(lz4.BlockSizeOption(lz4.Block64Kb)) // a valid option on a new writer
		return w
	}},
	Zstd: {New: func() any {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderLevel(zstd.SpeedFastest))
		return w
	}},
}

func compress(codec Codec, dst, src []byte) []byte {
	switch codec {
	case None:
		return append(dst, src...)
	case Snappy:
		dst = slices.Grow(dst, s2.MaxEncodedLen(len(src)))
		return dst[:len(dst)+len(s2.EncodeSnappy(dst[len(dst):cap(dst)], src))]
	default:
		out := bytes.NewBuffer(dst)
		w := writers[codec].Get().(resettableWriter)
		defer writers[codec].Put(w)
		w.Reset(out)
		_, _ = w.Write(src) // a bytes.Buffer takes everything
		_ = w.Close()
		return out.Bytes()
	}
}

func decompress(codec Codec, dst, src []byte, limit int) (out []byte, err error) {
	switch codec {
	case None:
		return src, nil
	case Snappy:
		out, err = unsnappy(dst, src, limit)
	case Gzip, LZ4, Zstd:
		out, err = unstream(codec, dst, src, limit)
	default:
		err = fmt.Errorf("unknown compression %d", codec)
	}
	if err != nil && !errors.Is(err, ErrTooLarge) {
		err = fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return out, err
}

func unstream(codec Codec, dst, src []byte, limit int) ([]byte, error) {
	r := readers[codec].Get().(*resettableReader)
	defer readers[codec].Put(r)
	if err := r.reset(bytes.NewReader(src)); err != nil {
		return nil, err
	}
	out := &appender{dst, limit}
	_, err := r.WriteTo(out)
	return out.data, err
}

// An appender takes whole blocks, so that a batch of one block is one allocation of the right size, never zeroed.
type appender struct {
	data  []byte
	limit int
}

func (a *appender) Write(block []byte) (int, error) {
	if len(block) > a.limit-len(a.data) {
		return 0, ErrTooLarge
	}
	if len(a.data) > 0 && len(block) > cap(a.data)-len(a.data) {
		a.data = slices.Grow(a.data, max(len(block), len(a.data)))
	}
	a.data = append(a.data, block...)
	return len(block), nil
}

func unsnappy(dst, src []byte, limit int) ([]byte, error) {
	if len(src) < xerialHeaderSize || !bytes.HasPrefix(src, []byte(xerialMagic)) {
		return appendSnappyBlock(dst, src, limit)
	}
	for src = src[xerialHeaderSize:]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		var err error
		if dst, err = appendSnappyBlock(dst, src[4:end], limit); err != nil {
			return nil, err
		}
		src = src[end:]
	}
	return dst, nil
}

func appendSnappyBlock(dst, block []byte, limit int) ([]byte, error) {
	size, err := s2.DecodedLen(block)
	if err != nil {
		return nil, err
	}
	if size > limit-len(dst) {
		return nil, ErrTooLarge
	}
	dst = slices.Grow(dst, size)
	_, err = s2.Decode(dst[len(dst):len(dst)+size], block)
	return dst[:len(dst)+size], err
}
