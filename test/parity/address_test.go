package parity

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// exercise checks that a service works at an address, across a restart.
func exercise(t *testing.T, s *service, transport *http.Transport, base string) {
	t.Helper()
	client := newClient(t, transport)
	s.Await("it serves", func() bool { return fetch(t, client, base, "GET /health", "").status == http.StatusOK })
	s.kill()
	assert.Equal(t, "data: [DONE]", lastEvent(fetch(t, client, base, "POST "+chatPath, chat(4, true)).body))
	assert.Equal(t, http.StatusOK, fetch(t, client, base, "GET /warden/status", "").status)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	donor := httptest.NewTLSServer(nil) // of a certificate for 127.0.0.1, and a client that trusts it
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "tls.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	s := wrapped(t, rig.CPU9222, tiny(t,
		"--ssl-cert-file", write("CERTIFICATE", donor.Certificate().Raw), "--ssl-key-file", write("PRIVATE KEY", key))...)
	exercise(t, s, donor.Client().Transport.(*http.Transport), strings.Replace(s.URL, "http", "https", 1))
	status, _ := s.Get("/health")
	assert.Equal(t, http.StatusBadRequest, status, "plain HTTP")
}

func TestUnixSocketHost(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(rig.ShortTempDir(t), "public.sock")
	s := wrapped(t, rig.CPU9222, tiny(t, "--host", socket)...)
	exercise(t, s, &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}, "http://localhost")
}

func TestSeveralHosts(t *testing.T) {
	t.Parallel()
	s := wrapped(t, rig.CPU9222, tiny(t, "--host", "127.0.0.1,127.0.0.2")...)
	for _, host := range []string{"127.0.0.1", "127.0.0.2"} {
		exercise(t, s, &http.Transport{}, strings.Replace(s.URL, "127.0.0.1", host, 1))
	}
}

func TestTheBareServerCanFollowTheWardenOnItsPort(t *testing.T) {
	t.Parallel()
	flags := tiny(t, "--port", rig.Port(t))
	s := wrapped(t, rig.CUDA7880, flags...)
	s.AwaitReady()
	operator.Watch(t, s.Process).Stop()
	bare(t, rig.CUDA7880, flags...).AwaitReady()
}

func TestIPv6Host(t *testing.T) {
	t.Parallel()
	l, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		t.Skip("this machine has no IPv6 loopback:", err)
	}
	require.NoError(t, l.Close())
	s := wrapped(t, rig.CPU9222, tiny(t, "--host", "::1")...)
	exercise(t, s, &http.Transport{}, strings.Replace(s.URL, "127.0.0.1", "[::1]", 1))
}
