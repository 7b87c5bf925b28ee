package gateway

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama"
	"llama-warden/test/rig"
)

func TestRequestsAndAnswersPassUntouched(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	const target = "//a/../b%2Fc%0A?x=%zz;y&&"
	conn := s.dial("PATCH " + target + " HTTP/1.1\r\nHost: example:1\r\nX-Twice: 1\r\nX-Twice: 2\r\nX-Forwarded-For: 10.0.0.1\r\n" +
		"Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n")
	c := s.next()
	assert.Equal(t, []string{"PATCH", target, "example:1", "hi"}, []string{c.Method, c.RequestURI, c.Host, c.body})
	assert.Equal(t, http.Header{"X-Twice": {"1", "2"}, "X-Forwarded-For": {"10.0.0.1"}, "Content-Length": {"2"}}, c.Header)

	c.w.Header()["Date"], c.w.Header()["Content-Type"] = nil, nil
	c.w.Header()["Content-Encoding"], c.w.Header()["Keep-Alive"] = []string{"gzip"}, []string{"timeout=5"}
	c.reply(http.StatusTeapot, "<html>")
	raw, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "HTTP/1.1 418 I'm a teapot\r\nConnection: close\r\nContent-Encoding: gzip\r\nContent-Length: 6\r\n\r\n<html>", string(raw))
}

func TestAMalformedBodyIsRefused(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	conn := s.dial("POST /completion HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n")
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	assert.Contains(t, line, "400")
}

func TestOwnPagesAreGuarded(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		service      llama.Service
		peer, header string
		want         int
	}{
		"local":              {peer: "127.0.0.1:1", want: 200},
		"local IPv6":         {peer: "[::1]:1", want: 200},
		"remote":             {peer: "192.0.2.1:1", want: 403},
		"behind a proxy":     {peer: "127.0.0.1:1", header: "X-Forwarded-For: 192.0.2.1", want: 403},
		"remote with a key":  {keyed, "192.0.2.1:1", "Authorization: Bearer second", 200},
		"Anthropic's header": {keyed, "192.0.2.1:1", "X-Api-Key: first", 200},
		"wrong key":          {keyed, "127.0.0.1:1", "Authorization: Bearer firs", 401},
		"local with no key":  {keyed, "127.0.0.1:1", "", 401},
	} {
		tc.service.APIPrefix = "/p"
		s := newLoadingStage(t, tc.service)
		for _, path := range []string{"/warden/status", "/p/warden/metrics"} {
			r := s.request(t.Context(), "GET "+path, "", "Origin: http://app", tc.header)
			r.RemoteAddr = tc.peer
			w := httptest.NewRecorder()
			s.handle(w, r)
			assert.Equal(t, tc.want, w.Code, name)
			assert.Equal(t, tc.want == http.StatusOK, w.Body.String() == "own page", name)
			assert.NotContains(t, w.Header(), "Access-Control-Allow-Origin", name)
		}
	}
}

func TestTheAccessLogKeepsSecrets(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	s := newLoadingStage(t, keyed, func(g *Gateway) { g.log = hclog.New(&hclog.LoggerOptions{Level: hclog.Debug, Output: &log}) })
	r := s.request(t.Context(), "GET /a%0Aforged?key=first", "", "Authorization: Bearer second")
	r.RemoteAddr = "192.0.2.7:9"
	s.handle(httptest.NewRecorder(), r)
	assert.Contains(t, log.String(), `client=192.0.2.7:9 method=GET path="/a%0Aforged" status=503`)
	assert.NotRegexp(t, "first|second", log.String())
	assert.Equal(t, 1, strings.Count(log.String(), "\n"))
}

func TestListen(t *testing.T) {
	t.Parallel()
	l, err := listen("127.0.0.1", llama.Service{})
	require.NoError(t, err)
	defer l.Close()
	_, err = listen("127.0.0.1", llama.Service{Port: l.Addr().(*net.TCPAddr).Port})
	require.ErrorIs(t, err, syscall.EADDRINUSE)

	socket := filepath.Join(rig.ShortTempDir(t), "public.sock")
	first, err := listen(socket, llama.Service{})
	require.NoError(t, err)
	_, err = listen(socket, llama.Service{})
	require.ErrorIs(t, err, syscall.EADDRINUSE, "a socket in use is left alone")
	first.(*net.UnixListener).SetUnlinkOnClose(false)
	require.NoError(t, first.Close())
	second, err := listen(socket, llama.Service{})
	require.NoError(t, err, "an abandoned socket is replaced")
	require.NoError(t, second.Close())

	require.NoError(t, os.WriteFile(socket, nil, 0o600))
	_, err = listen(socket, llama.Service{})
	require.Error(t, err)
	assert.FileExists(t, socket, "any other file is left alone")
}

func TestUnusableTLSFilesAreNamed(t *testing.T) {
	t.Parallel()
	_, err := LoadCertificate(llama.Service{TLSCert: "no.crt", TLSKey: "no.key"})
	require.ErrorIs(t, err, os.ErrNotExist)
	require.ErrorContains(t, err, "no.crt")
}

func TestTheWardenKeepsToTheServersOrigins(t *testing.T) {
	t.Parallel()
	const allowed = "https://llm.example:8443"
	s := newLoadingStage(t, llama.Service{Origins: allowed, ChecksHost: true})
	for host, want := range map[string]*apiError{"localhost": errLoading, "LLM.example:8443": errLoading, "llm.example": errRebound} {
		request := s.request(t.Context(), chat, "", "Origin: http://other.example")
		request.Host = host
		got := s.do(request)()
		got.isError(t, want)
		assert.NotContains(t, got.header.Get("Access-Control-Allow-Origin"), "other")
	}
}

func TestVertexNamesAHealthRouteOfItsOwn(t *testing.T) {
	for env, want := range map[string]kind{"AIP_MODE=PREDICTION": health, "AIP_MODE=": page} {
		l, err := llama.Parse(llama.Assume(llama.Newest), nil, []string{env, "AIP_HEALTH_ROUTE=alive"})
		require.NoError(t, err)
		assert.Equal(t, want, newFront(l.Service, nil).classify(http.MethodGet, "/alive").kind, env)
	}
}
