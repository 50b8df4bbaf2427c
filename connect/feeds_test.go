package connect_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/bluesky"
	"github.com/millrace-io/millrace/connect/wikimedia"
	"github.com/millrace-io/millrace/connect/x"
	"github.com/millrace-io/millrace/internal/connecttest"
)

// The feeds' servers hold feedEvents events, in pairs that share a time.
const feedEvents = 3000

var feedStart = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)

func feedTime(i int) time.Time { return feedStart.Add(time.Duration(i/2*2) * 100 * time.Millisecond) }

func pick[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

// A script is how a feed's server misbehaves: it limits the second connection, falls silent on the fourth, and cuts
// every one in the middle of an event.
type script struct {
	connections atomic.Int64
	oldest      atomic.Int64 // the first event that the server still has
	newest      atomic.Int64 // the one after the last
}

func serveFeed(t *testing.T, handle func(*script, http.ResponseWriter, *http.Request)) (*script, string) {
	s := &script{}
	s.newest.Store(feedEvents)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(s, w, r) }))
	t.Cleanup(server.Close)
	return s, server.URL
}

func (s *script) admit(w http.ResponseWriter) (connection int64, ok bool) {
	if connection = s.connections.Add(1); connection == 2 {
		w.Header().Set("X-Rate-Limit-Remaining", "0")
		w.Header().Set("X-Rate-Limit-Reset", strconv.FormatInt(time.Now().Unix(), 10))
		http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
	}
	return connection, connection != 2
}

// play sends the events that are wanted. The last that it sends is cut short.
func (s *script) play(r *http.Request, connection int64, wanted func(i int) bool, send func(i int, cut bool) error, keepAlive func() error) {
	sent := 0
	for i := int(s.oldest.Load()); r.Context().Err() == nil; i++ {
		for ; i >= int(s.newest.Load()); time.Sleep(20 * time.Millisecond) {
			if keepAlive() != nil || r.Context().Err() != nil {
				return
			}
		}
		if !wanted(i) {
			continue
		}
		if sent++; connection == 4 && sent == 150 {
			time.Sleep(testIdle + 200*time.Millisecond)
			return
		}
		if send(i, sent == 400) != nil || sent == 400 {
			return
		}
		if sent%10 == 0 {
			time.Sleep(2 * time.Millisecond)
			_ = keepAlive()
		}
	}
}

func flush(w http.ResponseWriter, text string, cut bool) error {
	if cut {
		text = text[:len(text)-10]
	}
	fmt.Fprint(w, text)
	return http.NewResponseController(w).Flush()
}

func jetstream(s *script, w http.ResponseWriter, r *http.Request) {
	connection, ok := s.admit(w)
	if !ok {
		return
	}
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	ctx := socket.CloseRead(r.Context())
	cursor, _ := strconv.ParseInt(r.FormValue("cursor"), 10, 64)
	s.play(r, connection, func(i int) bool { return feedTime(i).UnixMicro() >= cursor }, func(i int, cut bool) error {
		did, operation := fmt.Sprint("did:plc:", i), `"create","record":{"text":"hi"}`
		if i%10 == 9 {
			did, operation = fmt.Sprint("did:plc:", i-1), `"delete"`
		}
		event := fmt.Sprintf(`{"did":%q,"time_us":%d,"kind":"commit","commit":{"rev":"r%d","collection":%q,"rkey":"k","operation":%s}}`,
			did, feedTime(i).UnixMicro(), i, r.FormValue("wantedCollections"), operation)
		if cut { // a message that never ends
			part, err := socket.Writer(ctx, websocket.MessageText)
			if err == nil {
				_, err = part.Write([]byte(event[:30] + strings.Repeat(" ", 8192)))
			}
			return err
		}
		if i%100 == 0 {
			_ = socket.Write(ctx, websocket.MessageText, fmt.Appendf(nil, `{"did":%q,"time_us":%d,"kind":"identity"}`, did, feedTime(i).UnixMicro()))
		}
		return socket.Write(ctx, websocket.MessageText, []byte(event))
	}, func() error { return socket.Ping(ctx) })
}

