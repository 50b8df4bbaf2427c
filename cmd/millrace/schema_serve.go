package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/schema"
)

var errNoRegistryLogin = errors.New("there is no schema registry: the broker has users, so set MILLRACE_KAFKA_USER and " +
	"MILLRACE_KAFKA_PASSWORD to one that the registry may log in as")

// openRegistry opens the registry on the broker of this process, whatever address that advertises.
func openRegistry(ctx context.Context, b *broker.Broker, config broker.Config) (*schema.Server, error) {
	cluster := kafka.Cluster{Brokers: []string{b.Addr()}}
	if config.Users != nil {
		login, err := kafka.FromEnvironment()
		if err != nil {
			return nil, err
		} else if login.User == "" {
			return nil, errNoRegistryLogin
		}
		cluster.User, cluster.Password = login.User, login.Password
	}
	dial := new(net.Dialer).DialContext
	if config.TLS != nil {
		dial = (&tls.Dialer{Config: trustingOnly(config.TLS.Certificates[0])}).DialContext
	}
	cluster.Options = []kgo.Opt{kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return dial(ctx, network, b.Addr())
	})}
	return schema.Open(ctx, schema.Config{Cluster: cluster, Logger: config.Logger})
}

// trustingOnly checks for one certificate rather than for a name, which the local address need not match.
func trustingOnly(own tls.Certificate) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		if !bytes.Equal(state.PeerCertificates[0].Raw, own.Certificate[0]) {
			return errors.New("another server answers at the broker's address")
		}
		return nil
	}}
}
