package app

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"

	"github.com/millrace-io/millrace/internal/envflag"
	"github.com/millrace-io/millrace/internal/portal"
	"github.com/millrace-io/millrace/internal/tlsfiles"
	"github.com/millrace-io/millrace/streams"
)

// peerOptions say how copies reach each other's state.
type peerOptions struct{ advertise, caFile string }

func (o *peerOptions) addFlags(flags *flag.FlagSet) {
	envflag.String(flags, &o.advertise, "advertise", "`URL` at which other copies reach -http, for queries (default: its address, or the host's name)")
	envflag.String(flags, &o.caFile, "peer-ca", "PEM `file` of authorities for other copies' certificates; $MILLRACE_PEER_USER and $MILLRACE_PEER_PASSWORD log in to them")
}

// peers returns the settings of a copy that serves HTTP on an address.
func (o *peerOptions) peers(address string, secure bool) (streams.Peers, error) {
	own := &url.URL{Scheme: "http", Host: address}
	if secure {
		own.Scheme = "https"
	}
	if host, port, _ := net.SplitHostPort(address); net.ParseIP(host).IsUnspecified() {
		name, _ := os.Hostname() // without one, -advertise is needed
		own.Host = net.JoinHostPort(name, port)
	}
	own, err := url.Parse(cmp.Or(o.advertise, own.String()))
	if err != nil || own.Host == "" || own.User != nil || own.Scheme != "http" && own.Scheme != "https" {
		return streams.Peers{}, errors.New("-advertise takes a URL without credentials, such as https://pod-0.app:8080")
	}
	trust, err := tlsfiles.Load(o.caFile, "", "")
	if err != nil {
		return streams.Peers{}, fmt.Errorf("-peer-ca: %w", err)
	}
	return streams.Peers{URL: own.JoinPath(portal.StatePath).String(), Client: &http.Client{
		Transport:     login{&http.Transport{TLSClientConfig: trust, MaxIdleConnsPerHost: 64}, os.Getenv("MILLRACE_PEER_USER"), os.Getenv("MILLRACE_PEER_PASSWORD")},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

type login struct {
	next           http.RoundTripper
	user, password string
}

func (l login) RoundTrip(r *http.Request) (*http.Response, error) {
	if l.user != "" {
		r = r.Clone(r.Context())
		r.SetBasicAuth(l.user, l.password)
	}
	return l.next.RoundTrip(r)
}
