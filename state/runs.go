package state

import (
	"bytes"
	"errors"
	"slices"
)

const (
	fileBytes = 4 << 20
	// A merge takes leastMerged runs or more, none much larger than the newer ones together: so a row is written again
	// only when its run has doubled. Past manyRuns sizes do not matter, and at maxRuns checkpoints wait.
	leastMerged, manyRuns, maxRuns = 4, 12, 24
	// Two merges run at once, so that a long one does not let small runs pile up.
	maxMerges = 2
)

// A run is files in order of key, none of which overlap. Its rows replace those of older runs.
type run struct {
	Files   []*file
	merging bool
}

func (r *run) size() (bytes int64) {
	for _, f := range r.Files {
		bytes += f.Size
	}
	return max(bytes, 1<<20) // small ones are all alike
}

// filesFrom leaves out the files that end before key.
func filesFrom(files []*file, key []byte) []*file {
	i, _ := slices.BinarySearchFunc(files, key, func(f *file, key []byte) int { return bytes.Compare(f.last, key) })
	return files[i:]
}

// withFiles puts large files in the newest run if they fit between its own, as another store's do.
func withFiles(runs []*run, files []*file) []*run {
	if len(files) == 0 {
		return runs
	}
	if n := len(runs); n > 0 && !runs[n-1].merging && files[0].Size > fileBytes/4 {
		own := runs[n-1].Files
		if after := filesFrom(own, files[0].first); len(after) == 0 || bytes.Compare(files[len(files)-1].last, after[0].first) < 0 {
			return append(runs[:n-1], &run{Files: slices.Concat(own[:len(own)-len(after)], files, after)})
		}
	}
	return append(runs, &run{Files: files})
}

// walk visits each key's newest row in order, starting at from, while visit returns true. A nil value is a delete.
func walk(runs []*run, from []byte, visit func(key, value []byte) bool) error {
	return readingFiles(func() error {
		cursors := make([]cursor, len(runs))
		for i, r := range runs {
			cursors[i].files = r.Files
			if err := cursors[i].seek(from); err != nil {
				return err
			}
		}
		for least := []*cursor(nil); ; least = least[:0] {
			for i := range cursors {
				c, order := &cursors[i], -1
				if len(c.files) == 0 {
					continue
				} else if len(least) > 0 {
					order = bytes.Compare(c.key, least[0].key)
				}
				if order < 0 {
					least = least[:0]
				}
				if order <= 0 {
					least = append(least, c)
				}
			}
			if len(least) == 0 {
				return nil
			}
			if newest := least[len(least)-1]; !visit(newest.key, newest.value) {
				return nil
			}
			for _, c := range least {
				if err := c.next(); err != nil {
					return err
				}
			}
		}
	})
}

// worthMerging returns neighbouring runs, or nil.
func worthMerging(runs []*run) []*run {
	for end := len(runs); end >= leastMerged; end-- {
		start, total := end, int64(0)
		for ; start > 0 && !runs[start-1].merging; start-- {
			size := runs[start-1].size()
			if start < end && size > total*3/2 && (len(runs) <= manyRuns || end-start >= leastMerged) {
				break
			}
			total += size
		}
		if end-start >= leastMerged {
			return runs[start:end]
		}
	}
	return nil
}

// startMerges is called under changing.
func (d *disk) startMerges() {
	for d.merges < maxMerges && !d.closing.Load() {
		runs := worthMerging(d.contents.Runs)
		if runs == nil {
			return
		}
		for _, r := range runs {
			r.merging = true
		}
		d.merges++
		go d.merge(runs, d.contents)
	}
}

var errClosing = errors.New("the database is closing")

// merge replaces runs with one. It leaves out the rows of dropped stores, and deletes that hide nothing.
func (d *disk) merge(runs []*run, as contents) {
	live, total := map[storePrefix]bool{}, int64(0)
	for _, s := range as.Stores {
		live[s.Prefix] = true
	}
	for _, r := range runs {
		total += r.size()
	}
	w := d.newWriter(int(min(max(fileBytes, total/4096), 16*fileBytes))) // a process can map only so many files
	oldest, store, wanted := runs[0] == as.Runs[0], storePrefix(0), false
	err := walk(runs, nil, func(key, value []byte) bool {
		if prefixOf(key) != store {
			store, wanted = prefixOf(key), live[prefixOf(key)]
		}
		if wanted && (value != nil || !oldest) {
			w.add(key, value)
		}
		if d.closing.Load() && len(as.Runs) <= manyRuns { // or short runs of a program would never merge
			w.err = errClosing
		}
		return w.err == nil
	})
	files, err := w.finish(err)

	d.changing.Lock()
	defer d.changing.Unlock()
	defer d.merged.Broadcast()
	if d.merges--; err == nil {
		err = d.change(func(c *contents) {
			at := slices.Index(c.Runs, runs[0])
			if c.Runs = slices.Delete(c.Runs, at, at+len(runs)); len(files) > 0 {
				c.Runs = slices.Insert(c.Runs, at, &run{Files: files})
			}
		})
	}
	if err == nil {
		d.startMerges()
	} else if !errors.Is(err, errClosing) {
		d.failed(err)
	}
}

// stopMerging ends the merges that are under way, and starts no more.
func (d *disk) stopMerging() {
	d.closing.Store(true)
	d.changing.Lock()
	defer d.changing.Unlock()
	for d.merges > 0 {
		d.merged.Wait()
	}
}
