package serde

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/schemas"
)

const (
	// latestLifetime is how long a subject's newest schema is remembered.
	latestLifetime = 30 * time.Second
	// warnEvery spaces out the warnings of a registry that stays out of reach.
	warnEvery = 30 * time.Second
	// maxReferenceDepth ends a cycle of references.
	maxReferenceDepth = 100
)

// ErrUnknownSchema is the registry's answer for an id that it has not issued. That is the fault of the record that
// carries the id, so it does not wrap [ErrSetup].
var ErrUnknownSchema = errors.New("the registry has no such schema")

// A Registry is a program's connection to a schema registry, shared by all its codecs.
//
// Its methods remember what they learn, and callers that ask the same share one request. While the registry is out of
// reach they wait for it, until their context ends. Refusals wrap [ErrSetup].
type Registry struct {
	client       *sr.Client
	autoRegister bool
	logger       *slog.Logger
	warned       atomic.Int64 // when, in Unix nanoseconds; 0 while all is well

	schemas memo[*Schema]
	replies memo[*reply]
	newest  memo[*Schema]
}

// NewRegistry checks a configuration and returns a registry that connects on first use.
// With neither a URL nor a handler it returns nil, which a [Site] takes to mean that there is no registry.
func NewRegistry(config RegistryConfig) (*Registry, error) {
	if config.URL == "" && config.Handler == nil {
		return nil, nil
	}
	client, err := config.client()
	if err != nil {
		return nil, fmt.Errorf("schema registry: %w", err)
	}
	r := &Registry{client: client, autoRegister: config.AutoRegister, logger: cmp.Or(config.Logger, slog.Default())}
	r.newest.lifetime = latestLifetime
	return r, nil
}

// Client gives the whole REST API, with no cache and no retries.
func (r *Registry) Client() *sr.Client { return r.client }

// AutoRegister reports whether codecs may register schemas for the program's own topics.
func (r *Registry) AutoRegister() bool { return r.autoRegister }

// ByID returns the schema that has an id.
func (r *Registry) ByID(ctx context.Context, id int) (*Schema, error) {
	return r.byPath(ctx, fmt.Sprintf("/schemas/ids/%d", id), Schema{ID: id})
}

// ByGUID returns the schema that has a GUID.
func (r *Registry) ByGUID(ctx context.Context, guid [16]byte) (*Schema, error) {
	return r.byPath(ctx, "/schemas/guids/"+schemas.FormatUUID(guid), Schema{GUID: guid})
}

func (r *Registry) byPath(ctx context.Context, path string, known Schema) (*Schema, error) {
	return r.schemas.get(ctx, path, func() (*Schema, error) {
		s, err := r.fetch(ctx, path, map[string]*Schema{}, 0)
		if err == nil {
			s.ID, s.GUID = cmp.Or(known.ID, s.ID), cmp.Or(known.GUID, s.GUID)
		}
		return s, err
	})
}

// Latest returns a subject's newest schema, as it was at most half a minute ago.
func (r *Registry) Latest(ctx context.Context, subject string) (*Schema, error) {
	return r.newest.get(ctx, subject, func() (*Schema, error) {
		found, err := r.call(ctx, http.MethodGet, subjectPath(subject)+"/versions/latest", nil)
		if err != nil {
			return nil, fmt.Errorf("subject %s: %w", subject, err)
		}
		return r.ByID(ctx, found.ID) // the same pointer as before, unless the schema is new
	})
}

func subjectPath(subject string) string { return "/subjects/" + url.PathEscape(subject) }

// A reply is the union of the registry's answers about one schema, and also the form in which one is sent.
type reply struct {
	Type       SchemaType           `json:"schemaType,omitempty"`
	Schema     string               `json:"schema"`
	References []sr.SchemaReference `json:"references,omitempty"`
	ID         int                  `json:"id,omitempty"`
	GUID       string               `json:"guid,omitempty"`
	Version    int                  `json:"version,omitempty"`
}

func (p *reply) guid() [16]byte {
	guid, _ := schemas.ParseUUID(p.GUID) // zero from a registry that has none
	return guid
}

// fetch gets a schema and its references. Those are remembered only in fetched: unlike an id, a subject's version can
// be deleted for good and come to hold another schema.
func (r *Registry) fetch(ctx context.Context, path string, fetched map[string]*Schema, depth int) (*Schema, error) {
	found, err := r.call(ctx, http.MethodGet, path, nil, sr.ShowDeleted)
	if err == nil && found.Type == Protobuf { // as text, messages may not stand in the order that records count them in
		found, err = r.call(ctx, http.MethodGet, path, nil, sr.ShowDeleted, sr.Format("serialized"))
	}
	if err != nil {
		return nil, err
	}
	s := &Schema{Type: cmp.Or(found.Type, Avro), Text: found.Schema, ID: found.ID, GUID: found.guid()}
	for _, ref := range found.References {
		if depth == maxReferenceDepth {
			return nil, fmt.Errorf("%w: references lead more than %d deep", ErrSetup, maxReferenceDepth)
		}
		path := fmt.Sprintf("%s/versions/%d", subjectPath(ref.Subject), ref.Version)
		if fetched[path] == nil {
			if fetched[path], err = r.fetch(ctx, path, fetched, depth+1); err != nil {
				return nil, err
			}
		}
		s.References = append(s.References, Reference{Name: ref.Name, Subject: ref.Subject, Version: ref.Version, Schema: fetched[path]})
	}
	return s, nil
}

// Register returns s with its id, and adds it and its references to their subjects if they are not there.
func (r *Registry) Register(ctx context.Context, subject string, s *Schema, normalize bool) (*Schema, error) {
	return submission{r, true, normalize, map[*Schema]int{}}.identify(ctx, subject, s)
}

