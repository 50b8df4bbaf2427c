//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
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

	"aggregate-lists": {records: 8_000_000, table: true, generate: aggregateLists},
	"sliding":         {records: 4_000_000, generate: sliding},
	"table-table":     {records: 8_000_000, table: true, generate: joinedTables(500_000, func(b bid) int64 { return b.auction })},
	"foreign-key":     {records: 4_000_000, table: true, generate: joinedTables(20_000, func(b bid) int64 { return b.bidder % 22_000 })},
}

const eventsPerMilli = 20

var channels = []string{"web", "ios", "android", "partner-api"}

type bid struct {
	auction, bidder, price, time int64
	padding                      string
}

func (f *feed) newBid(auction, time int64) bid {
	b := bid{auction: auction, bidder: f.rand.Int64N(1_000_000), price: 100 + f.rand.Int64N(100_000), time: time}
	if f.valueBytes > 0 {
		b.padding = f.letters[f.sent%1000*int64(f.valueBytes):][:f.valueBytes]
	}
	return b
}

func (b bid) json() []byte {
	return fmt.Appendf(nil, `{"auction":%d,"bidder":%d,"price":%d,"channel":%q,"url":"https://shop.example/items/%d/offers/%d%s","time":%d}`,
		b.auction, b.bidder, b.price, channels[b.bidder%4], b.auction, b.bidder, b.padding, b.time)
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// eventTime is the i-th event's time, up to 500 ms out of order.
func (f *feed) eventTime(i int) int64 {
	return f.epoch + int64(i/eventsPerMilli) - f.rand.Int64N(500)
}

func filterMap(f *feed, n int) { filterMapAs(bid.json, f, n) }

func filterMapAs(encode func(bid) []byte, f *feed, n int) {
	for i := range n {
		b := f.newBid(f.key(1_000_000), f.eventTime(i))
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
			b := f.newBid(f.key(keys), f.eventTime(i))
			f.send("in", decimal(b.auction), b.json(), b.time)
			s := all[b.auction]
			all[b.auction] = stats{s.count + 1, s.sum + b.price, max(s.max, b.price)}
		}
		for auction, s := range all {
			f.expect(decimal(auction), fmt.Appendf(nil, `{"count":%d,"sum":%d,"max":%d}`, s.count, s.sum, s.max))
		}
	}
}

// aggregateLists keeps a map and a slice for each key.
func aggregateLists(f *feed, n int) {
	type lists struct {
		Channels map[string]int64 `json:"channels"`
		Prices   []int64          `json:"prices"`
	}
	all := map[int64]lists{}
	for i := range n {
		b := f.newBid(f.key(100_000), f.eventTime(i))
		f.send("in", decimal(b.auction), b.json(), b.time)
		l := all[b.auction]
		if l.Channels == nil {
			l.Channels = map[string]int64{}
		}
		l.Channels[channels[b.bidder%4]]++
		all[b.auction] = lists{l.Channels, append(l.Prices[max(len(l.Prices)-9, 0):], b.price)}
	}
	for auction, l := range all {
		value, _ := json.Marshal(l) // numbers cannot fail
		f.expect(decimal(auction), value)
	}
}

// sliding has a window that ends at each record, and one that starts just after it.
func sliding(f *feed, n int) {
	const size = 5_000
	all := map[int64][]int64{}
	for i := range n {
		b := f.newBid(f.key(50_000), f.epoch+int64(i/eventsPerMilli))
		f.send("in", decimal(b.auction), b.json(), b.time)
		all[b.auction] = append(all[b.auction], b.time)
	}
	f.closeWindows(n)
	for auction, times := range all {
		var starts []int64
		for _, t := range times {
			starts = append(starts, t-size, t+1)
		}
		slices.Sort(starts)
		for _, start := range slices.Compact(starts) {
			from, _ := slices.BinarySearch(times, start)
			if to, _ := slices.BinarySearch(times, start+size+1); to > from {
				f.expect(fmt.Sprintf("%d@%d", auction, start), []byte(strconv.Itoa(to-from)))
			}
		}
	}
}

// joinedTables joins each auction's last bid with the row that it refers to. One record in twenty changes such a row.
func joinedTables(rows int64, refersTo func(bid) int64) func(*feed, int) {
	return func(f *feed, n int) {
		bids, sellers := map[int64]bid{}, map[int64]int64{}
		for i := range n {
			if i%20 == 0 {
				row := f.rand.Int64N(rows)
				sellers[row] = f.rand.Int64N(1_000_000)
				f.send("side", decimal(row), fmt.Appendf(nil, `{"seller":%d,"item":"item number %d"}`, sellers[row], row), f.epoch+int64(i/eventsPerMilli))
				continue
			}
			b := f.newBid(f.key(500_000), f.epoch+int64(i/eventsPerMilli))
			f.send("in", decimal(b.auction), b.json(), b.time)
			bids[b.auction] = b
		}
		for auction, b := range bids {
			if seller, ok := sellers[refersTo(b)]; ok {
				f.expect(decimal(auction), fmt.Appendf(nil, `{"bidder":%d,"price":%d,"seller":%d,"item":"item number %d"}`, b.bidder, b.price, seller, refersTo(b)))
			}
		}
	}
}

func window(f *feed, n int) {
	const size, advance = 10_000, 2_000
	counts := map[[2]int64]int64{}
	for i := range n {
		b := f.newBid(int64(i/200)+f.key(10_000), f.eventTime(i))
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
		b := f.newBid(f.key(1_000_000), f.eventTime(i))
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
		b := f.newBid(f.key(50_000), f.epoch+int64(i/eventsPerMilli))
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
		b := f.newBid(f.key(auctions+auctions/10), f.eventTime(i))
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
		b := f.newBid(int64(i), f.epoch+int64(2*i/eventsPerMilli))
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
