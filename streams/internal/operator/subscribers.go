package operator

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
)

// bucketBytes is where a bucket makes its set grow by another. Subscriptions come in no order, so each one has a
// whole bucket written again.
const bucketBytes = 384

// subscribers keeps the left rows that refer to each foreign key, by linear hashing: a set of any size changes a small
// bucket at a time. A bucket is packed keys and partitions, which the collector need not trace.
type subscribers[F comparable] struct {
	sets    *state.Map[F, subscriberSet]
	buckets *state.Map[string, []byte] // all but the first of each set
	keys    state.Keys[F]
	scratch []byte
}

type subscriberSet struct {
	first        []byte
	last, filled uint32 // the highest bucket's number, and how many are not empty
}

var subscriberSets = codec[subscriberSet]{
	func(dst []byte, s subscriberSet) ([]byte, error) {
		return append(binary.AppendVarint(binary.AppendVarint(dst, int64(s.last)), int64(s.filled)), s.first...), nil
	},
	func(data []byte) (subscriberSet, error) {
		f := state.Fields{Rest: data}
		last, filled := f.Int(), f.Int()
		return subscriberSet{bytes.Clone(f.Rest), uint32(last), uint32(filled)}, f.Err
	},
}

func newSubscribers[F comparable](cache *state.Cache, keys state.Keys[F]) *subscribers[F] {
	return &subscribers[F]{
		sets:    state.NewMap[F, subscriberSet](cache, 1, keys, subscriberSets),
		buckets: state.NewMap(cache, 2, encodedKeys, serde.Bytes().Codec(serde.Site{})), keys: keys,
	}
}

// bucketOf returns where a left key belongs in a set whose highest bucket is last.
func bucketOf(key []byte, last uint32) uint32 {
	n := crc32.ChecksumIEEE(key) & (1<<bits.Len32(last) - 1)
	if n > last {
		return parentBucket(n)
	}
	return n
}

// parentBucket returns the bucket that n is split from.
func parentBucket(n uint32) uint32 { return n &^ (1 << (bits.Len32(n) - 1)) }

func packSubscriber(dst []byte, s Subscription) []byte {
	return append(binary.AppendUvarint(binary.AppendVarint(dst, int64(s.Partition)), uint64(len(s.Key))+1), s.Key...)
}

func nextSubscriber(f *state.Fields) Subscription {
	return Subscription{Partition: int32(f.Int()), Key: f.Bytes()}
}

// An openSet is one foreign key's subscribers, for as long as a state.Entry is good. Its first failure stands.
type openSet[F comparable] struct {
	*subscribers[F]
	key   F
	entry *state.Entry[subscriberSet] // nil while there are none
	err   error
}

func (s *subscribers[F]) open(key F) openSet[F] {
	e, err := s.sets.Get(key)
	return openSet[F]{s, key, e, err}
}

func (s *openSet[F]) last() uint32 {
	if s.entry == nil {
		return 0
	}
	return s.entry.Value.last
}

// bucketKey is good until the next call.
func (s *openSet[F]) bucketKey(n uint32) string {
	s.scratch, _ = s.keys.Append(binary.AppendUvarint(s.scratch[:0], uint64(n)), s.key) // it never fails
	return borrowed(s.scratch)
}

func (s *openSet[F]) bucket(n uint32) []byte {
	switch {
	case s.entry == nil || s.err != nil:
		return nil
	case n == 0:
		return s.entry.Value.first
	}
	var e *state.Entry[[]byte]
	if e, s.err = s.buckets.Get(s.bucketKey(n)); e == nil {
		return nil
	}
	return e.Value
}

// edit returns the set for changing.
func (s *openSet[F]) edit() *subscriberSet {
	if s.err == nil {
		s.entry, _, s.err = s.sets.Edit(s.key)
	}
	if s.err != nil {
		return new(subscriberSet)
	}
	return &s.entry.Value
}

func (s *openSet[F]) setBucket(n uint32, packed []byte) {
	wasFilled := len(s.bucket(n)) > 0
	if filled := len(packed) > 0; filled != wasFilled {
		s.edit().filled += uint32(number(filled) - number(wasFilled))
	}
	if n == 0 {
		if s.edit().first = packed; s.err == nil {
			s.sets.Weigh(s.entry, len(packed))
		}
		return
	}
	e, _, err := s.buckets.Edit(s.bucketKey(n))
	switch s.err = cmp.Or(s.err, err); {
	case s.err != nil:
	case len(packed) == 0:
		s.buckets.Delete(e)
	default:
		e.Value = packed
		s.buckets.Weigh(e, len(packed))
	}
}

// apply starts or ends a subscription.
func (s *openSet[F]) apply(change Subscription) error {
	n := bucketOf(change.Key, s.last())
	packed := s.bucket(n)
	f, known := state.Fields{Rest: packed}, false
	for len(f.Rest) > 0 && !known {
		from := len(packed) - len(f.Rest)
		old := nextSubscriber(&f)
		if known = bytes.Equal(old.Key, change.Key); known && old.Partition == change.Partition && !change.Ends {
			return nil
		} else if known {
			packed = slices.Delete(packed, from, len(packed)-len(f.Rest))
		}
	}
	switch s.err = cmp.Or(s.err, f.Err); {
	case !change.Ends:
		packed = packSubscriber(packed, change)
		if s.setBucket(n, packed); len(packed) > bucketBytes {
			s.grow()
		}
	case known:
		s.setBucket(n, packed)
		s.shrink()
	}
	return s.err
}

func (s *openSet[F]) grow() {
	added := s.last() + 1
	var stay, move []byte
	for f := (state.Fields{Rest: s.bucket(parentBucket(added))}); len(f.Rest) > 0; {
		if sub := nextSubscriber(&f); bucketOf(sub.Key, added) == added {
			move = packSubscriber(move, sub)
		} else {
			stay = packSubscriber(stay, sub)
		}
	}
	s.edit().last = added
	s.setBucket(parentBucket(added), stay)
	s.setBucket(added, move)
}

// shrink merges buckets while most are empty, and deletes a set that is.
func (s *openSet[F]) shrink() {
	for last := s.last(); s.err == nil && last > 0 && 4*s.entry.Value.filled <= last; last-- {
		if moved := s.bucket(last); len(moved) > 0 {
			s.setBucket(parentBucket(last), slices.Concat(s.bucket(parentBucket(last)), moved))
			s.setBucket(last, nil)
		}
		s.edit().last--
	}
	if s.err == nil && s.entry.Value.filled == 0 {
		s.sets.Delete(s.entry)
	}
}

// each visits the subscribers from a place on, while visit returns true. The first place is 0, and places hold while
// the set does not change.
func (s *openSet[F]) each(from int64, visit func(place int64, sub Subscription) bool) error {
	for n, at := uint32(from>>32), int(uint32(from)); n <= s.last() && s.err == nil; n, at = n+1, 0 {
		packed := s.bucket(n)
		for f := (state.Fields{Rest: packed[min(at, len(packed)):]}); len(f.Rest) > 0; {
			place := int64(n)<<32 | int64(len(packed)-len(f.Rest))
			if sub := nextSubscriber(&f); f.Err != nil || !visit(place, sub) {
				return f.Err
			}
		}
	}
	return s.err
}
