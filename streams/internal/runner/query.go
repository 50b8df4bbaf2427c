package runner

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/state"
	"github.com/millrace-io/millrace/streams/internal/plan"
)

const (
	// MaxRows bounds the rows of one key's series in an answer, and a page of keys.
	MaxRows = 100_000
	// A page of one partition ends after the row that takes it past pageBytes; a series may not pass maxSeriesBytes.
	pageBytes, maxSeriesBytes = 1 << 20, 32 << 20
	// rowSpace is where the steps that can be queried keep their rows.
	rowSpace = 1
)

// Errors of queries.
var (
	ErrUnavailable = errors.New("the state is not available now")
	ErrTooMuch     = errors.New("the query covers too much")
)

// A Query reads a store's committed rows as they are stored. Their types are for the asker to know.
type Query struct {
	Store      string
	Partitions []int32
	Key        []byte
	// Limit, if not 0, asks for up to so many keys that start with Key and are not before Start.
	Limit int
	Start []byte
	// Series asks for Key's rows from one time to another.
	Series   bool
	From, To int64
}

// An Answer has rows in order: of keys, or of time.
type Answer struct {
	Rows []Row
	// More means that rows may follow the last.
	More bool
}

// A Row is a stored value.
type Row struct {
	Key, Value []byte
	Time       int64
	Wake       int64 // of its series
	Partition  int32
}

// joinAnswers makes one answer of several partitions'. In a page of keys, those past the end of a part that was cut
// short must wait for the next.
func joinAnswers(parts []Answer, limit int) (whole Answer) {
	if len(parts) == 1 && (limit == 0 || len(parts[0].Rows) <= limit) {
		return parts[0]
	}
	var end []byte
	for _, part := range parts {
		if part.More && (!whole.More || bytes.Compare(part.Rows[len(part.Rows)-1].Key, end) < 0) {
			end, whole.More = part.Rows[len(part.Rows)-1].Key, true
		}
	}
	for _, part := range parts {
		for _, row := range part.Rows {
			if !whole.More || bytes.Compare(row.Key, end) <= 0 {
				whole.Rows = append(whole.Rows, row)
			}
		}
	}
	if limit == 0 {
		return whole
	}
	slices.SortFunc(whole.Rows, func(x, y Row) int { return cmp.Or(bytes.Compare(x.Key, y.Key), cmp.Compare(x.Partition, y.Partition)) })
	if len(whole.Rows) > limit {
		whole.Rows, whole.More = whole.Rows[:limit], true
	}
	return whole
}

// StoreNode returns the step whose store has a name, or nil.
func (r *Runner) StoreNode(name string) *plan.Node {
	if i := slices.IndexFunc(r.plan.Nodes, func(n *plan.Node) bool { return n.Store != nil && n.Name == name }); i >= 0 {
		return r.plan.Nodes[i]
	}
	return nil
}

// Nodes returns the plan's steps.
func (r *Runner) Nodes() []*plan.Node { return r.plan.Nodes }

// Ask answers a query from the copies that own its partitions, and waits for those that are moving or restoring.
// place returns the partition of the query's key; without it, all are asked.
func (r *Runner) Ask(ctx context.Context, q Query, place func(serde.Site, int32) (int32, error)) (Answer, error) {
	node := r.StoreNode(q.Store)
	if node == nil {
		return Answer{}, fmt.Errorf("the pipeline's topology has no store %q", q.Store)
	}
	deadline := time.Now().Add(r.SessionTimeout * 3 / 2)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		answer, err := Answer{}, fmt.Errorf("%w: this copy is not in its group", ErrUnavailable)
		if s := r.session.Load(); s != nil {
			answer, err = s.ask(ctx, node, q, place)
		}
		if !errors.Is(err, ErrUnavailable) || time.Now().After(deadline) {
			return answer, err
		}
		if ended := kafka.Sleep(ctx, pause); ended != nil {
			return Answer{}, errors.Join(err, ended)
		}
	}
}

func (s *session) ask(ctx context.Context, node *plan.Node, q Query, place func(serde.Site, int32) (int32, error)) (Answer, error) {
	if s.env.PieceOf(node).Global {
		q.Partitions = []int32{0}
		return s.Answer(q)
	}
	source := s.env.Feeders(node)[0].Source.Topic
	topic := plan.TopicName(s.App, source)
	width := s.env.Partitions[topic]
	all := make([]int32, width)
	for i := range all {
		all[i] = int32(i)
	}
	if q.Partitions = all; place == nil || width == 1 {
		return s.gather(ctx, node, q)
	}
	home, err := place(serde.Site{Context: ctx, Registry: s.Registry, Topic: topic, Key: true, Internal: source.Internal}, width)
	if err != nil {
		return Answer{}, err
	}
	q.Partitions = []int32{home}
	answer, err := s.gather(ctx, node, q)
	if err != nil || len(answer.Rows) > 0 || source.Internal {
		return answer, err
	}
	// The topic's producer may place keys by another hash, and then a miss proves nothing.
	q.Partitions = slices.DeleteFunc(all, func(p int32) bool { return p == home })
	if answer, err = s.gather(ctx, node, q); len(answer.Rows) > 0 && s.misplaced.CompareAndSwap(false, true) {
		s.Logger.Warn("a query found its key in another partition than expected, after asking them all: the topic's producer uses another hash. "+
			"Set that to murmur2, or call Repartition on this input, or declare the topic's PartitionBy", "topic", topic, "store", q.Store)
	}
	return answer, err
}

