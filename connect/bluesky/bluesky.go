// Package bluesky reads Bluesky's Jetstream, which needs no account.
//
// After a break it resumes a little before its last event and drops the repeats, so nothing is lost or doubled while
// Jetstream still has the events, which is for a day or so. A longer break is counted as a gap.
package bluesky

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/coder/websocket"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/internal/feed"
)

// A Config says which events to read. The zero Config reads all posts from now on.
type Config struct {
	// Collections are the kinds of record, up to 100. The default is app.bsky.feed.post.
	Collections []string
	// DIDs limits the events to these accounts, up to 10,000.
	DIDs []string
	// Accounts adds the events about accounts themselves, such as a deactivation, each under its DID.
	Accounts bool
	// Since is where the first run starts.
	Since time.Time
	// URL is a Jetstream instance. The default is wss://jetstream2.us-east.bsky.network/subscribe.
	URL string
	// Idle is how long a silence ends a connection. The default is 45 s: a ping comes every 30.
	Idle time.Duration
	// Client is for the handshake. The default is [http.DefaultClient].
	Client *http.Client
}

// An Event is a record's value, whose Bluesky record is of type R, such as [Post].
type Event[R any] struct {
	DID    string `json:"did"`
	TimeUS int64  `json:"time_us"`
	Kind   string `json:"kind"`
	Commit struct {
		Rev        string `json:"rev"`
		Operation  string `json:"operation"`
		Collection string `json:"collection"`
		RKey       string `json:"rkey"`
		Record     R      `json:"record"`
	} `json:"commit"`
}

// A Post is the main part of an app.bsky.feed.post.
type Post struct {
	Text  string   `json:"text"`
	Langs []string `json:"langs"`
}

// rewind covers the difference between instances' clocks.
const rewind = 5 * time.Second

// Source returns a connector that writes each event as Jetstream sent it, at the time that Jetstream saw it. The key is
// the record's address, at://did/collection/rkey, and a deletion is a null value under it.
func Source(topic string, config Config) connect.Connector {
	return connect.NewSource("bluesky-"+topic, connect.Topic{Name: topic}, connect.SourceFunc(config.follow))
}

func (c Config) follow(ctx context.Context, w *connect.Writer) error {
	address, err := url.Parse(cmp.Or(c.URL, "wss://jetstream2.us-east.bsky.network/subscribe"))
	if err != nil || address.Scheme != "ws" && address.Scheme != "wss" {
		return errors.New("the address of Jetstream must be such as wss://host/subscribe")
	}
	query := address.Query()
	query["wantedCollections"] = append(query["wantedCollections"], c.Collections...)
	query["wantedDids"] = append(query["wantedDids"], c.DIDs...)
	if len(query["wantedCollections"]) == 0 {
		query.Set("wantedCollections", "app.bsky.feed.post")
	}
	seen := feed.OpenWindow(w, "events", 4*rewind)
	return feed.Follow(ctx, w, cmp.Or(c.Idle, 45*time.Second), func(ctx context.Context, conn *feed.Connection) error {
		from := c.Since
		if stored, err := strconv.ParseInt(string(w.Position("start")), 10, 64); err == nil {
			from = time.UnixMicro(stored)
		}
		if newest := seen.Newest(); !newest.IsZero() {
			from = newest.Add(-rewind)
			seen.ExpectOverlap()
		}
		if !from.IsZero() {
			query.Set("cursor", strconv.FormatInt(from.UnixMicro(), 10))
		} else { // a break before the first event must not move the start
			w.Save("start", strconv.AppendInt(nil, time.Now().UnixMicro(), 10))
			if err := w.Flush(); err != nil {
				return feed.Final(err)
			}
		}
		address.RawQuery = query.Encode()
		return c.read(ctx, w, conn, address.String(), seen)
	})
}

func (c Config) read(ctx context.Context, w *connect.Writer, conn *feed.Connection, address string, seen *feed.Window) error {
	socket, resp, err := websocket.Dial(ctx, address, &websocket.DialOptions{ //nolint:bodyclose // Dial closes it
		HTTPClient: c.Client, HTTPHeader: http.Header{"User-Agent": {feed.UserAgent}},
		OnPingReceived: func(context.Context, []byte) bool {
			conn.Alive()
			return true
		}})
	if err != nil && resp != nil && resp.Body != nil && resp.StatusCode != http.StatusSwitchingProtocols {
		return feed.Refusal(resp)
	} else if err != nil {
		return err
	}
	defer socket.CloseNow() //nolint:errcheck // the cursor does not depend on it
	socket.SetReadLimit(feed.MaxEventBytes)
	// The library gives a message that the connection's end cut short as if it were whole, so a broken one is rejected
	// only once another has followed it.
	var broken []byte
	decode := feed.Decoder[Event[json.RawMessage]]()
	for {
		_, message, err := socket.Read(ctx)
		if err != nil {
			return err
		}
		if broken != nil && seen.Admit(string(broken), time.Time{}) {
			w.Reject(connect.Record{Value: broken}, errors.New("the message is no Jetstream event"))
		}
		broken = nil
		e, err := decode(message)
		at := time.UnixMicro(e.TimeUS)
		switch key := "at://" + e.DID + "/" + e.Commit.Collection + "/" + e.Commit.RKey; {
		case err != nil || e.DID == "" || e.TimeUS <= 0:
			broken = message
			continue
		case e.Kind != "commit":
			if seen.Admit(string(message), at) && c.Accounts {
				conn.Write(e.DID, message, at)
			}
		case !seen.Admit(key+" "+e.Commit.Rev+" "+e.Commit.Operation, at):
		case e.Commit.Operation == "delete":
			conn.Write(key, nil, at)
		default:
			conn.Write(key, message, at)
		}
		if err := conn.Checkpoint(); err != nil {
			return err
		}
	}
}
