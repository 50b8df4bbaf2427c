// Package file reads files of lines into a topic, exactly once.
//
// A file may be plain or gzip, in UTF-8 or in UTF-16 with a byte-order mark, with any line ending. Each line that is
// not blank becomes a record, with [NameHeader] and [LineHeader]. A line that cannot be one becomes a dead letter.
package file

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"time"

	"github.com/millrace-io/millrace/connect"
)

// MaxLineBytes is the longest line that becomes a record. It leaves room for the headers and a key.
const MaxLineBytes = connect.MaxRecordBytes - 10_000

// An Option changes how lines become records.
type Option func(*options)

type options struct {
	key    func([]byte) ([]byte, error)
	time   func([]byte) (time.Time, error)
	remove bool
}

// Key gives each line a key, which spreads the lines over partitions. By default they all go to one, in order.
// An error makes the line a dead letter. The key may be part of the line.
func Key(key func(line []byte) ([]byte, error)) Option { return func(o *options) { o.key = key } }

// Time gives each line its timestamp. The default is the time of reading. An error makes the line a dead letter.
func Time(of func(line []byte) (time.Time, error)) Option { return func(o *options) { o.time = of } }

func apply(all []Option) (o options) {
	for _, option := range all {
		option(&o)
	}
	return o
}

// Lines returns a source that reads a file into a topic and finishes.
//
// A file is known by its lines, not its path. One that was read before adds nothing, one that has grown adds its new
// lines, and any other is read from its start.
func Lines(path, topic string, options ...Option) connect.Connector {
	return LinesOf([]string{path}, topic, options...)
}

// LinesOf is [Lines] for several files, which it reads in turn. A program has one such source for a topic.
func LinesOf(paths []string, topic string, options ...Option) connect.Connector {
	o := apply(options)
	return connect.NewSource("file-"+topic, connect.Topic{Name: topic, Keep: true}, connect.SourceFunc(func(ctx context.Context, w *connect.Writer) error {
		positions, err := saved(w, func(position) bool { return true })
		if err != nil {
			return err
		}
		known := newIndex(positions)
		for _, path := range paths {
			in, err := open(path)
			if err != nil {
				return err
			}
			err = o.read(ctx, w, in, known)
			in.close()
			if err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
		return nil
	}))
}

// An unreadable is the failure of a file that has added nothing.
type unreadable struct{ error }

func (u unreadable) Unwrap() error { return u.error }

// read adds the lines of in that follow the longest known position that it starts with. Its own becomes known.
func (o options) read(ctx context.Context, w *connect.Writer, in input, known *index) error {
	found, err := known.recognize(ctx, in)
	if err != nil {
		return unreadable{err}
	}
	log, name := w.Env().Logger.With("file", in.file.Name()), storedName(filepath.Base(in.file.Name()))
	switch {
	case !found.more && found.key != "":
		log.Info("the file has been read before, and adds nothing")
		return nil
	case !found.more:
		log.Info("the file is empty")
		return nil
	case found.extendedLine > 0:
		log.Warn("a line was unfinished when it was last read, and is now read again whole", "line", found.extendedLine)
	case found.key == "" && known.names[name]:
		log.Warn("the file differs from the one read before under this name, so all its lines are added")
	}
	at := position{key: rand.Text(), Name: name}
	if found.key != "" && !found.Done { // a finished file's position stays, as its shorter self may come again
		at.key = found.key
		delete(known.positions, found.content)
	}
	err = o.copyLines(ctx, w, in, &at, found.lines)
	known.add(at)
	return err
}
