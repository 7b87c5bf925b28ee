package gateway

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama"
	"llama-warden/supervisor/status"
)

// digest keeps a mismatch of large bodies readable.
func digest(s string) string { return fmt.Sprintf("%d bytes, %x", len(s), sha256.Sum256([]byte(s))) }

func TestReplayUntilOutputBegins(t *testing.T) {
	t.Parallel()
	const progress = `data: {"prompt_progress":{"total":9}}` + "\n\n"
	for name, tc := range map[string]struct {
		before func(*call)
		seen   string
	}{
		"nothing":       {func(*call) {}, ""},
		"head":          {func(c *call) { c.stream("") }, ""},
		"pings":         {func(c *call) { c.stream(":\n\n:\n\n") }, ":\n\n:\n\n"},
		"progress":      {func(c *call) { c.stream(progress) }, progress},
		"half an event": {func(c *call) { c.stream(`data: {"cont`) }, ""},
		"half a plain answer": {func(c *call) {
			c.w.Header().Set("Content-Length", "100000")
			c.write(strings.Repeat("x", 50_000))
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, llama.Service{})
			answer := s.send(chat, "question")
			tc.before(s.next())
			s.restart(Suspect, 1)
			c := s.next()
			assert.Equal(t, "question", c.body)
			c.stream("data: answer\n\n")
			c.finish()
			answer().is(t, http.StatusOK, tc.seen+"data: answer\n\n")
			a := s.Activity()
			assert.Equal(t, []uint64{1, 1, 0, 0}, []uint64{a.Replayed, a.Answered, uint64(len(a.Cut)), a.Rejected})
		})
	}
}

func TestPingsGoOnWhileAStreamIsHeld(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{}, func(g *Gateway) { g.pingInterval = time.Millisecond })
	conn := s.dial("POST /completion HTTP/1.0\r\n\r\n")
	s.next().stream(":\n\n")
	s.kill()
	var seen strings.Builder
	for strings.Count(seen.String(), ":\n\n") < 3 {
		_, err := io.CopyN(&seen, conn, 1)
		require.NoError(t, err)
	}
	s.start()
	c := s.next()
	c.stream("data: answer\n\n")
	c.finish()
	_, err := io.Copy(&seen, conn)
	require.NoError(t, err)
	assert.Regexp(t, "\r\n\r\n(:\n\n)+data: answer\n\n$", seen.String())
}

func TestALargeBodyIsReplayedFromAFile(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{}, func(g *Gateway) { g.spools.file.dirs[0] = func() string { return "/dev/null" } })
	body := `{"prompt":"` + strings.Repeat("word ", 400) + `","image":"` + strings.Repeat("QUJD", 1<<19) + `"}`
	answer := s.send(chat, body, "Expect: 100-continue")
	s.next()
	s.stop()
	s.awaitHeld(1)
	assert.InDelta(t, 500, s.Activity().LongestWaiting, 20)
	assert.True(t, s.Activity().Unreachable)
	s.restart(Suspect, 1)
	c := s.next()
	assert.Equal(t, digest(body), digest(c.body))
	c.ok("seen")
	answer().is(t, http.StatusOK, "seen")
	assert.False(t, s.Activity().Unreachable)
}

func TestDownCutsConnectionsThatOutliveTheServer(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	answer := s.send(chat, "")
	s.next()
	s.Down(Suspect)
	s.restart(Blameless, 1)
	s.next().ok("second")
	answer().is(t, http.StatusOK, "second")
}

func TestARefusedReplayBecomesAnErrorEvent(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	answer := s.send(chat, "")
	s.next().stream("")
	s.restart(Suspect, 1)
	const refusal = `{"error":{"message":"too long","type":"exceed_context_size_error","code":400}}`
	s.next().reply(http.StatusBadRequest, refusal)
	answer().is(t, http.StatusOK, "data: "+refusal+"\n\n")
}

func TestSideEffectsAreHeldButNeverRepeated(t *testing.T) {
	t.Parallel()
	for _, line := range []string{"POST /slots/0?action=save", "POST /tools", "DELETE /models", "GET /cors-proxy", "POST /unheard-of"} {
		s := newStage(t, llama.Service{})
		s.stop() // the gateway has not been told
		answer := s.send(line, "")
		s.restart(Blameless, 1)
		s.next()
		s.kill()
		got := answer()
		got.isError(t, errNotRepeated)
		assert.Equal(t, "false", got.header.Get("X-Should-Retry"))
		assert.Zero(t, s.Activity().Replayed)
	}
}

func TestABrokenConnectionToALivingServerIsTriedAgain(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	answer := s.send(chat, "")
	s.next().drop()
	s.next().ok("fine")
	answer().is(t, http.StatusOK, "fine")

	answer = s.send(chat, "")
	for range maxTries {
		s.next().drop()
	}
	answer().isError(t, errNoAnswer)
	assert.Zero(t, s.Activity().Replayed)
}

