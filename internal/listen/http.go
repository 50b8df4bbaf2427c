package listen

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Guard refuses what a web page could make a browser send, and asks for Basic credentials if there are users.
//
// The Host must be an IP address, localhost or one of Hosts, as any other name may be an outsider's, pointed here to
// read replies. With Insecure, names that nobody can register pass too: those without a dot, or under .local, .internal
// or .svc. Under TLS the certificate settles the matter. An Origin must be the server itself or one of Hosts.
func (s Security) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, password, _ := r.BasicAuth()
		switch host := hostName(r.Host); {
		case r.TLS == nil && !s.allowsHost(host):
			http.Error(w, fmt.Sprintf("this server is not known as %q; add the name to --allowed-hosts", host), http.StatusForbidden)
		case !s.allowsOrigin(r):
			http.Error(w, "requests from other sites are refused", http.StatusForbidden)
		case s.Users != nil && (name == "" || !s.Users.Verify(name, password)):
			w.Header().Set("WWW-Authenticate", `Basic realm="millrace", charset="UTF-8"`)
			http.Error(w, "a user name and password are needed", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func hostName(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

func (s Security) listed(host string) bool {
	return slices.ContainsFunc(s.Hosts, func(allowed string) bool { return hostName(allowed) == host })
}

func (s Security) allowsHost(host string) bool {
	last := host[strings.LastIndexByte(host, '.')+1:]
	private := last == host || last == "local" || last == "internal" || last == "svc"
	return net.ParseIP(host) != nil || last == "localhost" || s.listed(host) || s.Insecure && private
}

func (s Security) allowsOrigin(r *http.Request) bool {
	header := r.Header.Get("Origin")
	if header == "" {
		site := r.Header.Get("Sec-Fetch-Site")
		return r.Method == http.MethodGet || r.Method == http.MethodHead || site == "" || site == "same-origin" || site == "none"
	}
	origin, err := url.Parse(header)
	return err == nil && origin.Host != "" && (strings.EqualFold(origin.Host, r.Host) || s.listed(hostName(origin.Host)))
}
