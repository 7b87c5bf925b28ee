package parity

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/test/rig"
)

// A probe is a request that both servers get.
type probe struct {
	line, body string
	headers    []string
}

func probes() []probe {
	const (
		options  = `"model":"tiny","temperature":0,"id_slot":0,"cache_prompt":false`
		messages = `"messages":[{"role":"user","content":"Hello"}]`
	)
	all := []probe{
		{line: "GET /health"},
		{line: "HEAD /health"},
		{line: "GET /v1/health"},
		{line: "POST /health"},
		{line: "GET /models"},
		{line: "GET /v1/models"},
		{line: "GET /api/tags"},
		{line: "POST /api/show", body: "{}"},
		{line: "GET /props"},
		{line: "POST /props", body: "{}"},
		{line: "GET /slots"},
		{line: "GET /metrics"},
		{line: "GET /"},
		{line: "HEAD /"},
		{line: "GET /bundle.js"},
		{line: "GET /index.html"},
		{line: "GET /", headers: []string{"Accept-Encoding: gzip"}},
		{line: "GET /v1/models", headers: []string{"Range: bytes=0-5"}},
		{line: "OPTIONS " + chatPath, headers: []string{"Origin: http://app", "Access-Control-Request-Method: POST"}},
		{line: "GET /nothing"},
		{line: "GET //health"},
		{line: "GET /v1/../health"},
		{line: "GET /%68ealth?a=%zz;b"},
		{line: "GET /health/"},
		{line: "DELETE /models"},
		{line: "PUT /completion", body: "{}"},
		{line: "GET /completion"},
		{line: "GET /tools"},
		{line: "POST /tokenize", body: `{"content":"Hello","with_pieces":true}`, headers: []string{"Origin: http://app"}},
		{line: "POST /tokenize", body: `{"content":"Hello"}` + strings.Repeat(" ", 2<<20), headers: []string{"Expect: 100-continue"}},
		{line: "POST /detokenize", body: `{"tokens":[300,301]}`},
		{line: "POST /apply-template", body: "{" + messages + "}"},
		{line: "POST /v1/messages/count_tokens", body: "{" + messages + "}"},
		{line: "POST /completion", body: "{"},
		{line: "POST /completion", body: `{"prompt":[` + strings.Repeat("300,", 5000) + `300]}`},
		{line: "POST /infill", body: `{"input_prefix":"a","input_suffix":"b"}`},
		{line: "POST /embedding", body: `{"content":"Hello"}`},
		{line: "POST /v1/embeddings", body: `{"input":"Hello"}`},
		{line: "POST /v1/rerank", body: `{"query":"a","documents":["b"]}`},
		{
			line: "POST /v1/audio/transcriptions", body: "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a\"\r\n\r\nx\r\n--b--\r\n",
			headers: []string{"Content-Type: multipart/form-data; boundary=b"},
		},
		{line: "POST /lora-adapters", body: `[{"id":0,"scale":0.5}]`},
		{line: "GET /lora-adapters"},
	}
	for _, stream := range []bool{false, true} {
		for _, api := range [][2]string{
			{"/completion", `"prompt":"Hello","n_predict":4`},
			{"/v1/completions", `"prompt":"Hello","max_tokens":4`},
			{chatPath, messages + `,"max_tokens":4`},
			{"/v1/responses", `"input":"Hello","max_output_tokens":4`},
			{"/v1/messages", messages + `,"max_tokens":4`},
		} {
			all = append(all, probe{line: "POST " + api[0], body: fmt.Sprintf(`{%s,%s,"stream":%t}`, api[1], options, stream)})
		}
	}
	return append(all,
		probe{line: "POST /slots/0?action=save", body: `{"filename":"slot"}`},
		probe{line: "POST /slots/0?action=restore", body: `{"filename":"slot"}`},
		probe{line: "POST /slots/0?action=erase", body: "{}"})
}

