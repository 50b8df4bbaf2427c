package main

import (
	"context"
	"encoding/json"
	"flag"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/app"
	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/bluesky"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

func newApp(t *testing.T) *app.App {
	a := app.NewWithFlags("tweets", flag.NewFlagSet("", flag.ContinueOnError))
	a.DataDir, a.Logger = t.TempDir(), slog.New(slog.NewTextHandler(t.Output(), nil))
	return a
}

func TestPostsAreFilteredAndRanked(t *testing.T) {
	type event = *bluesky.Event[bluesky.Post]
	minute := time.Now().UTC().Truncate(time.Minute)
	post := func(key, language, text string, at time.Time) connect.Item[string, event] {
		e := &bluesky.Event[bluesky.Post]{DID: "did:example", TimeUS: at.UnixMicro()}
		e.Commit.Record = bluesky.Post{Text: text, Langs: []string{language}}
		return connect.Item[string, event]{Key: key, Value: e, Time: at}
	}
	items := []connect.Item[string, event]{
		post("old", "en", "#old #go", minute.Add(-time.Second)),
		post("a", "en", "#Go #go, #café and a.example/#anchor #1", minute),
		post("b", "en-GB", "(#GO)", minute),
		post("c", "fr", "#go", minute),
		{Key: "old", Time: minute},
	}
	a, topology, board := newApp(t), streams.NewTopology(), &board{}
	events := streams.NewTopic("bluesky", serde.String(), serde.JSON[event]())
	process(streams.Map(events.Stream(topology), fromBluesky))
	kept := map[string][]string{}
	a.Drain, a.After = true, func(ctx context.Context, c streams.Config) error {
		return posts.ReadAll(ctx, c, func(m streams.Message[string, *Post]) error {
			if kept[m.Key] = m.Value.Tags(); m.Value == nil {
				delete(kept, m.Key)
			}
			return nil
		})
	}
	require.NoError(t, a.Run(t.Context(), topology, connect.Items(events.Name(), events.Keys(), events.Values(), slices.Values(items)), board.sink()))
	require.Equal(t, map[string][]string{"a": {"café", "go"}, "b": {"go"}}, kept)
	var ranking Ranking
	require.NoError(t, json.Unmarshal(board.json(), &ranking))
	require.Equal(t, Ranking{{"go", 2, minute}, {"café", 1, minute}}, ranking)
}

func TestTheSimulatedFeedReachesTheBoard(t *testing.T) {
	topology, board := streams.NewTopology(), &board{}
	source, feed, err := openFeed(topology, "simulated")
	require.NoError(t, err)
	process(feed)
	ctx, stop := context.WithCancel(t.Context())
	outcome := make(chan error)
	a := newApp(t)
	go func() { outcome <- a.Run(ctx, topology, source, board.sink()) }()
	require.Eventually(t, func() bool { return strings.Contains(string(board.json()), `"uses":`) }, time.Minute, 10*time.Millisecond)
	stop()
	require.NoError(t, <-outcome)
}