// eventStreams has two partitions: a busy one, in which some events come late, and one with few.
func eventStreams(s *script, w http.ResponseWriter, r *http.Request) {
	connection, ok := s.admit(w)
	if !ok {
		return
	} else if !strings.Contains(r.UserAgent(), "Millrace") {
		http.Error(w, "set a User-Agent", http.StatusForbidden)
		return
	}
	type place struct {
		Topic     string `json:"topic"`
		Partition int    `json:"partition"`
		Timestamp int64  `json:"timestamp,omitempty"`
		Offset    int64  `json:"offset,omitempty"`
	}
	since, _ := time.Parse(time.RFC3339, r.FormValue("since"))
	from := []place{{Timestamp: since.UnixMilli()}, {Timestamp: since.UnixMilli()}}
	_ = json.Unmarshal([]byte(r.Header.Get("Last-Event-ID")), &from)
	id := []place{{Topic: "eqiad", Offset: -1}, {Topic: "codfw", Offset: -1}}
	partition := func(i int) int { return pick(i%1100 == 700, 1, 0) }
	when := func(i int) time.Time { return feedTime(i).Add(pick(i%17 == 16, -time.Hour, 0)) }
	var reached [2]bool
	_ = flush(w, ":ok\n\n", false)
	s.play(r, connection, func(i int) bool {
		p := partition(i)
		reached[p] = reached[p] || from[p].Offset != -1 && when(i).UnixMilli() >= from[p].Timestamp
		return reached[p]
	}, func(i int, cut bool) error {
		p := partition(i)
		id[p].Timestamp, id[p].Offset = when(i).UnixMilli(), 0
		encoded, _ := json.Marshal(id)
		domain := pick(i%10 == 9 && i < feedEvents-1, "canary", "en.wikipedia.org")
		return flush(w, fmt.Sprintf("event: message\nid: %s\ndata: {\"meta\":{\"id\":\"%d\",\"dt\":%q,\"domain\":%q,\"topic\":%q,\"partition\":0}}\n\n",
			encoded, i, when(i).Format(time.RFC3339Nano), domain, id[p].Topic), cut)
	}, func() error { return flush(w, ":\n", false) })
}

// readKeys runs the source until the topic has the key, and returns the topic's keys, with a minus for a null value.
func readKeys(t *testing.T, rig *connecttest.Rig, source connect.Connector, last string) (keys []string) {
	stop := rig.Start(source)
	rig.Await(source, func(s connect.Status) bool { return s.Active })
	connecttest.Until(t, last, func() bool {
		time.Sleep(50 * time.Millisecond)
		keys = keys[:0]
		for _, r := range rig.Records() {
			keys = append(keys, pick(r.Value == nil, "-", "")+string(r.Key))
		}
		return slices.Contains(keys, last)
	})
	require.NoError(t, stop())
	require.Empty(t, rig.Letters())
	return keys
}

func TestResumableFeedsLoseAndDoubleNothing(t *testing.T) {
	t.Parallel()
	for kind, tc := range map[string]struct {
		server func(*script, http.ResponseWriter, *http.Request)
		key    func(i int) string // empty for an event that is not written
	}{
		"bluesky": {jetstream, func(i int) string {
			if i%10 == 9 {
				return fmt.Sprintf("-at://did:plc:%d/app.bsky.feed.post/k", i-1)
			}
			return fmt.Sprintf("at://did:plc:%d/app.bsky.feed.post/k", i)
		}},
		"wikimedia": {eventStreams, func(i int) string {
			return pick(i%10 == 9 && i < feedEvents-1, "", strconv.Itoa(i))
		}},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			rig := connecttest.New(t)
			rig.Partitions = 1
			rig.Produce()
			server, url := serveFeed(t, tc.server)
			if kind == "bluesky" {
				url = "ws" + strings.TrimPrefix(url, "http")
			}
			keys := func(from, to int) (all []string) {
				for i := from; i < to; i++ {
					all = append(all, tc.key(i))
				}
				return slices.DeleteFunc(all, func(key string) bool { return key == "" })
			}
			v := newVictim(rig, kind, url)
			v.killRepeatedly(t, rig, 6, feedEvents/2)
			source := v.source()
			require.Equal(t, keys(0, feedEvents), readKeys(t, rig, source, tc.key(feedEvents-1)))
			require.Zero(t, source.Status().Gaps)

			server.oldest.Store(feedEvents + 100) // the outage outlasts the feed's history
			server.newest.Store(feedEvents + 200)
			require.Equal(t, append(keys(0, feedEvents), keys(feedEvents+100, feedEvents+200)...), readKeys(t, rig, source, tc.key(feedEvents+199)))
			require.EqualValues(t, 1, source.Status().Gaps)
		})
	}
}

