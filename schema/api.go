package schema

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-io/millrace/internal/schemas/protoschema"
)

// A view is one way to show a version.
type view func(*state, *request, *version) (any, error)

// shown returns a version with its schema in the format that the request asks for.
func shown(st *state, r *request, v *version) (version, error) {
	out := *v
	out.Type = v.language()
	format := r.query.Get("format")
	if v.Type != typeProtobuf && (format != "resolved" || out.Type != typeAvro) {
		return out, nil
	}
	p, err := st.parsed(v)
	if err == nil {
		switch p := p.(type) {
		case avro:
			out.Schema, out.References = p.Root.Whole(), nil
		case protobuf:
			if format == "serialized" {
				out.Schema, err = protoschema.Serialized(p.File)
			} else {
				out.Schema, err = p.Text()
			}
		}
	}
	if err != nil && format != "" {
		return out, refuse(codeBadSchema, "The schema with id %d cannot be shown as %s: %v", v.ID, format, err)
	} else if err != nil { // another registry let it in
		out.Schema = v.Schema
	}
	return out, nil
}

func versionReply(st *state, r *request, v *version) (any, error) { return shown(st, r, v) }

func schemaReply(st *state, r *request, v *version) (any, error) {
	out, err := shown(st, r, v)
	return struct {
		content
		GUID string `json:"guid"`
	}{out.content, out.GUID}, err
}

func textReply(st *state, r *request, v *version) (any, error) {
	out, err := shown(st, r, v)
	return bareText(out.Schema), err
}

func referrersReply(st *state, r *request, v *version) (any, error) {
	return page(r, distinct(st.referrers(v.Subject, live)[v.Version], func(v *version) int { return v.ID })), nil
}

func distinct[T cmp.Ordered](versions []*version, f func(*version) T) []T {
	list := each(versions, f)
	slices.Sort(list)
	return slices.Compact(list)
}

// withID returns the versions that hold the id or the GUID in the path.
func (s *state) withID(r *request) ([]*version, error) {
	name := r.PathValue("guid")
	users := s.byGUID[strings.ToLower(name)]
	if name == "" {
		name = r.PathValue("id")
		id, _ := strconv.Atoi(name)
		users = s.byID[id]
	}
	if len(users) == 0 {
		return nil, refuse(codeSchemaNotFound, "Schema %.40s not found.", name)
	}
	return users, nil
}

func (s *Server) byID(show view) endpoint {
	return func(r *request) (any, error) {
		query := func(st *state) (any, error) {
			users, err := st.withID(r)
			if err != nil {
				return nil, err
			}
			return show(st, r, users[0])
		}
		if reply, err := s.store.peek(query); err == nil { // an id never changes its meaning, so a hit needs no catching up
			return reply, nil
		}
		return s.read(r, query)
	}
}

func (s *Server) usersOfID(show func(*request, []*version) any) endpoint {
	return func(r *request) (any, error) {
		return s.read(r, func(st *state) (any, error) {
			users, err := st.withID(r)
			return show(r, users), err
		})
	}
}

func subjectsReply(r *request, users []*version) any {
	return page(r, distinct(r.visibility().of(users), func(v *version) string { return v.Subject }))
}

func subjectVersionsReply(r *request, users []*version) any {
	return page(r, each(r.visibility().of(users), func(v *version) map[string]any {
		return map[string]any{"subject": v.Subject, "version": v.Version}
	}))
}

func idsReply(_ *request, users []*version) any {
	var ids []map[string]any
	for _, id := range distinct(users, func(v *version) int { return v.ID }) {
		ids = append(ids, map[string]any{"context": ".", "id": id})
	}
	return ids
}

func (s *Server) byVersion(show view) endpoint {
	return func(r *request) (any, error) {
		return s.read(r, func(st *state) (any, error) {
			v, err := st.find(r.subject, r.version, r.visibility())
			if err != nil {
				return nil, err
			}
			return show(st, r, v)
		})
	}
}

// byMetadata finds the newest version whose metadata has each key with its value.
func (s *Server) byMetadata(r *request) (any, error) {
	return s.read(r, func(st *state) (any, error) {
		for _, v := range slices.Backward(st.versions(r.subject, r.visibility())) {
			properties, _ := v.Metadata["properties"].(map[string]any)
			if slices.EqualFunc(r.query["key"], r.query["value"], func(key, value string) bool { return properties[key] == value }) {
				return shown(st, r, v)
			}
		}
		return nil, refuse(codeSchemaNotFound, "No version of subject '%s' has that metadata.", r.subject)
	})
}

