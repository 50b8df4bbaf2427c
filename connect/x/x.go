// Package x reads the filtered stream of X (Twitter), API v2.
//
// The stream has no cursor. Posts made while no connection is open are lost, and each such stretch is counted as a gap,
// unless the account may use backfill and the stretch is under five minutes.
package x

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/internal/feed"
)

// A Config says which posts to read.
type Config struct {
	// Token is the app's bearer token.
	Token string
	// Rules are added to the app's rules on the server. Those that an earlier run added and that are no longer named
	// here are deleted. Any others stay, and match too.
	Rules []Rule
	// Query adds to the request's parameters, or replaces them. By default it asks for each post's time, language and
	// entities, and for its author.
	Query url.Values
	// Backfill asks for the posts of a short outage. It takes an Enterprise account.
	Backfill bool
	// URL is the API's address. The default is https://api.x.com.
	URL string
	// Idle is how long a silence ends a connection. The default is 30 s: a keep-alive comes at least every 20.
	Idle time.Duration
	// Client must have no Timeout. The default is [http.DefaultClient].
	Client *http.Client
}

// An Event is the part of a record's value that the default query fills.
type Event struct {
	Data struct {
		ID        string    `json:"id"`
		Text      string    `json:"text"`
		AuthorID  string    `json:"author_id"`
		CreatedAt time.Time `json:"created_at"`
		Lang      string    `json:"lang"`
		Entities  struct {
			Hashtags []struct {
				Tag string `json:"tag"`
			} `json:"hashtags"`
		} `json:"entities"`
	} `json:"data"`
	Includes struct {
		Users []struct {
			ID       string `json:"id"`
			Name     string `json:"name"`
			Username string `json:"username"`
		} `json:"users"`
	} `json:"includes"`
	MatchingRules []struct {
		ID  string `json:"id"`
		Tag string `json:"tag"`
	} `json:"matching_rules"`
}

const (
	streamPath  = "/2/tweets/search/stream"
	maxBackfill = 5 * time.Minute
	// deliveryDelay is a generous bound on how long after its making a post is sent.
	deliveryDelay = 20 * time.Second
	// heardKey holds when the stream last sent something.
	heardKey = "heard"
)

// Source returns a connector that writes each matching post, as X sent it, under its id and at its time of making.
func Source(topic string, config Config) connect.Connector {
	config.URL = strings.TrimRight(cmp.Or(config.URL, "https://api.x.com"), "/")
	return connect.NewSource("x-"+topic, connect.Topic{Name: topic}, connect.SourceFunc(config.follow))
}

func (c Config) follow(ctx context.Context, w *connect.Writer) error {
	if c.Token == "" {
		return errors.New("the stream needs the bearer token of a developer account's app")
	}
	seen, ruled := feed.OpenWindow(w, "posts", 2*maxBackfill), false
	return feed.Follow(ctx, w, cmp.Or(c.Idle, 30*time.Second), func(ctx context.Context, conn *feed.Connection) error {
		if !ruled {
			if err := c.setRules(ctx, w); err != nil {
				return fmt.Errorf("set the rules: %w", err)
			}
			ruled = true
		}
		return c.read(ctx, w, conn, seen)
	})
}

func (c Config) header() http.Header {
	return http.Header{"Authorization": {"Bearer " + strings.TrimSpace(c.Token)}, "User-Agent": {feed.UserAgent}}
}

func (c Config) read(ctx context.Context, w *connect.Writer, conn *feed.Connection, seen *feed.Window) error {
	query := url.Values{"tweet.fields": {"created_at,author_id,lang,entities"}, "expansions": {"author_id"}}
	maps.Copy(query, c.Query)
	heardMilli, never := strconv.ParseInt(string(w.Position(heardKey)), 10, 64)
	heard := time.UnixMilli(heardMilli)
	missed := time.Since(heard) + deliveryDelay
	if c.Backfill && never == nil {
		query.Set("backfill_minutes", strconv.Itoa(int(min(missed/time.Minute+1, maxBackfill/time.Minute))))
	}
	body, err := conn.Get(ctx, c.Client, c.URL+streamPath+"?"+query.Encode(), c.header())
	if err != nil {
		return err
	}
	defer body.Close()
	if never == nil && (!c.Backfill || missed > maxBackfill) {
		w.Gap("X does not replay the posts since " + heard.UTC().Format(time.RFC3339))
	}
	hear := func() { w.Save(heardKey, strconv.AppendInt(nil, time.Now().UnixMilli(), 10)) }
	if !c.Backfill || never != nil { // with backfill, nothing has been made up for yet
		hear()
	}
	if err := w.Checkpoint(); err != nil {
		return feed.Final(err)
	}

	lines := bufio.NewScanner(body)
	lines.Buffer(nil, feed.MaxEventBytes)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) { return bufio.ScanLines(data, false) }) // drops a half line
	decode := feed.Decoder[struct {
		Data struct {
			ID        string    `json:"id"`
			CreatedAt time.Time `json:"created_at"`
		} `json:"data"`
		Errors json.RawMessage `json:"errors"`
	}]()
	for lines.Scan() {
		line := bytes.TrimSpace(lines.Bytes())
		switch event, err := decode(line); {
		case len(line) == 0:
			hear()
		case err == nil && event.Data.ID != "":
			if seen.Admit(event.Data.ID, time.Now()) {
				conn.Write(event.Data.ID, line, event.Data.CreatedAt)
			}
			if !c.Backfill || time.Since(event.Data.CreatedAt) < deliveryDelay { // not while the backfill lasts
				hear()
			}
		case err == nil && event.Errors != nil:
			return fmt.Errorf("the server is closing the stream: %.300q", event.Errors)
		default:
			w.Reject(connect.Record{Value: line}, cmp.Or(err, errors.New("the line holds no post")))
		}
		if err := conn.Checkpoint(); err != nil {
			return err
		}
	}
	return cmp.Or(lines.Err(), io.EOF)
}
