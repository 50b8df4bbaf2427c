package main

import (
	"strconv"
	"strings"
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/streams"
)

var workloads = map[string]func(*streams.Topology, names){
	"filter-map":      filterMap,
	"filter-map-avro": filterMapAvro,
	"aggregate":       aggregate,
	"aggregate-large": aggregate,
	"window":          window,
	"rekey-window":    rekeyWindow,
	"session":         session,
	"table-join":      tableJoin,
	"stream-join":     streamJoin,
	"wordcount":       wordcount,
	"aggregate-lists": aggregateLists,
	"sliding":         sliding,
	"table-table":     tableTable,
	"foreign-key":     foreignKey,
}

const grace = time.Second

// names is the application's id, which starts the names of its topics.
type names string

func topic[V any](id names, suffix string) streams.Topic[string, V] {
	return streams.NewTopic(string(id)+"."+suffix, serde.String(), serde.For[V]())
}

type bid struct {
	Auction int64  `json:"auction"`
	Bidder  int64  `json:"bidder"`
	Price   int64  `json:"price"`
	Channel string `json:"channel"`
	URL     string `json:"url"`
	Time    int64  `json:"time"`
}

func bids(t *streams.Topology, id names) streams.Stream[string, bid] {
	return topic[bid](id, "in").Stream(t)
}

func filterMap(t *streams.Topology, id names) { filterMapAs(serde.JSON[bid](), t, id) }

const bidSchema = `{"type":"record","name":"Bid","fields":[{"name":"auction","type":"long"},{"name":"bidder","type":"long"},
{"name":"price","type":"long"},{"name":"channel","type":"string"},{"name":"url","type":"string"},{"name":"time","type":"long"}]}`

func filterMapAvro(t *streams.Topology, id names) {
	filterMapAs(avro.FromSchema[bid](bidSchema), t, id)
}

func filterMapAs(values serde.Serde[bid], t *streams.Topology, id names) {
	in, out := streams.NewTopic(string(id)+".in", serde.String(), values), streams.NewTopic(string(id)+".out", serde.String(), values)
	kept := in.Stream(t).Filter(func(b bid) bool { return b.Price%4 != 0 })
	streams.Map(kept, func(b bid) bid { b.Price *= 2; return b }).To(out)
}

type stats struct {
	Count int64 `json:"count"`
	Sum   int64 `json:"sum"`
	Max   int64 `json:"max"`
}

func (s stats) add(b bid) stats { return stats{s.Count + 1, s.Sum + b.Price, max(s.Max, b.Price)} }

func aggregate(t *streams.Topology, id names) {
	streams.Aggregate(bids(t, id), "stats", streams.Fold(stats.add)).To(topic[stats](id, "out"))
}

type lists struct {
	Channels map[string]int64 `json:"channels"`
	Prices   []int64          `json:"prices"`
}

func (l lists) add(b bid) lists {
	if l.Channels == nil {
		l.Channels = map[string]int64{}
	}
	l.Channels[b.Channel]++
	return lists{l.Channels, append(l.Prices[max(len(l.Prices)-9, 0):], b.Price)}
}

func aggregateLists(t *streams.Topology, id names) {
	streams.Aggregate(bids(t, id), "lists", streams.Fold(lists.add)).To(topic[lists](id, "out"))
}

func decimal(t time.Time) string { return strconv.FormatInt(t.UnixMilli(), 10) }

func atStart(key string, w streams.Window, count int64) (string, int64) {
	return key + "@" + decimal(w.Start), count
}

func window(t *streams.Topology, id names) {
	counts := bids(t, id).Window(streams.Hopping(10*time.Second, 2*time.Second).Grace(grace)).Count("counts")
	streams.RekeyWindow(counts.Final(), atStart).To(topic[int64](id, "out"))
}

func sliding(t *streams.Topology, id names) {
	counts := bids(t, id).Window(streams.Sliding(5 * time.Second).Grace(grace)).Count("counts")
	streams.RekeyWindow(counts.Final(), atStart).To(topic[int64](id, "out"))
}

func rekeyWindow(t *streams.Topology, id names) {
	groups := streams.KeyBy(bids(t, id), func(b bid) int64 { return b.Bidder % 10_000 })
	counts := groups.Window(streams.Tumbling(10 * time.Second).Grace(grace)).Count("counts")
	streams.RekeyWindow(counts.Final(), func(group int64, w streams.Window, count int64) (string, int64) {
		return atStart(strconv.FormatInt(group, 10), w, count)
	}).To(topic[int64](id, "out"))
}

func session(t *streams.Topology, id names) {
	counts := bids(t, id).Window(streams.Session(5 * time.Second).Grace(grace)).Count("counts")
	streams.RekeyWindow(counts.Final(), func(key string, w streams.Window, count int64) (string, int64) {
		return key + "@" + decimal(w.Start) + "-" + decimal(w.End), count
	}).To(topic[int64](id, "out"))
}

type auction struct {
	Seller int64  `json:"seller"`
	Item   string `json:"item"`
}

type offer struct {
	Bidder int64  `json:"bidder"`
	Price  int64  `json:"price"`
	Seller int64  `json:"seller"`
	Item   string `json:"item"`
}

func (b bid) offer(a auction) offer { return offer{b.Bidder, b.Price, a.Seller, a.Item} }

func tableJoin(t *streams.Topology, id names) {
	streams.Join(bids(t, id), topic[auction](id, "side").Table(t), "with-auction", bid.offer).To(topic[offer](id, "out"))
}

func tableTable(t *streams.Topology, id names) {
	streams.JoinTables(topic[bid](id, "in").Table(t), topic[auction](id, "side").Table(t), "offers", bid.offer).To(topic[offer](id, "out"))
}

func foreignKey(t *streams.Topology, id names) {
	refersTo := func(b bid) (string, bool) { return strconv.FormatInt(b.Bidder%22_000, 10), true }
	streams.JoinForeign(topic[bid](id, "in").Table(t), topic[auction](id, "side").Table(t), "offers", refersTo, bid.offer).To(topic[offer](id, "out"))
}

type payment struct {
	Paid int64 `json:"paid"`
}

type sale struct {
	Price int64 `json:"price"`
	Paid  int64 `json:"paid"`
}

func streamJoin(t *streams.Topology, id names) {
	payments := topic[payment](id, "side").Stream(t)
	streams.JoinStreams(bids(t, id), payments, "sales", streams.Within(10*time.Second).Grace(grace), func(b bid, p payment) sale {
		return sale{b.Price, p.Paid}
	}).To(topic[sale](id, "out"))
}

func wordcount(t *streams.Topology, id names) {
	words := streams.FlatMap(topic[string](id, "in").Stream(t), func(line string) []string { return strings.Split(line, " ") })
	streams.KeyBy(words, func(word string) string { return word }).Count("counts").To(topic[int64](id, "out"))
}
