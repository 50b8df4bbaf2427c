package main

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/streams"
)

func runAppCommand(t *testing.T, args ...string) (string, error) {
	var out bytes.Buffer
	cmd := rootCommand()
	cmd.SetArgs(append([]string{"app"}, args...))
	cmd.SetOut(&out)
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func TestTheCommandInAStopMessageGetsPastIt(t *testing.T) {
	data, top := t.TempDir(), streams.NewTopology()
	checked := streams.TryMap(streams.NewTopic("in", serde.String(), serde.String()).Stream(top), func(v string) (string, error) {
		if v == "poison" {
			return "", errors.New("no good")
		}
		return strings.Repeat(v, 9<<20), nil
	})
	streams.ToTable(checked, "kept")
	b := brokertest.StartWith(t, broker.Config{Dir: filepath.Join(data, "broker")})
	config := streams.Config{
		App: "shop", Cluster: streams.Cluster{Brokers: []string{b.Addr()}}, StateDir: t.TempDir(), Partitions: 1, Drain: true, Logger: slog.New(slog.DiscardHandler),
	}
	client, err := config.Cluster.NewClient(kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("in"))
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.ProduceSync(t.Context(), kgo.KeyStringRecord("a", "poison"), kgo.KeyStringRecord("b", "x")).FirstErr())

	for range 2 {
		stopped := streams.Run(t.Context(), top, config)
		require.Error(t, stopped)
		_, command, found := strings.Cut(stopped.Error(), "millrace app ")
		require.True(t, found, stopped)
		_, err = runAppCommand(t, append(strings.Fields(command), "--brokers", b.Addr())...)
		require.NoError(t, err)
	}
	require.NoError(t, streams.Run(t.Context(), top, config))

	require.NoError(t, b.Close())
	for args, refusal := range map[string]string{
		"other":           "no such application",
		"shop --topic in": "as the stop message does",
		"shop --topic in --partition 0 --offset 2":        "no offset 2",
		"shop --topic in --partition 1 --offset 0":        `partition 1 of topic "in" does not exist`,
		"shop --topic shop-plan --partition 0 --offset 0": "does not read",
		"shop --topic in --oversized b":                   "not the key itself",
		"shop --topic in --partition 0 --offset 1 --undo": "no such skip",
	} {
		_, err := runAppCommand(t, strings.Fields("skip --data "+data+" "+args)...)
		require.ErrorContains(t, err, refusal, args)
	}
	_, err = runAppCommand(t, strings.Fields("skip shop --undo --topic in --partition 0 --offset 0 --data "+data)...)
	require.NoError(t, err)
	listed, err := runAppCommand(t, "skip", "shop", "--data", data)
	require.NoError(t, err)
	require.Regexp(t, `^"--topic shop-kept-changelog --oversized [0-9a-f]{16}"\n$`, listed)
}

func TestDiffReadsPlansAsPeopleSaveThem(t *testing.T) {
	plan := func(size time.Duration) []byte {
		top := streams.NewTopology()
		streams.NewTopic("in", serde.String(), serde.String()).Stream(top).Window(streams.Tumbling(size).Grace(0)).Count("count")
		data, err := top.Plan()
		require.NoError(t, err)
		return data
	}
	old := plan(time.Minute)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(old)
	require.NoError(t, err)
	for _, tc := range []struct {
		next         []byte
		prints, fail string
	}{
		{append([]byte("\ufeff"), bytes.ReplaceAll(old, []byte("\n"), []byte("\r\n"))...), "the same", ""},
		{wide, "the same", ""},
		{plan(time.Hour), `refused: store "count"`, "cannot simply follow"},
		{bytes.Replace(old, []byte(`"format": 1`), []byte(`"format": 2`), 1), "", "format 2"},
		{[]byte("{}"), "", "no format version"},
	} {
		paths := []string{filepath.Join(t.TempDir(), "old.json"), filepath.Join(t.TempDir(), "new.json")}
		require.NoError(t, errors.Join(os.WriteFile(paths[0], old, 0o600), os.WriteFile(paths[1], tc.next, 0o600)))
		out, err := runAppCommand(t, "diff", paths[0], paths[1])
		if require.Contains(t, out, tc.prints); tc.fail == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, tc.fail)
		}
	}
}
