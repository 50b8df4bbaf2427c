//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

// A workload writes its input through a feed and tells it the right output.
type workload struct {
	records  int  // default input size
	table    bool // only the last value of each output key counts
	generate func(f *feed, n int)
}

var workloads = map[string]workload{
	"filter-map":      {records: 24_000_000, generate: filterMap},
	"filter-map-avro": {records: 24_000_000, generate: filterMapAvro},
	"aggregate":       {records: 15_000_000, table: true, generate: aggregate(500_000)},
	"aggregate-large": {records: 12_000_000, table: true, generate: aggregate(10_000_000)},
	"window":          {records: 12_000_000, generate: window},
	"rekey-window":    {records: 18_000_000, generate: rekeyWindow},
	"session":         {records: 8_000_000, generate: session},
	"table-join":      {records: 18_000_000, generate: tableJoin},
	"stream-join":     {records: 10_000_000, generate: streamJoin},
	"wordcount":       {records: 6_000_000, table: true, generate: wordcount},
}

const eventsPerMilli = 20

var channels = []string{"web", "ios", "android", "partner-api"}

type bid struct {
	auction, bidder, price, time int64
}

func newBid(r *rand.Rand, auction, time int64) bid {
	return bid{auction: auction, bidder: r.Int64N(1_000_000), price: 100 + r.Int64N(100_000), time: time}
}

func (b bid) json() []byte {
	return fmt.Appendf(nil, `{"auction":%d,"bidder":%d,"price":%d,"channel":%q,"url":"https://shop.example/items/%d/offers/%d","time":%d}`,
		b.auction, b.bidder, b.price, channels[b.bidder%4], b.auction, b.bidder, b.time)
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// eventTime is the i-th event's time, up to 500 ms out of order.
func (f *feed) eventTime(i int) int64 {
	return f.epoch + int64(i/eventsPerMilli) - f.rand.Int64N(500)
}

func filterMap(f *feed, n int) { filterMapAs(bid.json, f, n) }

func filterMapAs(encode func(bid) []byte, f *feed, n int) {
	for i := range n {
		b := newBid(f.rand, f.key(1_000_000), f.eventTime(i))
		f.send("in", decimal(b.auction), encode(b), b.time)
		if b.price%4 != 0 {
			b.price *= 2
			f.expect(decimal(b.auction), encode(b))
		}
	}
}

func aggregate(keys int64) func(*feed, int) {
	return func(f *feed, n int) {
		type stats struct{ count, sum, max int64 }
		all := map[int64]stats{}
		for i := range n {
			b := newBid(f.rand, f.key(keys), f.eventTime(i))
			f.send("in", decimal(b.auction), b.json(), b.time)
			s := all[b.auction]
			all[b.auction] = stats{s.count + 1, s.sum + b.price, max(s.max, b.price)}
		}
		for auction, s := range all {
			f.expect(decimal(auction), fmt.Appendf(nil, `{"count":%d,"sum":%d,"max":%d}`, s.count, s.sum, s.max))
		}
	}
}

func window(f *feed, n int) {
	const size, advance = 10_000, 2_000
	counts := map[[2]int64]int64{}
	for i := range n {
		b := newBid(f.rand, int64(i/200)+f.key(10_000), f.eventTime(i))
		f.send("in", decimal(b.auction), b.json(), b.time)
		for start := b.time - b.time%advance; start+size > b.time; start -= advance {
			counts[[2]int64{b.auction, start}]++
		}
	}
	f.closeWindows(n)
	for k, count := range counts {
		f.expect(fmt.Sprintf("%d@%d", k[0], k[1]), []byte(decimal(count)))
	}
}

// rekeyWindow moves every record to another partition first, so that time has to cross a repartition topic.
func rekeyWindow(f *feed, n int) {
	const size, groups = 10_000, 10_000
	counts := map[[2]int64]int64{}
	for i := range n {
		b := newBid(f.rand, f.key(1_000_000), f.eventTime(i))
		f.send("in", decimal(b.auction), b.json(), b.time)
		counts[[2]int64{b.bidder % groups, b.time - b.time%size}]++
	}
	f.closeWindows(n)
	for k, count := range counts {
		f.expect(fmt.Sprintf("%d@%d", k[0], k[1]), []byte(decimal(count)))
	}
}

// session sends events in time order, so that the right sessions do not depend on the grace period.
func session(f *feed, n int) {
	const gap = 5_000
	type span struct{ start, end, count int64 }
	open := map[int64]span{}
	finish := func(auction int64, s span) {
		f.expect(fmt.Sprintf("%d@%d-%d", auction, s.start, s.end), []byte(decimal(s.count)))
	}
	for i := range n {
		b := newBid(f.rand, f.key(50_000), f.epoch+int64(i/eventsPerMilli))
		f.send("in", decimal(b.auction), b.json(), b.time)
		s, ok := open[b.auction]
		if ok && b.time-s.end > gap {
			finish(b.auction, s)
			ok = false
		}
		if !ok {
			s = span{start: b.time}
		}
		open[b.auction] = span{s.start, b.time, s.count + 1}
	}
	f.closeWindows(n)
	for auction, s := range open {
		finish(auction, s)
	}
}

func tableJoin(f *feed, n int) {
	const auctions = 200_000
	sellers := make([]int64, auctions)
	for a := range sellers {
		sellers[a] = f.rand.Int64N(1_000_000)
		f.send("side", strconv.Itoa(a), fmt.Appendf(nil, `{"seller":%d,"item":"item number %d"}`, sellers[a], a), f.epoch-60_000)
	}
	for i := range n - auctions {
		b := newBid(f.rand, f.key(auctions+auctions/10), f.eventTime(i))
		f.send("in", decimal(b.auction), b.json(), b.time)
		if b.auction < auctions {
			f.expect(decimal(b.auction), fmt.Appendf(nil, `{"bidder":%d,"price":%d,"seller":%d,"item":"item number %d"}`,
				b.bidder, b.price, sellers[b.auction], b.auction))
		}
	}
}

// streamJoin pairs each bid with a payment that follows 8 s later; every tenth payment is for no bid.
func streamJoin(f *feed, n int) {
	for i := range n / 2 {
		b := newBid(f.rand, int64(i), f.epoch+int64(2*i/eventsPerMilli))
		f.send("in", decimal(b.auction), b.json(), b.time)
		key, paid := b.auction, f.rand.Int64N(100_000)
		if i%10 == 0 {
			key = -key - 1
		} else {
			f.expect(decimal(key), fmt.Appendf(nil, `{"price":%d,"paid":%d}`, b.price, paid))
		}
		f.send("side", decimal(key), fmt.Appendf(nil, `{"paid":%d}`, paid), b.time+8_000)
	}
}

func wordcount(f *feed, n int) {
	zipf := rand.NewZipf(f.rand, 1.1, 2, 100_000)
	counts := map[string]int64{}
	words := make([]string, 10)
	for i := range n {
		for w := range words {
			words[w] = "w" + strconv.FormatUint(zipf.Uint64()*7919, 36)
			counts[words[w]]++
		}
		f.send("in", strconv.Itoa(i), []byte(strings.Join(words, " ")), f.eventTime(i))
	}
	for word, count := range counts {
		f.expect(word, []byte(decimal(count)))
	}
}
