package gateway

import (
	"cmp"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"llama-warden/llama"
)

// front is how the service presents itself and whom it lets in. It is immutable.
type front struct {
	prefix, healthRoute string
	keys                []string
	tls                 *tls.Config // nil for plain HTTP

	autoload   bool
	checksHost bool
	origins    string
}

func newFront(s llama.Service, certificate *tls.Certificate) *front {
	f := &front{
		prefix: s.APIPrefix, healthRoute: s.HealthRoute, keys: s.APIKeys,
		checksHost: s.ChecksHost, origins: s.Origins, autoload: s.Models.Autoload,
	}
	if certificate != nil {
		f.tls = &tls.Config{Certificates: []tls.Certificate{*certificate}, MinVersion: tls.VersionTLS12}
	}
	return f
}

// LoadCertificate reads the service's TLS files. There is no certificate if it has none.
func LoadCertificate(s llama.Service) (*tls.Certificate, error) {
	if s.TLSCert == "" || s.TLSKey == "" { // llama-server ignores one without the other
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(s.TLSCert, s.TLSKey)
	if err == nil {
		return &certificate, nil
	}
	if _, unreadable := errors.AsType[*fs.PathError](err); !unreadable {
		err = llama.Invalid(err)
	}
	return nil, fmt.Errorf("cannot use certificate %s with key %s: %w", s.TLSCert, s.TLSKey, err)
}

// accepts is llama-server's key check.
func (f *front) accepts(h http.Header) bool {
	offered := h.Get("Authorization")
	if offered == "" {
		offered = h.Get("X-Api-Key")
	}
	offered = strings.TrimPrefix(offered, "Bearer ")
	for _, key := range f.keys {
		if subtle.ConstantTimeCompare([]byte(offered), []byte(key)) == 1 {
			return true
		}
	}
	return len(f.keys) == 0
}

// rebound is llama-server's check against DNS rebinding: a web page whose own name has been pointed at loopback
// would otherwise count as the server's origin.
func (f *front) rebound(r *http.Request) bool {
	if !f.checksHost || r.Method == http.MethodOptions {
		return false
	}
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); !ok || !local.IP.IsLoopback() {
		return false
	}
	name := (&url.URL{Host: r.Host}).Hostname()
	if ip, err := netip.ParseAddr(name); strings.EqualFold(name, "localhost") || err == nil && (ip.IsLoopback() || ip.IsUnspecified()) {
		return false
	}
	return !slices.ContainsFunc(strings.Split(f.origins, ","), func(origin string) bool {
		_, host, found := strings.Cut(strings.TrimSpace(origin), "://")
		return found && strings.EqualFold(host, r.Host)
	})
}

// addServerHeaders adds the headers that llama-server puts on every answer.
func (f *front) addServerHeaders(w http.ResponseWriter, r *http.Request) {
	h, origin := w.Header(), r.Header.Get("Origin")
	h["Date"] = nil
	h.Set("Server", "llama.cpp")
	if f.origins != "localhost" { // the warden's few words need then reach no other origin
		h.Set("Access-Control-Allow-Origin", cmp.Or(f.origins, origin))
	}
}

// guard says why r may not read the warden's own pages, if it may not.
func (f *front) guard(r *http.Request) *apiError {
	switch {
	case !f.accepts(r.Header):
		return errBadKey
	case len(f.keys) == 0 && !isLocal(r):
		return errNotLocal
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return errReadOnly
	}
	return nil
}

// isLocal reports whether r began on this machine, which a request that a
// local reverse proxy passed on did not.
func isLocal(r *http.Request) bool {
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Real-Ip"} {
		if r.Header.Get(name) != "" {
			return false
		}
	}
	if _, ok := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); ok {
		return true
	}
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && peer.Addr().IsLoopback()
}
