package streams

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/millrace-io/millrace/internal/manifest"
	"github.com/millrace-io/millrace/internal/typeinfo"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/operator"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/runner"
	"github.com/millrace-io/millrace/streams/internal/window"
)

// pageRows is how many keys a prefix read takes at a time.
const pageRows = 10_000

// A queryable is what a step keeps for queries. It has no type parameters, so that the code for them is compiled once.
type queryable struct {
	name    string
	keyType reflect.Type
	keys    keyForms
	values  func(serde.Site) (decode func([]byte) (any, error))
	open    operator.OpenWindows // the zero value for a table
}

// keyForms converts keys of one type.
type keyForms interface {
	stored(key any) []byte
	prefix(key any) []byte
	decode(stored []byte) (any, error)
	partition(key any, site serde.Site, n int32) (int32, error)
}

type placedKeys[K comparable] struct {
	state.Keys[K]
	place *placement[K]
}

func (k placedKeys[K]) stored(key any) []byte             { return k.Bytes(key.(K), new([]byte)) }
func (k placedKeys[K]) prefix(key any) []byte             { return k.Prefix(key.(K)) }
func (k placedKeys[K]) decode(stored []byte) (any, error) { return k.Decode(stored) }

func (k placedKeys[K]) partition(key any, site serde.Site, n int32) (int32, error) {
	if k.place.partition != nil {
		return k.place.partition(key.(K), n), nil
	}
	encoded, err := k.place.keys.Codec(site).Append([]byte{}, key.(K))
	return new(operator.Murmur2).Partition(encoded, n), err
}

func allowQueries[K comparable, V any](n *plan.Node, s *operator.Storage[K, V], place *placement[K]) *queryable {
	q := &queryable{name: n.Name, keyType: reflect.TypeFor[K](), keys: placedKeys[K]{s.Keys, place}}
	q.values = func(site serde.Site) func([]byte) (any, error) {
		codec := s.Values.Codec(site)
		return func(data []byte) (any, error) { return codec.Decode(data) }
	}
	n.Store.Reader = q
	return q
}

func openWindows[A any](spec window.Spec, commutes bool, merge func(A, A) A) operator.OpenWindows {
	unshare := typeinfo.Unshare[A]()
	typed := func(v any) A { a, _ := v.(A); return a }
	return operator.OpenWindows{
		Spec: spec, Commutes: commutes,
		Merge:   func(a, b any) any { return merge(typed(a), typed(b)) },
		Unshare: func(a any) any { return unshare.Of(typed(a)) },
	}
}

// A reader queries one store of a pipeline.
type reader struct {
	*queryable // nil if the table has no store
	runner     *runner.Runner
}

var errNoStore = errors.New("this table is derived from others, and has no store to query; query those, or give it one with Repartition")

func (r reader) decoder(ctx context.Context) func([]byte) (any, error) {
	return r.values(serde.Site{Context: ctx, Registry: r.runner.Registry, Topic: manifest.ChangelogTopic(r.runner.App, r.name), Internal: true})
}

func (r reader) unreadable(key any, err error) error {
	return fmt.Errorf("read key %s of %q: %w", state.Describe(key), r.name, err)
}

// askFor sends a query to the owner of a key.
func (r reader) askFor(ctx context.Context, key any, q runner.Query) ([]runner.Row, error) {
	if q.Store, q.Key = r.name, r.keys.stored(key); len(q.Key) > state.MaxKeyBytes {
		return nil, nil
	}
	answer, err := r.runner.Ask(ctx, q, func(site serde.Site, n int32) (int32, error) {
		p, err := r.keys.partition(key, site, n)
		if p < 0 || p >= n {
			err = fmt.Errorf("the partitioner chose %d, and topic %s has %d partitions", p, site.Topic, n)
		}
		return p, err
	})
	return answer.Rows, err
}

func (r reader) get(ctx context.Context, key any) (e Entry[any, any], ok bool, err error) {
	if r.queryable == nil {
		return e, false, errNoStore
	}
	rows, err := r.askFor(ctx, key, runner.Query{})
	if err != nil || len(rows) == 0 {
		return e, false, err
	}
	value, err := r.decoder(ctx)(rows[0].Value)
	if err != nil {
		return e, false, r.unreadable(key, err)
	}
	return Entry[any, any]{key, value, timeAt(rows[0].Time)}, true, nil
}

// scan calls each, while that returns true, for the keys with a prefix that follow after. Either may be nil.
func (r reader) scan(ctx context.Context, prefix, after any, page int, each func(Entry[any, any]) bool) error {
	if r.queryable == nil {
		return errNoStore
	}
	q, decode := runner.Query{Store: r.name, Limit: page}, r.decoder(ctx)
	startAfter := func(key []byte) { q.Start = append(append(q.Start[:0], key...), 0) }
	if prefix != nil {
		q.Key = r.keys.prefix(prefix)
	}
	if after != nil {
		startAfter(r.keys.stored(after))
	}
	for more := len(q.Key) <= state.MaxKeyBytes; more; {
		answer, err := r.runner.Ask(ctx, q, nil)
		if more = answer.More; err != nil {
			return err
		}
		for _, row := range answer.Rows {
			e := Entry[any, any]{Time: timeAt(row.Time)}
			if e.Key, err = r.keys.decode(row.Key); err == nil {
				e.Value, err = decode(row.Value)
			}
			if err != nil {
				return r.unreadable(e.Key, err)
			}
			if startAfter(row.Key); !each(e) {
				return nil
			}
		}
	}
	return nil
}

func (r reader) windows(ctx context.Context, key any, from, to time.Time) ([]WindowEntry[any], error) {
	span, q, windows := flow.Window{Start: millis(from), End: -flow.NoTime}, runner.Query{Series: true}, []WindowEntry[any]{}
	if !to.IsZero() {
		span.End = to.UnixMilli()
	}
	q.From, q.To = r.open.RowSpan(span)
	rows, err := r.askFor(ctx, key, q)
	if err != nil || len(rows) == 0 || span.End < span.Start {
		return windows, err
	}
	var stored []state.Row[[]byte]
	for _, row := range rows {
		if row.Partition == rows[0].Partition {
			stored = append(stored, state.Row[[]byte]{Time: row.Time, Value: row.Value})
		}
	}
	err = r.open.Each(stored, rows[0].Wake, r.decoder(ctx), span, func(win flow.Window, aggregate any) {
		windows = append(windows, WindowEntry[any]{timeAt(win.Start), timeAt(win.End), aggregate})
	})
	if err != nil {
		return nil, r.unreadable(key, err)
	}
	return windows, nil
}
