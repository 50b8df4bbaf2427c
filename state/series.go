package state

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sort"
	"unsafe"

	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
)

// A page splits when it passes either bound, so that a hot key never becomes one huge value.
const pageBytes, pageRows = 8 << 10, 256

// A Series holds rows for each key, in order of time: in one entry while they are few, and in pages after that.
type Series[K comparable, V any] struct {
	heads, pages entries
	keys         Keys[K]
	scratch      []byte
	pageKey      []byte
	refers       bool // V points to other memory
}

// A Row is a value at a time. Several may share a time.
type Row[V any] struct {
	Time  int64
	Value V
}

// A page holds rows or, at the head of a long series, links to the pages that do.
type page[V any] struct {
	rows  []Row[V]
	links *links
	bytes int // the rows' encoded size, estimated between encodings
}

type links struct {
	pages  []link
	nextID uint32
}

type link struct {
	first int64 // the time of the page's first row
	id    uint32
}

// NewSeries returns the series in a space of a cache. It takes the next space too.
func NewSeries[K comparable, V any](cache *Cache, space Space, keys Keys[K], values serde.Codec[V]) *Series[K, V] {
	s := &Series[K, V]{keys: keys, scratch: newScratch(), refers: typeinfo.HoldsReferences[V]()}
	pages := valuesOf[page[V]](pageCodec[V]{values})
	s.heads.attach(cache, space, pages, keys.describe)
	s.pages.attach(cache, space+1, pages, func(key []byte) string { return keys.describe(key[:len(key)-4]) })
	s.pages.unlink = s.unlink
	s.heads.weigh, s.pages.weigh = s.weigh, s.weigh
	s.heads.reach = func(entry unsafe.Pointer) int64 {
		if rows := (*Entry[page[V]])(entry).Value.rows; len(rows) > 0 {
			return rows[len(rows)-1].Time
		}
		return 0
	}
	return s
}

func (s *Series[K, V]) weigh(e *header, encodedBytes int) int {
	p := &typed[page[V]](e).Value
	if p.links != nil {
		return 16*cap(p.links.pages) + 32
	}
	p.bytes = encodedBytes
	weight := cap(p.rows) * int(unsafe.Sizeof(Row[V]{}))
	if s.refers {
		weight += encodedBytes
	}
	return weight
}

// Rows is one key's series. It is good for as long as an [Entry] is, and until a scan removes its last row.
type Rows[K comparable, V any] struct {
	series *Series[K, V]
	head   *Entry[page[V]]
}

// Get returns a key's rows, which may be empty, for scanning.
func (s *Series[K, V]) Get(key K) (Rows[K, V], error) {
	head, err := s.heads.find(s.keys.Bytes(key, &s.scratch))
	return Rows[K, V]{s, typed[page[V]](head)}, err
}

// Edit returns a key's rows. The caller must leave at least one in them.
func (s *Series[K, V]) Edit(key K) (Rows[K, V], error) {
	head, _, err := s.heads.edit(s.keys.Bytes(key, &s.scratch))
	return Rows[K, V]{s, typed[page[V]](head)}, err
}

// Due is [Map.Due] for a series. The rows are empty if nothing is due.
func (s *Series[K, V]) Due(now int64) (rows Rows[K, V], at int64, err error) {
	head, at, err := s.heads.due(now)
	return Rows[K, V]{s, typed[page[V]](head)}, at, err
}

// NextWake returns a time at or before the first wake time, or [Never].
func (s *Series[K, V]) NextWake() (int64, error) { return s.heads.nextWake() }

// Empty reports whether the key has no rows.
func (r *Rows[K, V]) Empty() bool { return r.head == nil }

// Key returns the key of rows that are not empty.
func (r *Rows[K, V]) Key() (K, error) {
	return r.series.keys.Decode(r.series.heads.table.Key(r.head.id))
}

// WakeBy is [Map.WakeBy]. It does nothing for empty rows.
func (r *Rows[K, V]) WakeBy(at int64) {
	if r.head != nil && r.series.heads.schedule(&r.head.header, at) {
		r.series.heads.touch(&r.head.header)
	}
}

