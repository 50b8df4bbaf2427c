// Package listen holds the rules that every Millrace server follows: loopback is open to the machine, and any other
// address needs TLS and users unless that is waived.
package listen

import (
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"net"

	"github.com/millrace-io/millrace/internal/envflag"
)

// Security says how a server is protected. The zero value is for loopback only.
type Security struct {
	// TLS, if set, encrypts every connection.
	TLS *tls.Config
	// Users, if set, are who may log in; nobody else is served.
	Users *Users
	// Insecure allows an address beyond loopback without TLS or without users.
	Insecure bool
	// Hosts are further names by which an HTTP server may be reached. See [Security.Guard].
	Hosts []string
}

// Listen listens on address, or on a free loopback port if it is empty, unless that would break the rules.
func (s Security) Listen(address string) (net.Listener, error) {
	if address == "" {
		address = "127.0.0.1:0"
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("listen on %q: %w", address, err)
	}
	if !resolved.IP.IsLoopback() && !s.Insecure && (s.TLS == nil || s.Users == nil) {
		return nil, fmt.Errorf("%s can be reached from other machines, so it needs TLS and users (--tls-cert, --tls-key, --users); "+
			"or listen on 127.0.0.1, or pass --insecure", address)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, err
	}
	if s.TLS != nil {
		return tls.NewListener(listener, s.TLS), nil
	}
	return listener, nil
}

// Flags defines -tls-cert, -tls-key, -users, -insecure and -allowed-hosts, which MILLRACE_* variables also set.
// After parsing, load reads the files that they name.
func Flags(flags *flag.FlagSet) (load func() (Security, error)) {
	var certFile, keyFile, usersFile, hosts string
	var insecure bool
	envflag.String(flags, &certFile, "tls-cert", "PEM `file` with the certificate to serve")
	envflag.String(flags, &keyFile, "tls-key", "PEM `file` with that certificate's key")
	envflag.String(flags, &usersFile, "users", "`file` of who may log in, made by \"millrace users add\"")
	envflag.String(flags, &hosts, "allowed-hosts", "further host `names` for HTTP, separated by commas")
	badVariable := envflag.Bool(flags, &insecure, "insecure", "allow addresses beyond loopback without TLS or without users")
	return func() (s Security, err error) {
		if badVariable != nil {
			return s, badVariable
		}
		if (certFile == "") != (keyFile == "") {
			return s, errors.New("--tls-cert and --tls-key go together")
		}
		s = Security{Insecure: insecure, Hosts: envflag.List(hosts)}
		if certFile != "" {
			certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
			if err != nil {
				return s, fmt.Errorf("load --tls-cert and --tls-key: %w", err)
			}
			s.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
		}
		if usersFile != "" {
			s.Users, err = LoadUsers(usersFile)
		}
		return s, err
	}
}
