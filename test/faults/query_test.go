package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/test/internal/proxy"
)

// serve starts a copy that answers queries, and returns their URL.
func (s *site) serve(t *streams.Topology, changes ...func(*streams.Config)) (*running, string) {
	p, server := s.pipeline(t, changes...), httptest.NewUnstartedServer(nil)
	url := "http://" + server.Listener.Addr().String() + "/state"
	server.Config.Handler = http.StripPrefix("/state", p.QueryHandler())
	p.SetPeers(streams.Peers{URL: url})
	server.Start()
	s.Cleanup(server.Close)
	return s.run(p), url
}

func (s *site) get(url string) string {
	resp, err := http.Get(url)
	require.NoError(s, err)
	body, err := io.ReadAll(resp.Body)
	require.NoError(s, errors.Join(err, resp.Body.Close()))
	return fmt.Sprint(resp.StatusCode, " ", strings.TrimSpace(string(body)))
}

func entries[K comparable, V any](s *site, v streams.View[K, V], prefix K) (all []string) {
	for e, err := range v.Prefix(s.Context(), prefix) {
		require.NoError(s, err)
		all = append(all, fmt.Sprint(e.Key, "=", e.Value))
	}
	return all
}

func TestQueriesReachTheCopyThatOwnsAKey(t *testing.T) {
	type pair struct {
		Value string
		N     int
	}
	s, top := newSite(t), streams.NewTopology()
	s.config.Partitions = 4
	records := in.Stream(top)
	byKey := records.Count("count")
	byPair := streams.KeyBy(records, func(v string) pair { return pair{v, len(v)} }).Count("pairs")
	global := streams.Global(text("side"), top)
	s.send("side", "g=1")
	s.send("in", append(keys(40, "a"), "k007=ab")...)
	a, url := s.serve(top)
	b, _ := s.serve(top, s.elsewhere)
	s.await("even shares", func() bool { return a.tasks("running") == 4 && b.tasks("running") == 4 })
	want := keys(40, "1")
	want[7] = "k007=2"
	s.await("the counts", func() bool {
		return slices.Equal(entries(s, byKey.View(a.Pipeline), ""), want) && slices.Equal(entries(s, byPair.View(a.Pipeline), pair{}), []string{"{a 1}=40", "{ab 2}=1"})
	})

	for _, p := range []*streams.Pipeline{a.Pipeline, b.Pipeline} {
		for _, record := range append(want, "missing=0") {
			key, value, _ := strings.Cut(record, "=")
			n, ok, err := byKey.View(p).Get(t.Context(), key)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(value, " ", value != "0"), fmt.Sprint(n, ok))
		}
		require.Equal(t, want[10:20], entries(s, byKey.View(p), "k01"))
		require.Equal(t, []string{"{a 1}=40"}, entries(s, byPair.View(p), pair{Value: "a"}))
		require.Equal(t, []string{"g=1"}, entries(s, global.View(p), ""))
	}
	require.NotContains(t, s.logs.String(), "another hash")

	for query, answer := range map[string]string{
		"/":                                   `^200 .*"name":"count".*"name":"pairs"`,
		"/count?key=k007":                     `^200 {"key":"k007","value":2,"time":"`,
		"/count?key=missing":                  `^404`,
		"/count?prefix=k0&after=k007&limit=1": `^200 {"entries":\[{"key":"k008"[^{]*\],"more":true}`,
		"/count?after=k038":                   `^200 {"entries":\[{"key":"k039"[^{]*\],"more":false}`,
		`/pairs?key={"Value":"ab","N":2}`:     `^200 .*"value":1`,
		"/pairs?key=ab":                       `^400 .*as JSON`,
		"/count?limit=1000000":                `^400 .*limit`,
		"/count?kye=k007":                     `^400 .*kye`,
		"/%3Cb%3E":                            `^404 [^<]*$`,
	} {
		require.Regexp(t, answer, s.get(url+query), query)
	}

	require.NoError(t, b.stop())
	require.Equal(t, want, entries(s, byKey.View(a.Pipeline), ""), "a query waits for tasks that move")
}

