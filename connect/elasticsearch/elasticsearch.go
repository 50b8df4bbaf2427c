// Package elasticsearch indexes a topic in Elasticsearch or OpenSearch.
//
// Every write has an id and a version that come from its record, so a record sent twice, or late by a copy that has
// lost its partition, changes nothing.
package elasticsearch

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/millrace-io/millrace/connect"
)

// A Config says where documents go and what identifies them.
type Config struct {
	// URL is the server's address. It may hold a user and a password.
	URL string
	// Index is an index, which is created if it is missing, an alias, or a data stream (which takes no id option).
	Index string

	// IDFromKey makes a record's key the document's id: a later record replaces it, and a null value deletes it.
	// IDField takes the id from a field, such as "user.id", and for a null value from the key.
	// With neither, every record is a document of its own.
	IDFromKey bool
	IDField   string
	connect.Objects

	// User and Password are for Basic authentication, APIKey is in Elasticsearch's encoded form, and Token is for Bearer.
	User, Password, APIKey, Token string
	// TLS may name the authorities to trust and a client certificate.
	TLS *tls.Config
	// Transport sends the requests, in place of a plain one with TLS. It can sign them for Amazon's service.
	Transport http.RoundTripper

	// Requests is how many bulk requests may be in flight. The default is 4.
	Requests int
	// Name is the connector's name. The default comes from the topic and the index.
	Name string
}

// Sink returns a connector that indexes a topic of JSON or registry-framed objects.
func Sink(topic string, config Config) connect.Connector {
	name := cmp.Or(config.Name, connect.NameOf("elasticsearch", topic, config.Index))
	return connect.NewSink(name, topic, &sink{Config: config}, &config.Objects)
}

type sink struct {
	Config
	client  *client
	indexID string
	checked atomic.Int64 // when indexID was last confirmed, in Unix seconds
	ids     identifier
	order   ordering
	slots   chan struct{} // one for each request in flight
}

func (c Config) validate() error {
	name := c.Index
	switch {
	case c.IDFromKey && c.IDField != "":
		return errors.New("take ids from the key or from a field, not both")
	case c.Requests < 0:
		return errors.New("the number of requests in flight is negative")
	case name == "" || len(name) > 255 || name == "." || name == ".." || name != strings.ToLower(name) ||
		strings.ContainsAny(name, `\/*?"<>|,#: `) || strings.ContainsAny(name[:1], "-_+"):
		return fmt.Errorf(`%q is no index name: one is lower case, at most 255 bytes, starts with none of - _ + and has no \ / * ? " < > | , # : or space`, name)
	}
	return nil
}

func (s *sink) Open(ctx context.Context, in connect.Input) (err error) {
	if err := s.validate(); err != nil {
		return err
	}
	s.slots = make(chan struct{}, cmp.Or(s.Requests, 4))
	if s.client, err = newClient(s.Config, cap(s.slots)); err != nil {
		return err
	}
	s.ids, s.order = newIdentifier(s.Config, in), ordering{}
	if s.indexID, err = s.findIndex(ctx); err == nil && (s.IDFromKey || s.IDField != "") {
		s.order, err = s.agreeOnOrder(ctx, in)
	}
	if err != nil {
		s.Close()
	}
	return err
}

// Overlaps holds unless versions can tie, or a delete's could be forgotten before an earlier write lands.
func (s *sink) Overlaps(next *connect.Batch) bool {
	return !s.order.ByTime && !slices.ContainsFunc(next.Messages, func(m connect.Message) bool { return m.Value == nil })
}

func (s *sink) TargetID() string { return s.indexID }

func (s *sink) Close() { s.client.http.CloseIdleConnections() }
