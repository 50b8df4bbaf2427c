// Package kafka holds what every Millrace package that talks to a broker shares: client settings, topic creation,
// reading a topic to its end, and back-off.
package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A Cluster says how to reach a Kafka-protocol cluster.
type Cluster struct {
	// Brokers are the bootstrap addresses, each host:port.
	Brokers []string
	// TLS, if set, encrypts every connection. An empty config trusts the system's authorities.
	TLS *tls.Config `json:"-"`
	// User and Password, if set, log in with SASL.
	User     string
	Password string `json:"-"`
	// Mechanism is SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN. The default is the first of those that the cluster offers,
	// but PLAIN, which shows the password, only under TLS.
	Mechanism string
	// Options go to every franz-go client last, for what the other fields lack, such as OAuth or IAM.
	Options []kgo.Opt `json:"-"`
}

// String and GoString keep the password out of logs.
func (c Cluster) String() string   { return strings.Join(c.Brokers, ",") }
func (c Cluster) GoString() string { return c.String() }

// NewClient returns a client with options added to the cluster's settings. It connects on first use.
func (c Cluster) NewClient(options ...kgo.Opt) (*kgo.Client, error) {
	if len(c.Brokers) == 0 {
		return nil, errors.New("no brokers are named")
	}
	for _, address := range c.Brokers {
		if scheme, _, isURL := strings.Cut(address, "://"); isURL {
			return nil, fmt.Errorf("a broker's address is host:port, without %q; TLS and logging in have settings of their own", scheme+"://")
		}
	}
	all := []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(delay),
	}
	security, err := c.security()
	if err != nil {
		return nil, err
	}
	return kgo.NewClient(slices.Concat(all, security, options, c.Options)...)
}
