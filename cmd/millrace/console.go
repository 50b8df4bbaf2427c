package main

import (
	"flag"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/console"
	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/internal/metrics"
	"github.com/millrace-io/millrace/internal/portal"
)

func consoleCommand() *cobra.Command {
	c := newCall("console", "Serve the web console, and if asked the REST proxy, for any cluster", cobra.NoArgs)
	c.Flags().Lookup("json").Hidden = true
	c.addRegistryFlags()
	c.Flags().Lookup("auto-register").Hidden = false
	var config portal.Config
	var shared flag.FlagSet
	loadSecurity := addPortalFlags(&shared, &config)
	c.Flags().AddGoFlagSet(&shared)
	proxy := c.Flags().Bool("rest-proxy", false, "also serve the REST proxy, which lets callers write")
	return c.does(func([]string) (_ any, err error) {
		if config.Security, err = loadSecurity(); err != nil {
			return nil, err
		}
		registry, err := c.openRegistry()
		if err != nil {
			return nil, err
		}
		services := portal.Services{Console: &console.Sources{Admin: c.Admin, Registry: registry}, Proxy: *proxy}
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
