package console

import (
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/internal/admin"
)

var errNoRegistry = fmt.Errorf("a schema registry %w here; name one with --registry", admin.ErrNotFound)

type version struct {
	Subject    string               `json:"subject"`
	Version    int                  `json:"version"`
	ID         int                  `json:"id"`
	Type       string               `json:"type"`
	Text       string               `json:"text,omitempty"`
	References []sr.SchemaReference `json:"references,omitempty"`
}

func (s Sources) subjects(r *http.Request) (any, error) {
	if s.Registry == nil {
		return nil, errNoRegistry
	}
	latest, err := s.Registry.Client().AllSchemas(sr.WithParams(r.Context(), sr.LatestOnly))
	versions := []version{}
	for _, v := range latest {
		versions = append(versions, version{Subject: v.Subject, Version: v.Version, ID: v.ID, Type: v.Type.String()})
	}
	return versions, err
}

func (s Sources) subject(r *http.Request) (any, error) {
	if s.Registry == nil {
		return nil, errNoRegistry
	}
	client, name := s.Registry.Client(), r.FormValue("name")
	all, err := client.Schemas(r.Context(), name)
	if err != nil {
		return nil, err
	}
	var versions []version
	for _, v := range all {
		versions = append(versions, version{v.Subject, v.Version, v.ID, v.Type.String(), indent([]byte(v.Schema.Schema)), v.References})
	}
	level := client.Compatibility(sr.WithParams(r.Context(), sr.DefaultToGlobal), name)[0]
	return map[string]any{"versions": versions, "compatibility": level.Level.String()}, nil
}
