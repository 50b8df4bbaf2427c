//go:build external

// Package clients_test runs other people's Kafka clients and tools against our broker. See .ci/suites/clients.sh.
package clients_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/broker/brokertest"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/listen/listentest"
)

const (
	user, password = "ada", "secret"
	perCodec       = 100
	partitions     = 3
)

var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"} // as numbered on the wire

// value is long enough for one record alone to be worth compressing.
func value(codec string, i int) string {
	return fmt.Sprintf("%s-%d-%s", codec, i, strings.Repeat("x", 500))
}

func allValues() (values []string) {
	for _, codec := range codecs {
		for i := range perCodec {
			values = append(values, value(codec, i))
		}
	}
	return values
}

// A server has the topics "in" and "out". If caFile is set, it takes TLS and a login.
type server struct {
	kafka.Cluster
	address, caFile string
	admin           *kadm.Client
}

func startServer(t *testing.T, secure bool) *server {
	s, config := new(server), broker.Config{}
	if secure {
		certFile, keyFile := listentest.Certificate(t)
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		require.NoError(t, err)
		config.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
		config.Users, err = broker.NewUsers(map[string]string{user: password})
		require.NoError(t, err)
		s.caFile, s.User, s.Password, s.TLS = certFile, user, password, &tls.Config{RootCAs: x509.NewCertPool()}
		s.TLS.RootCAs.AddCert(certificate.Leaf)
	}
	s.address = brokertest.StartWith(t, config).Addr()
	s.Brokers = []string{s.address}
	client, err := s.NewClient()
	require.NoError(t, err)
	t.Cleanup(client.Close)
	s.admin = kadm.NewClient(client)
	_, err = kafka.Ensure(t.Context(), client, kafka.TopicSpec{Name: "in", Partitions: partitions}, kafka.TopicSpec{Name: "out", Partitions: partitions})
	require.NoError(t, err)
	return s
}

func run(t *testing.T, input string, command ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), t.Output()
	output, err := cmd.Output()
	require.NoError(t, err, "%v printed %.2000s", command, output)
	return string(output)
}

// A copier writes every codec's values to "in", and reads them in the group "copier". If it can, it writes "aborted" to
// "out" in a transaction that it aborts. It copies the values there and commits its offsets, in a transaction if it can.
// It returns what it then reads from "out", skipping aborted records if it can.
type copier func(*testing.T, *server) []string

func program(command ...string) copier {
	return func(t *testing.T, s *server) []string {
		return strings.Fields(run(t, "", append(command[:len(command):len(command)], s.address, s.caFile)...))
	}
}

func TestClients(t *testing.T) {
	for name, client := range map[string]struct {
		copy              copier
		transacts, aborts bool
	}{
		"java":            {program("java", "testdata/Copier.java"), true, true},
		"confluent-kafka": {program("python3", "testdata/confluent_copier.py"), true, true},
		"kafka-python":    {program("python3", "testdata/python_copier.py"), true, true},
		"sarama":          {saramaCopier, true, true},
		"kcat":            {kcatCopier, true, false},
		"kafka-go":        {kafkaGoCopier, false, false},
	} {
		for security, secure := range map[string]bool{"plain": false, "secure": true} {
			t.Run(name+"/"+security, func(t *testing.T) {
				t.Parallel()
				s := startServer(t, secure)
				require.ElementsMatch(t, allValues(), client.copy(t, s))

				require.NoError(t, s.ReadToEnd(t.Context(), "in", func(r *kgo.Record) error {
					require.Equal(t, strings.Split(string(r.Value), "-")[0], codecs[r.Attrs.CompressionType()])
					return nil
				}))
				var copied []string
				require.NoError(t, s.ReadToEnd(t.Context(), "out", func(r *kgo.Record) error {
					require.Equal(t, client.transacts, r.Attrs.IsTransactional())
					copied = append(copied, string(r.Value))
					return nil
				}))
				require.ElementsMatch(t, allValues(), copied)
				require.Equal(t, client.aborts, s.endSum(t, "out") > int64(len(copied))+partitions)
				require.EqualValues(t, len(copied), s.committedSum(t, "copier"))
			})
		}
	}
}

func (s *server) endSum(t *testing.T, topic string) (sum int64) {
	ends, err := s.admin.ListEndOffsets(t.Context(), topic)
	require.NoError(t, err)
	ends.Each(func(o kadm.ListedOffset) { sum += o.Offset })
	return sum
}

func (s *server) committedSum(t *testing.T, group string) (sum int64) {
	offsets, err := s.admin.FetchOffsets(t.Context(), group)
	require.NoError(t, err)
	for o := range maps.Values(offsets["in"]) {
		sum += o.At
	}
	return sum
}

func kcatCopier(t *testing.T, s *server) []string {
	kcat := func(input string, args ...string) string {
		command := []string{"kcat", "-q", "-b", s.address}
		if s.caFile != "" {
			for _, setting := range []string{"security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-256", "sasl.username=" + user, "sasl.password=" + password, "ssl.ca.location=" + s.caFile} {
				command = append(command, "-X", setting)
			}
		}
		return run(t, input, append(command, args...)...)
	}
	for i, codec := range codecs {
		kcat(strings.Join(allValues()[i*perCodec:(i+1)*perCodec], "\n"), "-P", "-t", "in", "-X", "compression.codec="+codec, "-X", "enable.idempotence=true")
	}
	read := kcat("", "-X", "auto.offset.reset=earliest", "-e", "-G", "copier", "in")
	kcat(read, "-P", "-t", "out", "-X", "transactional.id=copier")
	require.Contains(t, kcat("", "-L"), `topic "out" with 3 partitions`)
	require.Contains(t, kcat("", "-Q", "-t", "out:0:9999999999999"), "offset -1")
	return strings.Fields(kcat("", "-C", "-t", "out", "-e"))
}

func writeFile(t *testing.T, text string) string {
	path := t.TempDir() + "/file"
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
