package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/schema"
	"github.com/millrace-io/millrace/serde"
)

// schemas are all that the source's registry has, with those deleted softly, which old records may still use.
type schemas struct {
	target   *sr.Client
	versions []version // by id, so that what is referred to comes first
	levels   map[string]sr.CompatibilityLevel
}

type version struct {
	sr.SubjectSchema
	deleted bool
}

func readSchemas(ctx context.Context, from kafka.Cluster, target *sr.Client) (*schemas, error) {
	server, err := schema.Open(ctx, schema.Config{Cluster: from})
	if err != nil {
		return nil, err
	}
	defer server.Close()
	registry, err := serde.NewRegistry(serde.RegistryConfig{Handler: server})
	if err != nil {
		return nil, err
	}
	source, s := registry.Client(), &schemas{target: target, levels: map[string]sr.CompatibilityLevel{}}
	all, allErr := source.AllSchemas(sr.WithParams(ctx, sr.ShowDeleted))
	live, err := source.AllSchemas(ctx)
	if err = cmp.Or(allErr, err); err != nil {
		return nil, err
	}
	type name struct {
		subject string
		version int
	}
	alive := map[name]bool{}
	for _, v := range live {
		level := source.Compatibility(sr.WithParams(ctx, sr.DefaultToGlobal), v.Subject)[0]
		if alive[name{v.Subject, v.Version}], s.levels[v.Subject] = true, level.Level; level.Err != nil {
			return nil, level.Err
		}
	}
	for _, v := range all {
		s.versions = append(s.versions, version{v, !alive[name{v.Subject, v.Version}]})
		if _, err := s.has(ctx, v); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(s.versions, func(a, b version) int { return cmp.Compare(a.ID, b.ID) })
	return s, nil
}

func missing(err error) bool {
	refusal, ok := errors.AsType[*sr.ResponseError](err)
	return ok && refusal.StatusCode == http.StatusNotFound && refusal.ErrorCode != 0
}

// has reports whether the target has a version, and fails if its id or its number stands for something else there.
func (s *schemas) has(ctx context.Context, v sr.SubjectSchema) (bool, error) {
	ctx = sr.WithParams(ctx, sr.ShowDeleted)
	byID, err := s.target.SchemaByID(ctx, v.ID)
	if err != nil && !missing(err) {
		return false, fmt.Errorf("the target's registry: %w", err)
	} else if err == nil && (byID.Schema != v.Schema.Schema || byID.Type != v.Type) {
		// Registries print a schema in their own ways, so the target is asked whether it is the same one.
		if found, err := s.target.LookupSchema(ctx, v.Subject, v.Schema); err != nil || found.ID != v.ID {
			return false, fmt.Errorf("the id %d, of subject %q, is another schema's in the target's registry, and records carry it; use a registry that has not issued it", v.ID, v.Subject)
		}
	}
	there, err := s.target.SchemaByVersion(ctx, v.Subject, v.Version)
	if missing(err) {
		return false, nil
	} else if err == nil && there.ID != v.ID {
		err = fmt.Errorf("version %d of subject %q is another schema in the target's registry", v.Version, v.Subject)
	}
	return err == nil, err
}

func (s *schemas) write(ctx context.Context) error {
	for _, v := range s.versions {
		if has, err := s.has(ctx, v.SubjectSchema); err != nil {
			return err
		} else if has {
			continue
		}
		if err := s.add(ctx, v.SubjectSchema); err != nil {
			return fmt.Errorf("import version %d of subject %q: %w", v.Version, v.Subject, err)
		}
	}
	for _, v := range slices.Backward(s.versions) {
		if v.deleted {
			if err := s.target.DeleteSchema(ctx, v.Subject, v.Version, sr.SoftDelete); err != nil && !missing(err) {
				return err
			}
		}
	}
	for subject, level := range s.levels {
		if s.target.Compatibility(sr.WithParams(ctx, sr.DefaultToGlobal), subject)[0].Level != level {
			if err := s.target.SetCompatibility(ctx, sr.SetCompatibility{Level: level}, subject)[0].Err; err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *schemas) add(ctx context.Context, v sr.SubjectSchema) error {
	if err := s.target.SetMode(sr.WithParams(ctx, sr.Force), sr.ModeImport, v.Subject)[0].Err; err != nil {
		return err
	}
	_, err := s.target.RegisterSchema(ctx, v.Subject, v.Schema, v.ID, v.Version)
	if err = errors.Join(err, s.target.ResetMode(context.WithoutCancel(ctx), v.Subject)[0].Err); err != nil {
		return err
	}
	if has, err := s.has(ctx, v); !has {
		return cmp.Or(err, errors.New("the registry took it, but does not have it"))
	}
	return nil
}
