// Package broker is a Kafka-protocol broker that runs inside a Go program. It is one node, and does not replicate.
// All that it acknowledges, and all that it shows a consumer, has been synced to disk.
package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/millrace-io/millrace/broker/internal/api"
	"github.com/millrace-io/millrace/broker/internal/disk"
	"github.com/millrace-io/millrace/broker/internal/groups"
	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/broker/internal/store"
	"github.com/millrace-io/millrace/broker/internal/transactions"
	"github.com/millrace-io/millrace/broker/internal/wire"
	"github.com/millrace-io/millrace/internal/listen"
)

var errClosed = errors.New("closed")

// A Broker serves until it is closed or its disk fails.
type Broker struct {
	node     *api.Node
	server   *wire.Server
	listener net.Listener
	ctx      context.Context
	stop     context.CancelCauseFunc
	wg       sync.WaitGroup
	unlock   func() error
	close    func() error
}

// An environment is what tests replace.
type environment struct {
	disk            disk.FS
	now             func() time.Time
	upkeepEvery     time.Duration
	checkpointBytes int64
}

// Start recovers the folder's data and starts serving it.
func Start(config Config) (*Broker, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	listener, err := listen.Security{TLS: config.TLS, Users: config.Users, Insecure: config.Insecure}.Listen(config.Listen)
	if err != nil {
		return nil, err
	}
	dir, err := disk.Lock(config.Dir)
	if err != nil {
		listener.Close()
		return nil, err
	}
	b, err := start(config, listener, environment{dir, time.Now, 2 * time.Second, 32 << 20})
	if err != nil {
		listener.Close()
		return nil, errors.Join(fmt.Errorf("open %s: %w", config.Dir, err), dir.Unlock())
	}
	b.unlock = dir.Unlock
	return b, nil
}

func start(config Config, listener net.Listener, env environment) (*Broker, error) {
	b := &Broker{listener: listener, unlock: func() error { return nil }}
	b.ctx, b.stop = context.WithCancelCause(context.Background())
	b.close = sync.OnceValue(b.shutDown)
	fail := func(err error) {
		if b.ctx.Err() == nil {
			config.Logger.Error("the broker has stopped, as its disk failed; what it acknowledged is kept", "error", err)
		}
		b.stop(err)
	}
	n := &api.Node{
		Store: store.New(env.disk, env.checkpointBytes, config.Logger, fail), Disk: env.disk, Dir: config.Dir, Users: config.Users, Logger: config.Logger,
		Advertise: config.Advertise, DefaultPartitions: config.DefaultPartitions, AutoCreateTopics: !config.NoAutoCreateTopics,
		AnyReplicationFactor: config.AnyReplicationFactor, VerifyRecords: config.VerifyRecords, TransactionVersion: config.TransactionVersion,
	}
	n.Log = log.New(n.Store, env.disk, config.CacheBytes, config.Logger, env.now)
	n.Groups = groups.New(n.Store, n.Log)
	n.Transactions = transactions.New(n.Store, n.Log, n.Groups, config.Logger, env.now)
	b.node = n
	if err := n.Store.Open(); err != nil {
		return nil, err
	}
	if err := b.resume(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.server = &wire.Server{NewSession: n.NewSession, MaxConnections: config.MaxConnections, Logger: config.Logger}
	b.wg.Go(func() { b.server.Serve(b.ctx, listener) })
	b.wg.Go(func() { b.every(env.upkeepEvery, b.expire) })
	cleaner := n.Log.NewCleaner()
	b.wg.Go(func() { b.every(env.upkeepEvery, func() { cleaner.Clean(b.ctx) }) })
	return b, nil
}

func (b *Broker) resume() error {
	n := b.node
	if err := n.Log.Sweep(); err != nil {
		return err
	}
	return n.Store.Commit(func() {
		n.Groups.Resume()
		n.Transactions.Resume()
		if n.Log.Topic(api.OffsetsTopic) == nil {
			n.Log.Create(api.OffsetsTopic, 1, map[string]string{"cleanup.policy": "compact"})
		}
	})
}

func (b *Broker) every(period time.Duration, work func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			work()
		case <-b.ctx.Done():
			return
		}
	}
}

func (b *Broker) expire() {
	n := b.node
	n.Store.Update(func() {
		n.Groups.Expire()
		n.Transactions.Expire()
	})
	_ = n.Log.Expire() // fails only when the broker has stopped
}

// Addr returns the host:port that the broker listens on.
func (b *Broker) Addr() string { return b.listener.Addr().String() }

// Done is closed when the broker stops serving: on Close, or when a sync fails, after which nothing on the disk can be
// promised. Close then says why.
func (b *Broker) Done() <-chan struct{} { return b.ctx.Done() }

// Close drops the connections, waits for all work to end, and unlocks the folder. It may be called again.
func (b *Broker) Close() error { return b.close() }

func (b *Broker) shutDown() error {
	n := b.node
	b.stop(errClosed)
	idle := make(chan struct{})
	go func() {
		b.wg.Wait()
		close(idle)
	}()
	n.Store.AwaitUnlessFull(idle)
	n.Store.Update(func() {
		n.Groups.Stop()
		n.Transactions.Stop()
	})
	err := n.Store.Close()
	n.Log.Close()
	if cause := context.Cause(b.ctx); !errors.Is(cause, errClosed) {
		err = errors.Join(cause, err)
	}
	return errors.Join(err, b.unlock())
}