// Cursor returns a number that is stored with rows that are not empty, for work that spans epochs.
func (r *Rows[K, V]) Cursor() int64 { return r.head.Time }

// SetCursor changes it.
func (r *Rows[K, V]) SetCursor(cursor int64) {
	r.head.Time = cursor
	r.series.heads.touch(&r.head.header)
}

// pageAt returns the i-th page and the space that holds it. A series without links is its own only page.
func (r *Rows[K, V]) pageAt(i int) (*Entry[page[V]], *entries, error) {
	s, links := r.series, r.head.Value.links
	if links == nil {
		return r.head, &s.heads, nil
	}
	e, err := s.pages.find(r.keyOfPage(links.pages[i].id))
	if e == nil && err == nil {
		err = fmt.Errorf("the state of key %s lacks a page", s.pages.name(s.pageKey))
	}
	return typed[page[V]](e), &s.pages, err
}

func (r *Rows[K, V]) keyOfPage(id uint32) []byte {
	s := r.series
	s.pageKey = binary.BigEndian.AppendUint32(append(s.pageKey[:0], s.heads.table.Key(r.head.id)...), id)
	return s.pageKey
}

// pageFor returns the number of the last page that starts at or before time, or 0.
func (r *Rows[K, V]) pageFor(time int64) int {
	links := r.head.Value.links
	if links == nil {
		return 0
	}
	return max(sort.Search(len(links.pages), func(i int) bool { return links.pages[i].first > time })-1, 0)
}