func TestCutStreamsEndWithAnErrorEvent(t *testing.T) {
	t.Parallel()
	const e = `{"message":"The server stopped in the middle of this answer, which is incomplete","type":"unavailable_error","code":503}`
	const plain = `data: {"error":` + e + "}\n\n"
	const named = "event: error\n" + `data: {"type":"error","message":"The server stopped in the middle of this answer, which is incomplete","error":` + e + "}\n\n"
	for name, tc := range map[string]struct {
		line, last string
		end        func(*call)
		want       string
	}{
		"between events": {chat, "", (*call).drop, plain},
		"in an event":    {chat, `data: {"cont`, (*call).drop, plain},
		"named events":   {"POST /v1/messages", "event: ping\n", (*call).drop, named},
		"after the end":  {chat, "data: [DONE]\n\n", (*call).drop, "data: [DONE]\n\n"},
		"not at all":     {chat, "data: last\n", (*call).finish, "data: last\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, llama.Service{})
			s.SetPolicy(Policy{HoldTimeout: DefaultHoldTimeout})
			answer := s.send(tc.line, "")
			c := s.next()
			c.stream("data: 1\n\n" + tc.last)
			tc.end(c)
			answer().is(t, http.StatusOK, "data: 1\n\n"+tc.want)
			assert.Equal(t, strings.Contains(tc.want, "error"), s.Activity().Cut[status.CutDisabled] == 1)
		})
	}
}

func TestAKillerIsGivenUpAndTheOthersAreAnswered(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	before := s.send(chat, "before")
	s.next()
	killer := s.send(chat, "killer")
	s.next()
	after := s.send(chat, "after")
	s.next()

	s.restart(Suspect, 3)
	c := s.next()
	require.Equal(t, "before", c.body)
	newcomer := s.send(chat, "newcomer")
	s.awaitHeld(3)
	models := s.send("GET /v1/models", "")
	s.next().ok("lookups go on")
	models().is(t, http.StatusOK, "lookups go on")
	c.ok("1")
	before().is(t, http.StatusOK, "1")

	for range maxSuspicions - 1 {
		require.Equal(t, "killer", s.next().body)
		require.Equal(t, 2, s.Activity().Held)
		s.restart(Suspect, 3)
	}
	killer().isError(t, errFatalRequest)
	s.next().ok("2")
	after().is(t, http.StatusOK, "2")
	s.next().ok("3")
	newcomer().is(t, http.StatusOK, "3")
	assert.EqualValues(t, 1, s.Activity().Fatal)
}

func TestBlamelessDeathsSuspectNobodyButEnd(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{})
	answer := s.send(chat, "")
	for range maxDeaths {
		s.next()
		s.kill()
		s.start() // often before the request is back in the queue
	}
	answer().isError(t, errTooManyDeaths)
	assert.Zero(t, s.Activity().Fatal)
}

func TestComputeErrorsAreCountedInARow(t *testing.T) {
	t.Parallel()
	const failure = `{"error":{"code":500,"message":"Compute error.","type":"server_error"}}`
	s := newStage(t, llama.Service{})
	for _, step := range []struct {
		answer   func(*call)
		want     int
		progress bool
	}{
		{func(c *call) { c.reply(http.StatusInternalServerError, failure) }, 1, false},
		{func(c *call) { c.stream("data: " + failure + "\n\ndata: [DONE]\n\n"); c.finish() }, 2, true},
		{func(c *call) { c.reply(http.StatusBadRequest, "{}") }, 2, false},
		{func(c *call) { c.reply(http.StatusInternalServerError, `{"error":{"message":"a bad template"}}`) }, 2, false},
		{func(c *call) {
			c.reply(http.StatusInternalServerError, `{"error":{"message":"decode() failed: lost"}}`)
		}, 3, false},
		{func(c *call) { c.stream(fmt.Sprintf("data: {\"content\":%q}\n\n", failure)); c.finish() }, 0, true},
	} {
		before := s.Activity().Progress
		answer := s.send(chat, "")
		step.answer(s.next())
		require.NoError(t, answer().err)
		assert.Equal(t, step.want, s.Activity().BackendErrors)
		assert.Equal(t, step.progress, s.Activity().Progress > before)
	}
}

func TestStateIsCarriedOverOrNamed(t *testing.T) {
	t.Parallel()
	s := newStage(t, llama.Service{APIPrefix: "/p", APIKeys: []string{"old"}})
	post := func(path, body string, replies ...string) {
		answer := s.send("POST /p"+path, body, "X-Api-Key: old")
		for _, reply := range replies {
			s.next().ok(reply)
		}
		answer().is(t, http.StatusOK, replies[0])
	}
	post("/lora-adapters", "[]", "{}", `[{"id":0,"path":"a","scale":0.25},{"id":1,"path":"b","scale":0.5}]`)
	post("/slots/1?action=restore", "{}", "{}")
	post("/slots/2?action=restore", "{}", "{}")
	post("/slots/2?action=erase", "", "{}")
	post("/props", "{}", "{}")

	s.kill()
	s.service.APIPrefix, s.service.APIKeys = "", []string{"new"}
	s.Configure(s.service, nil)
	s.send(chat, "", "X-Api-Key: new")
	s.awaitHeld(1)

	s.listen()
	opened := make(chan []string, 1)
	go func() { lost, _ := s.Open(t.Context(), Model{}); opened <- lost }()
	s.next().ok(`[{"id":0,"path":"b","scale":1},{"id":1,"path":"c","scale":1}]`)
	c := s.next()
	assert.Equal(t, "/lora-adapters Bearer new", c.RequestURI+" "+c.Header.Get("Authorization"))
	assert.JSONEq(t, `[{"id":0,"path":"b","scale":0.5},{"id":1,"path":"c","scale":1}]`, c.body)
	assert.Equal(t, 1, s.Activity().Held, "nothing runs on the wrong scales")
	c.ok("{}")
	assert.Equal(t, []string{
		`the scale of LoRA adapter "a", which is no longer loaded`,
		"properties set through /props",
		"the cache restored into slot 1",
	}, receive(t, opened))
}
