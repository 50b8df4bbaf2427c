//go:build external && linux

package connectors

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/elasticsearch"
)

type openSearch struct {
	dir, port, url string
	*process
}

func newOpenSearch(t testing.TB) *openSearch {
	s := &openSearch{dir: serverDir(t), port: freePort(t)}
	s.url = "http://127.0.0.1:" + s.port
	s.start(t)
	return s
}

func (s *openSearch) start(t testing.TB) {
	s.process = startServer(t, exec.Command("../../bench/opensearch", s.dir, s.port), syscall.SIGKILL, func() bool {
		resp, err := http.Get(s.url + "/_cluster/health?wait_for_status=yellow")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	})
}

func (s *openSearch) call(t testing.TB, method, path, body string) []byte {
	req, err := http.NewRequestWithContext(t.Context(), method, s.url+path, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, resp.StatusCode, "%s", reply)
	return reply
}

// documents returns the field n of each document, by id.
func (s *openSearch) documents(t testing.TB, index string) map[string]int {
	s.call(t, "POST", "/"+index+"/_refresh", "")
	var found struct {
		Hits struct {
			Hits []struct {
				ID     string          `json:"_id"`
				Source struct{ N int } `json:"_source"`
			}
		}
	}
	require.NoError(t, json.Unmarshal(s.call(t, "GET", "/"+index+"/_search?size=10000", ""), &found))
	all := map[string]int{}
	for _, hit := range found.Hits.Hits {
		all[hit.ID] = hit.Source.N
	}
	return all
}

func (s *openSearch) values(t testing.TB, index string) []int {
	return slices.Sorted(maps.Values(s.documents(t, index)))
}

func numbered(key string, n int) *kgo.Record {
	return kgo.KeyStringRecord(key, fmt.Sprintf(`{"n":%d}`, n))
}

