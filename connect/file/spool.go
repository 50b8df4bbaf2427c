package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/kafka"
)

const (
	doneFolder, failedFolder = "done", "failed"
	pollInterval             = 100 * time.Millisecond
	// settleTime is how long a file must lie unchanged before it is read, in case it is being written in place.
	settleTime = time.Second
	// Small files share their two commits, up to these bounds.
	maxGroupFiles, maxGroupBytes = 500, 8 << 20
)

// Remove makes [Spool] delete a file that it has read, rather than keep it in done.
func Remove() Option { return func(o *options) { o.remove = true } }

// Spool returns a source that reads each file that appears in a folder, oldest first, and then moves it to the folder
// done inside. A file that cannot be read is moved to failed, with a dead letter. A drain ends when the folder is empty.
//
// Write a file under a name that starts with a dot or ends in .tmp, and rename it when it is whole.
func Spool(dir, topic string, options ...Option) connect.Connector {
	s := spool{dir: dir, options: apply(options)}
	return connect.NewSource("spool-"+topic, connect.Topic{Name: topic, Keep: true}, s)
}

type spool struct {
	dir string
	options
}

// A sighting is a waiting file, and when it was last seen to change.
type sighting struct {
	fs.FileInfo
	since time.Time
}

func (s spool) Read(ctx context.Context, w *connect.Writer) error {
	var waiting []sighting
	for {
		var err error
		if waiting, err = s.list(waiting); err != nil {
			return err
		}
		// A crash can fall between moving a file and forgetting it.
		if err := forget(w, func(p position) bool {
			return p.Done && !slices.ContainsFunc(waiting, func(f sighting) bool { return storedName(f.Name()) == p.Name })
		}); err != nil || len(waiting) == 0 && w.Env().Drain {
			return err
		}
		settled := slices.DeleteFunc(slices.Clone(waiting), func(f sighting) bool { return time.Since(f.since) < settleTime })
		for len(settled) > 0 {
			n := 0
			for size := int64(0); n < min(len(settled), maxGroupFiles) && size < maxGroupBytes; n++ {
				size += settled[n].Size()
			}
			if err := s.take(ctx, w, settled[:n]); err != nil {
				return err
			}
			settled = settled[n:]
		}
		if err := kafka.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

func (s spool) list(before []sighting) (waiting []sighting, err error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, err
	}
	known := map[string]sighting{}
	for _, f := range before {
		known[f.Name()] = f
	}
	for _, entry := range entries {
		name := strings.ToLower(entry.Name())
		if strings.HasPrefix(name, ".") || slices.Contains([]string{".tmp", ".part", ".crdownload"}, filepath.Ext(name)) {
			continue
		}
		info, err := os.Stat(filepath.Join(s.dir, entry.Name()))
		if err != nil || !info.Mode().IsRegular() { // gone again, or a folder
			continue
		}
		f, ok := known[entry.Name()]
		if !ok || !unchanged(f.FileInfo, info) {
			if f = (sighting{info, info.ModTime()}); ok || f.since.After(time.Now()) { // another machine's clock, perhaps
				f.since = time.Now()
			}
		}
		waiting = append(waiting, f)
	}
	slices.SortFunc(waiting, func(a, b sighting) int {
		return cmp.Or(a.ModTime().Compare(b.ModTime()), strings.Compare(a.Name(), b.Name()))
	})
	return waiting, nil
}

func unchanged(a, b fs.FileInfo) bool { return a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) }

func (s spool) changed(f sighting) bool {
	now, err := os.Stat(filepath.Join(s.dir, f.Name()))
	return err != nil || !unchanged(f, now)
}

// take commits files' lines, then moves them, then forgets them. A crash between any two is harmless.
func (s spool) take(ctx context.Context, w *connect.Writer, files []sighting) error {
	positions, err := saved(w, func(position) bool { return true })
	if err != nil {
		return err
	}
	var read []sighting
	failures := map[string]error{}
	for _, f := range files {
		if s.changed(f) {
			continue
		}
		path, name := filepath.Join(s.dir, f.Name()), storedName(f.Name())
		in, err := open(path)
		if err != nil {
			err = unreadable{err}
		} else {
			err = s.read(ctx, w, in, newIndex(slices.DeleteFunc(slices.Clone(positions), func(p position) bool { return p.Name != name || p.Failed != "" })))
			in.close()
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.As(err, new(unreadable)):
			failures[f.Name()] = err
		case err != nil:
			return fmt.Errorf("%s: %w", path, err)
		}
		read = append(read, f)
	}
	for _, f := range read {
		name := storedName(f.Name())
		failed := position{key: "failed " + name, Name: name, Done: true, Failed: fmt.Sprint(f.Size(), f.ModTime().UnixNano())}
		if err := failures[f.Name()]; err != nil && !s.changed(f) && !slices.Contains(positions, failed) {
			failed.save(w)
			w.Reject(connect.Record{Headers: []connect.Header{{Key: NameHeader, Value: []byte(f.Name())}}},
				fmt.Errorf("%s is set aside in %s: %w", f.Name(), filepath.Join(s.dir, failedFolder), err))
		}
	}
	if err := w.Flush(); err != nil {
		return err
	}
	gone := map[string]bool{}
	for _, f := range read {
		switch path := filepath.Join(s.dir, f.Name()); {
		case s.changed(f): // a later round goes on with one that has grown
			continue
		case failures[f.Name()] != nil:
			err = moveInto(filepath.Join(s.dir, failedFolder), path)
		case s.remove:
			err = os.Remove(path)
		default:
			err = moveInto(filepath.Join(s.dir, doneFolder), path)
		}
		if err != nil {
			return err
		}
		gone[storedName(f.Name())] = true
	}
	return forget(w, func(p position) bool { return gone[p.Name] })
}

func forget(w *connect.Writer, which func(position) bool) error {
	positions, err := saved(w, which)
	if err != nil {
		return err
	}
	for _, p := range positions {
		w.Save(p.key, nil)
	}
	return w.Flush()
}

// moveInto never replaces a file: it adds a number to a name that is taken.
func moveInto(dir, path string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	target := filepath.Join(dir, filepath.Base(path))
	if _, err := os.Lstat(target); err == nil {
		target = fmt.Sprintf("%s.%d", target, time.Now().UnixNano())
	}
	return os.Rename(path, target)
}
