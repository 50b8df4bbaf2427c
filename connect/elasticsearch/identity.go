package elasticsearch

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/internal/field"
)

const (
	maxIDBytes = 512
	// A version is a generation, then an offset or a time in the low bits.
	generationShift = 48
	maxGeneration   = 1<<(63-generationShift) - 1
	orderingFormat  = 1
)

// An identifier returns a message's document id.
type identifier func(*connect.Message) (string, error)

func newIdentifier(c Config, in connect.Input) identifier {
	if !c.IDFromKey && c.IDField == "" {
		life := "+" + hex.EncodeToString(in.TopicID[:6]) // offsets start over when a topic is made anew
		return func(m *connect.Message) (string, error) {
			if m.Value == nil {
				return "", errors.New("a null value deletes a document only when ids come from the key or a field")
			}
			return in.Topic + "+" + strconv.Itoa(int(m.Partition)) + "+" + strconv.FormatInt(m.Offset, 10) + life, nil
		}
	}
	return func(m *connect.Message) (string, error) {
		id := m.Key
		if c.IDField != "" && m.Value != nil {
			value := field.Get(m.Value, c.IDField)
			if !field.IsScalar(value) {
				return "", fmt.Errorf("the field %q, the document's id, is missing or not a string or a number", c.IDField)
			}
			id = field.Text(value)
		} else if id == nil {
			return "", errors.New("the record has no key to serve as the document's id")
		}
		return legalID(id), nil
	}
}

// legalID leaves an id as it is where servers take it. No two ids come out the same.
func legalID(id []byte) string {
	const encoded, hashed = "base64:", "sha256:"
	if len(id) > 0 && len(id) <= maxIDBytes && utf8.Valid(id) && !bytes.HasPrefix(id, []byte(encoded)) && !bytes.HasPrefix(id, []byte(hashed)) {
		return string(id)
	}
	if len(encoded)+base64.RawURLEncoding.EncodedLen(len(id)) <= maxIDBytes {
		return encoded + base64.RawURLEncoding.EncodeToString(id)
	}
	sum := sha256.Sum256(id)
	return hashed + hex.EncodeToString(sum[:])
}

// An ordering says what an index's versions are made of. It is kept in the index's mapping, so that it lasts exactly as
// long as the documents do. The zero ordering is for documents that are only ever created.
type ordering struct {
	Format     int    `json:"format"`
	Topic      string `json:"topic"`
	TopicID    string `json:"topic_id"`
	Partitions int32  `json:"partitions"`
	// ByTime is for an id that may occur in several partitions, whose offsets cannot be compared.
	ByTime bool `json:"by_time"`
	// Generation grows with each change to the above, so that every later write beats every earlier one.
	Generation int64 `json:"generation"`
}

func (o ordering) version(m *connect.Message) int64 {
	low := m.Offset
	if o.ByTime {
		low = min(max(m.Time.UnixMilli(), 0), 1<<generationShift-1)
	}
	return o.Generation<<generationShift | low
}

// next returns the ordering that follows o for the input.
func (o ordering) next(in connect.Input, idFromKey bool) ordering {
	next := ordering{orderingFormat, in.Topic, hex.EncodeToString(in.TopicID[:]), in.Partitions, !idFromKey && in.Partitions > 1, o.Generation}
	if o.TopicID == next.TopicID && (o.ByTime || o.Partitions != next.Partitions) {
		next.ByTime = true // keys have moved
	}
	if o.TopicID != next.TopicID || o.ByTime != next.ByTime {
		next.Generation++
	}
	return next
}

