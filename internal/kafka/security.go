package kafka

import (
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/millrace-io/millrace/internal/envflag"
	"github.com/millrace-io/millrace/internal/tlsfiles"
)

const passwordVariable = "MILLRACE_KAFKA_PASSWORD"

func (c Cluster) security() (options []kgo.Opt, err error) {
	if c.TLS != nil {
		options = append(options, kgo.DialTLSConfig(c.TLS))
	}
	if c.User == "" && c.Password == "" && c.Mechanism == "" {
		return options, nil
	}
	if c.User == "" || c.Password == "" {
		return nil, errors.New("logging in to Kafka takes both a user (-kafka-user) and a password (-kafka-password-file or " + passwordVariable + ")")
	}
	hashed, shown := scram.Auth{User: c.User, Pass: c.Password}, plain.Auth{User: c.User, Pass: c.Password}.AsMechanism()
	var allowed []sasl.Mechanism
	for _, m := range []sasl.Mechanism{hashed.AsSha512Mechanism(), hashed.AsSha256Mechanism(), shown} {
		if strings.EqualFold(c.Mechanism, m.Name()) || c.Mechanism == "" && (m.Name() != shown.Name() || c.TLS != nil) {
			allowed = append(allowed, m)
		}
	}
	if len(allowed) == 0 {
		return nil, fmt.Errorf("the SASL mechanism must be SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN, not %q; others go in the cluster's Options", c.Mechanism)
	}
	return append(options, kgo.SASL(allowed...)), nil
}

// Flags defines -brokers and the -kafka-* flags, which MILLRACE_* variables also set. After parsing, load returns the
// cluster, which has no brokers if none were named. The password has no flag, since other users can read a command line.
func Flags(flags *flag.FlagSet) (load func() (Cluster, error)) {
	var c Cluster
	var brokers, caFile, certFile, keyFile, passwordFile string
	var secure bool
	envflag.String(flags, &brokers, "brokers", "Kafka `addresses`, separated by commas")
	badVariable := envflag.Bool(flags, &secure, "kafka-tls", "reach Kafka over TLS")
	envflag.String(flags, &caFile, "kafka-ca", "PEM `file` of authorities to trust instead of the system's; implies TLS")
	envflag.String(flags, &certFile, "kafka-cert", "PEM `file` with a client certificate; implies TLS")
	envflag.String(flags, &keyFile, "kafka-key", "PEM `file` with that certificate's key")
	envflag.String(flags, &c.User, "kafka-user", "`name` to log in to Kafka with")
	envflag.String(flags, &passwordFile, "kafka-password-file", "`file` with the password, in place of $"+passwordVariable)
	envflag.String(flags, &c.Mechanism, "kafka-mechanism", "SASL `mechanism`: SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN")
	return func() (_ Cluster, err error) {
		if badVariable != nil {
			return Cluster{}, badVariable
		}
		c.Brokers, c.Password = envflag.List(brokers), os.Getenv(passwordVariable)
		if passwordFile != "" {
			data, err := os.ReadFile(passwordFile)
			if err != nil {
				return Cluster{}, fmt.Errorf("read -kafka-password-file: %w", err)
			}
			c.Password = PasswordLine(data)
		}
		if c.TLS, err = tlsfiles.Load(caFile, certFile, keyFile); err != nil {
			return Cluster{}, fmt.Errorf("-kafka-ca, -kafka-cert or -kafka-key: %w", err)
		}
		if secure && c.TLS == nil {
			c.TLS = new(tls.Config)
		}
		_, err = c.security()
		return c, err
	}
}

// FromEnvironment returns the cluster that the variables of [Flags] describe.
func FromEnvironment() (Cluster, error) { return Flags(new(flag.FlagSet))() }

// PasswordLine returns a password without what an editor or a shell puts around it.
func PasswordLine(data []byte) string {
	return strings.Trim(strings.TrimPrefix(string(data), "\ufeff"), "\r\n")
}
