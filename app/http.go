package app

import (
	"fmt"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/console"
	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/portal"
	"github.com/millrace-io/millrace/streams"
)

// serve starts the program's HTTP servers. The REST proxy comes only with the embedded broker, as on any other it
// would let a caller write with the program's credentials.
func (a *App) serve(security listen.Security, inside *embedded, pipeline *streams.Pipeline, connectors []connect.Connector) (stop func(), err error) {
	cluster, err := admin.New(a.Cluster)
	if err != nil {
		return nil, err
	}
	services := portal.Services{Console: &console.Sources{Admin: cluster, Registry: a.Registry, Pipeline: pipeline, Connectors: connectors}}
	services.State = pipeline.QueryHandler()
	measured := metrics.Sources{Pipeline: pipeline, Connectors: connectors}
	if inside != nil {
		if services.Proxy, measured.Broker, measured.Admin = true, inside.broker, cluster; inside.registry != nil {
			services.Registry = inside.registry
		}
	}
	server, err := portal.Start(portal.Config{HTTP: a.options.http, Health: a.options.health, Security: security}, services, measured)
	if err != nil {
		cluster.Close()
		return nil, fmt.Errorf("serve HTTP: %w", err)
	}
	stop = func() { server.Close(); cluster.Close() }
	peers, err := a.options.peers.peers(server.HTTP, security.TLS != nil)
	if err != nil {
		stop()
		return nil, err
	}
	pipeline.SetPeers(peers)
	a.Logger.Info("started", "app", a.App, "brokers", a.Cluster.String(), "health", server.Health, "http", server.HTTP, "console", server.ConsoleURL())
	return stop, nil
}
