package elasticsearch

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/millrace-io/millrace/connect"
)

const (
	// requestTimeout is above the minute that a server waits for an absent shard.
	requestTimeout = 90 * time.Second
	maxReplyBytes  = 64 << 20
)

type client struct {
	http          *http.Client
	index         string // its URL, without credentials
	authorization string
}

func newClient(c Config, connections int) (*client, error) {
	u, err := url.Parse(c.URL)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the server's address must be a URL such as https://search.example:9200") // not shown: it may hold a password
	}
	if u.Scheme == "http" && c.TLS != nil {
		return nil, errors.New("TLS settings are given, so the server's address must start with https://")
	}
	if u.User != nil && c.User == "" {
		c.User = u.User.Username()
		if password, ok := u.User.Password(); ok {
			c.Password = password
		}
	}
	u.User, u.RawQuery, u.Fragment = nil, "", ""
	if c.Transport == nil {
		c.Transport = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: c.TLS, TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: connections, IdleConnTimeout: time.Minute, DisableCompression: true}
	}
	out := &client{index: strings.TrimRight(u.String(), "/") + "/" + url.PathEscape(c.Index), http: &http.Client{
		Transport: c.Transport, Timeout: requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}}
	switch {
	case c.APIKey != "":
		out.authorization = "ApiKey " + strings.TrimSpace(c.APIKey)
	case c.Token != "":
		out.authorization = "Bearer " + strings.TrimSpace(c.Token)
	case c.User != "":
		out.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(c.User+":"+c.Password))
	}
	return out, nil
}

// A failure is the server's account of a request or an item that it refused.
type failure struct {
	Status   int      `json:"-"`
	Type     string   `json:"type"`
	Reason   string   `json:"reason"`
	CausedBy *failure `json:"caused_by"`
}

func (f *failure) Error() string {
	text := fmt.Sprintf("the server answered %d %s: %q", f.Status, f.Type, f.Reason)
	if f.CausedBy != nil {
		text += fmt.Sprintf(", because %q", f.CausedBy.Reason)
	}
	return text
}

// passing reports whether the same request may succeed later.
func (f *failure) passing() bool {
	return f.Status == http.StatusTooManyRequests || f.Status == http.StatusRequestTimeout || f.Status >= 500 || f.Type == "cluster_block_exception"
}

// do sends a request to a path under the index. Errors that time may mend are marked for a retry.
func (c *client) do(ctx context.Context, method, path, contentType string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.index+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", contentType)
	req.Header.Set("User-Agent", "millrace")
	if c.authorization != "" {
		req.Header.Set("Authorization", c.authorization)
	}
	resp, err := c.http.Do(req)
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return nil, fmt.Errorf("name the authority that signed the server's certificate: %w", err)
	} else if errors.Is(err, http.ErrSchemeMismatch) || errors.As(err, new(tls.RecordHeaderError)) {
		return nil, fmt.Errorf("the server does not speak TLS: %w", err)
	} else if err != nil {
		return nil, connect.Retry(err)
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	if err != nil || resp.StatusCode/100 == 2 {
		return reply, connect.Retry(err)
	}
	f := &failure{Status: resp.StatusCode}
	if json.Unmarshal(reply, &struct{ Error *failure }{f}) != nil || f.Type == "" { // a proxy's page, perhaps
		f.Type, f.Reason = http.StatusText(f.Status), string(reply[:min(len(reply), 200)])
	}
	switch {
	case f.passing():
		return nil, connect.Retry(f)
	case f.Status == http.StatusUnauthorized || f.Status == http.StatusForbidden:
		return nil, fmt.Errorf("check the credentials and their privileges: %w", f)
	}
	return nil, f
}

// refused reports whether err is a refusal with the status.
func refused(err error, status int) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.Status == status
}