// Lookup returns s with its id, if the subject holds it.
func (r *Registry) Lookup(ctx context.Context, subject string, s *Schema, normalize bool) (*Schema, error) {
	return submission{r, false, normalize, map[*Schema]int{}}.identify(ctx, subject, s)
}

// A submission is the registration or look-up of one schema and its references.
type submission struct {
	*Registry
	register, normalize bool
	placed              map[*Schema]int // the versions of references, which many schemas may share
}

func (u submission) identify(ctx context.Context, subject string, s *Schema) (*Schema, error) {
	found, err := u.send(ctx, subject, s, u.register)
	if err != nil {
		return nil, err
	}
	identified := *s
	identified.ID, identified.GUID = found.ID, found.guid()
	return &identified, nil
}

func (u submission) send(ctx context.Context, subject string, s *Schema, register bool) (*reply, error) {
	body := reply{Schema: s.Text}
	if s.Type != Avro {
		body.Type = s.Type
	}
	for _, ref := range s.References {
		version, err := u.place(ctx, ref)
		if err != nil {
			return nil, err
		}
		body.References = append(body.References, sr.SchemaReference{Name: ref.Name, Subject: cmp.Or(ref.Subject, ref.Name), Version: version})
	}
	path := subjectPath(subject)
	if register {
		path += "/versions"
	}
	var params []sr.Param
	if u.normalize {
		params = append(params, sr.Normalize)
	}
	// The text is kept in neither the key nor the answer: a proxy's callers may send each spelled in a new way.
	digest := sha256.Sum256(fmt.Append(nil, path, u.normalize, body))
	found, err := u.replies.get(ctx, string(digest[:]), func() (*reply, error) {
		found, err := u.call(ctx, http.MethodPost, path, body, params...)
		if err != nil {
			return nil, err
		}
		return &reply{ID: found.ID, GUID: found.GUID, Version: found.Version}, nil
	})
	if code := errorCode(err); !register && (code == sr.ErrSubjectNotFound.Code || code == sr.ErrSchemaNotFound.Code) {
		return nil, fmt.Errorf("%w: the schema is not registered under subject %s; register it with `millrace schema register`, "+
			"or allow that with --auto-register. The schema is %.2000s", ErrSetup, subject, s.Text)
	} else if err != nil {
		return nil, fmt.Errorf("subject %s: %w", subject, err)
	}
	return found, nil
}

func (u submission) place(ctx context.Context, ref Reference) (int, error) {
	if version := cmp.Or(ref.Version, u.placed[ref.Schema]); version != 0 {
		return version, nil
	}
	subject := cmp.Or(ref.Subject, ref.Name)
	found, err := u.send(ctx, subject, ref.Schema, u.register)
	if err == nil && found.Version == 0 { // older registries answer a registration with the id alone
		found, err = u.send(ctx, subject, ref.Schema, false)
	}
	if err != nil {
		return 0, err
	}
	u.placed[ref.Schema] = found.Version
	return found.Version, nil
}

// call makes a request until the registry answers it.
func (r *Registry) call(ctx context.Context, method, path string, body any, params ...sr.Param) (*reply, error) {
	var backoff kafka.Backoff
	var trouble error
	for {
		var text []byte
		err := r.client.Do(sr.WithParams(ctx, params...), method, path, body, &text)
		if err != nil && ctx.Err() != nil {
			return nil, gaveUp(ctx, trouble)
		}
		if err == nil || !passing(err) {
			if r.warned.Swap(0) != 0 {
				r.logger.Info("the schema registry answers again")
			}
			return decodeReply(method, text, err)
		}
		trouble = err
		if last, now := r.warned.Load(), time.Now().UnixNano(); now-last > int64(warnEvery) && r.warned.CompareAndSwap(last, now) {
			r.logger.Warn("the schema registry is out of reach; waiting for it", "error", fmt.Sprintf("%.500s", err))
		}
		if backoff.Wait(ctx) != nil {
			return nil, gaveUp(ctx, trouble)
		}
	}
}

func gaveUp(ctx context.Context, trouble error) error {
	if trouble == nil {
		return fmt.Errorf("wait for the schema registry: %w", ctx.Err())
	}
	return fmt.Errorf("wait for the schema registry: %w; the last attempt gave: %.500s", ctx.Err(), trouble.Error())
}

func decodeReply(method string, text []byte, err error) (*reply, error) {
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok {
		switch {
		case refusal.ErrorCode == sr.ErrSchemaNotFound.Code && method == http.MethodGet:
			return nil, ErrUnknownSchema
		case refusal.StatusCode == http.StatusUnauthorized, refusal.StatusCode == http.StatusForbidden:
			return nil, fmt.Errorf("%w: the schema registry refuses the credentials (HTTP %d); see --registry-user", ErrSetup, refusal.StatusCode)
		case refusal.ErrorCode == 0:
			return nil, fmt.Errorf("%w: %s answers HTTP %d, not as a schema registry would: %.200q", ErrSetup, refusal.URL, refusal.StatusCode, refusal.Raw)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSetup, err)
	}
	var found reply
	if err := json.Unmarshal(text, &found); err != nil || found.ID == 0 && found.Schema == "" {
		return nil, fmt.Errorf("%w: the answer is not a schema registry's: %.200q", ErrSetup, text)
	}
	return &found, nil
}

func errorCode(err error) int {
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

// passing reports whether trying again can help.
func passing(err error) bool {
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok {
		status := refusal.StatusCode
		return status >= 500 || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	refusedByTLS := op != nil && op.Op == "remote error"
	return !untrusted && !refusedByTLS && !errors.Is(err, http.ErrSchemeMismatch)
}
