package state

import (
	"encoding/binary"
	"errors"
	"slices"
)

// ErrDiscard, from a [Put], says that the row will not be stored. The cache deletes the entry in the same epoch.
var ErrDiscard = errors.New("the row is discarded")

func (m *entries) discard(refused []*header) error {
	for _, e := range refused {
		if m.unlink != nil {
			if err := m.unlink(m.table.Key(e.id)); err != nil {
				return err
			}
		}
		m.delete(e)
	}
	return nil
}

// unlink takes a page out of its series.
func (s *Series[K, V]) unlink(pageKey []byte) error {
	cut := len(pageKey) - 4
	head, err := s.heads.find(pageKey[:cut])
	if head == nil {
		return err
	}
	links, id := typed[page[V]](head).Value.links, binary.BigEndian.Uint32(pageKey[cut:])
	links.pages = slices.DeleteFunc(links.pages, func(l link) bool { return l.id == id })
	if s.heads.touch(head); len(links.pages) == 0 {
		s.heads.delete(head)
	}
	return nil
}