// findIndex creates the index if it is missing, and returns its id. An alias or a data stream has none, nor has an
// index that the user may only write to.
func (s *sink) findIndex(ctx context.Context) (string, error) {
	const path = "/_settings/index.uuid?flat_settings=true"
	reply, err := s.client.do(ctx, http.MethodGet, path, "application/json", nil)
	if refused(err, http.StatusNotFound) {
		// A delete's version is forgotten after gc_deletes, a minute by default, and a late write could then undo it.
		// The request is refused if another copy was faster, or if the first write is to create a data stream.
		_, err = s.client.do(ctx, http.MethodPut, "", "application/json", []byte(`{"settings":{"index.gc_deletes":"1h"}}`))
		if err == nil || refused(err, http.StatusBadRequest) {
			reply, err = s.client.do(ctx, http.MethodGet, path, "application/json", nil)
		}
	}
	if f, ok := errors.AsType[*failure](err); ok && !f.passing() && f.Status != http.StatusUnauthorized {
		return "", nil
	}
	var indices map[string]struct{ Settings map[string]string }
	_ = json.Unmarshal(reply, &indices) // the first write will show what is wrong
	return indices[s.Index].Settings["index.uuid"], err
}

// checkIndex asks, once a second at most, whether the index has been deleted. A write would create another in silence,
// without the earlier documents.
func (s *sink) checkIndex(ctx context.Context) error {
	if now := time.Now().Unix(); s.indexID == "" || s.checked.Swap(now) == now {
		return nil
	}
	id, err := s.findIndex(ctx)
	if err == nil && id != s.indexID {
		return connect.Retry(fmt.Errorf("the index %q has been made anew", s.Index))
	}
	return err
}

// agreeOnOrder brings the index's ordering up to date with the topic. Copies that do so at once write the same.
func (s *sink) agreeOnOrder(ctx context.Context, in connect.Input) (ordering, error) {
	reply, err := s.client.do(ctx, http.MethodGet, "/_mapping", "application/json", nil)
	if err != nil {
		return ordering{}, fmt.Errorf("read the mapping of %q: %w", s.Index, err)
	}
	var indices map[string]struct {
		Mappings struct {
			Meta map[string]json.RawMessage `json:"_meta"`
		}
	}
	if err := json.Unmarshal(reply, &indices); err != nil {
		return ordering{}, fmt.Errorf("the mapping of %q is unreadable; is this Elasticsearch or OpenSearch? %w", s.Index, err)
	}
	if len(indices) > 1 {
		return ordering{}, fmt.Errorf("%q stands for %d indices, and an id is unique only within one: name that one", s.Index, len(indices))
	}
	meta := map[string]json.RawMessage{}
	for name, index := range indices {
		if strings.HasPrefix(name, ".ds-") {
			return ordering{}, fmt.Errorf("%q is a data stream, whose documents cannot be replaced: use it with no id option", s.Index)
		}
		if index.Mappings.Meta != nil {
			meta = index.Mappings.Meta
		}
	}
	var stored ordering
	if raw, ok := meta["millrace"]; ok && (json.Unmarshal(raw, &stored) != nil || stored.Format != orderingFormat) {
		return stored, fmt.Errorf("_meta.millrace in the mapping of %q was written by another version of Millrace", s.Index)
	}
	next := stored.next(in, s.IDFromKey)
	switch {
	case next == stored:
		return next, nil
	case stored.Topic != "" && stored.Topic != in.Topic:
		return next, fmt.Errorf("the index %q holds the topic %q, and two topics' writes to one id cannot be ordered: use another index, and an alias to search both", s.Index, stored.Topic)
	case next.Generation > maxGeneration:
		return next, fmt.Errorf("the index %q has outlived %d topics: use a new one", s.Index, maxGeneration)
	case stored.Topic != "":
		in.Env.Logger.Warn("the topic has changed; its records will replace the documents that the index holds under their ids",
			"index", s.Index, "made_anew", stored.TopicID != next.TopicID, "ordered_by_time", next.ByTime)
	}
	meta["millrace"], _ = json.Marshal(next)
	body, _ := json.Marshal(map[string]any{"_meta": meta})
	if _, err := s.client.do(ctx, http.MethodPut, "/_mapping", "application/json", body); err != nil {
		return next, fmt.Errorf("note the topic in the mapping of %q: %w", s.Index, err)
	}
	return next, nil
}
