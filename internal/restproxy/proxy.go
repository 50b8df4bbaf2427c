// Package restproxy serves version 2 of the API of Confluent's REST Proxy, for any Kafka-protocol cluster.
package restproxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/serde"
)

const (
	maxBodyBytes   = 16 << 20
	requestTimeout = 45 * time.Second
	plainType      = "application/vnd.kafka.v2+json"
)

// Prefixes are the paths that a proxy serves, as patterns for a mux.
var Prefixes = []string{"/brokers", "/topics", "/topics/", "/consumers/"}

// A Proxy is an [http.Handler]. It trusts every caller: put it behind a guard.
type Proxy struct {
	admin    *admin.Admin
	registry *serde.Registry // may be nil
	producer *kgo.Client
	mux      *http.ServeMux
	idleTime time.Duration

	mu        sync.Mutex
	known     map[string]kafka.Topic // to the producer
	consumers map[consumerName]*consumer
}

// New returns a proxy. Without a registry it takes JSON and binary records only.
func New(a *admin.Admin, registry *serde.Registry) (*Proxy, error) {
	producer, err := a.Cluster.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.RecordDeliveryTimeout(30*time.Second), kgo.MaxBufferedRecords(1<<20), kgo.MaxBufferedBytes(4*maxBodyBytes))
	if err != nil {
		return nil, err
	}
	p := &Proxy{admin: a, registry: registry, producer: producer, mux: http.NewServeMux(), idleTime: 5 * time.Minute,
		known: map[string]kafka.Topic{}, consumers: map[consumerName]*consumer{}}
	const partition, instance = "/topics/{topic}/partitions/{partition}", "/consumers/{group}/instances/{instance}"
	for pattern, e := range map[string]endpoint{
		"GET /brokers":                   p.brokers,
		"GET /topics":                    p.topics,
		"GET /topics/{topic}":            p.topic,
		"GET /topics/{topic}/partitions": p.partitions,
		"GET " + partition:               p.partition,
		"GET " + partition + "/offsets":  p.offsets,
		"POST /topics/{topic}":           p.produce,
		"POST " + partition:              p.produce,

		"POST /consumers/{group}":                   p.createConsumer,
		"DELETE " + instance:                        p.with(p.deleteConsumer),
		"POST " + instance + "/subscription":        p.with((*consumer).subscribe),
		"GET " + instance + "/subscription":         p.with((*consumer).subscription),
		"DELETE " + instance + "/subscription":      p.with((*consumer).unsubscribe),
		"POST " + instance + "/assignments":         p.with((*consumer).assign),
		"GET " + instance + "/assignments":          p.with((*consumer).assignments),
		"POST " + instance + "/positions":           p.with((*consumer).seek),
		"POST " + instance + "/positions/beginning": p.with(seekTo(admin.Earliest())),
		"POST " + instance + "/positions/end":       p.with(seekTo(admin.Latest())),
		"POST " + instance + "/offsets":             p.with((*consumer).commitOffsets),
		"GET " + instance + "/offsets":              p.with((*consumer).committedOffsets),
		"GET " + instance + "/records":              p.with((*consumer).records),
	} {
		p.mux.Handle(pattern, e)
	}
	return p, nil
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) { p.mux.ServeHTTP(w, r) }

// Close ends every consumer instance. It commits nothing more, so records may be read again.
func (p *Proxy) Close() {
	p.mu.Lock()
	consumers := p.consumers
	p.consumers = nil
	p.mu.Unlock()
	var all sync.WaitGroup
	for _, c := range consumers {
		all.Go(c.expire)
	}
	all.Wait()
	p.producer.Close()
}

// A refusal has one of the API's codes, whose first three digits are the status.
type refusal struct {
	Code    int    `json:"error_code"`
	Message string `json:"message"`
}

const (
	badRequest, badMediaType, tooLarge, invalid = 400, 415, 413, 422

	notAllowed                                 = 40301
	noTopic, noPartition, noConsumer           = 40401, 40402, 40403
	wrongFormat                                = 40601
	nameTaken, illegalState                    = 40902, 40903
	noKeySchema, noValueSchema, badConversion  = 42201, 42202, 42203
	badConsumerSettings, badSchema, tooMany    = 42204, 42205, 429
	kafkaFailed, kafkaFailedForNow, noRegistry = 50002, 50003, 501
)

func (r *refusal) Error() string { return r.Message }

func refuse(code int, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

func asRefusal(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	code := kafkaFailed
	switch {
	case errors.Is(err, admin.ErrNotFound):
		code = noTopic
	case errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, kerr.GroupAuthorizationFailed):
		code = notAllowed
	case kerr.IsRetriable(err), errors.Is(err, context.DeadlineExceeded), errors.Is(err, kgo.ErrRecordTimeout):
		code = kafkaFailedForNow
	}
	return &refusal{code, err.Error()}
}

// An endpoint returns a value to send as JSON, or nil for no content.
type endpoint func(*http.Request) (any, error)

// A typed reply has its own media type.
type typed struct {
	mediaType string
	body      any
}

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	reply, err := e(r.WithContext(ctx))
	status, mediaType := http.StatusOK, plainType
	if t, ok := reply.(typed); ok {
		mediaType, reply = t.mediaType, t.body
	}
	if err != nil {
		refused := asRefusal(err)
		if reply, mediaType, status = refused, plainType, refused.Code; status > 999 {
			status /= 100
		}
	} else if reply == nil {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(reply) // the client has gone
}

// decode takes an empty body for an empty object.
func decode[T any](r *http.Request, into *T) error {
	body, err := io.ReadAll(transform.NewReader(r.Body, unicode.BOMOverride(transform.Nop)))
	if errors.As(err, new(*http.MaxBytesError)) {
		return refuse(tooLarge, "The request is larger than %d bytes; send fewer records at a time.", maxBodyBytes)
	} else if err == nil && !utf8.Valid(body) {
		err = errors.New("it is not UTF-8")
	} else if err == nil && len(bytes.TrimSpace(body)) > 0 {
		*into, err = serde.JSON[T]().Codec(serde.Site{}).Decode(body)
	}
	if err != nil {
		return refuse(badRequest, "The request cannot be read: %v", err)
	}
	return nil
}

// An integer may come in quotes, as clients send it and Confluent's proxy takes it.
type integer int64

func (n *integer) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	parsed, err := strconv.ParseInt(string(bytes.Trim(text, `"`)), 10, 64)
	if err != nil {
		return fmt.Errorf("%.40s is not a whole number", text)
	}
	*n = integer(parsed)
	return nil
}

func partitionNumber(text string, topic string, count int) (int32, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 0 || int(n) >= count {
		return 0, refuse(noPartition, "Topic %q has no partition %s.", topic, text)
	}
	return int32(n), nil
}
