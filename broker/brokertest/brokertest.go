// Package brokertest gives a test a Kafka-protocol broker of its own.
package brokertest

import (
	"log/slog"
	"testing"

	"github.com/millrace-io/millrace/broker"
)

// Start returns a broker on a free loopback port and a temporary folder. It is closed when the test ends.
func Start(t testing.TB) *broker.Broker {
	t.Helper()
	return StartWith(t, broker.Config{})
}

// StartWith is Start with settings. Unless they say otherwise, warnings go to the test's log.
func StartWith(t testing.TB, config broker.Config) *broker.Broker {
	t.Helper()
	if config.Dir == "" {
		config.Dir = t.TempDir()
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	b, err := broker.Start(config)
	if err != nil {
		t.Fatalf("start a broker: %v", err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Errorf("close the broker: %v", err)
		}
	})
	return b
}
