package main

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/listen/listentest"
)

func executeRoot(t *testing.T, input string, args ...string) (string, error) {
	var output strings.Builder
	cmd := rootCommand()
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(input))
	cmd.SetOut(&output)
	err := cmd.ExecuteContext(t.Context())
	return output.String(), err
}

func startServe(t *testing.T, args ...string) (kafkaAddress, httpAddress string) {
	return startServer(t, append([]string{"serve", "--data", t.TempDir(), "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"}, args...)...)
}

// startServer runs a command until the test ends, and returns the addresses that it logs.
func startServer(t *testing.T, args ...string) (kafkaAddress, httpAddress string) {
	logged, log := io.Pipe()
	cmd := rootCommand()
	cmd.SetArgs(args)
	cmd.SetErr(log)
	result := make(chan error, 1)
	go func() {
		err := cmd.ExecuteContext(t.Context())
		log.CloseWithError(err)
		result <- err
	}()
	t.Cleanup(func() { require.NoError(t, <-result) })
	for lines := bufio.NewReader(logged); ; {
		line, err := lines.ReadString('\n')
		require.NoError(t, err)
		if found := regexp.MustCompile(`kafka=(\S+) http=(\S+)`).FindStringSubmatch(line); found != nil {
			go func() { _, _ = io.Copy(io.Discard, lines) }()
			return found[1], found[2]
		}
	}
}

func TestServeIsHealthyAndStaysOnLoopback(t *testing.T) {
	_, address := startServe(t)
	resp, err := http.Get("http://" + address + "/healthz")
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	require.Equal(t, http.StatusOK, resp.StatusCode)
	for _, flag := range []string{"--listen", "--http"} {
		_, err = executeRoot(t, "", "serve", "--data", t.TempDir(), "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", flag, ":0")
		require.ErrorContains(t, err, "--insecure")
	}
}

func TestAClientLogsInOverTLSFromFlagsAndTheEnvironment(t *testing.T) {
	certFile, keyFile := listentest.Certificate(t)
	usersFile, passwordFile := filepath.Join(t.TempDir(), "users"), filepath.Join(t.TempDir(), "password")
	t.Setenv("MILLRACE_USERS", usersFile)
	password, err := executeRoot(t, "", "users", "add", "ada")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(passwordFile, []byte("\ufeff"+strings.TrimSpace(password)+"\r\n"), 0o600))
	address, _ := startServe(t, "--tls-cert", certFile, "--tls-key", keyFile)

	t.Setenv("MILLRACE_BROKERS", " "+address+", ")
	t.Setenv("MILLRACE_KAFKA_CA", certFile)
	t.Setenv("MILLRACE_KAFKA_USER", "bob")
	t.Setenv("MILLRACE_KAFKA_PASSWORD", "typed in")
	ping := func(args ...string) error {
		var flags flag.FlagSet
		load := kafka.Flags(&flags)
		require.NoError(t, flags.Parse(args))
		cluster, err := load()
		if err != nil {
			return err
		}
		var shown strings.Builder
		slog.New(slog.NewJSONHandler(&shown, nil)).Info(fmt.Sprintf("%v %+v %#v", cluster, cluster, cluster), "cluster", cluster)
		require.NotContains(t, shown.String(), cluster.Password)
		client, err := cluster.NewClient()
		require.NoError(t, err)
		defer client.Close()
		return client.Ping(t.Context())
	}
	require.NoError(t, ping("-kafka-user", "ada", "-kafka-password-file", passwordFile))
	require.ErrorIs(t, ping(), kerr.SaslAuthenticationFailed)
	_, err = executeRoot(t, "typed in\n", "users", "add", "bob", "--password-stdin")
	require.NoError(t, err)
	require.NoError(t, ping())
	require.NoError(t, ping("-kafka-mechanism", "plain"))
	require.ErrorContains(t, ping("-kafka-mechanism", "kerberos"), "SCRAM-SHA-512")
	require.ErrorContains(t, ping("-kafka-ca", "", "-kafka-tls"), "certificate")
	require.ErrorContains(t, ping("-kafka-ca", keyFile), "holds no certificate")

	_, err = executeRoot(t, "", "users", "remove", "bob")
	require.NoError(t, err)
	require.ErrorIs(t, ping(), kerr.SaslAuthenticationFailed)
	names, err := executeRoot(t, "", "users", "list")
	require.NoError(t, err)
	require.Equal(t, "ada\n", names)
}

func TestServeTakesAProgramsFolder(t *testing.T) {
	data := t.TempDir()
	b := brokertest.StartWith(t, broker.Config{Dir: filepath.Join(data, "broker")})
	_, err := executeRoot(t, "", "topic", "create", "kept", "--brokers", b.Addr())
	require.NoError(t, err)
	require.NoError(t, b.Close())
	address, _ := startServe(t, "--data", data)
	_, err = executeRoot(t, "", "topic", "describe", "kept", "--brokers", address)
	require.NoError(t, err)
}