func TestOpenSearch(t *testing.T) {
	s := newOpenSearch(t)
	byKey := func(index string) elasticsearch.Config {
		return elasticsearch.Config{URL: s.url, Index: index, IDFromKey: true}
	}

	t.Run("odd keys and values are indexed", func(t *testing.T) {
		rig, long := newRig(t), strings.Repeat("é", 300)
		rig.Produce(numbered(long+"a", 1), numbered(long+"b", 2), numbered(long+"b", 3), numbered(long+"c", 0), &kgo.Record{Key: []byte(long + "c")},
			numbered("\xff\x00", 4), numbered("base64:_wA", 5), numbered("\"}}\n{\"delete\":\\\x01", 6), numbered(strings.Repeat("x", 512), 7),
			kgo.KeyStringRecord("pretty", "{\r\n  \"n\": 8,\n  \"text\": \"a\\nb\"\n}\n"), &kgo.Record{Key: []byte("never there")},
			&kgo.Record{Key: []byte{}, Value: []byte(`{"n":9}`)},
			kgo.StringRecord(`{"n":0}`), kgo.KeyStringRecord("metadata", `{"_id":"x"}`), kgo.KeyStringRecord("twice", `{"n":0,"n":0}`))
		require.EqualValues(t, 3, rig.Finish(elasticsearch.Sink(rig.Topic, byKey("odd"))).DeadLetters)
		require.Equal(t, []int{1, 3, 4, 5, 6, 7, 8, 9}, s.values(t, "odd"))
	})

	t.Run("a replay changes nothing, and a deleted index is filled again", func(t *testing.T) {
		rig := newRig(t)
		rig.Produce(numbered("a", 1), numbered("a", 2), numbered("a", 2))
		for index, want := range map[string][]int{"replay-keys": {2}, "replay-records": {1, 2, 2}} {
			config := elasticsearch.Config{URL: s.url, Index: index, IDFromKey: len(want) == 1}
			require.Zero(t, rig.Finish(elasticsearch.Sink(rig.Topic, config)).Skipped)
			config.Name = "again-" + index
			require.EqualValues(t, 3, rig.Finish(elasticsearch.Sink(rig.Topic, config)).Skipped)
			require.Equal(t, want, s.values(t, index))
			s.call(t, "DELETE", "/"+index, "")
			rig.Finish(elasticsearch.Sink(rig.Topic, config))
			require.Equal(t, want, s.values(t, index))
		}
	})

	t.Run("an index deleted under a running sink is filled again", func(t *testing.T) {
		rig := newRig(t)
		sink := elasticsearch.Sink(rig.Topic, byKey("running"))
		rig.Produce(numbered("a", 1))
		stop := rig.Start(sink)
		rig.Await(sink, func(s connect.Status) bool { return s.Records == 1 })
		s.call(t, "DELETE", "/running", "")
		time.Sleep(time.Second) // the sink looks that often
		rig.Produce(numbered("b", 2))
		rig.Await(sink, func(s connect.Status) bool { return s.Records == 3 })
		require.NoError(t, stop())
		require.Equal(t, []int{1, 2}, s.values(t, "running"))
	})

	t.Run("a topic made anew is indexed", func(t *testing.T) {
		rig := newRig(t)
		perRecord := elasticsearch.Sink(rig.Topic, elasticsearch.Config{URL: s.url, Index: "anew-records"})
		sink := elasticsearch.Sink(rig.Topic, byKey("anew"))
		rig.Produce(numbered("a", 1), numbered("a", 2), numbered("a", 3))
		rig.Finish(sink)
		rig.Finish(perRecord)
		rig.DeleteTopic()
		rig.Produce(numbered("a", 4), numbered("a", 5))
		rig.Finish(perRecord)
		require.Equal(t, []int{1, 2, 3, 4, 5}, s.values(t, "anew-records"))
		stop := rig.Start(sink)
		rig.Await(sink, func(s connect.Status) bool { return s.Records == 5 })
		require.Equal(t, []int{5}, s.values(t, "anew"), "made anew while the sink was stopped")
		rig.DeleteTopic()
		rig.Produce(numbered("a", 6))
		rig.Await(sink, func(s connect.Status) bool { return s.Records == 6 })
		require.Equal(t, []int{6}, s.values(t, "anew"), "and while it ran")
		require.NoError(t, stop())

		rig.Topic = "other-" + rig.Topic
		rig.Produce(numbered("a", 7))
		require.ErrorContains(t, rig.Try(elasticsearch.Sink(rig.Topic, byKey("anew"))), "use another index")
	})

	t.Run("keys that move to new partitions go on", func(t *testing.T) {
		rig, want := newRig(t), map[string]int{}
		rig.Partitions = 1
		round := func(n int) {
			var records []*kgo.Record
			for i := range 50 {
				records, want[fmt.Sprint(i)] = append(records, numbered(fmt.Sprint(i), n)), n
			}
			rig.Produce(records...)
			rig.Finish(elasticsearch.Sink(rig.Topic, byKey("grown")))
			require.Equal(t, want, s.documents(t, "grown"))
		}
		round(1)
		_, err := kadm.NewClient(rig.Client()).CreatePartitions(t.Context(), 3, rig.Topic)
		require.NoError(t, err)
		time.Sleep(500 * time.Millisecond) // for the broker's metadata
		round(2)
		round(3)
	})

	t.Run("an id from a field goes by time across partitions", func(t *testing.T) {
		rig, now := newRig(t), time.Now()
		var records []*kgo.Record
		for n := range 30 {
			records = append(records, &kgo.Record{Key: fmt.Append(nil, n), Value: fmt.Appendf(nil, `{"user":{"id":%d},"n":%d}`, n%2, n), Timestamp: now.Add(time.Duration(n) * time.Second)})
		}
		rig.Produce(append(records, &kgo.Record{Key: []byte("0"), Timestamp: now.Add(time.Minute)}, numbered("no id", 0))...)
		require.EqualValues(t, 1, rig.Finish(elasticsearch.Sink(rig.Topic, elasticsearch.Config{URL: s.url, Index: "field", IDField: "user.id"})).DeadLetters)
		require.Equal(t, map[string]int{"1": 29}, s.documents(t, "field"))
	})

	t.Run("a data stream takes records but not ids", func(t *testing.T) {
		rig := newRig(t)
		s.call(t, "PUT", "/_index_template/logs", `{"index_patterns":["logs-*"],"data_stream":{}}`)
		rig.Produce(kgo.KeyStringRecord("a", `{"@timestamp":"2025-01-01T00:00:00Z","n":1}`))
		rig.Finish(elasticsearch.Sink(rig.Topic, elasticsearch.Config{URL: s.url, Index: "logs-a"}))
		require.Equal(t, []int{1}, s.values(t, "logs-a"))
		config := byKey("logs-a")
		config.Name = "keyed"
		require.ErrorContains(t, rig.Try(elasticsearch.Sink(rig.Topic, config)), "is a data stream")
	})

	t.Run("a closed index stops the sink", func(t *testing.T) {
		rig := newRig(t)
		s.call(t, "PUT", "/closed", "")
		s.call(t, "POST", "/closed/_close", "")
		rig.Produce(numbered("a", 1))
		require.ErrorContains(t, rig.Try(elasticsearch.Sink(rig.Topic, elasticsearch.Config{URL: s.url, Index: "closed"})), "closed")
		require.Empty(t, rig.Letters())
	})

	t.Run("the index equals the topic after kills", func(t *testing.T) {
		h := newHistory(newRig(t))
		s.call(t, "PUT", "/kills", `{"mappings":{"properties":{"n":{"type":"long"}}}}`)
		h.survive(t, []string{"elasticsearch", "--url", s.url, "--index", "kills", "--id-key"}, s.stop, func() { s.start(t) })
		require.Equal(t, h.rows, s.documents(t, "kills"))
	})
}
