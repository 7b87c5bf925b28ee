package gateway

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"llama-warden/llama"
)

const chat = "POST /v1/chat/completions"

var keyed = llama.Service{APIKeys: []string{"first", "second"}}

func TestFirstLoadAnswersAsTheServerDoes(t *testing.T) {
	t.Parallel()
	s := newLoadingStage(t, keyed)
	s.Down(Suspect) // a load that failed is still the first
	for _, line := range []string{chat, "GET /health", "GET /v1/models", "GET /props", "GET /"} {
		got := s.send(line, "", "Origin: http://app")()
		got.isError(t, errLoading)
		assert.Equal(t, "http://app", got.header.Get("Access-Control-Allow-Origin"))
	}
	assert.Equal(t, "*", s.send("OPTIONS /completion", "")().header.Get("Access-Control-Allow-Headers"))

	s.listen()
	page := s.send("GET /", "")
	s.next().reply(http.StatusServiceUnavailable, "<html>loading")
	page().is(t, http.StatusServiceUnavailable, "<html>loading")
	s.send("GET /health", "")().isError(t, errLoading)
	assert.Zero(t, s.Activity().Rejected)
}

func TestHeldRequestsAreReleasedInOrder(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	s.kill()
	var answers []func() outcome
	for i := range 3 {
		answers = append(answers, s.send(chat, fmt.Sprint(i)))
		s.awaitHeld(i + 1)
	}
	s.send("GET /health", "")().isError(t, errLoading)

	s.service.Threads.Inference = 1
	s.start()
	for i, answer := range answers {
		c := s.next()
		assert.Equal(t, 2-i, s.Activity().Held)
		for _, line := range []string{"GET /health", "GET /props", "POST /tokenize"} {
			lookup := s.send(line, "")
			s.next().ok("at once")
			lookup().is(t, http.StatusOK, "at once")
		}
		c.ok("echo " + c.body)
		answer().is(t, http.StatusOK, fmt.Sprint("echo ", i))
	}
}

func TestHoldTimeoutCountsOnlyTimeWithoutAServer(t *testing.T) {
	t.Parallel()
	s := newLoadingStage(t, llama.Service{})
	s.service.Threads.Inference = 1
	s.start()
	s.SetPolicy(Policy{HoldTimeout: 0})
	first := s.send(chat, "")
	running := s.next()
	queued := s.send(chat, "")
	s.awaitHeld(1)
	running.ok("1")
	s.next().ok("2")
	first().is(t, http.StatusOK, "1")
	queued().is(t, http.StatusOK, "2")

	s.SetPolicy(Policy{HoldTimeout: 20 * time.Millisecond})
	s.kill()
	late := s.send(chat, "")()
	late.isError(t, errTimedOut)
	assert.NotEmpty(t, late.header.Get("Retry-After"))
	assert.EqualValues(t, 1, s.Activity().Rejected)
}

func TestAClientThatLeavesFreesItsPlaceAndCancelsItsWork(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	ctx, leave := context.WithCancel(t.Context())
	s.do(s.request(ctx, chat, "running"))
	running := s.next()
	s.Hold()
	s.do(s.request(ctx, chat, strings.Repeat("held ", 1<<20)))
	s.awaitHeld(1)

	leave()
	receive(t, running.Context().Done())
	s.awaitHeld(0)
	receive(t, s.Drained())
	s.await("the spool is empty", func(Activity) bool { return s.spools.files.TryAcquire(fileBudget) })
}

func TestKeylessAndSlowSendersTakeNoPlaces(t *testing.T) {
	t.Parallel()
	s := newStage(t, keyed)
	s.kill()
	s.send(chat, "{}")().isError(t, errBadKey)
	s.send(chat, strings.Repeat("x", 100_000), "Authorization: Bearer wrong")().isError(t, errBadKey)
	s.dial("POST /completion HTTP/1.1\r\nHost: x\r\nX-Api-Key: first\r\nContent-Length: 100000000\r\n\r\n{")

	for range maxWaitingKeyless {
		s.dial("GET /v1/models HTTP/1.1\r\nHost: x\r\n\r\n")
	}
	s.awaitHeld(maxWaitingKeyless)
	s.send("GET /v1/models", "")().isError(t, errQueueFull)

	s.send(chat, "{}", "Authorization: Bearer second")
	s.awaitHeld(maxWaitingKeyless + 1)
	assert.True(t, s.spools.files.TryAcquire(fileBudget-1), "only bytes that arrived take room")
}

func TestBodiesWithNoRoomPassOnceButAreNotHeld(t *testing.T) {
	t.Parallel()
	big := strings.Repeat("0123456789", 300_000)
	for name, tweak := range map[string]func(*Gateway){
		"budget spent":          func(g *Gateway) { g.spools.files = semaphore.NewWeighted(100_000) },
		"no writable directory": func(g *Gateway) { g.spools.file.dirs = nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, llama.Service{}, tweak)
			answer := s.send(chat, big)
			c := s.next()
			c.ok(c.body)
			got := answer()
			require.NoError(t, got.err)
			assert.Equal(t, digest(big), digest(got.body))

			answer = s.send(chat, big)
			s.next().drop()
			answer().isError(t, errNotRepeated)

			s.kill()
			req := s.request(t.Context(), chat, "")
			req.Body, req.ContentLength = io.NopCloser(strings.NewReader(big[:150_000])), -1
			s.do(req)().isError(t, errNoRoom)
		})
	}
}

func TestDrainWaitsForWorkButNotForSubscriptions(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	feed := s.send("GET /models/sse", "")
	s.next().stream("data: loaded\n\n")
	answer := s.send(chat, "")
	c := s.next()

	s.Hold()
	drained := s.Drained()
	select {
	case <-drained:
		require.FailNow(t, "drained with a request in flight")
	default:
	}
	c.ok("done")
	answer().is(t, http.StatusOK, "done")
	receive(t, drained)
	s.kill()
	require.Error(t, feed().err, "a subscription that was cut must not end cleanly")
}

func TestCloseIsHonestWithEveryone(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	quick := s.send(chat, "")
	quickCall := s.next()
	plain := s.send(chat, "")
	s.next()
	stream := s.send(chat, "")
	s.next().stream("data: 1\n\n")
	s.await("output began", func(a Activity) bool { return a.Progress > 0 })
	s.Hold()
	held := s.send(chat, "")
	s.awaitHeld(1)

	deadline, expire := context.WithCancel(t.Context())
	closed := make(chan error, 1)
	go func() { closed <- s.Close(deadline) }()
	held().isError(t, errStopping)
	s.send("GET /health", "")().isError(t, errStopping)
	quickCall.ok("in time")
	quick().is(t, http.StatusOK, "in time")

	expire()
	plain().isError(t, errStopping)
	stream().is(t, http.StatusOK, "data: 1\n\n"+string(errCut.event(false)))
	require.ErrorIs(t, receive(t, closed), context.Canceled)
}

func TestAStalledReaderIsNotAStalledServer(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	reader := s.dial("POST /completion HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n")
	c := s.next()
	assert.Equal(t, 1, s.Activity().InFlight)
	c.ok(strings.Repeat("x", 32<<20))
	s.await("the request waits for its client", func(a Activity) bool { return a.Answered == 1 && a.InFlight == 0 })
	require.NoError(t, reader.Close())
	receive(t, s.Drained())
}
