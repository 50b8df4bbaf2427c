// Package file reads files of lines into a topic, exactly once.
//
// A file may be plain or gzip, in UTF-8 or in UTF-16 with a byte-order mark, with any line ending. Each line that is
// not blank becomes a record, with [NameHeader] and [LineHeader]. A line that cannot be one becomes a dead letter.
package file

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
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
		for _, path := range paths {
			in, err := open(path)
			if err != nil {
				return err
			}
			err = o.read(ctx, w, in, func(position) bool { return true })
			in.close()
			if err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
		return nil
	}))
}

type savedPosition struct {
	key string
	position
}

// saved returns the stored positions that are wanted.
func saved(w *connect.Writer, wanted func(position) bool) (known []savedPosition, err error) {
	for key, data := range w.Positions() {
		p := savedPosition{key: key}
		if err := json.Unmarshal(data, &p.position); err != nil {
			return nil, fmt.Errorf("the stored position %q is unreadable: %w", key, err)
		}
		if wanted(p.position) {
			known = append(known, p)
		}
	}
	return known, nil
}

// An unreadable is the failure of a file that has added nothing.
type unreadable struct{ error }

func (u unreadable) Unwrap() error { return u.error }

// read adds the lines of in that follow the longest of the candidate positions that it starts with.
func (o options) read(ctx context.Context, w *connect.Writer, in input, candidate func(position) bool) error {
	known, err := saved(w, candidate)
	if err != nil {
		return err
	}
	found, err := recognize(ctx, in, known)
	if err != nil {
		return unreadable{err}
	}
	log, name := w.Env().Logger.With("file", in.file.Name()), filepath.Base(in.file.Name())
	switch {
	case !found.more && found.key != "":
		log.Info("the file has been read before, and adds nothing")
		return nil
	case !found.more:
		log.Info("the file is empty")
		return nil
	case found.extendedLine > 0:
		log.Warn("a line was unfinished when it was last read, and is now read again whole", "line", found.extendedLine)
	case found.key == "" && slices.ContainsFunc(known, func(p savedPosition) bool { return p.Name == name }):
		log.Warn("the file differs from the one read before under this name, so all its lines are added")
	}
	if found.key == "" || found.Done { // a finished file's position stays, as its shorter self may come again
		found.key = rand.Text()
	}
	return o.copyLines(ctx, w, in, found.key, found.lines)
}

// A match is the longest committed start of a file.
type match struct {
	savedPosition
	lines        int64 // not counting blank ones
	extendedLine int64 // the number of a line that has grown since it was committed
	more         bool  // lines follow
}

// recognize compares the file with what has been committed. It reads a gzip file to its end, where the checksum is,
// so that no line of a damaged one is ever written.
func recognize(ctx context.Context, in input, known []savedPosition) (found match, err error) {
	s, _, err := in.scan()
	if err != nil {
		return found, err
	}
	slices.SortFunc(known, func(a, b savedPosition) int { return cmp.Compare(a.Length, b.Length) })
	var hits []savedPosition
	s.watch = func() int64 {
		for ; len(known) > 0 && known[0].Length == s.hashed; known = known[1:] {
			if known[0].Hash == s.hash.Sum64() {
				hits = append(hits, known[0])
			}
		}
		if len(known) == 0 {
			return -1
		}
		return known[0].Length
	}
	s.watchAt = s.watch()
	hits = nil
	for count := int64(1); s.Next(); count++ {
		found.more = true
		for _, hit := range hits {
			if hit.Length == s.hashed {
				found = match{savedPosition: hit, lines: count}
			} else if hit.Open {
				found = match{savedPosition: hit, lines: count - 1, extendedLine: s.Number, more: true}
			}
		}
		hits = hits[:0]
		if found.more && len(known) == 0 && !s.Compressed {
			break
		}
		if count%checkpointLines == 0 && ctx.Err() != nil {
			return found, ctx.Err()
		}
	}
	return found, s.Err
}
