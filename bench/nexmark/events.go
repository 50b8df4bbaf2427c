// Package nexmark holds queries of the Nexmark benchmark (Tucker, Tufte, Papadimos and Maier), with the numbers and
// constants that Apache Beam's and Flink's versions of it use.
package nexmark

import (
	"fmt"
	"iter"
	"math/rand/v2"

	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

// An Event is one of a person, an auction and a bid. Its record's timestamp is its time.
type Event struct {
	Person  *Person  `json:"person,omitempty"`
	Auction *Auction `json:"auction,omitempty"`
	Bid     *Bid     `json:"bid,omitempty"`
}

// A Person has registered.
type Person struct {
	ID    int64  `json:"id"`
	Name  string `json:"name"`
	City  string `json:"city"`
	State string `json:"state"`
}

// An Auction has opened. Times are Unix milliseconds.
type Auction struct {
	ID       int64  `json:"id"`
	Item     string `json:"item"`
	Seller   int64  `json:"seller"`
	Category int64  `json:"category"`
	Expires  int64  `json:"expires"`
}

// A Bid was made.
type Bid struct {
	Auction int64 `json:"auction"`
	Bidder  int64 `json:"bidder"`
	Price   int64 `json:"price"`
}

// Events is the input of every query. Its keys mean nothing.
var Events = streams.NewTopic("events", serde.Int64(), serde.JSON[Event]())

var states = []string{"AZ", "CA", "ID", "OR", "WA", "WY"}

// Generate yields n events with their times, perMilli in each millisecond from start. Of every fifty, one is a person
// and three are auctions; bids go to recent ones.
func Generate(seed uint64, n int, start int64, perMilli float64) iter.Seq2[int64, Event] {
	return func(yield func(int64, Event) bool) {
		random := rand.New(rand.NewPCG(seed, 0))
		recent := func(last, within int64) int64 { return last - random.Int64N(min(last, within)) }
		var people, auctions int64
		for i := range n {
			var e Event
			at := start + int64(float64(i)/perMilli)
			switch {
			case i%50 == 0:
				people++
				e.Person = &Person{people, fmt.Sprint("person ", people), fmt.Sprint("city ", random.IntN(10)), states[random.IntN(len(states))]}
			case i%50 <= 3:
				auctions++
				e.Auction = &Auction{auctions, fmt.Sprint("item ", auctions), recent(people, 1000), 10 + random.Int64N(5), at + 1 + random.Int64N(int64(3000/perMilli))}
			default:
				e.Bid = &Bid{recent(auctions, 100), recent(people, 1000), 100 + random.Int64N(10_000)}
			}
			if !yield(at, e) {
				return
			}
		}
	}
}
