package elasticsearch_test

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/connect/elasticsearch"
	"github.com/millrace-io/millrace/internal/connecttest"
)

// A scripted server gives the replies that a real one cannot be made to give on demand. The suite in test/connectors
// runs against a real one.
type scripted struct {
	mu       sync.Mutex
	outcomes map[string][]string // by document, for each time that it is sent; then 201
	refuse   func(r *http.Request) int
	requests [][]string // each one's documents
}

func (s *scripted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refuse != nil {
		if status := s.refuse(r); status != 0 {
			http.Error(w, "<html>no</html>", status)
			return
		}
	}
	if !strings.HasSuffix(r.URL.Path, "/_bulk") {
		fmt.Fprint(w, "{}")
		return
	}
	var documents, items []string
	for lines := bufio.NewScanner(r.Body); lines.Scan(); {
		var action map[string]any
		_ = json.Unmarshal(lines.Bytes(), &action)
		lines.Scan()
		document, outcome := lines.Text(), `{"status":201}`
		if next := s.outcomes[document]; len(next) > 0 {
			outcome, s.outcomes[document] = next[0], next[1:]
		}
		for op := range action {
			documents, items = append(documents, document), append(items, fmt.Sprintf(`{%q:%s}`, op, outcome))
		}
	}
	s.requests = append(s.requests, documents)
	fmt.Fprintf(w, `{"items":[%s]}`, strings.Join(items, ","))
}

func failed(status int, kind, reason string) string {
	return fmt.Sprintf(`{"status":%d,"error":{"type":%q,"reason":%q}}`, status, kind, reason)
}

func setUp(t *testing.T, s *scripted, documents ...string) (*connecttest.Rig, elasticsearch.Config) {
	t.Parallel()
	rig := connecttest.New(t)
	rig.Partitions = 1
	var records []*kgo.Record
	for _, document := range documents {
		records = append(records, kgo.KeyStringRecord(document, document))
	}
	rig.Produce(records...)
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	return rig, elasticsearch.Config{URL: server.URL, Index: "posts", IDFromKey: true, Name: "search"}
}

func TestEachItemOfAReplyIsHandled(t *testing.T) {
	busy := failed(429, "es_rejected_execution_exception", "queue full")
	server := &scripted{outcomes: map[string][]string{
		`{"busy":1}`:   {busy, failed(503, "unavailable_shards_exception", "away"), failed(403, "cluster_block_exception", "disk")},
		`{"bad":1}`:    {failed(400, "mapper_parsing_exception", "not a date")},
		`{"replay":1}`: {failed(409, "version_conflict_engine_exception", "current version [281474976710658] is higher or equal")},
	}}
	rig, config := setUp(t, server, `{"busy":1}`, `{"bad":1}`, `{"replay":1}`, `{"good":1}`)
	status := rig.Finish(elasticsearch.Sink(rig.Topic, config))
	require.Equal(t, [][]string{{`{"busy":1}`, `{"bad":1}`, `{"replay":1}`, `{"good":1}`}, {`{"busy":1}`}, {`{"busy":1}`}, {`{"busy":1}`}}, server.requests)
	require.Equal(t, []int64{3, 1, 1, 3}, []int64{status.Records, status.DeadLetters, status.Skipped, status.Retries})
	require.EqualValues(t, 4, rig.Committed("search"))
	letters := rig.Letters()
	require.Len(t, letters, 1)
	require.Equal(t, `{"bad":1}`, string(letters[0].Value))
	require.Contains(t, letters[0].Cause, "not a date")
}

func TestFailuresOfEveryRecordStopTheSink(t *testing.T) {
	server := &scripted{outcomes: map[string][]string{"{}": {
		failed(400, "index_closed_exception", "closed"),
		failed(404, "index_not_found_exception", "no such index"),
		failed(409, "version_conflict_engine_exception", "current version [9000000000000000] is higher or equal"),
	}}}
	rig, config := setUp(t, server, "{}")
	for _, cause := range []string{"index_closed_exception", "index_not_found_exception", "versions from another writer"} {
		require.ErrorContains(t, rig.Try(elasticsearch.Sink(rig.Topic, config)), cause)
	}
	require.Zero(t, rig.Committed("search"))
}

