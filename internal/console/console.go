// Package console is the web console: static pages, and the read-only JSON that they show.
package console

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

// Path is where a console is served.
const Path = "/console/"

const (
	requestTimeout = 10 * time.Second
	// policy lets a page run our scripts alone, and keeps even those from making markup of text.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"frame-ancestors 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
)

//go:embed static
var static embed.FS

// Sources are what a console shows. All but Admin may be nil.
type Sources struct {
	Admin      *admin.Admin
	Registry   *serde.Registry
	Pipeline   *streams.Pipeline
	Connectors []connect.Connector
}

// Handler serves the console under [Path]. It trusts every caller: put it behind a guard.
func Handler(s Sources) http.Handler {
	mux := http.NewServeMux()
	files, _ := fs.Sub(static, "static") // the name is valid
	mux.Handle("GET "+Path, http.StripPrefix(Path, http.FileServerFS(files)))
	for path, e := range map[string]endpoint{
		"about":    s.about,
		"pipeline": s.pipeline,
		"topics":   func(r *http.Request) (any, error) { return s.Admin.Topics(r.Context()) },
		"topic":    func(r *http.Request) (any, error) { return s.Admin.Topic(r.Context(), r.FormValue("name")) },
		"groups":   func(r *http.Request) (any, error) { return s.Admin.Groups(r.Context()) },
		"group":    func(r *http.Request) (any, error) { return s.Admin.Group(r.Context(), r.FormValue("name")) },
		"records":  s.records,
		"apps":     s.apps,
		"letters":  s.letters,
		"subjects": s.subjects,
		"subject":  s.subject,
	} {
		mux.Handle("GET "+Path+"api/"+path, e)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
			"Referrer-Policy": "no-referrer", "Cross-Origin-Resource-Policy": "same-origin",
		} {
			w.Header().Set(name, value)
		}
		mux.ServeHTTP(w, r)
	})
}

// An endpoint returns a value to send as JSON.
type endpoint func(*http.Request) (any, error)

// A badRequest is the caller's mistake.
type badRequest struct{ error }

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	reply, err := e(r.WithContext(ctx))
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		status := http.StatusBadGateway
		if errors.Is(err, admin.ErrNotFound) {
			status = http.StatusNotFound
		} else if errors.As(err, new(badRequest)) {
			status = http.StatusBadRequest
		}
		w.WriteHeader(status)
		reply = map[string]string{"error": err.Error()}
	}
	_ = json.NewEncoder(w).Encode(reply) // the browser has gone
}

func (s Sources) about(*http.Request) (any, error) {
	about := map[string]any{"brokers": s.Admin.Cluster.Brokers, "registry": s.Registry != nil}
	if s.Pipeline != nil {
		about["app"], about["instance"] = s.Pipeline.Config().App, s.Pipeline.Config().Instance
	}
	return about, nil
}

// pipeline asks no broker, so it costs little and answers in an outage.
func (s Sources) pipeline(*http.Request) (any, error) {
	if s.Pipeline == nil {
		return nil, fmt.Errorf("a pipeline in this process %w", admin.ErrNotFound)
	}
	type connector struct {
		Name string
		Kind connect.Kind
		connect.Status
	}
	reply := struct {
		streams.Status
		Connectors []connector
		Now        int64
	}{Status: s.Pipeline.Status(), Now: time.Now().UnixMilli()}
	for _, c := range s.Connectors {
		reply.Connectors = append(reply.Connectors, connector{c.Name(), c.Kind(), c.Status()})
	}
	return reply, nil
}

// apps lists those that have a dead-letter topic, as every pipeline and connector does.
func (s Sources) apps(r *http.Request) (any, error) {
	topics, err := s.Admin.Kafka.ListTopics(r.Context())
	apps := []string{}
	for _, name := range topics.Names() {
		if app, ok := strings.CutSuffix(name, deadletter.Topic("").Name); ok {
			apps = append(apps, app)
		}
	}
	return apps, err
}
