package schema

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/millrace-io/millrace/internal/schemas"
)

// A candidate is a schema that a client has sent.
type candidate struct {
	content
	parsed    parsed
	guid      string
	normalize bool
}

// candidate parses what a client sent, and puts it in the form in which it would be stored.
func (s *state) candidate(subject string, c content, normalize bool) (*candidate, error) {
	if configured := s.config(subject).Normalize; configured != nil {
		normalize = normalize || *configured
	}
	c.References = slices.Clone(c.References)
	for i, ref := range c.References {
		v, err := s.find(ref.Subject, ref.Version, live)
		if err != nil {
			return nil, refuse(codeBadSchema, "Invalid schema: the reference %s: %v", ref.Name, err)
		}
		if v.language() != c.language() {
			return nil, refuse(codeBadSchema, "Invalid schema: the reference %s is %s, not %s.", ref.Name, v.language(), c.language())
		}
		c.References[i].Version = v.Version
	}
	p, err := s.parse(c)
	if err != nil {
		return nil, refuse(codeBadSchema, "Invalid schema: %v", err)
	}
	identity, err := p.identity(normalize)
	if err != nil {
		return nil, refuse(codeBadSchema, "Invalid schema: %v", err)
	}
	// Protobuf stays as it came: printing would lose comments, and can reorder the messages that records name by position.
	if c.Schema = schemas.TrimBOM(c.Schema); c.Type != typeProtobuf {
		c.Schema = identity
	}
	if c.Type == typeAvro {
		c.Type = ""
	}
	if normalize {
		c.References = sortedReferences(c.References)
	}
	return &candidate{content: c, parsed: p, guid: c.guid(identity, normalize), normalize: normalize}, nil
}

// is reports whether a version holds the candidate's schema. It may have been normalized, or stored by another registry.
func (s *state) is(v *version, c *candidate) bool {
	return v.GUID == c.guid || s.guidNow(v, c.normalize) == c.guid
}

// match returns the newest of a subject's versions that holds the candidate's schema, or nil.
func (s *state) match(subject string, c *candidate, show visibility) *version {
	for _, v := range slices.Backward(s.subjects[subject]) {
		if show.admits(v) && s.is(v, c) {
			return v
		}
	}
	return nil
}

// register plans a registration. asked has an id, and may have a version and a GUID, only in an import.
func (s *state) register(asked version, normalize bool) (*version, []change, error) {
	subject := asked.Subject
	c, err := s.candidate(subject, asked.content, normalize)
	if err != nil {
		return nil, nil, err
	}
	if v := s.match(subject, c, live); v != nil && (asked.ID <= 0 || asked.ID == v.ID && (asked.Version <= 0 || asked.Version == v.Version)) {
		return v, nil, nil
	}
	if err := s.writable(subject); err != nil {
		return nil, nil, err
	}
	v := &version{Subject: subject, Version: 1, GUID: c.guid, content: c.content, cache: &cache{parsed: c.parsed}}
	if all := s.subjects[subject]; len(all) > 0 {
		v.Version = all[len(all)-1].Version + 1
	}
	if s.mode(subject) == modeImport {
		err = s.placeImport(v, c, asked)
	} else {
		err = s.place(v, c, asked)
	}
	if err != nil {
		return nil, nil, err
	}
	if v.ID > math.MaxInt32 || v.Version > math.MaxInt32 {
		return nil, nil, refuse(codeNotPermitted, "Ids and versions end at %d.", math.MaxInt32)
	}
	changes := []change{{v.key(), v}}
	if v.ID > s.lastID {
		changes = append(changes, change{key{Type: keyLastID}, lastIDValue{v.ID}})
	}
	return v, changes, nil
}

