package operator

import (
	"slices"

	"github.com/millrace-io/millrace/state"
)

// At least leastStride rows lie between the totals that a busy key remembers.
const leastStride = 32

// A memo spares a busy key from merging all of a long window each time that one closes. It is not stored.
type memo[A any] struct {
	// suffixes has, for some rows, the total from there to the end of the window that it was made in.
	suffixes []state.Row[A]
	// rest is the total of the rows since, up to the time high.
	rest running[A]
	high int64
}

// running is a total, if anything was added to it.
type running[A any] struct {
	value A
	found bool
}

func (w *sliced[K, A]) add(total *running[A], value A) {
	if value = w.unshare.Of(value); total.found {
		value = w.merge(total.value, value)
	}
	total.value, total.found = value, true
}

func (w *sliced[K, A]) addRows(total *running[A], rows *state.Rows[K, A], from, to int64) (count int, err error) {
	err = rows.Scan(from, to, func(row *state.Row[A]) state.Action {
		w.add(total, row.Value)
		count++
		return state.Keep
	})
	return count, err
}

// total merges a key's rows from one time to another. Neither may be earlier than in the last call.
func (w *sliced[K, A]) total(key []byte, rows *state.Rows[K, A], from, to int64) (total running[A], err error) {
	m := w.memos[string(key)]
	for m != nil && len(m.suffixes) > 0 && m.suffixes[0].Time < from {
		m.suffixes = m.suffixes[1:]
	}
	if m == nil || len(m.suffixes) == 0 {
		delete(w.memos, string(key))
		count, err := w.addRows(&total, rows, from, to)
		if err == nil && count > 4*leastStride {
			err = w.remember(string(key), rows, from, to, total.value, count)
		}
		return total, err
	}
	if _, err := w.addRows(&m.rest, rows, m.high+1, to); err != nil {
		return total, err
	}
	_, err = w.addRows(&total, rows, from, m.suffixes[0].Time-1)
	if m.high = to; err == nil {
		if w.add(&total, m.suffixes[0].Value); m.rest.found {
			w.add(&total, m.rest.value)
		}
	}
	return total, err
}

// stride spaces totals by how much larger they are than a row, so that together they take no more memory than the rows.
func (w *sliced[K, A]) stride(rows *state.Rows[K, A], to int64, total A) (int, error) {
	last, err := rows.Floor(to)
	if last == nil {
		return leastStride, err
	}
	whole, _ := w.values.Append(nil, total) // what cannot be encoded fails when its row is stored
	part, _ := w.values.Append(nil, last.Value)
	return max(len(whole)/max(len(part), 1), leastStride), nil
}

func (w *sliced[K, A]) remember(key string, rows *state.Rows[K, A], from, to int64, total A, rowCount int) error {
	stride, err := w.stride(rows, to, total)
	if err != nil || rowCount <= 4*stride {
		return err
	}
	m, count := &memo[A]{high: to}, 0
	err = rows.Scan(from, to, func(row *state.Row[A]) state.Action {
		if value, last := w.unshare.Of(row.Value), len(m.suffixes)-1; count%stride == 0 {
			m.suffixes = append(m.suffixes, state.Row[A]{Time: row.Time, Value: value})
		} else {
			m.suffixes[last].Value = w.merge(m.suffixes[last].Value, value)
		}
		count++
		return state.Keep
	})
	for i := range slices.Backward(m.suffixes[:max(len(m.suffixes)-1, 0)]) {
		m.suffixes[i].Value = w.merge(m.suffixes[i].Value, w.unshare.Of(m.suffixes[i+1].Value))
	}
	w.memos[key] = m
	return err
}

// forget drops a key's memo if that covers a row's time.
func (w *sliced[K, A]) forget(key K, at int64) {
	if len(w.memos) == 0 {
		return
	}
	encoded := w.keys.Bytes(key, &w.scratch)
	if m := w.memos[string(encoded)]; m != nil && at <= m.high {
		delete(w.memos, string(encoded))
	}
}
