// Package listen holds the rules that every Millrace server follows: loopback is open to the machine, and any other
// address needs TLS and users unless that is waived.
package listen

import (
	"crypto/tls"
	"fmt"
	"net"
)

// Security says how a server is protected. The zero value is for loopback only.
type Security struct {
	// TLS, if set, encrypts every connection.
	TLS *tls.Config
	// Insecure allows an address beyond loopback without TLS or without users.
	Insecure bool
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
	if !resolved.IP.IsLoopback() && !s.Insecure {
		return nil, fmt.Errorf("%s can be reached from other machines; use a loopback address such as 127.0.0.1, or pass --insecure", address)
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
