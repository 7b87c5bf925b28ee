package gateway

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"llama-warden/internal/llamaapi"
	"llama-warden/llama"
	"llama-warden/test/rig"
)

// The tests of this package play the server, so that it can die at a chosen
// byte. Those in test/parity run the real one.

// stage is a gateway, with the test as its supervisor and its server.
type stage struct {
	*Gateway
	t       *testing.T
	url     string
	socket  string
	service llama.Service // of the next server
	client  *http.Client
	stop    func() // ends the server as a signal would
	calls   chan *call
}

// A call is a request that has reached the server and waits for the test to answer.
type call struct {
	*http.Request
	w    http.ResponseWriter
	body string
	end  chan struct{}
}

// An outcome is all that a client saw.
type outcome struct {
	status int
	header http.Header
	body   string
	err    error
}

// newLoadingStage has no server yet. Each tweak changes the gateway before it serves.
func newLoadingStage(t *testing.T, service llama.Service, tweaks ...func(*Gateway)) *stage {
	t.Helper()
	s := &stage{t: t, socket: filepath.Join(rig.ShortTempDir(t), "private.sock"), calls: make(chan *call, 64)}
	page := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "own page") })
	s.Gateway = New(Config{Service: service, SpareDir: t.TempDir, Log: hclog.NewNullLogger(), Metrics: page, Status: page})
	s.service = service
	s.service.Threads = llama.Threads{Inference: 8, Other: 8}
	for _, tweak := range tweaks {
		tweak(s.Gateway)
	}
	l, err := listen("127.0.0.1", service)
	require.NoError(t, err)
	s.url = "http://" + l.Addr().String()
	s.client = &http.Client{Transport: &http.Transport{DisableCompression: true}, Timeout: rig.Patience}
	go func() { _ = s.Serve(l) }()
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		_ = s.Close(t.Context())
	})
	return s
}

func newStage(t *testing.T, service llama.Service, tweaks ...func(*Gateway)) *stage {
	t.Helper()
	s := newLoadingStage(t, service, tweaks...)
	s.start()
	return s
}

// listen starts a server.
func (s *stage) listen() {
	l, err := net.Listen("unix", s.socket)
	require.NoError(s.t, err)
	fake := &http.Server{ReadHeaderTimeout: rig.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		c := &call{Request: r, w: w, body: string(body), end: make(chan struct{})}
		s.calls <- c
		select {
		case <-c.end:
		case <-s.t.Context().Done():
		}
	})}
	go func() { _ = fake.Serve(l) }()
	s.stop = func() { _ = l.Close(); _ = fake.Close() }
	s.t.Cleanup(s.stop)
	client := llamaapi.New(s.socket, s.service)
	s.t.Cleanup(client.Close)
	s.Attach(client)
}

// start starts a server and opens the gateway to it.
func (s *stage) start() (lost []string) {
	s.listen()
	lost, err := s.Open(s.t.Context(), Model{})
	require.NoError(s.t, err)
	return lost
}

// kill ends the server and tells the gateway.
func (s *stage) kill() {
	s.stop()
	s.Down(Blameless)
}

// restart replaces the server once the given number of requests are held.
func (s *stage) restart(blame Blame, held int) {
	s.t.Helper()
	s.stop()
	s.awaitHeld(held)
	s.Down(blame)
	s.start()
}

func (s *stage) await(what string, condition func(Activity) bool) {
	s.t.Helper()
	require.Eventually(s.t, func() bool { return condition(s.Activity()) }, rig.Patience, time.Millisecond, what)
}

func (s *stage) awaitHeld(n int) {
	s.t.Helper()
	s.await(fmt.Sprint(n, " requests are held"), func(a Activity) bool { return a.Held == n })
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(rig.Patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

// next waits for a request to reach the server.
func (s *stage) next() *call {
	s.t.Helper()
	return receive(s.t, s.calls)
}

// request builds a request from a line such as "POST /completion", and headers such as "Origin: x".
func (s *stage) request(ctx context.Context, line, body string, headers ...string) *http.Request {
	method, path, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	require.NoError(s.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Add(name, value)
	}
	return req
}

func (s *stage) do(req *http.Request) func() outcome {
	done := make(chan outcome, 1)
	go func() {
		resp, err := s.client.Do(req)
		if err != nil {
			done <- outcome{err: err}
			return
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		done <- outcome{resp.StatusCode, resp.Header, string(body), err}
	}()
	return func() outcome { return receive(s.t, done) }
}

// send starts a request, and returns a function that waits for its outcome.
func (s *stage) send(line, body string, headers ...string) func() outcome {
	return s.do(s.request(s.t.Context(), line, body, headers...))
}

// dial opens a connection and writes raw bytes to it.
func (s *stage) dial(raw string) net.Conn {
	c, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = c.Close() })
	require.NoError(s.t, c.SetDeadline(time.Now().Add(rig.Patience)))
	_, err = io.WriteString(c, raw)
	require.NoError(s.t, err)
	return c
}

func (c *call) reply(status int, body string) {
	c.w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	c.w.WriteHeader(status)
	c.write(body)
	c.finish()
}

func (c *call) ok(body string) { c.reply(http.StatusOK, body) }

// stream sends the head of an event stream, if need be, and then text.
func (c *call) stream(text string) {
	c.w.Header().Set("Content-Type", "text/event-stream")
	c.write(text)
}

func (c *call) write(text string) {
	_, _ = io.WriteString(c.w, text)
	_ = http.NewResponseController(c.w).Flush()
}

func (c *call) finish() { close(c.end) }

// drop closes the connection, and leaves the server alive.
func (c *call) drop() {
	if conn, _, err := http.NewResponseController(c.w).Hijack(); err == nil {
		_ = conn.Close()
	}
	c.finish()
}

// is checks that the client got exactly this, and a clean end.
func (o outcome) is(t *testing.T, status int, body string) {
	t.Helper()
	require.NoError(t, o.err)
	require.Equal(t, body, o.body)
	require.Equal(t, status, o.status)
}

func (o outcome) isError(t *testing.T, e *apiError) {
	t.Helper()
	o.is(t, e.Code, fmt.Sprintf(`{"error":{"message":%q,"type":%q,"code":%d}}`, e.Message, e.Type, e.Code))
}
