// Package portal puts a process's HTTP services together, for "millrace serve" and for app.Main alike.
package portal

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/millrace-io/millrace/internal/console"
	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/restproxy"
)

// StatePath is where a pipeline's state is served.
const StatePath = "/state"

// A Config says where to listen. An empty address is a free loopback port.
type Config struct {
	// HTTP is for the services, and follows Security's rules.
	HTTP     string
	Security listen.Security
	// Health is for probes and metrics. It may be any address and needs no login, since it opens nothing else.
	Health string
}

// Services are what the HTTP address serves. Any may be missing.
type Services struct {
	Console *console.Sources
	// Proxy adds the REST proxy, on the console's cluster and registry.
	Proxy    bool
	Registry http.Handler
	// State is a pipeline's query handler.
	State http.Handler
}

// A Server serves both addresses until it is closed.
type Server struct {
	// HTTP and Health are the addresses that it has bound.
	HTTP, Health string

	secure  bool
	closers []func()
}

// Start returns once both addresses take connections.
func Start(config Config, services Services, measured metrics.Sources) (_ *Server, err error) {
	s := &Server{secure: config.Security.TLS != nil}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	guarded, err := s.route(services)
	if err != nil {
		return nil, err
	}
	main, health, open := http.NewServeMux(), http.NewServeMux(), listen.Security{Insecure: true, Hosts: config.Security.Hosts}
	main.HandleFunc("GET /healthz", alive)
	main.Handle("/", config.Security.Guard(guarded))
	health.HandleFunc("GET /healthz", alive)
	health.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { ready(w, measured) })
	health.Handle("GET /metrics", open.Guard(metrics.Handler(measured)))

	listener, err := config.Security.Listen(config.HTTP)
	if err != nil {
		return nil, fmt.Errorf("--http: %w", err)
	}
	s.HTTP = s.serve(listener, main)
	if listener, err = open.Listen(config.Health); err != nil {
		return nil, fmt.Errorf("--health: %w", err)
	}
	s.Health = s.serve(listener, health)
	return s, nil
}

// route gives the registry the root, where its clients expect it, and sends browsers on to the console.
func (s *Server) route(services Services) (*http.ServeMux, error) {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		switch {
		case services.Console != nil && r.URL.Path == "/" && (services.Registry == nil || strings.Contains(r.Header.Get("Accept"), "text/html")):
			http.Redirect(w, r, console.Path, http.StatusFound)
		case services.Registry != nil:
			services.Registry.ServeHTTP(w, r)
		default:
			http.NotFound(w, r)
		}
	})
	if services.State != nil {
		mux.Handle(StatePath+"/", http.StripPrefix(StatePath, services.State))
	}
	if services.Console == nil {
		return mux, nil
	}
	mux.Handle(console.Path, console.Handler(*services.Console))
	if services.Proxy {
		proxy, err := restproxy.New(services.Console.Admin, services.Console.Registry)
		if err != nil {
			return nil, err
		}
		s.closers = append(s.closers, proxy.Close)
		for _, prefix := range restproxy.Prefixes {
			mux.Handle(prefix, proxy)
		}
	}
	return mux, nil
}

func (s *Server) serve(listener net.Listener, handler http.Handler) (address string) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 2 * time.Minute, IdleTimeout: time.Minute}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = server.Serve(listener) // it waits out what passes, and returns when it is closed
	}()
	s.closers = append(s.closers, func() {
		_ = server.Close() // the program is ending
		<-done
	})
	return listener.Addr().String()
}

// ConsoleURL returns where a browser finds the console.
func (s *Server) ConsoleURL() string {
	if s.secure {
		return "https://" + s.HTTP + console.Path
	}
	return "http://" + s.HTTP + console.Path
}

// Close drops the connections.
func (s *Server) Close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

// alive holds as long as the process runs, since a fault that a restart could mend is mended within it.
func alive(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }

// ready holds once a pipeline's tasks have their state.
func ready(w http.ResponseWriter, sources metrics.Sources) {
	if sources.Pipeline == nil {
		fmt.Fprintln(w, "ready")
		return
	}
	status := sources.Pipeline.Status()
	if status.Ready {
		fmt.Fprintln(w, "ready")
		return
	}
	w.WriteHeader(http.StatusServiceUnavailable)
	fmt.Fprintln(w, "not ready")
	for _, task := range status.Tasks {
		if task.Phase == "restoring" {
			fmt.Fprintf(w, "task %d_%d has restored %d of %d records, about %v to go\n",
				task.Piece, task.Partition, task.Restored, task.ToRestore, task.RestoreLeft.Round(time.Second))
		}
	}
}
