// Package tlsfiles makes a client's TLS settings from PEM files.
package tlsfiles

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// Load trusts the authorities in caFile instead of the system's, and presents the certificate in certFile, whose key
// is in keyFile or beside it. Any may be empty. With none it returns nil.
func Load(caFile, certFile, keyFile string) (*tls.Config, error) {
	if caFile+certFile+keyFile == "" {
		return nil, nil
	}
	config := new(tls.Config)
	if caFile != "" {
		data, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(data) {
			return nil, fmt.Errorf("%s holds no certificate in PEM form (plain text, with no byte order mark)", caFile)
		}
	}
	if certFile+keyFile != "" {
		certificate, err := tls.LoadX509KeyPair(certFile, cmp.Or(keyFile, certFile))
		if err != nil {
			return nil, fmt.Errorf("load the client certificate and its key: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}
