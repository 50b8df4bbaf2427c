// Package kafka holds what every Millrace package that talks to a broker shares: client settings, topic creation,
// reading a topic to its end, and back-off.
package kafka

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A Cluster says how to reach a Kafka-protocol cluster.
type Cluster struct {
	// Brokers are the bootstrap addresses, each host:port.
	Brokers []string
	// Options go to every franz-go client last, for what the other fields lack, such as OAuth or IAM.
	Options []kgo.Opt
}

// NewClient returns a client with options added to the cluster's settings. It connects on first use.
func (c Cluster) NewClient(options ...kgo.Opt) (*kgo.Client, error) {
	if len(c.Brokers) == 0 {
		return nil, errors.New("no brokers are named")
	}
	all := []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(delay),
	}
	return kgo.NewClient(append(append(all, options...), c.Options...)...)
}
