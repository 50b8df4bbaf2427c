package nexmark

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/streamstest"
)

type timedBid struct {
	Bid
	key, at int64
}

// input is the events, as the plain models read them.
type input struct {
	bids             []timedBid
	people           map[int64]Person
	auctions         map[int64]Auction
	joined, openedAt map[int64]int64
}

func run(t *testing.T, query int) (*streamstest.Driver, input) {
	top, in := streams.NewTopology(), input{people: map[int64]Person{}, auctions: map[int64]Auction{}, joined: map[int64]int64{}, openedAt: map[int64]int64{}}
	Queries[query](Events.Stream(top))
	d, key := streamstest.New(t, top), int64(0)
	d.Together(func() {
		for at, e := range Generate(uint64(query), 4000, 1_000_000, 0.05) {
			key++
			streamstest.Open(d, Events).At(time.UnixMilli(at)).Send(key, e)
			switch {
			case e.Person != nil:
				in.people[e.Person.ID], in.joined[e.Person.ID] = *e.Person, at
			case e.Auction != nil:
				in.auctions[e.Auction.ID], in.openedAt[e.Auction.ID] = *e.Auction, at
			default:
				in.bids = append(in.bids, timedBid{*e.Bid, key, at})
			}
		}
	})
	d.CloseWindows()
	require.Empty(t, d.DeadLetters())
	return d, in
}

func requireRecords[V any](t *testing.T, d *streamstest.Driver, topic streams.Topic[int64, V], want []string) {
	var got []string
	for _, r := range streamstest.Open(d, topic).Read() {
		got = append(got, fmt.Sprint(r.Key, " ", r.Value))
	}
	require.NotEmpty(t, want)
	require.Equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got)))
}

func TestStatelessQueries(t *testing.T) {
	for query := range 3 {
		d, in := run(t, query)
		var want []string
		for _, b := range in.bids {
			if query == 1 {
				b.Price = b.Price * 908 / 1000
			}
			if query != 2 || b.Auction%123 == 0 {
				want = append(want, fmt.Sprint(b.key, " ", b.Bid))
			}
		}
		requireRecords(t, d, Bids, want)
	}
}

func TestLocalItems(t *testing.T) {
	d, in := run(t, 3)
	want := map[int64]string{}
	for id, a := range in.auctions {
		if p := in.people[a.Seller]; a.Category == 10 && (p.State == "OR" || p.State == "ID" || p.State == "CA") {
			want[id] = p.Name + ", " + p.City + ", " + p.State
		}
	}
	require.NotEmpty(t, want)
	require.Equal(t, want, streamstest.Open(d, Lines).Table())
}

func TestAveragePrices(t *testing.T) {
	d, in := run(t, 4)
	winning, want := map[int64]int64{}, map[int64]streams.Average{}
	for _, b := range in.bids {
		if b.at <= in.auctions[b.Auction].Expires {
			winning[b.Auction] = max(winning[b.Auction], b.Price)
		}
	}
	for id, price := range winning {
		category := in.auctions[id].Category
		want[category] = streams.Average{Sum: want[category].Sum + float64(price), Count: want[category].Count + 1}
	}
	require.Equal(t, want, streamstest.Open(d, Averages).Table())
}

func TestHotItems(t *testing.T) {
	d, in := run(t, 5)
	var want []string
	for start := int64(992_000); start <= in.bids[len(in.bids)-1].at; start += 2000 {
		counts := map[int64]int{}
		for _, b := range in.bids {
			if b.at >= start && b.at < start+10_000 {
				counts[b.Auction]++
			}
		}
		for auction, n := range counts {
			if n == slices.Max(slices.Collect(maps.Values(counts))) {
				want = append(want, fmt.Sprint(start, auction, n))
			}
		}
	}
	requireRecords(t, d, Lines, want)
}

func TestHighestBids(t *testing.T) {
	d, in := run(t, 7)
	var want []string
	for _, b := range in.bids {
		if !slices.ContainsFunc(in.bids, func(other timedBid) bool { return other.at/10_000 == b.at/10_000 && other.Price > b.Price }) {
			want = append(want, fmt.Sprint(0, " ", b.Bid))
		}
	}
	requireRecords(t, d, Bids, want)
}

func TestNewSellers(t *testing.T) {
	d, in := run(t, 8)
	want := map[string]bool{}
	for id, a := range in.auctions {
		if in.openedAt[id]/10_000 == in.joined[a.Seller]/10_000 {
			want[fmt.Sprint(a.Seller, " ", in.people[a.Seller].Name)] = true
		}
	}
	requireRecords(t, d, Lines, slices.Collect(maps.Keys(want)))
}

func TestUserSessions(t *testing.T) {
	d, in := run(t, 11)
	var want []string
	for bidder := range in.people {
		own := slices.DeleteFunc(slices.Clone(in.bids), func(b timedBid) bool { return b.Bidder != bidder })
		for first, i := 0, 0; i < len(own); i++ {
			if i+1 == len(own) || own[i+1].at > own[i].at+10_000 {
				want, first = append(want, fmt.Sprint(bidder, own[first].at, own[i].at, i+1-first)), i+1
			}
		}
	}
	requireRecords(t, d, Lines, want)
}