// An xServer has no cursor: a connection gets what is posted from then on, and with backfill some posts before.
type xServer struct {
	mu     sync.Mutex
	rules  []map[string]string
	posted atomic.Int64
}

func (f *xServer) handle(s *script, w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer secret" {
		http.Error(w, `{"title":"Unauthorized"}`, http.StatusUnauthorized)
		return
	} else if strings.HasSuffix(r.URL.Path, "/rules") {
		f.handleRules(w, r)
		return
	}
	connection, ok := s.admit(w)
	if !ok {
		return
	}
	from := min(int(f.posted.Load())+5, feedEvents-1) // some were posted while nobody listened
	if connection == 1 || r.FormValue("backfill_minutes") != "" {
		from = max(0, from-700)
	}
	s.play(r, connection, func(i int) bool { return i >= from }, func(i int, cut bool) error {
		f.posted.Store(max(f.posted.Load(), int64(i)))
		line := fmt.Sprintf(`{"data":{"id":"%d","text":"a\nb","created_at":%q}}`+"\r\n", i, time.Now().Format(time.RFC3339))
		if cut && connection%2 == 0 {
			return flush(w, `{"errors":[{"title":"operational-disconnect"}]}`+"\r\n", false)
		} else if i%50 == 0 && !cut {
			line += line
		}
		return flush(w, line, cut)
	}, func() error { return flush(w, "\r\n", false) })
}

