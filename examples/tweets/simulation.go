package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"time"
)

var topics = []string{"golang", "kafka", "streams", "avro", "search", "postgres", "coffee", "monday", "cats", "café", "music", "rain"}

// simulateX serves made-up posts on a loopback port, by the protocol of X's filtered stream. It takes any rule.
func simulateX() *httptest.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("/2/tweets/search/stream/rules", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"meta":{}}`) })
	mux.HandleFunc("GET /2/tweets/search/stream", func(w http.ResponseWriter, r *http.Request) {
		for range time.Tick(10 * time.Millisecond) {
			now := time.Now().UTC()
			tag := func() string { // the favourite changes each minute
				return topics[(now.Minute()+rand.N(1+rand.N(len(topics))))%len(topics)]
			}
			user, language := rand.N(100), []string{"en", "en", "en", "fr"}[rand.N(4)]
			fmt.Fprintf(w, `{"data":{"id":"%d","author_id":"%d","lang":%q,"created_at":%q,"text":"A simulated post about #%s and #%s"},`+
				`"includes":{"users":[{"id":"%[2]d","username":"simulated%[2]d"}]},"matching_rules":[{"id":"1"}]}`+"\r\n",
				now.UnixMicro(), user, language, now.Format(time.RFC3339), tag(), tag())
			if http.NewResponseController(w).Flush() != nil || r.Context().Err() != nil {
				return
			}
		}
	})
	return httptest.NewServer(mux)
}
