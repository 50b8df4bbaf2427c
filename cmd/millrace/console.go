package main

import (
	"flag"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/console"
	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/portal"
	"github.com/millrace-io/millrace/schema"
)

func consoleCommand() *cobra.Command {
	c := newCall("console", "Serve the web console for any cluster, and if asked a REST proxy and a schema registry", cobra.NoArgs)
	c.Flags().Lookup("json").Hidden = true
	c.addRegistryFlags()
	c.Flags().Lookup("auto-register").Hidden = false
	var config portal.Config
	var shared flag.FlagSet
	loadSecurity := addPortalFlags(&shared, &config)
	c.Flags().AddGoFlagSet(&shared)
	proxy := c.Flags().Bool("rest-proxy", false, "also serve the REST proxy, which lets callers write")
	ownRegistry := c.Flags().Bool("serve-registry", false, "also serve a schema registry, which keeps its data in the cluster's topic _schemas")
	c.MarkFlagsMutuallyExclusive("registry", "serve-registry")
	return c.does(func([]string) (_ any, err error) {
		if config.Security, err = loadSecurity(); err != nil {
			return nil, err
		}
		if *ownRegistry {
			own, err := schema.Open(c.ctx, schema.Config{Cluster: c.Cluster, Logger: c.logger()})
			if err != nil {
				return nil, err
			}
			defer own.Close()
			c.registry.Handler, c.registry.AutoRegister = own, true
		}
		registry, err := c.openRegistry()
		if err != nil {
			return nil, err
		}
		services := portal.Services{Console: &console.Sources{Admin: c.Admin, Registry: registry}, Proxy: *proxy, Registry: c.registry.Handler}
		server, err := portal.Start(config, services, metrics.Sources{Admin: c.Admin})
		if err != nil {
			return nil, err
		}
		defer server.Close()
		c.logger().Info("serving", "kafka", c.Cluster.String(), "http", server.HTTP, "health", server.Health, "console", server.ConsoleURL())
		<-c.ctx.Done()
		return nil, nil
	})
}

func addPortalFlags(flags *flag.FlagSet, config *portal.Config) (loadSecurity func() (listen.Security, error)) {
	flags.StringVar(&config.HTTP, "http", "", "`address` for HTTP (default: a free loopback port)")
	flags.StringVar(&config.Health, "health", "", "`address` of /healthz, /readyz and /metrics (default: a free loopback port)")
	return listen.Flags(flags)
}
