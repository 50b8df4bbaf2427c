package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/internal/portal"
	"github.com/millrace-io/millrace/schema"
)

// embedded is the broker and the registry inside the process.
type embedded struct {
	broker   *broker.Broker
	registry *schema.Server // nil if the program names another
}

// embed starts them, and points the app's settings at them. It calls fail if the broker stops by itself.
func (a *App) embed(ctx context.Context, security listen.Security, fail context.CancelCauseFunc) (*embedded, error) {
	o := &a.options
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" && !o.embedded && !a.Temporary {
		return nil, errors.New("no brokers are named, so each pod would run on a private, empty broker; " +
			"set MILLRACE_BROKERS, or MILLRACE_EMBEDDED=true for one pod with a lasting volume")
	}
	if o.listen == "" { // TLS and users are then for HTTP alone
		security = listen.Security{}
	}
	b, err := broker.Start(broker.Config{
		Dir: filepath.Join(a.DataDir, "broker"), Listen: o.listen, Advertise: o.listenAs, Logger: a.Logger, AnyReplicationFactor: true,
		TLS: security.TLS, Users: security.Users, Insecure: security.Insecure,
	})
	if err != nil {
		return nil, fmt.Errorf("start the embedded broker: %w", err)
	}
	go func() {
		select {
		case <-b.Done():
			fail(errors.New("the embedded broker stopped"))
		case <-ctx.Done():
		}
	}()
	inside := &embedded{broker: b}
	own, err := portal.OwnCluster(b.Addr(), security)
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	own.Options = append(own.Options, a.Cluster.Options...)
	a.Cluster = own
	if a.Instance == "" { // the folder's lock allows one copy, which should not wait for itself after a move or a new host name
		a.Instance = a.App + "-embedded"
	}
	if a.Registry == nil && o.registry.URL == "" {
		if inside.registry, err = schema.Open(ctx, schema.Config{Cluster: a.Cluster, Logger: a.Logger}); err != nil {
			return nil, errors.Join(err, b.Close())
		}
		o.registry.Handler, o.registry.AutoRegister = inside.registry, true
	}
	return inside, nil
}

func (e *embedded) close() error {
	if e.registry != nil {
		e.registry.Close()
	}
	return e.broker.Close()
}
