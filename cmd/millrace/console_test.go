package main

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestServeAndConsoleOfferTheSameServices(t *testing.T) {
	brokers, served := startServe(t)
	_, err := executeRoot(t, "", "topic", "create", "t", "--brokers", brokers)
	require.NoError(t, err)
	_, full := startServer(t, "console", "--brokers", brokers, "--rest-proxy", "--serve-registry")
	_, plain := startServer(t, "console", "--brokers", brokers)
	get := func(address, path string, headers ...string) string {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+path, nil)
		require.NoError(t, err)
		if len(headers) > 0 {
			req.Header.Set(headers[0], headers[1])
			req.Host = req.Header.Get("Host")
		}
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return resp.Status + " " + string(body)
	}
	for _, address := range []string{served, full} {
		require.Contains(t, get(address, "/", "Accept", "text/html"), "<title>Millrace</title>")
		require.Contains(t, get(address, "/subjects"), "200 OK []")
		require.Contains(t, get(address, "/topics"), `"t"`)
		require.Contains(t, get(address, "/console/api/records?topic=t"), `"records":[]`)
		require.Contains(t, get(address, "/console/api/topics", "Origin", "http://other.test"), "403")
		require.Contains(t, get(address, "/topics", "Host", "other.test"), "403")
	}
	require.Contains(t, get(plain, "/console/api/topics"), `"name":"t"`)
	require.Contains(t, get(plain, "/topics"), "404")
}
