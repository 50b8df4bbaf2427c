package nexmark

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

type events = streams.Stream[int64, Event]

// Queries are by number. Each writes one of the topics below.
var Queries = map[int]func(events){
	0: passThrough, 1: convertCurrency, 2: selectAuctions, 3: suggestLocalItems, 4: averagePrices,
	5: hotItems, 7: highestBids, 8: newSellers, 11: userSessions,
}

// The queries' outputs.
var (
	Bids     = streams.NewTopic("bids", serde.Int64(), serde.JSON[Bid]())
	Lines    = streams.NewTopic("lines", serde.Int64(), serde.String())
	Averages = streams.NewTopic("averages", serde.Int64(), serde.JSON[streams.Average]())
)

const period, hop, grace = 10 * time.Second, 2 * time.Second, time.Second

func bids(e events) streams.Stream[int64, Bid] {
	return streams.FilterMap(e, func(e Event) *Bid { return e.Bid })
}

func passThrough(e events) { bids(e).To(Bids) }

func convertCurrency(e events) {
	streams.Map(bids(e), func(b Bid) Bid { b.Price = b.Price * 908 / 1000; return b }).To(Bids)
}

func selectAuctions(e events) {
	bids(e).Filter(func(b Bid) bool { return b.Auction%123 == 0 }).To(Bids)
}

// suggestLocalItems lists who sells in category 10 from three states, by auction.
func suggestLocalItems(e events) {
	auctions := streams.FilterMap(e, func(e Event) *Auction { return e.Auction }).Filter(func(a Auction) bool { return a.Category == 10 })
	people := streams.FilterMap(e, func(e Event) *Person { return e.Person }).Filter(func(p Person) bool { return slices.Contains([]string{"OR", "ID", "CA"}, p.State) })
	streams.JoinForeign(
		streams.ToTable(streams.KeyBy(auctions, func(a Auction) int64 { return a.ID }), "auctions"),
		streams.ToTable(streams.KeyBy(people, func(p Person) int64 { return p.ID }), "people"),
		"suggestions", func(a Auction) (int64, bool) { return a.Seller, true },
		func(_ Auction, p Person) string { return fmt.Sprintf("%s, %s, %s", p.Name, p.City, p.State) },
	).To(Lines)
}

// A sale is an auction's highest bid so far.
type sale struct{ Category, Expires, Price int64 }

type auctioneer struct{}

func (auctioneer) OnRecord(k *streams.Keyed[int64, sale, sale], e Event) error {
	switch s := k.State(); {
	case e.Auction != nil:
		s.Category, s.Expires = e.Auction.Category, e.Auction.Expires
		k.SetTimer("closes", time.UnixMilli(s.Expires).Add(grace))
	case s.Expires == 0: // the auction has closed, or is about to be announced
		s.Price = max(s.Price, e.Bid.Price)
		k.SetTimer("closes", k.Time().Add(grace))
	case k.Time().UnixMilli() <= s.Expires:
		s.Price = max(s.Price, e.Bid.Price)
	}
	return nil
}

func (auctioneer) OnTimer(k *streams.Keyed[int64, sale, sale], _ streams.Timer) error {
	if s := *k.State(); s.Expires > 0 && s.Price > 0 {
		k.Emit(s)
	}
	k.ClearState()
	return nil
}

// averagePrices averages the winning bids of each category.
func averagePrices(e events) {
	byAuction := streams.KeyBy(e.Filter(func(e Event) bool { return e.Person == nil }), func(e Event) int64 {
		if e.Bid != nil {
			return e.Bid.Auction
		}
		return e.Auction.ID
	})
	sales := streams.KeyBy(streams.Process(byAuction, "sales", auctioneer{}).Stream, func(s sale) int64 { return s.Category })
	streams.Aggregate(sales, "averages", streams.Mean(func(s sale) int64 { return s.Price })).To(Averages)
}

// hotItems lists the auctions with the most bids in each hopping window, by its start.
func hotItems(e events) {
	type tally struct{ Auction, Bids int64 }
	counts := streams.KeyBy(bids(e), func(b Bid) int64 { return b.Auction }).Window(streams.Hopping(period, hop).Grace(grace)).Count("bids")
	tallies := streams.RekeyWindow(counts.Final(), func(auction int64, w streams.Window, n int64) (int64, tally) {
		return w.Start.UnixMilli(), tally{auction, n}
	})
	hottest := streams.AggregateWindows(tallies.Window(streams.Tumbling(hop).Grace(0)), "hottest", streams.Greatest(func(t tally) int64 { return t.Bids }))
	streams.FlatMap(hottest.Final(), func(all []tally) (lines []string) {
		for _, t := range all {
			lines = append(lines, fmt.Sprint(t.Auction, t.Bids))
		}
		return lines
	}).To(Lines)
}

// highestBids lists the highest bids of each period.
func highestBids(e events) {
	all := streams.KeyBy(bids(e), func(Bid) int64 { return 0 }).Window(streams.Tumbling(period).Grace(grace))
	highest := streams.AggregateWindows(all, "highest", streams.Greatest(func(b Bid) int64 { return b.Price }))
	streams.FlatMap(highest.Final(), func(all []Bid) []Bid { return all }).To(Bids)
}

// newSellers lists who registered and opened an auction in the same period.
func newSellers(e events) {
	type activity struct {
		Name  string
		Sells bool
	}
	activities := streams.Rekey(e.Filter(func(e Event) bool { return e.Bid == nil }), func(_ int64, e Event) (int64, activity) {
		if e.Person != nil {
			return e.Person.ID, activity{Name: e.Person.Name}
		}
		return e.Auction.Seller, activity{Sells: true}
	})
	both := func(a, b activity) activity { return activity{max(a.Name, b.Name), a.Sells || b.Sells} }
	periods := streams.AggregateWindows(activities.Window(streams.Tumbling(period).Grace(grace)), "activity", streams.Reduce(both).Merging(both))
	streams.Map(periods.Final().Filter(func(a activity) bool { return a.Name != "" && a.Sells }), func(a activity) string { return a.Name }).To(Lines)
}

// userSessions counts each bidder's bids in each of their sessions.
func userSessions(e events) {
	counts := streams.KeyBy(bids(e), func(b Bid) int64 { return b.Bidder }).Window(streams.Session(period).Grace(grace)).Count("sessions")
	streams.MapWindow(counts.Final(), func(_ int64, w streams.Window, n int64) string {
		return fmt.Sprint(w.Start.UnixMilli(), w.End.UnixMilli(), n)
	}).To(Lines)
}
