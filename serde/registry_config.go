package serde

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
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
	User, Password, Token string
	// CAFile holds, as PEM, the authorities to trust instead of the system's. CertFile and KeyFile hold a client certificate.
	CAFile, CertFile, KeyFile string
	// AutoRegister lets a codec register a schema that the registry lacks.
	AutoRegister bool
	// Logger hears when the registry is out of reach. The default is [slog.Default].
	Logger *slog.Logger
}

// AddFlags sets c from the MILLRACE_REGISTRY variables of the environment, and adds flags that override them.
// The password and the token have no flags, since other users of a machine can read a command line.
func (c *RegistryConfig) AddFlags(flags *flag.FlagSet) {
	text := func(field *string, name, usage string) {
		variable := "MILLRACE_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		if usage != "" { // before the environment is read, or the help would show a password in the URL
			flags.StringVar(field, name, *field, usage+" ($"+variable+")")
		}
		*field = cmp.Or(os.Getenv(variable), *field)
	}
	text(&c.URL, "registry", "the schema registry's `URL`")
	text(&c.User, "registry-user", "the user `name` for the registry; the password is $MILLRACE_REGISTRY_PASSWORD")
	text(&c.Password, "registry-password", "")
	text(&c.Token, "registry-token", "")
	text(&c.CAFile, "registry-ca", "a PEM `file` of authorities to trust for the registry")
	text(&c.CertFile, "registry-cert", "a PEM `file` with a client certificate for the registry")
	text(&c.KeyFile, "registry-key", "a PEM `file` with that certificate's key")
	flags.BoolVar(&c.AutoRegister, "auto-register", c.AutoRegister, "register schemas that the registry lacks ($MILLRACE_AUTO_REGISTER)")
	if on, err := strconv.ParseBool(os.Getenv("MILLRACE_AUTO_REGISTER")); err == nil {
		c.AutoRegister = on
	}
}

func (c RegistryConfig) client() (*sr.Client, error) {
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
	secure, err := c.tls()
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

func (c RegistryConfig) tls() (*tls.Config, error) {
	config := &tls.Config{}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", c.CAFile)
		}
	}
	if c.CertFile != "" || c.KeyFile != "" {
		certificate, err := tls.LoadX509KeyPair(c.CertFile, cmp.Or(c.KeyFile, c.CertFile))
		if err != nil {
			return nil, fmt.Errorf("the client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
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
