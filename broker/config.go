package broker

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"

	"github.com/millrace-io/millrace/broker/internal/log"
	"github.com/millrace-io/millrace/internal/listen"
)

// A Config says where a broker keeps its data and how it serves it. Only Dir is required.
type Config struct {
	// Dir is the data folder. It is made if missing, and locked while the broker runs.
	Dir string
	// Listen is the host:port to serve. The default is a free loopback port.
	Listen string
	// Advertise is the host:port that clients are told to use. The default is the address that each of them reached,
	// which is wrong behind a port mapping, and under TLS if the certificate has only a name.
	Advertise string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger

	// TLS, if set, encrypts every connection.
	TLS *tls.Config
	// Users, if set, are who may log in, with SCRAM or PLAIN; nobody else is served.
	Users *Users
	// Insecure allows an address beyond loopback without TLS or without users.
	Insecure bool

	// DefaultPartitions is the partition count of a topic whose creator names none. The default is 1.
	DefaultPartitions int32
	// NoAutoCreateTopics keeps a client from creating a topic just by asking about it.
	NoAutoCreateTopics bool
	// AnyReplicationFactor takes a request for several copies of a topic as one for the single copy that there is,
	// instead of refusing it.
	AnyReplicationFactor bool
	// VerifyRecords unpacks every compressed batch to check its records, as Kafka does, at a cost in CPU.
	// Otherwise that is done for compacted topics only. A batch's CRC is always checked.
	VerifyRecords bool
	// CacheBytes is about how much of the log stays in the system's page cache, on Linux. The default is 256 MiB.
	// Reusing few pages makes writes cheap; on a slow disk, more helps consumers that lag.
	CacheBytes int64
	// MaxConnections bounds the open connections; further ones are closed at once. The default is 4096.
	MaxConnections int
	// TransactionVersion is the transaction.version that clients are told of: 2, the default, or 1, to test a client
	// against the protocol from before Kafka 4.
	TransactionVersion int16
}

// Users are who may log in. All may do everything.
type Users = listen.Users

// NewUsers returns users that live in memory, from their passwords by name.
func NewUsers(passwords map[string]string) (*Users, error) { return listen.NewUsers(passwords) }

// LoadUsers returns the users of a file made by "millrace users add". Changes to it count from the next login.
func LoadUsers(path string) (*Users, error) { return listen.LoadUsers(path) }

func (c Config) withDefaults() (Config, error) {
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.DefaultPartitions = cmp.Or(c.DefaultPartitions, 1)
	c.CacheBytes = cmp.Or(c.CacheBytes, 256<<20)
	c.MaxConnections = cmp.Or(c.MaxConnections, 4096)
	c.TransactionVersion = cmp.Or(c.TransactionVersion, 2)
	switch {
	case c.Dir == "":
		return c, errors.New("the broker needs a data folder")
	case c.DefaultPartitions < 1 || c.DefaultPartitions > log.MaxPartitions:
		return c, fmt.Errorf("the default partition count must be from 1 to %d, not %d", log.MaxPartitions, c.DefaultPartitions)
	case c.CacheBytes < 0:
		return c, fmt.Errorf("the cache size must be positive, not %d", c.CacheBytes)
	case c.MaxConnections < 1:
		return c, fmt.Errorf("the connection limit must be positive, not %d", c.MaxConnections)
	case c.TransactionVersion != 1 && c.TransactionVersion != 2:
		return c, fmt.Errorf("the transaction version must be 1 or 2, not %d", c.TransactionVersion)
	case c.Advertise != "" && !isHostPort(c.Advertise):
		return c, fmt.Errorf("the advertised address must be a host and a port, such as broker.example:9092, not %q", c.Advertise)
	}
	return c, nil
}

func isHostPort(address string) bool {
	host, portText, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(portText, 10, 16)
	return err == nil && host != "" && port > 0
}
