package app_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/internal/listen/listentest"
	"github.com/millrace-io/millrace/internal/tlsfiles"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

func TestGuardedCopiesAskEachOtherForState(t *testing.T) {
	b, top := brokertest.Start(t), streams.NewTopology()
	streams.NewTopic("in", serde.String(), serde.String()).Stream(top).Count("count")
	cert, key := listentest.Certificate(t)
	users, accounts := filepath.Join(t.TempDir(), "users"), listen.Accounts{}
	require.NoError(t, accounts.SetPassword("peer", "secret"))
	require.NoError(t, accounts.Write(users))
	t.Setenv("MILLRACE_PEER_USER", "peer")
	t.Setenv("MILLRACE_PEER_PASSWORD", "secret")

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	var pipelines [2]atomic.Pointer[streams.Pipeline]
	var address string
	for i := range pipelines {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		require.NoError(t, free.Close())
		address = free.Addr().String()
		a := newApp(t, "-brokers", b.Addr(), "-http", address, "-tls-cert", cert, "-tls-key", key, "-users", users, "-peer-ca", cert)
		a.Beside = func(_ context.Context, p *streams.Pipeline) error { pipelines[i].Store(p); return nil }
		running.Go(func() { assert.NoError(t, a.Run(t.Context(), top)) })
		require.Eventually(t, func() bool {
			p := pipelines[i].Load()
			return p != nil && p.Status().Ready && len(p.Status().Tasks) == 2-i && p.Status().Tasks[0].Phase == "running"
		}, time.Minute, 10*time.Millisecond)
	}
	producer, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.DefaultProduceTopic("in"))
	require.NoError(t, err)
	defer producer.Close()
	for _, key := range "abcdefgh" {
		require.NoError(t, producer.ProduceSync(t.Context(), kgo.KeyStringRecord(string(key), "v")).FirstErr())
	}

	trust, err := tlsfiles.Load(cert, "", "")
	require.NoError(t, err)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	get := func(login string) string {
		resp, err := client.Get("https://" + login + address + "/state/count")
		if err != nil {
			return err.Error()
		}
		body, _ := io.ReadAll(resp.Body)
		assert.NoError(t, resp.Body.Close())
		return resp.Status + string(body)
	}
	require.Eventually(t, func() bool { return strings.Count(get("peer:secret@"), `"value":1`) == 8 }, time.Minute, 20*time.Millisecond)
	require.Contains(t, get(""), "401")
}