func TestAPrefixReadPagesThroughMemoryAndDisk(t *testing.T) {
	s, top := newSite(t), streams.NewTopology()
	s.config.Partitions = 3
	table, wide := in.Table(top), strings.Repeat("x", 8000)
	s.send("in", keys(900, wide)...)
	require.NoError(t, s.drain(top))
	s.send("in", "k000", "k001=new")
	a := s.start(top)
	want := append([]string{"k001=new"}, keys(900, wide)[2:]...)
	s.await("all rows", func() bool { return slices.Equal(entries(s, table.View(a.Pipeline), "k"), want) })
}

func TestAQuerySeesOnlyWhatIsCommitted(t *testing.T) {
	s, top := newSite(t), streams.NewTopology()
	table := in.Table(top)
	var hold, holding atomic.Bool
	a := s.start(top, s.through(func(r *proxy.Request) ([]byte, error) {
		for r.Key == kmsg.EndTxn && hold.Load() && t.Context().Err() == nil {
			holding.Store(true)
			time.Sleep(time.Millisecond)
		}
		return r.Send()
	}))
	value := func() string { return fmt.Sprint(entries(s, table.View(a.Pipeline), "")) }
	s.send("in", "k=old")
	s.await("the first value", func() bool { return value() == "[k=old]" })
	hold.Store(true)
	s.send("in", "k=new")
	s.await("a commit", holding.Load)
	require.Equal(t, "[k=old]", value())
	hold.Store(false)
	s.await("the second value", func() bool { return value() == "[k=new]" })

	_, _, err := table.Filter(func(string) bool { return true }).View(a.Pipeline).Get(t.Context(), "k")
	require.ErrorContains(t, err, "no store")
	require.NoError(t, a.stop())
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, _, err = table.View(a.Pipeline).Get(ctx, "k")
	require.ErrorIs(t, err, streams.ErrUnavailable)
}

func TestAQueryFindsAKeyUnderAnotherHash(t *testing.T) {
	s, top := newSite(t), streams.NewTopology()
	s.misplace("in", "k", "v")
	table := in.Table(top)
	a := s.start(top)
	s.await("the key", func() bool { _, ok, _ := table.View(a.Pipeline).Get(t.Context(), "k"); return ok })
	require.Contains(t, s.logs.String(), "PartitionBy")
}

func TestWindowsAreReadWhileTheyAreOpen(t *testing.T) {
	s, top := newSite(t), streams.NewTopology()
	seconds := numbers.Stream(top).EventTime(func(n int64) time.Time { return time.Unix(n, 0) })
	cases := []struct {
		windows   streams.Windows[string, int64]
		all, at31 string
	}{
		{seconds.Window(streams.Tumbling(10 * time.Second).Grace(10 * time.Second)).Count("tumbling"), "20-30:2 30-40:1", "30-40:1"},
		{seconds.Window(streams.Hopping(20*time.Second, 10*time.Second).Grace(0)).Count("hopping"), "20-40:3 30-50:1", "20-40:3 30-50:1"},
		{seconds.Window(streams.Sliding(5 * time.Second).Grace(10 * time.Second)).Count("sliding"), "17-22:2 21-26:1 26-31:1", "26-31:1"},
		{seconds.Window(streams.Session(5 * time.Second).Grace(10 * time.Second)).Count("session"), "21-22:2 31-31:1", "31-31:1"},
	}
	s.send("in", "k=1", "k=12", "k=21", "k=22", "k=31", "other=32")
	require.NoError(t, s.drain(top))
	a, url := s.serve(top)
	for _, tc := range cases {
		show := func(from, to time.Time) string {
			windows, err := tc.windows.View(a.Pipeline).Range(t.Context(), "k", from, to)
			require.NoError(t, err)
			var shown []string
			for _, w := range windows {
				shown = append(shown, fmt.Sprintf("%d-%d:%d", w.Start.Unix(), w.End.Unix(), w.Value))
			}
			return strings.Join(shown, " ")
		}
		require.Equal(t, tc.all, show(time.Time{}, time.Time{}))
		require.Equal(t, tc.at31, show(time.Unix(31, 0), time.Unix(31, 0)))
	}
	require.Equal(t, `200 {"key":"k","windows":[{"start":"1970-01-01T00:00:20Z","end":"1970-01-01T00:00:30Z","value":2}]}`,
		s.get(url+"/tumbling?key=k&to=1970-01-01T00:00:29Z"))
}