// place checks a new version and gives it its id.
func (s *state) place(v *version, c *candidate, asked version) error {
	if asked.ID > 0 {
		return refuse(codeNotPermitted, "Subject '%s' is not in IMPORT mode, so the registry chooses the id.", v.Subject)
	}
	if asked.Version > 0 && asked.Version != v.Version {
		return refuse(codeBadSchema, "Invalid schema: the next version of subject '%s' is %d, not %d.", v.Subject, v.Version, asked.Version)
	}
	if err := c.validate(); err != nil {
		return err
	}
	if faults := s.faults(v.Subject, c, s.rivals(v.Subject)); len(faults) > 0 {
		return refuse(codeIncompatible, "The schema is incompatible with subject '%s', whose level is %s: %s",
			v.Subject, s.config(v.Subject).Level, strings.Join(faults, "; "))
	}
	v.ID = s.lastID + 1
	if same := s.match(v.Subject, c, deletedOnly); same != nil {
		v.ID, v.GUID, v.content = same.ID, same.GUID, same.content
	} else if same := s.byGUID[c.guid]; len(same) > 0 {
		v.ID, v.content = same[0].ID, same[0].content
	}
	return nil
}

// validate holds a new schema to rules that stored and imported ones are excused from.
func (c *candidate) validate() error {
	if a, ok := c.parsed.(avro); ok {
		if err := a.Validate(); err != nil {
			return refuse(codeBadSchema, "Invalid schema: %v", err)
		}
	}
	return nil
}

func (s *state) placeImport(v *version, c *candidate, asked version) error {
	if asked.ID <= 0 {
		return refuse(codeNotPermitted, "Subject '%s' is in IMPORT mode, so a new schema must come with its id.", v.Subject)
	}
	v.ID = asked.ID
	if asked.Version > 0 {
		v.Version = asked.Version
	}
	if asked.GUID != "" { // records may carry the GUID that the other registry gave
		guid, err := schemas.ParseUUID(asked.GUID)
		if err != nil {
			return refuse(codeBadSchema, "Invalid schema: %v", err)
		}
		v.GUID = schemas.FormatUUID(guid)
	}
	if holders := s.byGUID[v.GUID]; len(holders) > 0 && !s.is(holders[0], c) {
		return refuse(codeNotPermitted, "The GUID %s belongs to another schema.", v.GUID)
	}
	if holders := s.byID[v.ID]; len(holders) > 0 {
		if !s.is(holders[0], c) {
			return refuse(codeNotPermitted, "The id %d belongs to another schema.", v.ID)
		}
		v.GUID, v.content = holders[0].GUID, holders[0].content
	}
	if taken := s.at(v.Subject, v.Version); taken != nil && taken.ID != v.ID {
		return refuse(codeNotPermitted, "Version %d of subject '%s' already holds the schema with id %d.", v.Version, v.Subject, taken.ID)
	}
	return nil
}

// rivals returns the versions that a new one must be compatible with.
func (s *state) rivals(subject string) []*version {
	if v := s.newest(subject, live); v != nil && !strings.HasSuffix(s.config(subject).Level, "_TRANSITIVE") {
		return []*version{v}
	}
	return s.versions(subject, live)
}

// faults lists why the candidate does not meet the subject's level against each of some versions, newest first.
func (s *state) faults(subject string, c *candidate, versions []*version) []string {
	level := strings.TrimSuffix(s.config(subject).Level, "_TRANSITIVE")
	faults := []string{}
	add := func(reasons []string, format string, args ...any) {
		for _, reason := range reasons {
			faults = schemas.AddFaults(faults, fmt.Sprintf(format, args...)+": "+reason)
		}
	}
	for _, v := range slices.Backward(versions) {
		if level == "NONE" || len(faults) == schemas.MaxFaults {
			break
		}
		old, err := s.parsed(v)
		switch {
		case v.language() != c.language():
			add([]string{"the schema type cannot change"}, "version %d is %s and the new schema is %s", v.Version, v.language(), c.language())
		case err != nil:
			add([]string{err.Error()}, "version %d cannot be parsed", v.Version)
		default:
			if level != "FORWARD" {
				add(c.parsed.faults(old), "the new schema (reader) cannot read version %d (writer)", v.Version)
			}
			if level != "BACKWARD" {
				add(old.faults(c.parsed), "version %d (reader) cannot read the new schema (writer)", v.Version)
			}
		}
	}
	return faults
}