func TestARefusedRequestIsHalvedOrSentAgain(t *testing.T) {
	outages := []int{http.StatusTooManyRequests, http.StatusBadGateway}
	server := &scripted{refuse: func(r *http.Request) (status int) {
		if r.ContentLength > 1000 {
			_, _ = io.Copy(io.Discard, r.Body)
			return http.StatusRequestEntityTooLarge
		} else if len(outages) > 0 && r.Method == http.MethodPost {
			status, outages = outages[0], outages[1:]
		}
		return status
	}}
	rig, config := setUp(t, server, `{"a":1}`, `{"huge":"`+strings.Repeat("x", 1000)+`"}`, `{"b":1}`)
	require.EqualValues(t, 1, rig.Finish(elasticsearch.Sink(rig.Topic, config)).DeadLetters)
	require.Equal(t, [][]string{{`{"a":1}`}, {`{"b":1}`}}, server.requests)
}

func TestARetryNeverUndoesALaterWriteOfTheSameTime(t *testing.T) {
	server := &scripted{outcomes: map[string][]string{`{"id":1,"v":1}`: {failed(429, "busy", "")}}}
	rig, config := setUp(t, server)
	rig.Topic, rig.Partitions, config.IDFromKey, config.IDField = "wide", 2, false, "id"
	now := time.Now()
	rig.Produce(&kgo.Record{Key: []byte("k"), Value: []byte(`{"id":1,"v":1}`), Timestamp: now}, &kgo.Record{Key: []byte("k"), Value: []byte(`{"id":1,"v":2}`), Timestamp: now})
	rig.Finish(elasticsearch.Sink(rig.Topic, config))
	last := server.requests[len(server.requests)-1]
	require.Equal(t, `{"id":1,"v":2}`, last[len(last)-1])
}

func TestAuthenticationAndTLS(t *testing.T) {
	var wanted string
	handler := &scripted{refuse: func(r *http.Request) int {
		if r.Header.Get("Authorization") != wanted {
			return http.StatusUnauthorized
		}
		return 0
	}}
	rig, _ := setUp(t, handler, "{}")
	server := httptest.NewTLSServer(handler)
	defer server.Close()
	trusting := &tls.Config{RootCAs: x509.NewCertPool()}
	trusting.RootCAs.AddCert(server.Certificate())
	withPassword := strings.Replace(server.URL, "//", "//ann:hunter2@", 1)

	require.ErrorContains(t, rig.Try(elasticsearch.Sink(rig.Topic, elasticsearch.Config{URL: server.URL, Index: "posts"})), "name the authority")
	err := rig.Try(elasticsearch.Sink(rig.Topic, elasticsearch.Config{URL: withPassword, Index: "posts", TLS: trusting}))
	require.ErrorContains(t, err, "check the credentials")
	require.NotContains(t, err.Error(), "hunter2")
	for name, tc := range map[string]struct {
		config elasticsearch.Config
		header string
	}{
		"url":   {elasticsearch.Config{URL: withPassword}, "Basic YW5uOmh1bnRlcjI="},
		"basic": {elasticsearch.Config{User: "ann", Password: "hunter2"}, "Basic YW5uOmh1bnRlcjI="},
		"key":   {elasticsearch.Config{APIKey: "a2V5\n"}, "ApiKey a2V5"},
		"token": {elasticsearch.Config{Token: "t"}, "Bearer t"},
	} {
		handler.mu.Lock()
		wanted = tc.header
		handler.mu.Unlock()
		tc.config.URL, tc.config.Index, tc.config.TLS = cmp.Or(tc.config.URL, server.URL), name, trusting
		require.EqualValues(t, 1, rig.Finish(elasticsearch.Sink(rig.Topic, tc.config)).Records, name)
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	rig, good := setUp(t, &scripted{})
	for _, index := range []string{"", "Posts", "#en", "_all", "a/b", ".."} {
		require.ErrorContains(t, rig.Try(elasticsearch.Sink(rig.Topic, elasticsearch.Config{URL: good.URL, Index: index})), "is no index name")
	}
	require.ErrorContains(t, rig.Try(elasticsearch.Sink(rig.Topic, elasticsearch.Config{URL: "search", Index: "posts"})), "must be a URL")
}
