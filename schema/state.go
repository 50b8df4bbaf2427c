package schema

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/millrace-io/millrace/internal/schemas"
)

// The key types of the topic. All but the last are Confluent's, so that either registry can read the other's topic.
const (
	keySchema        = "SCHEMA"
	keyConfig        = "CONFIG"
	keyMode          = "MODE"
	keyDeleteSubject = "DELETE_SUBJECT"
	keyClearSubject  = "CLEAR_SUBJECT"
	keyLastID        = "MILLRACE_LAST_ID" // outlives compaction, so that no id is issued twice
)

var errNewerFormat = errors.New("a record is in a format that needs a newer registry")

// A key is that of a record in the topic. Compaction compares its bytes, so the order of fields is fixed.
type key struct {
	Type    string `json:"keytype"`
	Subject string `json:"subject,omitempty"` // none for what is global
	Version int    `json:"version,omitempty"`
	Magic   int    `json:"magic"` // the version of the record's format
}

// A change is a record to write. A nil value removes the key.
type change struct {
	key   key
	value any
}

// A version is a schema under a subject, as stored and as served. It is replaced, never changed.
type version struct {
	Subject string `json:"subject"`
	Version int    `json:"version"`
	ID      int    `json:"id"`
	GUID    string `json:"guid,omitempty"`
	content
	Deleted bool `json:"deleted"`

	cache *cache
}

// A cache holds what is worked out from a version on first use.
type cache struct {
	sync.Mutex
	parsed           parsed
	guid, normalGUID string
}

func (v *version) key() key {
	return key{Type: keySchema, Subject: v.Subject, Version: v.Version, Magic: 1}
}

type config struct {
	Level     string `json:"compatibilityLevel,omitempty"`
	Normalize *bool  `json:"normalize,omitempty"`
}

type modeValue struct {
	Mode string `json:"mode"`
}

type lastIDValue struct {
	ID int `json:"id"`
}

// A state is the fold of the topic's records.
type state struct {
	subjects   map[string][]*version // in ascending order
	byID       map[int][]*version
	byGUID     map[string][]*version
	byReferent map[string][]*version // by each subject that they refer to
	configs    map[string]config     // by subject; "" is global
	modes      map[string]string
	lastID     int
}

func newState() *state {
	return &state{
		subjects: map[string][]*version{}, byID: map[int][]*version{}, byGUID: map[string][]*version{},
		byReferent: map[string][]*version{}, configs: map[string]config{}, modes: map[string]string{},
	}
}

// apply folds in one record. Key types that it does not know are another registry's, and are passed over.
func (s *state) apply(rawKey, value []byte) error {
	var k key
	if err := json.Unmarshal(rawKey, &k); err != nil {
		return fmt.Errorf("its key is not a registry's: %w", err)
	}
	var fields struct {
		version
		config
		modeValue
	}
	switch k.Type {
	case keySchema, keyConfig, keyMode, keyDeleteSubject, keyClearSubject, keyLastID:
		if k.Magic > 1 {
			return errNewerFormat
		}
		if value != nil {
			if err := json.Unmarshal(value, &fields); err != nil {
				return err
			}
		}
	default:
		return nil
	}
	s.lastID = max(s.lastID, fields.ID)
	switch {
	case k.Type == keySchema && value == nil:
		s.remove(k.Subject, k.Version)
	case k.Type == keySchema:
		fields.Subject, fields.Version = k.Subject, k.Version
		s.put(fields.version)
	case k.Type == keyConfig:
		set(s.configs, k.Subject, fields.config, value != nil)
	case k.Type == keyMode:
		set(s.modes, k.Subject, fields.Mode, value != nil)
	case k.Type == keyDeleteSubject:
		for _, v := range s.versions(k.Subject, live) {
			if deleted := *v; v.Version <= fields.Version {
				deleted.Deleted = true
				s.put(deleted)
			}
		}
	case k.Type == keyClearSubject && value != nil:
		for _, v := range s.inScope(k.Subject, deletedOnly) {
			s.remove(v.Subject, v.Version)
		}
	}
	return nil
}

func set[K comparable, V any](m map[K]V, k K, v V, keep bool) {
	if keep {
		m[k] = v
	} else {
		delete(m, k)
	}
}

// put adds a version, or replaces the one of its number.
func (s *state) put(v version) {
	v.cache = &cache{}
	if v.GUID == "" {
		v.GUID = v.guid(v.Schema, false)
	}
	if i, taken := s.position(v.Subject, v.Version); taken {
		s.forget(s.subjects[v.Subject][i])
		s.subjects[v.Subject][i] = &v
	} else {
		s.subjects[v.Subject] = slices.Insert(s.subjects[v.Subject], i, &v)
	}
	s.byID[v.ID] = append(s.byID[v.ID], &v)
	s.byGUID[v.GUID] = append(s.byGUID[v.GUID], &v)
	for _, ref := range v.References {
		s.byReferent[ref.Subject] = append(s.byReferent[ref.Subject], &v)
	}
}

