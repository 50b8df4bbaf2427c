package app

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/streams"
)

// serve starts the program's HTTP servers. Health has its own, on any address, so that a probe opens nothing else.
func (a *App) serve(security listen.Security, inside *embedded, pipeline *streams.Pipeline) (stop func(), err error) {
	var servers []*http.Server
	stop = func() {
		for _, server := range servers {
			_ = server.Close() // the program is ending
		}
	}
	start := func(listener net.Listener, handler http.Handler) string {
		server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
		servers = append(servers, server)
		go server.Serve(listener) //nolint:errcheck // it returns when it is closed
		return listener.Addr().String()
	}

	listener, err := listen.Security{Insecure: true}.Listen(a.options.health)
	if err != nil {
		return nil, fmt.Errorf("-health: %w", err)
	}
	addresses := []any{"app", a.App, "brokers", a.Cluster.String(), "health", start(listener, health(pipeline))}
	if inside != nil && inside.registry != nil {
		if listener, err = security.Listen(a.options.http); err != nil {
			stop()
			return nil, fmt.Errorf("-http: %w", err)
		}
		addresses = append(addresses, "http", start(listener, security.Guard(inside.registry)))
	}
	a.Logger.Info("started", addresses...)
	return stop, nil
}

// health is live as long as the process runs, since a fault that a restart could mend is mended within it.
// It is ready once its tasks have their state.
func health(pipeline *streams.Pipeline) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		status := pipeline.Status()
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
	})
	return mux
}