// after returns the index of the first row later than time. Most times are near the end.
func after[V any](rows []Row[V], time int64) int {
	low, high := 0, len(rows)
	if high == 0 || rows[high-1].Time <= time {
		return high
	}
	for low < high {
		if middle := (low + high) / 2; rows[middle].Time > time {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low
}

// Floor returns the last row at or before time, for reading, or nil.
func (r *Rows[K, V]) Floor(time int64) (*Row[V], error) {
	if r.head == nil {
		return nil, nil
	}
	e, _, err := r.pageAt(r.pageFor(time))
	if err != nil {
		return nil, err
	}
	if i := after(e.Value.rows, time); i > 0 {
		return &e.Value.rows[i-1], nil
	}
	return nil, nil
}

// Insert adds a zero row after any others at that time, and returns its value for the caller to fill with about so
// many bytes. The rows must come from Edit.
func (r *Rows[K, V]) Insert(time int64, bytes int) (*V, error) {
	v, _, err := r.put(time, bytes, false)
	return v, err
}

// Upsert is Insert, unless there is a row at that time: then it returns that for changing.
func (r *Rows[K, V]) Upsert(time int64, bytes int) (v *V, existed bool, err error) {
	return r.put(time, bytes, true)
}

func (r *Rows[K, V]) put(time int64, bytes int, unique bool) (*V, bool, error) {
	n := r.pageFor(time)
	e, space, err := r.pageAt(n)
	if err != nil {
		return nil, false, err
	}
	space.touch(&e.header)
	p := &e.Value
	i := after(p.rows, time)
	if unique && i > 0 && p.rows[i-1].Time == time {
		return &p.rows[i-1].Value, true, nil
	}
	p.rows = append(p.rows, Row[V]{})
	copy(p.rows[i+1:], p.rows[i:])
	p.rows[i] = Row[V]{Time: time}
	space.reweigh(&e.header, p.bytes+bytes)
	if i == 0 && e != r.head {
		r.head.Value.links.pages[n].first = time
	}
	if len(p.rows) > pageRows || p.bytes > pageBytes && len(p.rows) > 1 {
		v, err := r.split(n, e, i)
		return v, false, err
	}
	return &p.rows[i].Value, false, nil
}

// split divides the n-th page, and returns where the value of its i-th row went.
func (r *Rows[K, V]) split(n int, e *Entry[page[V]], i int) (*V, error) {
	s, whole := r.series, e.Value
	cut := len(whole.rows) / 2
	if i == len(whole.rows)-1 { // rows that come in order leave full pages behind
		cut = i
	}
	if e == r.head {
		r.head.Value = page[V]{links: &links{}}
		var err error
		if e, err = r.addPage(0, whole.rows[0].Time); err != nil {
			return nil, err
		}
	}
	next, err := r.addPage(n+1, whole.rows[cut].Time)
	if err != nil {
		return nil, err
	}
	next.Value.rows = slices.Clone(whole.rows[cut:])
	clear(whole.rows[cut:])
	e.Value.rows = whole.rows[:cut]
	s.pages.reweigh(&e.header, whole.bytes*cut/len(whole.rows))
	s.pages.reweigh(&next.header, whole.bytes-e.Value.bytes)
	s.heads.reweigh(&r.head.header, 0)
	if i < cut {
		return &e.Value.rows[i].Value, nil
	}
	return &next.Value.rows[i-cut].Value, nil
}

func (r *Rows[K, V]) addPage(n int, first int64) (*Entry[page[V]], error) {
	links := r.head.Value.links
	links.pages = slices.Insert(links.pages, n, link{first, links.nextID})
	links.nextID++
	e, _, err := r.series.pages.edit(r.keyOfPage(links.pages[n].id))
	return typed[page[V]](e), err
}

// An Action says what a scan does with a row. Actions combine with |.
type Action uint8

const (
	Keep    Action = 0
	Changed Action = 1 << iota // the row was changed in place, and keeps its place in the order
	Remove
	Stop // after this row
)

// Scan visits the rows from one time to another, both included, in order. visit must not use the series.
func (r *Rows[K, V]) Scan(from, to int64, visit func(*Row[V]) Action) error {
	if r.head == nil || r.head.Value.links == nil && len(r.head.Value.rows) == 0 { // new from Edit, which keeps its head
		return nil
	}
	before, links := max(from, -Never)-1, r.head.Value.links
	for n := r.pageFor(before); ; {
		e, space, err := r.pageAt(n)
		if err != nil {
			return err
		}
		count := len(e.Value.rows)
		did := e.Value.scan(before, to, visit)
		if did&(Changed|Remove) != 0 {
			space.touch(&e.header)
			space.reweigh(&e.header, e.Value.bytes*len(e.Value.rows)/count)
		}
		emptied := len(e.Value.rows) == 0
		switch {
		case links == nil:
		case emptied:
			space.delete(&e.header)
			links.pages = slices.Delete(links.pages, n, n+1)
			r.series.heads.touch(&r.head.header)
			emptied = len(links.pages) == 0
		default:
			if first := e.Value.rows[0].Time; first != links.pages[n].first {
				links.pages[n].first = first
				r.series.heads.touch(&r.head.header)
			}
			n++
		}
		if emptied {
			r.series.heads.delete(&r.head.header)
			r.head = nil
		}
		if emptied || links == nil || did&Stop != 0 || n == len(links.pages) || links.pages[n].first > to {
			return nil
		}
	}
}

func (p *page[V]) scan(before, to int64, visit func(*Row[V]) Action) (did Action) {
	at := after(p.rows, before)
	kept := at
	for ; at < len(p.rows) && p.rows[at].Time <= to && did&Stop == 0; at++ {
		action := visit(&p.rows[at])
		if did |= action; action&Remove == 0 {
			if kept != at {
				p.rows[kept] = p.rows[at]
			}
			kept++
		}
	}
	p.rows = slices.Delete(p.rows, kept, at)
	return did
}

// Ceiling returns the time of the first row at or after time, or [Never].
func (r *Rows[K, V]) Ceiling(time int64) (int64, error) {
	found := int64(Never)
	err := r.Scan(time, Never, func(row *Row[V]) Action {
		found = row.Time
		return Stop
	})
	return found, err
}

// RemoveBefore removes the rows earlier than time.
func (r *Rows[K, V]) RemoveBefore(time int64) error {
	return r.Scan(-Never, time-1, func(*Row[V]) Action { return Remove })
}

// Wake returns the key's wake time, or [Never].
func (r *Rows[K, V]) Wake() int64 {
	if r.head == nil {
		return Never
	}
	return r.head.wake
}
