package state

import (
	"encoding/binary"

	"github.com/millrace-io/millrace/serde"
)

// pageCodec writes a count of rows, then each row's time and value. With no rows, it writes the next page id, a count
// of links, then each link's time and id. Times are differences from the one before.
type pageCodec[V any] struct{ values serde.Codec[V] }

func (c pageCodec[V]) Append(dst []byte, p page[V]) (_ []byte, err error) {
	var last int64
	dst = binary.AppendVarint(dst, int64(len(p.rows)))
	for i := range p.rows {
		row := &p.rows[i]
		if dst, err = AppendField(binary.AppendVarint(dst, row.Time-last), c.values, row.Value); err != nil {
			return dst, err
		}
		last = row.Time
	}
	if p.links != nil {
		dst = binary.AppendVarint(binary.AppendVarint(dst, int64(p.links.nextID)), int64(len(p.links.pages)))
		for _, l := range p.links.pages {
			dst, last = binary.AppendVarint(binary.AppendVarint(dst, l.first-last), int64(l.id)), l.first
		}
	}
	return dst, nil
}

func (c pageCodec[V]) Decode(data []byte) (p page[V], err error) {
	var last int64
	f := Fields{Rest: data}
	if n := f.Count(); n > 0 {
		p.rows = make([]Row[V], n)
		for i := range p.rows {
			last += f.Int()
			p.rows[i] = Row[V]{last, ReadField(&f, c.values)}
		}
		return p, f.Err
	}
	p.links = &links{nextID: uint32(f.Int())}
	for range f.Count() {
		last += f.Int()
		p.links.pages = append(p.links.pages, link{last, uint32(f.Int())})
	}
	if len(p.links.pages) == 0 {
		f.fail(errBadRow)
	}
	return p, f.Err
}
