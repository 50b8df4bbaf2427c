package serde

import (
	"errors"
	"flag"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/internal/envflag"
	"github.com/millrace-io/millrace/internal/tlsfiles"
)

// requestTimeout bounds one attempt at a call.
const requestTimeout = 35 * time.Second

// A RegistryConfig says how to reach a schema registry: Millrace's, Confluent's, or another with the same API.
type RegistryConfig struct {
	// URL is the registry's address, or several with commas between them, which are tried in order.
	URL string
	// Handler is a registry in this process, which is called directly. It takes the place of URL.
	Handler http.Handler
	// User and Password are for HTTP Basic authentication, and Token for Bearer.
	User            string
	Password, Token string `json:"-"`
	// CAFile holds, as PEM, the authorities to trust instead of the system's. CertFile and KeyFile hold a client certificate.
	CAFile, CertFile, KeyFile string
	// AutoRegister lets a codec register a schema that the registry lacks.
	AutoRegister bool
	// Logger hears when the registry is out of reach. The default is [slog.Default].
	Logger *slog.Logger

	badVariable error
}

// String and GoString keep the password and the token out of logs.
func (c RegistryConfig) String() string   { return "schema registry settings" }
func (c RegistryConfig) GoString() string { return c.String() }

// AddFlags has -registry, the -registry-* flags and -auto-register set c, or else their MILLRACE_* variables.
// The password and the token have only variables, since other users can read a command line.
func (c *RegistryConfig) AddFlags(flags *flag.FlagSet) {
	c.Password, c.Token = os.Getenv("MILLRACE_REGISTRY_PASSWORD"), os.Getenv("MILLRACE_REGISTRY_TOKEN")
	c.URL = os.Getenv("MILLRACE_REGISTRY") // it may hold a password, so the help must not show it as a default
	flags.Func("registry", "the schema registry's `URL` ($MILLRACE_REGISTRY)", func(url string) error {
		c.URL = url
		return nil
	})
	envflag.String(flags, &c.User, "registry-user", "`name` to log in to the registry with; the password is $MILLRACE_REGISTRY_PASSWORD")
	envflag.String(flags, &c.CAFile, "registry-ca", "PEM `file` of authorities to trust for the registry")
	envflag.String(flags, &c.CertFile, "registry-cert", "PEM `file` with a client certificate for the registry")
	envflag.String(flags, &c.KeyFile, "registry-key", "PEM `file` with that certificate's key")
	c.badVariable = envflag.Bool(flags, &c.AutoRegister, "auto-register", "register schemas that the registry lacks")
}

func (c RegistryConfig) client() (*sr.Client, error) {
	if c.badVariable != nil {
		return nil, c.badVariable
	}
	if c.Handler != nil {
		return sr.NewClient(sr.URLs("http://localhost"), sr.HTTPClient(&http.Client{Transport: inProcess{c.Handler}}))
	}
	var urls []string
	for address := range strings.SplitSeq(c.URL, ",") {
		if address = strings.TrimSpace(address); !strings.Contains(address, "://") {
			address = "http://" + address
		}
		u, err := url.Parse(address)
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, errors.New("its address must be a URL such as https://registry.example:8081") // not shown: it may hold a password
		}
		if u.Scheme == "http" && c.CAFile+c.CertFile != "" {
			return nil, errors.New("certificates are named, so its address must start with https://")
		}
		urls = append(urls, u.String())
	}
	secure, err := tlsfiles.Load(c.CAFile, c.CertFile, c.KeyFile)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, IdleConnTimeout: time.Minute}
	options := []sr.ClientOpt{sr.URLs(urls...), sr.UserAgent("millrace"), sr.HTTPClient(&http.Client{Transport: transport, Timeout: requestTimeout})}
	switch {
	case c.User != "" && c.Token != "":
		return nil, errors.New("give it a user or a token, not both")
	case c.User != "":
		options = append(options, sr.BasicAuth(c.User, c.Password))
	case c.Token != "":
		options = append(options, sr.BearerToken(strings.TrimSpace(c.Token)))
	}
	return sr.NewClient(options...)
}

type inProcess struct{ handler http.Handler }

func (p inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if r.Body == nil {
		r.Body = http.NoBody
	}
	reply := httptest.NewRecorder()
	p.handler.ServeHTTP(reply, r)
	return reply.Result(), nil
}