func (s *state) remove(subject string, number int) {
	if i, ok := s.position(subject, number); ok {
		s.forget(s.subjects[subject][i])
		rest := slices.Delete(s.subjects[subject], i, i+1)
		set(s.subjects, subject, rest, len(rest) > 0)
	}
}

// forget takes a version out of every index but its subject's.
func (s *state) forget(v *version) {
	unindex(s.byID, v.ID, v)
	unindex(s.byGUID, v.GUID, v)
	for _, ref := range v.References {
		unindex(s.byReferent, ref.Subject, v)
	}
}

func unindex[K comparable](index map[K][]*version, k K, v *version) {
	rest := slices.DeleteFunc(index[k], func(other *version) bool { return other == v })
	set(index, k, rest, len(rest) > 0)
}

func (s *state) position(subject string, number int) (int, bool) {
	return slices.BinarySearchFunc(s.subjects[subject], number, func(v *version, n int) int { return cmp.Compare(v.Version, n) })
}

// at returns a version, deleted or not, or nil.
func (s *state) at(subject string, number int) *version {
	if i, ok := s.position(subject, number); ok {
		return s.subjects[subject][i]
	}
	return nil
}

// A visibility chooses versions by whether they are soft-deleted.
type visibility uint8

const (
	live visibility = iota
	withDeleted
	deletedOnly
)

func (show visibility) of(versions []*version) []*version {
	return slices.DeleteFunc(slices.Clone(versions), func(v *version) bool { return !show.admits(v) })
}

func (show visibility) admits(v *version) bool {
	return show == withDeleted || v.Deleted == (show == deletedOnly)
}

// newest returns a subject's last version, or nil.
func (s *state) newest(subject string, show visibility) *version {
	for _, v := range slices.Backward(s.subjects[subject]) {
		if show.admits(v) {
			return v
		}
	}
	return nil
}

func (s *state) versions(subject string, show visibility) []*version {
	return show.of(s.subjects[subject])
}

// inScope returns a subject's versions, or those of all subjects for "".
func (s *state) inScope(subject string, show visibility) []*version {
	if subject != "" {
		return s.versions(subject, show)
	}
	var all []*version
	for _, name := range slices.Sorted(maps.Keys(s.subjects)) {
		all = append(all, s.versions(name, show)...)
	}
	return all
}

// latest is the version number that stands for a subject's newest.
const latest = -1

func (s *state) find(subject string, number int, show visibility) (*version, error) {
	newest := s.newest(subject, show)
	if newest == nil {
		return nil, subjectNotFound(subject)
	}
	if number == latest {
		return newest, nil
	}
	if v := s.at(subject, number); v != nil && show.admits(v) {
		return v, nil
	}
	return nil, refuse(codeVersionNotFound, "Version %d not found.", number)
}

// referrers returns the versions that refer to a subject, by the version that they refer to.
func (s *state) referrers(subject string, show visibility) map[int][]*version {
	found := map[int][]*version{}
	for _, v := range show.of(s.byReferent[subject]) {
		for _, ref := range v.References {
			if ref.Subject == subject {
				found[ref.Version] = append(found[ref.Version], v)
			}
		}
	}
	return found
}

// imports resolves references depth first, each once.
func (s *state) imports(references []reference) ([]schemas.Import, error) {
	var imports []schemas.Import
	seen := map[string]bool{}
	var visit func([]reference) error
	visit = func(references []reference) error {
		for _, ref := range references {
			if seen[ref.Name] {
				continue
			}
			seen[ref.Name] = true
			v := s.at(ref.Subject, ref.Version)
			if v == nil {
				return fmt.Errorf("the reference %s leads to version %d of subject '%s', which does not exist", ref.Name, ref.Version, ref.Subject)
			}
			if err := visit(v.References); err != nil {
				return err
			}
			imports = append(imports, schemas.Import{Name: ref.Name, Text: v.Schema})
		}
		return nil
	}
	err := visit(references)
	return imports, err
}

func (s *state) parse(c content) (parsed, error) {
	imports, err := s.imports(c.References)
	if err != nil {
		return nil, err
	}
	return parse(c, imports)
}

// parsed returns a version's schema.
func (s *state) parsed(v *version) (parsed, error) {
	v.cache.Lock()
	defer v.cache.Unlock()
	if v.cache.parsed == nil {
		p, err := s.parse(v.content)
		if err != nil {
			return nil, err
		}
		v.cache.parsed = p
	}
	return v.cache.parsed, nil
}

// guidNow returns the GUID that a version would get if it were registered now, or "" if it would be refused. It is
// asked of every version of a subject, so it does not keep the parsed schema, which is many times the text's size.
func (s *state) guidNow(v *version, normalize bool) string {
	v.cache.Lock()
	defer v.cache.Unlock()
	guid := &v.cache.guid
	if normalize {
		guid = &v.cache.normalGUID
	}
	if *guid == "" {
		if p, err := s.parse(v.content); err == nil {
			if identity, err := p.identity(normalize); err == nil {
				*guid = v.guid(identity, normalize)
			}
		}
	}
	return *guid
}