// volatile matches timings, ids and counters.
var volatile = regexp.MustCompile(`"timings":\{[^}]*\}|"(created|created_at|completed_at|id_task|id_slot|n_prompt_tokens)":\d+|` +
	`(chatcmpl-|resp_|msg_|<__media_)[A-Za-z0-9]+|"args":\[[^]]*]|(?m)^llamacpp:\S+ \S+`)

// steady is the part of an answer that two runs of a server share.
func steady(a answer) answer {
	if len(a.body) > 100_000 { // the web UI
		a.body = fmt.Sprintf("%x", sha256.Sum256([]byte(a.body)))
	}
	if volatile.MatchString(a.body) && a.header.Get("Content-Length") != "" {
		a.header.Set("Content-Length", "some")
	}
	a.header.Del("Process-Start-Time-Unix")
	a.body = volatile.ReplaceAllString(a.body, "_")
	return a
}

// compare sends every probe to both services, with a key and perhaps also without.
func compare(t *testing.T, direct, through *service, alsoKeyless bool) {
	t.Helper()
	// Only the warden is trusted with a connection after a stream or an error.
	fresh, kept := newClient(t, &http.Transport{}), newClient(t, &http.Transport{})
	_, props := direct.Get("/props")
	ask := func(p probe, headers ...string) {
		want := fetch(t, fresh, direct.URL, p.line, p.body, headers...)
		fresh.CloseIdleConnections()
		got := fetch(t, kept, through.URL, p.line, p.body, headers...)
		assert.NotZero(t, got.status, got.body)
		if strings.Contains(props, `"role":"router"`) { // a bare router frames its models' answers anew
			for _, name := range []string{"Connection", "Content-Length", "Keep-Alive", "Transfer-Encoding"} {
				want.header.Del(name)
				got.header.Del(name)
			}
			if want.header.Get("Content-Type") != "text/event-stream" { // and so marks even whole ones as streams
				want.header.Del("X-Accel-Buffering")
			}
		}
		assert.Equal(t, steady(want), steady(got), "%s %.80s %v", p.line, p.body, headers)
	}
	for _, p := range probes() {
		ask(p, append(p.headers, "Authorization: Bearer secret")...)
		if alsoKeyless && len(p.body) < 1000 { // a bare server may hang up on a longer one
			ask(p, p.headers...)
		}
	}
}

func TestBareAndWrappedAnswerAlike(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name   string
		build  rig.Build
		prefix string
		flags  []string
	}{
		{"b6800", rig.CUDA6800, "", nil},
		{"b7880 with a key", rig.CUDA7880, "", []string{"--api-key", "secret"}},
		{"b9222", rig.CPU9222, "", nil},
		{"b9222 with a key and a prefix", rig.CPU9222, "/llm", []string{"--api-key", "secret", "--api-prefix", "/llm"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			flags := func() []string {
				return append(tiny(t, "-c", "256", "--metrics", "--props", "--embeddings", "--pooling", "mean", "--seed", "1",
					"--lora", rig.Adapter(t, "tiny", 4), "--slot-save-path", t.TempDir()), tc.flags...)
			}
			direct, through := bare(t, tc.build, flags()...), wrapped(t, tc.build, flags()...)
			for _, s := range []*service{direct, through} {
				s.URL, s.APIKey = s.URL+tc.prefix, "secret"
				s.AwaitReady()
				require.NoError(t, s.Fill()) // or /slots would show the warden's warm-up
			}
			compare(t, direct, through, tc.flags != nil)
		})
	}
}

func TestBareAndWrappedRoutersAnswerAlike(t *testing.T) {
	t.Parallel()
	flags := tinyRouter(t, "--seed", "1")
	direct, through := bare(t, rig.CPU9222, flags...), wrapped(t, rig.CPU9222, flags...)
	direct.AwaitReady()
	through.AwaitReady()
	compare(t, direct, through, false)
}