func (s *session) gather(ctx context.Context, node *plan.Node, q Query) (Answer, error) {
	s.mu.Lock()
	g := s.grant
	s.mu.Unlock()
	if g == nil || g.Plan != s.planID {
		return Answer{}, fmt.Errorf("%w: this copy is joining its group, or waits for another version", ErrUnavailable)
	}
	piece, owned := int32(s.env.PieceOf(node).Index), map[int][]int32{}
	for _, p := range q.Partitions {
		owner := slices.IndexFunc(g.Routes, func(r route) bool { return slices.Contains(r.Tasks[piece], p) })
		if owner < 0 {
			return Answer{}, fmt.Errorf("%w: partition %d of %q is moving", ErrUnavailable, p, q.Store)
		}
		owned[owner] = append(owned[owner], p)
	}
	ask := func(ctx context.Context, owner int, part Query) (Answer, error) {
		if to := g.Routes[owner].Peer; to.Instance != s.Instance {
			return s.askPeer(ctx, to, part)
		}
		return s.Answer(part)
	}
	for owner := range owned {
		if len(owned) == 1 {
			return ask(ctx, owner, q)
		}
	}
	answers := make([]Answer, len(g.Routes))
	asking, ctx := errgroup.WithContext(ctx)
	for owner, partitions := range owned {
		part := q
		part.Partitions = partitions
		asking.Go(func() (err error) { answers[owner], err = ask(ctx, owner, part); return err })
	}
	if err := asking.Wait(); err != nil {
		return Answer{}, err
	}
	return joinAnswers(answers, q.Limit), nil
}

// Answer reads the partitions that this copy runs.
func (r *Runner) Answer(q Query) (Answer, error) {
	r.reading.RLock()
	defer r.reading.RUnlock()
	s, node := r.session.Load(), r.StoreNode(q.Store)
	if node == nil || node.Store.Reader == nil {
		return Answer{}, fmt.Errorf("the store %q cannot be queried", q.Store)
	}
	limit, parts := q.Limit, make([]Answer, len(q.Partitions))
	if limit > 0 { // keys are spread evenly, and what a partition reads past the page's end is wasted
		q.Limit = limit/max(len(q.Partitions), 1) + 16
	}
	for i, p := range q.Partitions {
		id := plan.TaskID{Piece: int32(r.plan.PieceOf(node).Index), Partition: p}
		unavailable := func() error {
			return fmt.Errorf("%w: partition %d of %q is restoring or has moved", ErrUnavailable, p, q.Store)
		}
		w := s.serving(id)
		if w == nil {
			return Answer{}, unavailable()
		}
		store := r.db.Store(node.Name, p)
		err := store.View(func() (err error) { parts[i], err = readRows(store, q, p); return err })
		if s.serving(id) != w { // then the store may have been wiped
			err = unavailable()
		}
		if err != nil {
			return Answer{}, err
		}
	}
	return joinAnswers(parts, limit), nil
}

// serving returns a task's worker if its stores are up to date. s may be nil.
func (s *session) serving(id plan.TaskID) *worker {
	if s == nil || s.ctx.Err() != nil {
		return nil
	}
	s.mu.Lock()
	w := s.workers[id]
	if i := slices.IndexFunc(s.globals, func(w *worker) bool { return w.id == id }); i >= 0 {
		w = s.globals[i]
	}
	if s.mu.Unlock(); w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.loaded = w.loaded || w.running && (!w.global || w.quiet); !w.loaded {
		return nil
	}
	return w
}

func readRows(store *state.Store, q Query, partition int32) (a Answer, err error) {
	size := 0
	if q.Series {
		asStored, _ := state.KeysOf[string]()
		rows, err := state.NewSeries(state.NewCache(store), rowSpace, asStored, serde.Bytes().Codec(serde.Site{})).Get(string(q.Key))
		if err != nil {
			return a, err
		}
		err = rows.Scan(q.From, q.To, func(row *state.Row[[]byte]) state.Action {
			a.Rows, size = append(a.Rows, Row{Value: row.Value, Time: row.Time, Wake: rows.Wake(), Partition: partition}), size+len(row.Value)
			if a.More = len(a.Rows) > MaxRows || size > maxSeriesBytes; a.More {
				return state.Stop
			}
			return state.Keep
		})
		if a.More {
			err = fmt.Errorf("%w: over %d rows or %d MiB; ask for a shorter span of time", ErrTooMuch, MaxRows, maxSeriesBytes>>20)
		}
		return a, err
	}
	add := func(e state.Stored) {
		a.Rows, size = append(a.Rows, Row{Key: e.Key, Value: e.Value, Time: e.Time, Partition: partition}), size+len(e.Key)+len(e.Value)
	}
	if q.Limit == 0 {
		e, ok, err := store.Read(rowSpace, q.Key)
		if ok {
			add(e)
		}
		return a, err
	}
	err = store.Each(rowSpace, q.Key, q.Start, func(e state.Stored) bool {
		if a.More = len(a.Rows) == min(q.Limit, MaxRows) || size > pageBytes; !a.More {
			add(e)
		}
		return !a.More
	})
	return a, err
}