func (f *xServer) handleRules(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var change struct {
		Add    []map[string]string
		Delete struct{ IDs []string }
	}
	reply := map[string]any{}
	if r.Method == http.MethodGet { // one rule a page
		if page, _ := strconv.Atoi(r.FormValue("pagination_token")); page < len(f.rules) {
			reply["data"], reply["meta"] = f.rules[page:page+1], map[string]string{"next_token": strconv.Itoa(page + 1)}
		}
	} else if json.NewDecoder(r.Body).Decode(&change) == nil {
		f.rules = slices.DeleteFunc(f.rules, func(rule map[string]string) bool { return slices.Contains(change.Delete.IDs, rule["id"]) })
		for _, rule := range change.Add {
			if rule["id"] = "id of " + rule["value"]; rule["value"] == "(" {
				reply["errors"] = []map[string]string{{"title": "UnprocessableEntity", "value": "("}}
			} else {
				f.rules = append(f.rules, rule)
			}
		}
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func TestXCountsItsGaps(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	rig.Partitions = 1
	rig.Produce()
	server, url := serveFeed(t, new(xServer).handle)
	v := newVictim(rig, "x", url)
	v.killRepeatedly(t, rig, 3, feedEvents/2)
	source := v.source()
	holes, previous := int64(0), -1
	for _, key := range readKeys(t, rig, source, strconv.Itoa(feedEvents-1)) {
		id, _ := strconv.Atoi(key)
		require.Greater(t, id, previous, "a post is repeated")
		if id > previous+1 {
			holes++
		}
		previous = id
	}
	require.Greater(t, holes, int64(5))
	require.GreaterOrEqual(t, source.Status().Gaps, holes)
	require.Less(t, source.Status().Gaps, server.connections.Load())
}

func TestXWithBackfillLosesNothing(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	rig.Partitions = 1
	rig.Produce()
	server, url := serveFeed(t, new(xServer).handle)
	server.newest.Store(10)
	v := newVictim(rig, "x-backfill", url)
	require.Equal(t, numbers(10), readKeys(t, rig, v.source(), "9"))
	server.newest.Store(390)
	v.killRepeatedly(t, rig, 3, 200)
	source := v.source()
	require.Equal(t, numbers(390), readKeys(t, rig, source, "389"))
	require.Zero(t, source.Status().Gaps)
}

func TestXRules(t *testing.T) {
	t.Parallel()
	rig, server := connecttest.New(t), &xServer{rules: []map[string]string{{"id": "1", "value": "made by hand"}}}
	_, url := serveFeed(t, server.handle)
	source := func(token string, values ...string) connect.Connector {
		config := x.Config{URL: url, Token: token}
		for _, value := range values {
			config.Rules = append(config.Rules, x.Rule{Value: value})
		}
		return x.Source(rig.Topic, config)
	}
	for _, values := range [][]string{{"a", "b"}, {"b", "c"}} {
		running := source("secret", values...)
		stop := rig.Start(running)
		rig.Await(running, past(1))
		require.NoError(t, stop())
		var have []string
		for _, rule := range server.rules {
			have = append(have, rule["value"])
		}
		require.Equal(t, append([]string{"made by hand"}, values...), have)
	}
	require.Zero(t, rig.Finish(source("secret", "a")).Records, "a drain reads no feed")
	rig.Drain = false
	require.ErrorContains(t, rig.Try(source("secret", "(")), "a rule is refused")
	require.ErrorContains(t, rig.Try(source("wrong", "a")), "401 Unauthorized")
}

func TestAFeedThatBreaksAfterEachReplayIsNotHammered(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	var connections atomic.Int64
	_, url := serveFeed(t, func(_ *script, w http.ResponseWriter, _ *http.Request) {
		connections.Add(1)
		fmt.Fprint(w, `data: {"meta":{"id":"1","dt":"2025-01-01T00:00:00Z"}}`+"\n\nevent: error\ndata: broken\n\n")
	})
	source := wikimedia.Source(rig.Topic, wikimedia.Config{URL: url})
	stop := rig.Start(source)
	connecttest.Until(t, "three connections", func() bool { return connections.Load() >= 3 })
	require.NoError(t, stop())
	require.GreaterOrEqual(t, source.Status().Retries, connections.Load()-2, "all but the first and the last are waited out")
	require.EqualValues(t, 1, source.Status().Records)
}

func TestADeeplyNestedEventIsADeadLetter(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	deep := `{"a":` + strings.Repeat("[", 8<<20)
	_, url := serveFeed(t, func(_ *script, w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/wikimedia":
			_ = flush(w, "data: "+deep+"\n\n", false)
		case "/2/tweets/search/stream":
			_ = flush(w, deep+"\r\n", false)
		case "/bluesky":
			if socket, err := websocket.Accept(w, r, nil); err == nil {
				_ = socket.Write(r.Context(), websocket.MessageText, []byte(deep))
				_ = socket.Write(r.Context(), websocket.MessageText, []byte(`{"did":"d","time_us":1}`))
				<-socket.CloseRead(r.Context()).Done()
			}
			return
		default:
			fmt.Fprint(w, "{}")
			return
		}
		<-r.Context().Done()
	})
	for _, source := range []connect.Connector{
		wikimedia.Source(rig.Topic, wikimedia.Config{URL: url + "/wikimedia"}),
		bluesky.Source(rig.Topic, bluesky.Config{URL: "ws" + strings.TrimPrefix(url, "http") + "/bluesky"}),
		x.Source(rig.Topic, x.Config{URL: url, Token: "secret", Rules: []x.Rule{{Value: "#go"}}}),
	} {
		stop := rig.Start(source)
		rig.Await(source, func(s connect.Status) bool { return s.DeadLetters == 1 })
		require.NoError(t, stop())
	}
}
