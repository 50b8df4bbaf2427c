package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/streams"
)

// A Score is how often a hashtag has been used in a minute, so far.
type Score struct {
	Tag    string    `json:"tag"`
	Uses   int64     `json:"uses"`
	Minute time.Time `json:"minute"`
}

// A Ranking is the ten best scores of the latest minute, best first.
type Ranking []Score

// With takes in a score. Scores only grow within a minute, so one that drops out never has to come back unasked.
func (r Ranking) With(s Score) Ranking {
	if len(r) > 0 && s.Minute.Before(r[0].Minute) {
		return r
	}
	r = append(slices.DeleteFunc(r, func(old Score) bool { return old.Tag == s.Tag || old.Minute.Before(s.Minute) }), s)
	slices.SortFunc(r, func(a, b Score) int { return cmp.Or(cmp.Compare(b.Uses, a.Uses), strings.Compare(a.Tag, b.Tag)) })
	return r[:min(len(r), 10)]
}

// A board shows the latest committed ranking.
type board struct{ latest atomic.Pointer[[]byte] }

func (b *board) sink() connect.Connector {
	return connect.NewSink("board", trending.Name(), connect.SinkFunc(func(_ context.Context, batch *connect.Batch) error {
		for _, m := range batch.Messages {
			b.latest.Store(&m.Value)
		}
		return nil
	}), nil)
}

func (b *board) json() []byte {
	if latest := b.latest.Load(); latest != nil {
		return *latest
	}
	return []byte("[]")
}

// serve answers any path with the ranking as JSON, and prints it now and then.
func (b *board) serve(ctx context.Context, _ *streams.Pipeline) error {
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	defer listener.Close()
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { //nolint:errcheck // it ends with the listener
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, "%s\n", b.json())
	}))
	fmt.Printf("Top hashtags: http://%s/trending\n", listener.Addr())
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(2 * time.Second):
		}
		var ranking Ranking
		if err := json.Unmarshal(b.json(), &ranking); err != nil {
			return err
		}
		if len(ranking) > 0 {
			fmt.Print(ranking[0].Minute.Local().Format("15:04"))
			for _, s := range ranking[:min(len(ranking), 5)] {
				fmt.Printf("  #%s %d", s.Tag, s.Uses)
			}
			fmt.Println()
		}
	}
}
