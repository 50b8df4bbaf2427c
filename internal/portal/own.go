package portal

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/listen"
)

// OwnCluster reaches the broker of this process, whatever address that advertises.
func OwnCluster(address string, security listen.Security) (kafka.Cluster, error) {
	cluster := kafka.Cluster{Brokers: []string{address}}
	if security.Users != nil {
		var err error
		if cluster.User, cluster.Password, err = security.Users.AddPrivate(); err != nil {
			return cluster, err
		}
	}
	dial := new(net.Dialer).DialContext
	if security.TLS != nil {
		dial = (&tls.Dialer{Config: trustingOnly(security.TLS.Certificates[0])}).DialContext
	}
	cluster.Options = []kgo.Opt{kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return dial(ctx, network, address)
	})}
	return cluster, nil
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
