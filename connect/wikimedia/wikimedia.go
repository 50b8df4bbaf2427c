// Package wikimedia reads Wikimedia's EventStreams, such as the edits of every Wikipedia. It needs no account.
//
// After a break it resumes a little before its last event and drops the repeats, so nothing is lost or doubled while
// Wikimedia still has the events, which is for a week at least. A longer break is counted as a gap.
package wikimedia

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/segmentio/encoding/json"
	"github.com/tmaxmax/go-sse"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/internal/feed"
)

// A Config says which events to read. The zero Config reads the recent changes of all wikis from now on.
type Config struct {
	// Domains keeps only these wikis' events, such as en.wikipedia.org.
	Domains []string
	// Since is where the first run starts.
	Since time.Time
	// URL is the stream. The default is https://stream.wikimedia.org/v2/stream/recentchange.
	URL string
	// UserAgent should name your program and a way to reach you, as Wikimedia's policy asks.
	UserAgent string
	// Idle is how long a silence ends a connection. The default is a minute.
	Idle time.Duration
	// Client must have no Timeout. The default is [http.DefaultClient].
	Client *http.Client
}

const (
	// rewind covers events of nearly the same time, which a resume by timestamp could skip.
	rewind     = 5 * time.Second
	windowSpan = time.Minute
	cursorKey  = "cursor"
)

// Source returns a connector that writes each event as Wikimedia sent it, under its meta.id and at its meta.dt.
func Source(topic string, config Config) connect.Connector {
	return connect.NewSource("wikimedia-"+topic, connect.Topic{Name: topic}, connect.SourceFunc(func(ctx context.Context, w *connect.Writer) error {
		r := &reader{Config: config, w: w, windows: map[string]*feed.Window{}, decode: feed.Decoder[envelope](), decodeID: feed.Decoder[[]place]()}
		if stored := w.Position(cursorKey); stored != nil {
			if err := json.Unmarshal(stored, &r.cursor); err != nil {
				return fmt.Errorf("the stored cursor is unreadable: %w", err)
			}
		}
		return feed.Follow(ctx, w, cmp.Or(config.Idle, time.Minute), r.read)
	}))
}

type reader struct {
	Config
	w       *connect.Writer
	cursor  cursor
	windows map[string]*feed.Window // one for each of Wikimedia's partitions, whose times may be far apart

	decode   func([]byte) (envelope, error)
	decodeID func([]byte) ([]place, error)
}

// An envelope is what the source reads of an event.
type envelope struct {
	Meta struct {
		ID        string    `json:"id"`
		Time      time.Time `json:"dt"`
		Domain    string    `json:"domain"`
		Topic     string    `json:"topic"`
		Partition int       `json:"partition"`
	} `json:"meta"`
}

// A cursor is where the stream started, and where each of the Kafka partitions behind it stands.
type cursor struct {
	Start  time.Time `json:"start"`
	Places []place   `json:"places"`
}

// A place is an element of an event's id. It has a timestamp or an offset; the offset -1 means "from now".
type place struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Timestamp int64  `json:"timestamp,omitempty"`
	Offset    *int64 `json:"offset,omitempty"`
}

// advance takes in an event's id. Timestamps never go back, or each rewind would start from the one before.
func (c *cursor) advance(places []place) {
	for _, p := range places {
		i := slices.IndexFunc(c.Places, func(q place) bool { return q.Topic == p.Topic && q.Partition == p.Partition })
		if i < 0 {
			i, c.Places = len(c.Places), append(c.Places, place{Topic: p.Topic, Partition: p.Partition, Timestamp: c.Start.UnixMilli()})
		}
		if known := &c.Places[i]; p.Timestamp > 0 {
			known.Timestamp, known.Offset = max(known.Timestamp, p.Timestamp), nil
		} else if p.Offset != nil && *p.Offset >= 0 {
			known.Timestamp, known.Offset = 0, p.Offset
		}
	}
}

func (r *reader) window(topic string, partition int) *feed.Window {
	name := topic + "/" + strconv.Itoa(partition)
	if r.windows[name] == nil {
		r.windows[name] = feed.OpenWindow(r.w, name, windowSpan)
	}
	return r.windows[name]
}

func (r *reader) save() {
	stored, _ := json.Marshal(r.cursor)
	r.w.Save(cursorKey, stored)
}

// request says where to resume.
func (r *reader) request() (string, http.Header, error) {
	address, err := url.Parse(cmp.Or(r.URL, "https://stream.wikimedia.org/v2/stream/recentchange"))
	if err != nil {
		return "", nil, err
	}
	header := http.Header{"User-Agent": {cmp.Or(r.UserAgent, feed.UserAgent)}, "Accept": {"text/event-stream"}}
	since := cmp.Or(r.cursor.Start, r.Since)
	if r.cursor.Start.IsZero() { // a break before the first event must not move the start
		r.cursor.Start = cmp.Or(r.Since, time.Now())
		r.save()
		err = r.w.Flush()
	}
	if places := slices.Clone(r.cursor.Places); len(places) > 0 {
		for i, p := range places {
			if p.Offset == nil {
				places[i].Timestamp -= rewind.Milliseconds()
				r.window(p.Topic, p.Partition).ExpectOverlap()
			}
		}
		id, _ := json.Marshal(places)
		header.Set("Last-Event-ID", string(id))
	} else if !since.IsZero() {
		query := address.Query()
		query.Set("since", since.UTC().Format("2006-01-02T15:04:05.000Z"))
		address.RawQuery = query.Encode()
	}
	return address.String(), header, err
}

func (r *reader) read(ctx context.Context, conn *feed.Connection) error {
	address, header, err := r.request()
	if err != nil {
		return feed.Final(err)
	}
	body, err := conn.Get(ctx, r.Client, address, header)
	if err != nil {
		return err
	}
	defer body.Close()
	for event, err := range sse.Read(body, &sse.ReadConfig{MaxEventSize: feed.MaxEventBytes}) {
		switch {
		case err != nil:
			return err
		case event.Type == "error":
			return fmt.Errorf("the stream reports an error: %.300q", event.Data)
		case event.Data == "":
			continue
		}
		r.handle(conn, []byte(event.Data))
		places, _ := r.decodeID([]byte(event.LastEventID)) // without an id the cursor stays
		r.cursor.advance(places)
		r.save()
		if err := conn.Checkpoint(); err != nil {
			return err
		}
	}
	return io.EOF
}

func (r *reader) handle(conn *feed.Connection, data []byte) {
	e, err := r.decode(data)
	switch meta := e.Meta; {
	case err != nil || meta.ID == "":
		if r.window("", -1).Admit(string(data), time.Time{}) {
			r.w.Reject(connect.Record{Value: data}, cmp.Or(err, errors.New("the event has no meta.id")))
		}
	case !r.window(meta.Topic, meta.Partition).Admit(meta.ID, meta.Time):
	case meta.Domain != "canary" && (len(r.Domains) == 0 || slices.Contains(r.Domains, meta.Domain)):
		conn.Write(meta.ID, data, meta.Time)
	}
}