// withPrefix returns the versions of the subjects that the request's prefix admits, in order.
func (s *state) withPrefix(r *request) []*version {
	prefix := strings.TrimPrefix(strings.TrimPrefix(r.query.Get("subjectPrefix"), ":*:"), ":.:") // any context, and the only one
	return slices.DeleteFunc(s.inScope("", r.visibility()), func(v *version) bool { return !strings.HasPrefix(v.Subject, prefix) })
}

func (s *Server) listSubjects(r *request) (any, error) {
	return s.read(r, func(st *state) (any, error) {
		subjects := distinct(st.withPrefix(r), func(v *version) string { return v.Subject })
		if r.visibility() == deletedOnly {
			subjects = slices.DeleteFunc(subjects, func(subject string) bool { return st.newest(subject, live) != nil })
		}
		return page(r, subjects), nil
	})
}

func (s *Server) listSchemas(r *request) (any, error) {
	return s.read(r, func(st *state) (_ any, err error) {
		versions := st.withPrefix(r)
		if r.flag("latestOnly") {
			slices.Reverse(versions)
			versions = slices.CompactFunc(versions, func(a, b *version) bool { return a.Subject == b.Subject })
			slices.Reverse(versions)
		}
		versions = page(r, versions)
		list := make([]version, len(versions))
		for i, v := range versions {
			if list[i], err = shown(st, r, v); err != nil {
				return nil, err
			}
		}
		return list, nil
	})
}

func (s *Server) listVersions(r *request) (any, error) {
	return s.read(r, func(st *state) (any, error) {
		versions := st.versions(r.subject, r.visibility())
		if len(versions) == 0 && (r.visibility() == live || len(st.subjects[r.subject]) == 0) {
			return nil, subjectNotFound(r.subject)
		}
		return page(r, each(versions, versionNumber)), nil
	})
}

// schema reads the schema in a request's body.
func (r *request) schema() (asked version, err error) {
	if err := r.decode(&asked); err != nil {
		return asked, err
	}
	asked.Subject, asked.Type = r.subject, strings.ToUpper(asked.Type)
	if strings.TrimSpace(asked.Schema) == "" {
		return asked, refuse(codeBadSchema, `Invalid schema: it is empty. Send it as a string, in {"schema": "..."}.`)
	}
	return asked, nil
}

func (s *Server) register(r *request) (any, error) {
	asked, err := r.schema()
	if err != nil {
		return nil, err
	}
	return s.write(r, func(st *state) (any, []change, error) {
		v, changes, err := st.register(asked, r.flag("normalize"))
		if err != nil {
			return nil, nil, err
		}
		reply, err := shown(st, r, v)
		return reply, changes, err
	})
}

// aboutSchema answers a question about the schema in a request's body.
func (s *Server) aboutSchema(r *request, answer func(*state, *candidate) (any, error)) (any, error) {
	asked, err := r.schema()
	if err != nil {
		return nil, err
	}
	return s.read(r, func(st *state) (any, error) {
		c, err := st.candidate(r.subject, asked.content, r.flag("normalize"))
		if err != nil {
			return nil, err
		}
		return answer(st, c)
	})
}

func (s *Server) lookup(r *request) (any, error) {
	return s.aboutSchema(r, func(st *state, c *candidate) (any, error) {
		if st.newest(r.subject, r.visibility()) == nil {
			return nil, subjectNotFound(r.subject)
		}
		if v := st.match(r.subject, c, r.visibility()); v != nil {
			return shown(st, r, v)
		}
		return nil, refuse(codeSchemaNotFound, "Schema not found in subject '%s'.", r.subject)
	})
}

func (s *Server) check(r *request) (any, error) {
	return s.aboutSchema(r, func(st *state, c *candidate) (any, error) {
		invalid := c.validate()
		known := (invalid != nil || r.version == 0) && st.match(r.subject, c, live) != nil
		if invalid != nil && !known {
			return nil, invalid
		}
		var rivals []*version
		switch v, err := st.find(r.subject, r.version, live); {
		case r.version == 0 && !known:
			rivals = st.rivals(r.subject)
		case err == nil:
			rivals = []*version{v}
		case r.version > 0:
			return nil, refuse(codeVersionNotFound, "Version %d not found.", r.version)
		}
		faults := st.faults(r.subject, c, rivals)
		return map[string]any{"is_compatible": len(faults) == 0, "messages": faults}, nil
	})
}

func (s *Server) deleteSubject(r *request) (any, error) {
	return s.write(r, func(st *state) (any, []change, error) { return st.deleteSubject(r.subject, r.flag("permanent")) })
}

func (s *Server) deleteVersion(r *request) (any, error) {
	return s.write(r, func(st *state) (any, []change, error) {
		return st.deleteVersion(r.subject, r.version, r.flag("permanent"))
	})
}
