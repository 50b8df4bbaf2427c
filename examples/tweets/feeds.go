package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/bluesky"
	"github.com/millrace-io/millrace/connect/x"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

// A Post is what the pipeline keeps, whichever feed it came from.
type Post struct {
	Author    string    `json:"author"`
	Text      string    `json:"text"`
	Languages []string  `json:"languages"`
	Hashtags  []string  `json:"hashtags"`
	At        time.Time `json:"at"`
}

var hashtag = regexp.MustCompile(`(?:^|[^\pL\pN_/&])#(\pN*\pL[\pL\pM\pN_]*)`)

func newPost(author, text string, languages []string, at time.Time) *Post {
	var tags []string
	for _, match := range hashtag.FindAllStringSubmatch(text, -1) {
		tags = append(tags, strings.ToLower(match[1]))
	}
	slices.Sort(tags)
	return &Post{author, text, languages, slices.Compact(tags), at}
}

// In reports whether the post is in a language, of any region.
func (p *Post) In(language string) bool {
	return language == "" || slices.ContainsFunc(p.Languages, func(tag string) bool {
		base, _, _ := strings.Cut(tag, "-")
		return strings.EqualFold(base, language) || strings.EqualFold(tag, language)
	})
}

// Tags returns the hashtags, of which a deleted post has none.
func (p *Post) Tags() []string {
	if p == nil {
		return nil
	}
	return p.Hashtags
}

func fromX(e x.Event) *Post {
	author := e.Data.AuthorID
	for _, user := range e.Includes.Users {
		if user.ID == e.Data.AuthorID {
			author = user.Username
		}
	}
	return newPost(author, e.Data.Text, []string{e.Data.Lang}, e.Data.CreatedAt)
}

func fromBluesky(e *bluesky.Event[bluesky.Post]) *Post {
	if e == nil {
		return nil
	}
	return newPost(e.DID, e.Commit.Record.Text, e.Commit.Record.Langs, time.UnixMicro(e.TimeUS))
}

// openFeed returns a source, and the stream of the posts that it writes.
func openFeed(t *streams.Topology, name string) (_ connect.Connector, feed streams.Stream[string, *Post], _ error) {
	const retention = 24 * time.Hour
	config := x.Config{Token: os.Getenv("MILLRACE_X_TOKEN"), Rules: []x.Rule{{Value: *rule}}}
	switch name {
	case "bluesky":
		events := streams.NewTopic("bluesky", serde.String(), serde.JSON[*bluesky.Event[bluesky.Post]]()).Retention(retention)
		return bluesky.Source(events.Name(), bluesky.Config{}), streams.Map(events.Stream(t), fromBluesky), nil
	case "simulated":
		fmt.Fprintln(os.Stderr, "These posts are simulated. Give -feed bluesky or -feed x for real ones.")
		config.URL, config.Token = simulateX().URL, "simulated"
	case "x":
		if config.Token == "" {
			return nil, feed, errors.New("set MILLRACE_X_TOKEN to your app's bearer token, or try -feed bluesky, which needs no account")
		}
	default:
		return nil, feed, fmt.Errorf("-feed is simulated, bluesky or x, not %q", name)
	}
	events := streams.NewTopic(name, serde.String(), serde.JSON[x.Event]()).Retention(retention)
	return x.Source(events.Name(), config), streams.Map(events.Stream(t), fromX), nil
}
