// Package schema is a schema registry for Avro, JSON Schema and Protobuf, with the REST API of Confluent's.
//
// It keeps its data in a compacted topic on any Kafka-protocol broker. Any number of registries may share the topic:
// each takes reads and writes, and each answer reflects every write that was acknowledged before it.
package schema

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/millrace-io/millrace/internal/kafka"
)

// DefaultTopic is where a registry keeps its data unless told otherwise.
const DefaultTopic = "_schemas"

// requestTimeout bounds a request's wait for the broker.
const requestTimeout = 30 * time.Second

// A Cluster says how to reach a Kafka-protocol cluster.
type Cluster = kafka.Cluster

// A Config says where a registry keeps its data.
type Config struct {
	Cluster Cluster
	// Topic is created if it is missing, and must have one partition and cleanup.policy=compact. The default is
	// [DefaultTopic]. Writes use the transactional id "millrace-registry-" followed by the topic's name.
	Topic string
	// Logger hears of trouble with the broker. The default is [slog.Default].
	Logger *slog.Logger
}

// A Server is a registry. It is an [http.Handler], and runs nothing between requests.
type Server struct {
	store *store
	mux   *http.ServeMux
}

// Open reads the topic to its end and returns a registry that is ready to serve. ctx bounds only that.
func Open(ctx context.Context, config Config) (*Server, error) {
	name := cmp.Or(config.Topic, DefaultTopic)
	topic, err := openTopic(ctx, config.Cluster, name)
	if err != nil {
		return nil, fmt.Errorf("open the schema registry: %w", err)
	}
	s := newServer(topic, cmp.Or(config.Logger, slog.Default()))
	if err := s.store.catchUp(ctx); err != nil {
		s.Close()
		return nil, fmt.Errorf("open the schema registry: read %s: %w", name, err)
	}
	return s, nil
}

// InMemory returns a registry with no broker, which forgets all when the process ends. It is for tests.
func InMemory() *Server { return newServer(&memoryLog{}, slog.Default()) }

func newServer(log log, logger *slog.Logger) *Server {
	s := &Server{store: newStore(log, logger)}
	s.mux = s.routes()
	return s
}

// Close ends the requests under way and the connections to the broker. What was acknowledged is already durable.
func (s *Server) Close() { s.store.close() }

func (s *Server) read(r *request, query func(*state) (any, error)) (any, error) {
	return s.store.read(r.Context(), query)
}

func (s *Server) write(r *request, p plan) (any, error) { return s.store.write(r.Context(), p) }
