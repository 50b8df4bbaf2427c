// Node is a process of the chaos test: a copy of the model's application, or with -serve the broker.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/test/chaos/model"
	"github.com/millrace-io/millrace/test/internal/proxy"
)

func main() {
	// The least memory, so that caches evict and stores checkpoint all the time.
	c := streams.Config{App: model.App, Partitions: model.Partitions, MemoryBytes: 1 << 20}
	serve := flag.Int("serve", 0, "be the broker, with this transaction `version`")
	brokers, through := flag.String("brokers", "", "`addresses`"), flag.String("proxy", "", "`address`")
	flag.StringVar(&c.StateDir, "dir", "", "`folder`")
	flag.StringVar(&c.Instance, "name", "", "this copy's `name`")
	flag.IntVar(&c.Standbys, "standbys", 0, "`count`")
	flag.DurationVar(&c.SessionTimeout, "session-timeout", 0, "`duration`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	var err error
	if *serve > 0 {
		var b *broker.Broker
		if b, err = broker.Start(broker.Config{Dir: c.StateDir, Listen: *brokers, TransactionVersion: int16(*serve)}); err == nil {
			<-b.Done()
			err = b.Close()
		}
	} else {
		c.Cluster = streams.Cluster{Brokers: strings.Split(*brokers, ","), Options: []kgo.Opt{proxy.Dialer(*through, c.Instance)}}
		err = streams.Run(ctx, model.Topology(), c)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
