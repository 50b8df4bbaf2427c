package schema

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	mediaType = "application/vnd.schemaregistry.v1+json"
	// maxBodyBytes leaves room for white space around a schema of maxRecordBytes.
	maxBodyBytes    = 8 << 20
	maxSubjectBytes = 1024
)

func (s *Server) routes() *http.ServeMux {
	constant := func(reply any) endpoint { return func(*request) (any, error) { return reply, nil } }
	endpoints := map[string]endpoint{
		"GET /{$}":           constant(struct{}{}),
		"GET /contexts":      constant([]string{"."}),
		"GET /schemas/types": constant([]string{typeAvro, typeJSON, typeProtobuf}),

		"GET /schemas":                   s.listSchemas,
		"GET /schemas/ids/{id}":          s.byID(schemaReply),
		"GET /schemas/ids/{id}/schema":   s.byID(textReply),
		"GET /schemas/ids/{id}/subjects": s.usersOfID(subjectsReply),
		"GET /schemas/ids/{id}/versions": s.usersOfID(subjectVersionsReply),
		"GET /schemas/guids/{guid}":      s.byID(schemaReply),
		"GET /schemas/guids/{guid}/ids":  s.usersOfID(idsReply),

		"GET /subjects":                                           s.listSubjects,
		"POST /subjects/{subject}":                                s.lookup,
		"DELETE /subjects/{subject}":                              s.deleteSubject,
		"GET /subjects/{subject}/metadata":                        s.byMetadata,
		"GET /subjects/{subject}/versions":                        s.listVersions,
		"POST /subjects/{subject}/versions":                       s.register,
		"GET /subjects/{subject}/versions/{version}":              s.byVersion(versionReply),
		"GET /subjects/{subject}/versions/{version}/schema":       s.byVersion(textReply),
		"GET /subjects/{subject}/versions/{version}/referencedby": s.byVersion(referrersReply),
		"DELETE /subjects/{subject}/versions/{version}":           s.deleteVersion,

		"POST /compatibility/subjects/{subject}/versions":           s.check,
		"POST /compatibility/subjects/{subject}/versions/{version}": s.check,
	}
	for _, scope := range []string{"", "/{subject}"} {
		endpoints["GET /config"+scope], endpoints["GET /mode"+scope] = s.getConfig, s.getMode
		endpoints["PUT /config"+scope], endpoints["PUT /mode"+scope] = s.putConfig, s.putMode
		endpoints["DELETE /config"+scope], endpoints["DELETE /mode"+scope] = s.deleteConfig, s.deleteMode
	}
	mux := http.NewServeMux()
	methods := map[string][]string{}
	for pattern, e := range endpoints {
		mux.Handle(pattern, e)
		method, path, _ := strings.Cut(pattern, " ")
		methods[path] = append(methods[path], method)
	}
	for path, allowed := range methods {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Allow"] = allowed
			respond(w, nil, refuse(http.StatusMethodNotAllowed, "This path does not take %s.", r.Method))
		})
	}
	mux.Handle("/", endpoint(func(*request) (any, error) { return nil, refuse(http.StatusNotFound, "HTTP 404 Not Found") }))
	return mux
}

// ServeHTTP serves the REST API from the root of the path. It trusts every caller: put it behind a listener that
// checks credentials.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	r = r.WithContext(ctx)
	if path := r.URL.EscapedPath(); len(path) > 1 && strings.HasSuffix(path, "/") {
		r.URL = &url.URL{Path: r.URL.Path[:len(r.URL.Path)-1], RawPath: path[:len(path)-1], RawQuery: r.URL.RawQuery}
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	s.mux.ServeHTTP(w, r)
}

// An endpoint returns a value to send as JSON, or a bareText.
type endpoint func(*request) (any, error)

type bareText string

func (e endpoint) ServeHTTP(w http.ResponseWriter, raw *http.Request) {
	var reply any
	r, err := newRequest(raw)
	if err == nil {
		reply, err = e(r)
	}
	respond(w, reply, err)
}

func respond(w http.ResponseWriter, reply any, err error) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err != nil {
		refusal, ok := errors.AsType[*apiError](err)
		if !ok {
			refusal = &apiError{codeStore, "The registry cannot use its topic: " + err.Error()}
			if errors.Is(err, context.DeadlineExceeded) {
				refusal.Code = codeTimeout
			}
		}
		w.WriteHeader(refusal.status())
		reply = refusal
	}
	// A write fails only if the client has gone.
	if text, ok := reply.(bareText); ok {
		_, _ = io.WriteString(w, string(text))
	} else {
		_ = json.NewEncoder(w).Encode(reply)
	}
}

type request struct {
	*http.Request
	query   url.Values
	subject string // "" if the path has none
	version int    // 0 if the path has none
}

func newRequest(raw *http.Request) (*request, error) {
	r := &request{Request: raw, query: raw.URL.Query(), subject: raw.PathValue("subject")}
	if r.subject == "__GLOBAL" || len(r.subject) > maxSubjectBytes || !utf8.ValidString(r.subject) || strings.ContainsFunc(r.subject, unicode.IsControl) {
		return nil, refuse(codeBadSubject, "A subject is at most %d bytes of UTF-8 without control characters, and not __GLOBAL.", maxSubjectBytes)
	}
	switch text := raw.PathValue("version"); strings.ToLower(text) {
	case "":
	case "latest", "-1":
		r.version = latest
	default:
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil || n < 1 {
			return nil, refuse(codeBadVersion, "The version %.40q is not a number from 1 to 2^31-1, or 'latest'.", text)
		}
		r.version = int(n)
	}
	return r, nil
}

func (r *request) flag(name string) bool { return strings.EqualFold(r.query.Get(name), "true") }

func (r *request) visibility() visibility {
	switch {
	case r.flag("deletedOnly"), r.flag("deleted_only"):
		return deletedOnly
	case r.flag("deleted"):
		return withDeleted
	}
	return live
}

func (r *request) decode(into any) error {
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind != "" && kind != "application/json" && kind != "application/octet-stream" && !strings.HasSuffix(kind, "+json") {
		return refuse(http.StatusUnsupportedMediaType, "Send the body with Content-Type: %s.", mediaType)
	}
	decoder := json.NewDecoder(r.Body)
	decoder.UseNumber()
	err := decoder.Decode(into)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return refuse(codeTooLarge, "The request is larger than %d bytes.", maxBodyBytes)
	} else if err != nil {
		return refuse(http.StatusBadRequest, "The body is not the JSON object that this call takes: %v", err)
	}
	return nil
}

// page applies the offset and limit parameters.
func page[T any](r *request, list []T) []T {
	if offset, err := strconv.Atoi(r.query.Get("offset")); err == nil && offset > 0 {
		list = list[min(offset, len(list)):]
	}
	if limit, err := strconv.Atoi(r.query.Get("limit")); err == nil && limit >= 0 {
		list = list[:min(limit, len(list))]
	}
	return list
}
