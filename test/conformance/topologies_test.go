package conformance

import (
	"fmt"
	"strconv"
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

var (
	a   = streams.NewTopic("a", serde.String(), serde.String())
	b   = streams.NewTopic("b", serde.String(), serde.String())
	out = streams.NewTopic("out", serde.String(), serde.String())
	// Deletes of sessions need a value that can be null.
	nullableOut = streams.NewTopic("out", serde.String(), serde.Bytes())
)

type (
	top    = *streams.Topology
	params struct{ Size, Advance, Grace int64 }
)

func ms(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

func num(value string) int64 {
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil && value != "" { // an aggregate starts empty
		panic(err)
	}
	return n
}

func text(n int64) string                  { return strconv.FormatInt(n, 10) }
func sum(x, y string) string               { return text(num(x) + num(y)) }
func subtract(x, y string) string          { return text(num(x) - num(y)) }
func group(value string) string            { return "g" + text(num(value)%3) }
func reference(value string) string        { return "k" + text(num(value)%5) }
func refersTo(value string) (string, bool) { return reference(value), true }
func inner(l, r string) string             { return outer(&l, &r) }
func left(l string, r *string) string      { return outer(&l, r) }
func outer(l, r *string) string            { return orDash(l) + "|" + orDash(r) }

func orDash(value *string) string {
	if value == nil {
		return "-"
	}
	return *value
}

func within(p params) streams.JoinSpec {
	return streams.Between(ms(p.Advance), ms(p.Size)).Grace(ms(p.Grace))
}

func label(key string, w streams.Window) string {
	return fmt.Sprintf("%s@%d-%d", key, w.Start.UnixMilli(), w.End.UnixMilli())
}

// topologies mirrors bench/peers/kafka/Oracle.java.
func topologies() map[string]func(top, params) {
	all := map[string]func(top, params){
		"stateless": func(t top, _ params) {
			kept := a.Stream(t).Filter(func(v string) bool { return num(v)%3 != 0 })
			both := streams.FlatMap(kept, func(v string) []string { return []string{v, sum(v, v)} })
			streams.Rekey(both, func(k, v string) (string, string) { return v, k }).To(out)
		},
		"count": func(t top, _ params) { streams.Map(a.Stream(t).Count("n").Changes(), text).To(out) },
		"regroup-sum": func(t top, _ params) {
			streams.Aggregate(streams.KeyBy(a.Stream(t), group), "sum", streams.Reduce(sum)).To(out)
		},
		"table-filter": func(t top, _ params) {
			even := a.Table(t).Filter(func(v string) bool { return num(v)%2 == 0 })
			streams.MapTable(even, func(_, v string) string { return v + "!" }).To(out)
		},
		"table-regroup": func(t top, _ params) {
			streams.Regroup(a.Table(t), "sum", func(_, v string) string { return group(v) }, sum, subtract).To(out)
		},
		"cogroup": func(t top, _ params) {
			streams.Cogroup("sum", streams.Into(a.Stream(t), sum), streams.Into(b.Stream(t), subtract)).To(out)
		},
		"stream-stream-inner": func(t top, p params) { streams.JoinStreams(a.Stream(t), b.Stream(t), "j", within(p), inner).To(out) },
		"stream-stream-left":  func(t top, p params) { streams.LeftJoinStreams(a.Stream(t), b.Stream(t), "j", within(p), left).To(out) },
		"stream-stream-outer": func(t top, p params) {
			streams.OuterJoinStreams(a.Stream(t), b.Stream(t), "j", within(p), outer).To(out)
		},
		"stream-table-inner": func(t top, _ params) { streams.Join(a.Stream(t), b.Table(t), "j", inner).To(out) },
		"stream-table-left":  func(t top, _ params) { streams.LeftJoin(a.Stream(t), b.Table(t), "j", left).To(out) },
		"stream-global-left": func(t top, _ params) {
			streams.LeftJoinGlobal(a.Stream(t), streams.Global(b, t), reference, left).To(out)
		},
		"stream-versioned-left": func(t top, _ params) {
			streams.LeftJoin(a.Stream(t), streams.Versioned(b, t, time.Hour), "j", left).To(out)
		},
		"table-table-inner": func(t top, _ params) { streams.JoinTables(a.Table(t), b.Table(t), "j", inner).To(out) },
		"table-table-left":  func(t top, _ params) { streams.LeftJoinTables(a.Table(t), b.Table(t), "j", left).To(out) },
		"table-table-outer": func(t top, _ params) { streams.OuterJoinTables(a.Table(t), b.Table(t), "j", outer).To(out) },
		"foreign-key-inner": func(t top, _ params) { streams.JoinForeign(a.Table(t), b.Table(t), "j", refersTo, inner).To(out) },
		"foreign-key-left":  func(t top, _ params) { streams.LeftJoinForeign(a.Table(t), b.Table(t), "j", refersTo, left).To(out) },
	}
	for name, shape := range map[string]func(params) streams.Shape{
		"tumbling": func(p params) streams.Shape { return streams.Tumbling(ms(p.Size)) },
		"hopping":  func(p params) streams.Shape { return streams.Hopping(ms(p.Size), ms(p.Advance)) },
		"sliding":  func(p params) streams.Shape { return streams.Sliding(ms(p.Size)) },
		"session":  func(p params) streams.Shape { return streams.Session(ms(p.Advance)) },
	} {
		sums := func(t top, p params) streams.Windows[string, string] {
			return streams.AggregateWindows(a.Stream(t).Window(shape(p).Grace(ms(p.Grace))), "sum", streams.Reduce(sum))
		}
		all[name] = func(t top, p params) {
			streams.RekeyWindow(streams.ChangesAndDeletes(sums(t, p)), func(k string, w streams.Window, c streams.Change[string]) (string, []byte) {
				if c.Deleted {
					return label(k, w), nil
				}
				return label(k, w), []byte(c.Value)
			}).To(nullableOut)
		}
		all[name+"-final"] = func(t top, p params) {
			streams.RekeyWindow(sums(t, p).Final(), func(k string, w streams.Window, v string) (string, string) { return label(k, w), v }).To(out)
		}
	}
	return all
}
