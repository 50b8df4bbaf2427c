package main

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/internal/portal"
)

// An addressLog passes on the HTTP address that serve announces.
type addressLog chan string

func (l addressLog) Write(line []byte) (int, error) {
	if found := regexp.MustCompile(`http=(\S+)`).FindSubmatch(line); found != nil {
		l <- string(found[1])
	}
	return len(line), nil
}

func TestServeGuardsTheRegistry(t *testing.T) {
	users, err := broker.NewUsers(map[string]string{"ada": "a long secret"})
	require.NoError(t, err)
	lender := httptest.NewTLSServer(nil) // of a certificate, and a client that trusts it
	defer lender.Close()

	announced, ended := make(addressLog, 1), make(chan error, 1)
	options := serveOptions{
		portal: portal.Config{Security: listen.Security{TLS: lender.TLS, Users: users}},
		broker: broker.Config{
			Dir: t.TempDir(), TLS: lender.TLS, Users: users, Advertise: lender.Listener.Addr().String(),
			Logger: slog.New(slog.NewTextHandler(announced, nil)),
		},
	}
	go func() { ended <- serve(t.Context(), options) }()
	var address string
	select {
	case address = <-announced:
	case err := <-ended:
		t.Fatal(err)
	}
	t.Cleanup(func() { require.NoError(t, <-ended) })

	status := func(prepare func(*http.Request)) int {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodDelete, "https://"+address+"/config", nil)
		require.NoError(t, err)
		request.SetBasicAuth("ada", "a long secret")
		prepare(request)
		response, err := lender.Client().Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	require.Equal(t, http.StatusOK, status(func(*http.Request) {}))
	require.Equal(t, http.StatusUnauthorized, status(func(r *http.Request) { r.SetBasicAuth("ada", "wrong") }))
	require.Equal(t, http.StatusForbidden, status(func(r *http.Request) { r.Header.Set("Origin", "https://other.example") }))
}
