// Tweets reads a live feed of posts, keeps those in one language as Avro, serves the minute's top hashtags over HTTP,
// and indexes the posts in Elasticsearch or OpenSearch.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/elasticsearch"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/streams"
)

var (
	feedName = flag.String("feed", "simulated", "simulated, bluesky, or x with the bearer token in $MILLRACE_X_TOKEN")
	rule     = flag.String("rule", "#golang OR #kafka", "which posts X sends")
	language = flag.String("lang", "en", "keep the posts in this language; empty keeps all")
	search   = flag.String("elasticsearch", "", "`URL` of Elasticsearch or OpenSearch, to index the posts")
	address  = flag.String("serve", "127.0.0.1:0", "`address` to serve the top hashtags on")

	posts    = streams.NewTopic("posts", serde.String(), avro.Of[*Post]()) // nil deletes a post
	trending = streams.NewTopic("trending", serde.String(), serde.JSON[Ranking]())
)

func process(feed streams.Stream[string, *Post]) {
	kept := feed.Filter(func(p *Post) bool { return p == nil || p.In(*language) })
	kept.To(posts)

	tags := streams.KeyBy(streams.FlatMap(kept, (*Post).Tags), func(tag string) string { return tag })
	counts := tags.Window(streams.Tumbling(time.Minute).Grace(time.Minute)).Count("uses").Latest()
	scores := streams.RekeyWindow(counts, func(tag string, w streams.Window, uses int64) (string, Score) {
		return "all", Score{Tag: tag, Uses: uses, Minute: w.Start}
	})
	streams.Aggregate(scores, "ranking", streams.Fold(Ranking.With)).To(trending)
}

func main() {
	a := app.New("tweets")
	flag.Parse()
	t := streams.NewTopology()
	source, feed, err := openFeed(t, *feedName)
	if err != nil {
		fmt.Fprintln(os.Stderr, "tweets:", err)
		os.Exit(2)
	}
	process(feed)

	board := &board{}
	connectors := []connect.Connector{source, board.sink()}
	if *search != "" {
		connectors = append(connectors, elasticsearch.Sink(posts.Name(), elasticsearch.Config{URL: *search, Index: "posts", IDFromKey: true}))
	}
	a.Temporary, a.Beside = true, board.serve
	a.Main(t, connectors...)
}
