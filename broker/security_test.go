package broker

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/listen"
)

func securedFixture(t *testing.T) (f *fixture, usersFile string) {
	usersFile, accounts := filepath.Join(t.TempDir(), "users"), listen.Accounts{}
	require.NoError(t, accounts.SetPassword("a,d=a", "secret"))
	require.NoError(t, accounts.Write(usersFile))
	users, err := LoadUsers(usersFile)
	require.NoError(t, err)
	f = parallelFixture(t, func(f *fixture) { f.config.Users = users })
	f.ours()
	return f, usersFile
}

func (f *fixture) logIn(mechanism, user, password string) (*kadm.Client, error) {
	client, err := kafka.Cluster{Brokers: []string{f.broker.Addr()}, User: user, Password: password, Mechanism: mechanism}.NewClient()
	require.NoError(f.t, err)
	f.t.Cleanup(client.Close)
	return kadm.NewClient(client), client.Ping(f.t.Context())
}

func TestOnlyTheRightPasswordLogsIn(t *testing.T) {
	f, _ := securedFixture(t)
	for _, mechanism := range []string{"", "plain", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		_, err := f.logIn(mechanism, "a,d=a", "secret")
		require.NoError(t, err)
		_, err = f.logIn(mechanism, "a,d=a", "hunter2")
		require.ErrorIs(t, err, kerr.SaslAuthenticationFailed)
		_, err = f.logIn(mechanism, "bob", "secret")
		require.ErrorIs(t, err, kerr.SaslAuthenticationFailed)
	}
	require.NotContains(t, f.logged.String(), "hunter2")
}

func TestNothingIsServedBeforeALogin(t *testing.T) {
	f, _ := securedFixture(t)
	handshake := func(version int16) *conn {
		c := f.another()
		c.refused(kerr.UnsupportedSaslMechanism, &kmsg.SASLHandshakeRequest{Version: version, Mechanism: "GSSAPI"})
		c.ok(&kmsg.SASLHandshakeRequest{Version: version, Mechanism: "PLAIN"})
		return c
	}
	plain := func(message string) kmsg.Request {
		return &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(message)}
	}
	for _, req := range []kmsg.Request{new(kmsg.MetadataRequest), produceRequest(topic{}, 0, records("a")), plain(strings.Repeat("x", 20_000))} {
		for _, c := range []*conn{f.another(), handshake(1)} {
			c.send(req)
			c.closed()
		}
	}
	f.refused(kerr.IllegalSaslState, plain("\x00a,d=a\x00secret"))
	f.closed()
	c := handshake(1)
	c.refused(kerr.SaslAuthenticationFailed, plain("bob\x00a,d=a\x00secret"))
	c.closed()

	c = handshake(0) // SASL then comes without Kafka's headers
	_, err := c.socket.Write(kbin.AppendBytes(nil, []byte("\x00a,d=a\x00secret")))
	require.NoError(t, err)
	_, err = c.readFrame()
	require.NoError(t, err)
	c.ok(new(kmsg.MetadataRequest))
}

func TestKafkasAdminCallsKeepTheUsersFile(t *testing.T) {
	f, usersFile := securedFixture(t)
	admin, err := f.logIn("", "a,d=a", "secret")
	require.NoError(t, err)
	altered, err := admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{
		{User: "bob", Mechanism: kadm.ScramSha512, Iterations: 8192, Password: "new"},
		{User: "two\nlines", Mechanism: kadm.ScramSha512, Iterations: 8192, Password: "new"},
	})
	require.NoError(t, err)
	require.NoError(t, altered["bob"].Err)
	require.ErrorIs(t, altered["two\nlines"].Err, kerr.UnacceptableCredential)
	described, err := admin.DescribeUserSCRAMs(t.Context(), "bob")
	require.NoError(t, err)
	require.Equal(t, []kadm.CredInfo{{Mechanism: kadm.ScramSha512, Iterations: 8192}}, described["bob"].CredInfos)
	accounts, err := listen.ReadAccounts(usersFile)
	require.NoError(t, err)
	require.Equal(t, []string{"a,d=a", "bob"}, accounts.Names())
	_, err = f.logIn("PLAIN", "bob", "new")
	require.NoError(t, err)

	_, err = admin.AlterUserSCRAMs(t.Context(), []kadm.DeleteSCRAM{{User: "bob", Mechanism: kadm.ScramSha512}}, nil)
	require.NoError(t, err)
	_, err = f.logIn("PLAIN", "bob", "new")
	require.ErrorIs(t, err, kerr.SaslAuthenticationFailed)
}

func TestARequestPastALimitClosesOnlyItsConnection(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	for _, data := range []string{
		"GET / HTTP/1.1\r\n\r\n",
		"\x16\x03\x01\x02\x00\x01\x00",
		"\xff\xff\xff\xff\x00\x00",
		"\x06\x40\x00\x01\x00\x00", // a Produce of 100 MiB and a byte
		"\x00\x40\x00\x01\x00\x03", // a Metadata of 4 MiB and a byte
		string(frameOf(&kmsg.DescribeACLsRequest{}, 1)),
		string(frameOf(&kmsg.ProduceRequest{Version: 9, Topics: make([]kmsg.ProduceRequestTopic, 200_001)}, 1)),
	} {
		c := f.another()
		_, _ = c.socket.Write([]byte(data))
		c.closed()
	}
	f.ok(new(kmsg.MetadataRequest))
}

func TestSmallRequestsPassWhileLargeOnesWaitForMemory(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	topic, hog, waiter := f.newTopic(1), f.another(), f.another()
	_, err := hog.socket.Write(append([]byte("\x03\x00\x00\x00"), make([]byte, 16<<20)...)) // part of a request that takes the whole budget, and more than sockets buffer
	require.NoError(t, err)
	reply := waiter.park(produceRequest(topic, 0, records(strings.Repeat("x", 20_000))))
	waiter.silent()
	require.Zero(t, f.produce(topic, records("small")))
	require.NoError(t, hog.socket.Close())
	require.EqualValues(t, 1, produced(reply()).BaseOffset)
}

func TestConsumersThatStopReadingHoldUpNobody(t *testing.T) {
	f := parallelFixture(t)
	f.ours()
	topic, value := f.newTopic(1, "max.message.bytes=20000000"), strings.Repeat("0123456789", 1_200_000)
	f.produce(topic, records(value))
	for range 3 { // together they hold all the memory that replies may
		stalled := f.another()
		stalled.send(fetchRequest(topic, 0, false))
		_, err := stalled.socket.Read(make([]byte, 1))
		require.NoError(t, err)
	}
	require.True(t, f.show(f.dump(topic))[0] == "0:"+value)
}
