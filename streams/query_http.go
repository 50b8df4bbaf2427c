package streams

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-io/millrace/streams/internal/runner"
)

const defaultHTTPRows, maxHTTPRows = 100, 10_000

// QueryHandler serves the pipeline's state as JSON, and answers the queries that other copies route here.
// Mount it with [http.StripPrefix], behind whatever guards your server: it checks no credentials itself.
//
//	GET /                                lists the stores
//	GET /STORE?key=K                     one key, or its open windows; from and to narrow those
//	GET /STORE?prefix=P&after=K&limit=N  keys in order
func (p *Pipeline) QueryHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+runner.PeerPath, p.runner.ServePeer)
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		type store struct {
			Kind     string `json:"kind"`
			Name     string `json:"name"`
			Windowed bool   `json:"windowed,omitempty"`
		}
		stores := []store{}
		for _, n := range p.runner.Nodes() {
			if n.Store != nil && n.Store.Reader != nil {
				stores = append(stores, store{n.Kind, n.Name, readerOf(p, n).open.Merge != nil})
			}
		}
		reply(w, map[string]any{"stores": stores}, nil)
	})
	mux.HandleFunc("GET /{store}", func(w http.ResponseWriter, r *http.Request) {
		n := p.runner.StoreNode(r.PathValue("store"))
		params, err := url.ParseQuery(r.URL.RawQuery)
		var result any
		switch {
		case err != nil:
			err = refusal{http.StatusBadRequest, err}
		case n == nil || n.Store.Reader == nil:
			err = refusal{http.StatusNotFound, fmt.Errorf("there is no store %q to query; the parent path lists them", r.PathValue("store"))}
		default:
			result, err = readerOf(p, n).serve(r.Context(), params)
		}
		reply(w, result, err)
	})
	return mux
}

// A refusal is an error that is the request's doing.
type refusal struct {
	status int
	error
}

func badRequest(format string, args ...any) error {
	return refusal{http.StatusBadRequest, fmt.Errorf(format, args...)}
}

func reply(w http.ResponseWriter, result any, err error) {
	var body []byte
	if err == nil {
		body, err = json.Marshal(result)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if err != nil {
		refused := refusal{status: runner.HTTPStatus(err)}
		errors.As(err, &refused)
		w.WriteHeader(refused.status)
		body, _ = json.Marshal(map[string]string{"error": err.Error()}) // a string cannot fail
	}
	_, _ = w.Write(append(body, '\n')) // the client has gone
}

func (r reader) serve(ctx context.Context, params url.Values) (any, error) {
	windowed, allowed := r.open.Merge != nil, []string{"prefix", "after", "limit"}
	if windowed {
		allowed = []string{"key", "from", "to"}
	} else if params.Has("key") {
		allowed = []string{"key"}
	}
	for name := range params {
		if !slices.Contains(allowed, name) {
			return nil, badRequest("%q does not apply here: a table takes key, or prefix, after and limit; windows take key, from and to", name)
		}
	}
	key, err := r.parseKey(params, "key")
	switch {
	case err != nil:
		return nil, err
	case windowed && key == nil:
		return nil, badRequest("windows are read for one key; give key")
	case windowed:
		return r.serveWindows(ctx, key, params)
	case key == nil:
		return r.servePage(ctx, params)
	}
	e, ok, err := r.get(ctx, key)
	if err == nil && !ok {
		err = refusal{http.StatusNotFound, errors.New("the key has no value")}
	}
	return e, err
}

// parseKey reads a string as it is, and any other key as JSON. It returns nil if the parameter is missing.
func (r reader) parseKey(params url.Values, name string) (any, error) {
	if !params.Has(name) {
		return nil, nil
	}
	key := reflect.New(r.keyType)
	decoder := json.NewDecoder(strings.NewReader(params.Get(name)))
	decoder.DisallowUnknownFields()
	if r.keyType.Kind() == reflect.String {
		key.Elem().SetString(params.Get(name))
	} else if err := decoder.Decode(key.Interface()); err != nil || decoder.More() {
		return nil, badRequest("%s must be a %v, written as JSON", name, r.keyType)
	}
	return key.Elem().Interface(), nil
}

func (r reader) servePage(ctx context.Context, params url.Values) (any, error) {
	prefix, prefixErr := r.parseKey(params, "prefix")
	after, err := r.parseKey(params, "after")
	if err = errors.Join(prefixErr, err); err != nil {
		return nil, err
	}
	limit := defaultHTTPRows
	if params.Has("limit") {
		if limit, _ = strconv.Atoi(params.Get("limit")); limit < 1 || limit > maxHTTPRows {
			return nil, badRequest("limit must be from 1 to %d; go on with after", maxHTTPRows)
		}
	}
	entries, more := []Entry[any, any]{}, false
	err = r.scan(ctx, prefix, after, limit+1, func(e Entry[any, any]) bool {
		if more = len(entries) == limit; !more {
			entries = append(entries, e)
		}
		return !more
	})
	return map[string]any{"entries": entries, "more": more}, err
}

func (r reader) serveWindows(ctx context.Context, key any, params url.Values) (any, error) {
	var span [2]time.Time
	for i, name := range []string{"from", "to"} {
		if params.Has(name) && span[i].UnmarshalText([]byte(params.Get(name))) != nil {
			return nil, badRequest("%s must be a time such as 2026-01-02T15:04:05Z; write a + as %%2B", name)
		}
	}
	windows, err := r.windows(ctx, key, span[0], span[1])
	return map[string]any{"key": key, "windows": windows}, err
}
