package file

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/lines"
)

const (
	// The headers of every record: the file's name without its folder, and the line's number from 1, in decimal.
	NameHeader = "millrace.file"
	LineHeader = "millrace.line"

	checkpointBytes = 512 << 10
	checkpointLines = 4096
	// maxAhead is how far past the clock Kafka lets a timestamp lie, less a margin.
	maxAhead = 55 * time.Minute
)

// An input is an open file, read up to the size that it had then.
type input struct {
	file *os.File
	info os.FileInfo
}

func open(path string) (input, error) {
	info, err := os.Stat(path) // opening a pipe would block
	if err != nil {
		return input{}, err
	}
	if !info.Mode().IsRegular() {
		return input{}, fmt.Errorf("%s is not a regular file, and only those can be read again after a crash", path)
	}
	f, err := os.Open(path)
	return input{f, info}, err
}

func (in input) close() { _ = in.file.Close() } // only read

// copyLines writes the lines of in after the first skip, and saves its progress as at.
func (o options) copyLines(ctx context.Context, w *connect.Writer, in input, at *position, skip int64) error {
	s, section, err := in.scan()
	if err != nil {
		return err
	}
	name := filepath.Base(in.file.Name())
	headers := []connect.Header{{Key: NameHeader, Value: []byte(name)}, {Key: LineHeader}}
	checkpoint := func() error {
		at.content = s.content()
		at.save(w)
		offset, _ := section.Seek(0, io.SeekCurrent)
		w.SetLag(in.info.Size() - offset)
		if err := w.Checkpoint(); err != nil {
			return err
		}
		return ctx.Err()
	}
	for count := int64(1); s.Next(); count++ {
		at.Open = !s.Terminated
		if count <= skip {
			continue
		}
		headers[1].Value = strconv.AppendInt(headers[1].Value[:0], s.Number, 10)
		r := connect.Record{Value: s.Line, Headers: headers}
		if err := o.complete(&r, s.Overlong); err != nil {
			w.Reject(r, fmt.Errorf("%s, line %d: %w", name, s.Number, err))
		} else {
			w.Write(r)
		}
		if s.hashed-at.Length >= checkpointBytes || count%checkpointLines == 0 {
			if err := checkpoint(); err != nil {
				return err
			}
		}
	}
	if s.Err != nil {
		return s.Err
	}
	at.Done = true
	return checkpoint()
}

// complete gives a line's record its key and time, or says why the line cannot be one.
func (o options) complete(r *connect.Record, overlong bool) (err error) {
	if overlong || len(r.Value) > MaxLineBytes {
		return fmt.Errorf("the line is longer than %d bytes", MaxLineBytes)
	}
	if err := lines.CheckText(r.Value); err != nil {
		return err
	}
	if o.key != nil {
		if r.Key, err = o.key(r.Value); err != nil {
			return fmt.Errorf("no key: %w", err)
		}
	}
	if o.time != nil {
		if r.Time, err = o.time(r.Value); err != nil {
			return fmt.Errorf("no time: %w", err)
		}
		if r.Time.Unix() < 0 || time.Until(r.Time) > maxAhead {
			return fmt.Errorf("the time %s is before 1970 or in the future", r.Time.Format(time.RFC3339))
		}
	}
	return nil
}
