package listen

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func someUsers(t testing.TB) *Users {
	users, err := NewUsers(map[string]string{"ada": "secret"})
	require.NoError(t, err)
	return users
}

func TestOnlyLoopbackIsOpenByDefault(t *testing.T) {
	for _, s := range []Security{{}, {TLS: new(tls.Config)}, {Users: someUsers(t)}} {
		for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
			_, err := s.Listen(address)
			require.ErrorContains(t, err, "--insecure")
		}
	}
	for _, address := range []string{"", "localhost:0", "127.0.0.1:0"} {
		listener, err := Security{}.Listen(address)
		require.NoError(t, err)
		require.NoError(t, listener.Close())
	}
}

func TestGuard(t *testing.T) {
	users := someUsers(t)
	for rule, tc := range map[string]struct {
		security       Security
		url            string
		header, passed string
		want           int
	}{
		"loopback is served":              {url: "http://127.0.0.1:8081", want: 200},
		"so is localhost":                 {url: "http://LOCALHOST.:8081", want: 200},
		"and IPv6":                        {url: "http://[::1]:8081", want: 200},
		"another name is not":             {url: "http://localhost.example:8081", want: 403},
		"unless it is listed":             {security: Security{Hosts: []string{"Mill.example"}}, url: "http://mill.example", want: 200},
		"a container's name needs leave":  {url: "http://millrace", want: 403},
		"which insecure gives":            {security: Security{Insecure: true}, url: "http://millrace", want: 200},
		"but not to a public name":        {security: Security{Insecure: true}, url: "http://mill.example", want: 403},
		"under TLS any name is served":    {url: "https://mill.example", want: 200},
		"the server's own page may call":  {url: "http://localhost:1", header: "Origin: http://localhost:1", want: 200},
		"one on another port may not":     {url: "http://localhost:1", header: "Origin: http://localhost:2", want: 403},
		"nor one without an origin":       {url: "http://localhost:1", header: "Origin: null", want: 403},
		"nor one that hides it":           {url: "http://localhost:1", header: "Sec-Fetch-Site: cross-site", want: 403},
		"users must log in":               {security: Security{Users: users}, url: "http://localhost", want: 401},
		"with the right password":         {security: Security{Users: users}, url: "http://localhost", passed: "Secret", want: 401},
		"and are then served":             {security: Security{Users: users}, url: "http://localhost", passed: "secret", want: 200},
		"a login does not excuse origins": {security: Security{Users: users}, url: "http://localhost", passed: "secret", header: "Origin: http://a.example", want: 403},
	} {
		r, w := httptest.NewRequest(http.MethodPost, tc.url, nil), httptest.NewRecorder()
		if name, value, ok := strings.Cut(tc.header, ": "); ok {
			r.Header.Set(name, value)
		}
		if tc.passed != "" {
			r.SetBasicAuth("ada", tc.passed)
		}
		tc.security.Guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
		require.Equal(t, tc.want, w.Code, rule)
	}
}

func TestAUsersFileIsFollowedAsItChanges(t *testing.T) {
	path, accounts := filepath.Join(t.TempDir(), "users"), Accounts{}
	require.NoError(t, accounts.SetPassword("ada", "first"))
	require.NoError(t, accounts.Write(path))
	users, err := LoadUsers(path)
	require.NoError(t, err)
	for range 2 { // the second time it is remembered
		require.True(t, users.Verify("ada", "first"))
	}
	require.False(t, users.Verify("ada", "") || users.Verify("bob", "first") || users.Verify("bob", ""))
	require.Equal(t, "users", fmt.Sprintf("%+v", users))

	require.NoError(t, accounts.SetPassword("ada", "second"))
	require.NoError(t, accounts.Write(path))
	require.True(t, !users.Verify("ada", "first") && users.Verify("ada", "second"))

	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NotContains(t, string(text), "second")
	require.NoError(t, os.WriteFile(path, []byte("\ufeff# edited\r\n"+strings.NewReplacer("\n", "\r\n\r\n", " ", "\t").Replace(string(text))), 0o600))
	require.True(t, users.Verify("ada", "second"))

	require.NoError(t, os.WriteFile(path, []byte("ada:second\n"), 0o600))
	require.False(t, users.Verify("ada", "second"))
	_, err = LoadUsers(path)
	require.ErrorContains(t, err, "line 1")
	require.NotContains(t, err.Error(), "second")
}

// The exchange of RFC 7677, section 3.
func TestSCRAMAgreesWithItsRFC(t *testing.T) {
	const nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
	credential, err := SHA256.derive("pencil", []byte("[m\x99h\x9d\x125\x8e\xec\xa0K\x14\x126\xfa\x81"), 4096)
	require.NoError(t, err)
	e := Exchange{
		mechanism: SHA256, credential: credential, header: "n,,", nonce: nonce,
		transcript: "n=user,r=rOprNGfwEbeRWgbNEkqO,r=" + nonce + ",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096,",
	}
	answer, done, err := e.Step("c=biws,r=" + nonce + ",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
	require.NoError(t, err)
	require.True(t, done)
	require.Equal(t, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", answer)
}

func FuzzSCRAM(f *testing.F) {
	users := someUsers(f)
	f.Add("n,,n=ada,r=abc", "c=biws,r=NONCE,p="+encode(make([]byte, 32)))
	f.Add("y,a=bob,n=bob,r=abc,ext=1", "c=,r=,p=")
	f.Fuzz(func(t *testing.T, first, second string) {
		e := users.Exchange(SHA256)
		_, early, _ := e.Step(first)
		_, done, _ := e.Step(strings.ReplaceAll(second, "NONCE", e.nonce))
		require.False(t, early || done)
	})
}

func FuzzUsersFile(f *testing.F) {
	key := encode(make([]byte, 32))
	f.Add(fileHeader + "\nada SCRAM-SHA-256 4096 c2FsdA== " + key + " " + key)
	f.Fuzz(func(t *testing.T, text string) {
		accounts, _ := parseAccounts(text)
		for _, credentials := range accounts {
			for m, c := range credentials {
				require.Len(t, c.storedKey, m.hash().Size())
			}
		}
	})
}
