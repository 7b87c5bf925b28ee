package parity

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/test/rig"
)

// lastEvent returns the last event of a stream that ends with a whole one.
func lastEvent(stream string) string {
	events := strings.Split(stream, "\n\n")
	if len(events) < 2 || events[len(events)-1] != "" {
		return ""
	}
	return events[len(events)-2]
}

func TestEightClientsOutliveFiveKills(t *testing.T) {
	t.Parallel()
	const tokens = 20
	s := wrapped(t, rig.CUDA7880, tiny(t)...)
	s.AwaitReady()
	s.sim.Set("sync_delay_us", 500)

	busy, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	var plain, whole atomic.Int64
	client := newClient(t, &http.Transport{MaxIdleConnsPerHost: 8})
	for i := range 8 {
		clients.Go(func() {
			for stream := i%2 == 0; busy.Err() == nil; stream = !stream {
				got := fetch(t, client, s.URL, "POST "+chatPath, chat(tokens, stream))
				switch last := lastEvent(got.body); {
				case got.status == http.StatusOK && gjson.Get(got.body, "usage.completion_tokens").Int() == tokens && !stream:
					plain.Add(1)
				case last == "data: [DONE]" && strings.Contains(got.body, `"finish_reason":"length"`):
					whole.Add(1)
				default:
					t.Errorf("status %d: %s", got.status, got.body)
					return
				}
			}
		})
	}
	defer clients.Wait()
	defer stop()
	for range 5 {
		time.Sleep(2 * time.Second) // the schedule, not a wait for anything
		s.AwaitReady()
		s.kill()
	}
	stop()
	clients.Wait()

	t.Logf("%d plain answers, %d whole streams", plain.Load(), whole.Load())
	s.AwaitReady()
	assert.Positive(t, plain.Load())
	assert.Positive(t, s.metric("requests_replayed_total"))
	assert.Zero(t, s.metric("degraded"))
	assert.Zero(t, s.metric("streams_cut_total"))
	s.awaitMetric("restarts_total", 5)
}

// After SIGTERM, this build neither answers a plain request nor exits.
func TestAServerTerminatedFromOutsideIsReplaced(t *testing.T) {
	t.Parallel()
	s := wrapped(t, rig.CUDA7880, tiny(t)...)
	s.AwaitReady()
	s.sim.Set("sync_delay_us", 2000)
	plain := s.postLater(chatPath, chat(1000, false))
	s.awaitMetric("requests_in_flight", 1)
	require.NoError(t, syscall.Kill(s.servers()[0], syscall.SIGTERM))
	s.awaitMetric("requests_replayed_total", 1)
	s.sim.Set("sync_delay_us", 0)
	got := plain()
	assert.Equal(t, http.StatusOK, got.status, got.body)
}

// The warden only observes, so a long prompt runs out of memory every time.
func TestARequestThatKeepsKillingTheServerFailsAlone(t *testing.T) {
	t.Parallel()
	s := wrapped(t, rig.CUDA7880, "--warden-mode", "observe", "-m", rig.Model(t, "tiny"),
		"-c", "16384", "-np", "2", "-ub", "2048", "-ngl", "99", "-fa", "off", "-t", "1")
	s.AwaitReady()
	require.NoError(t, s.Prompt(100))
	s.sim.Set("neighbour_mib.0", int(s.sim.Free(0)>>20)-16)

	s.sim.Set("hang", 1)
	killer := s.postLater("/completion", `{"n_predict":1,"prompt":[`+strings.Repeat("300,", 8000)+`300]}`)
	s.awaitMetric("requests_in_flight", 1)
	innocent := s.postLater(chatPath, chat(50, false))
	s.awaitMetric("requests_in_flight", 2)
	s.sim.Set("hang", 0)

	verdict := killer()
	assert.Equal(t, http.StatusInternalServerError, verdict.status)
	assert.Contains(t, verdict.body, "crashed or hung 3 times")
	got := innocent()
	assert.Equal(t, http.StatusOK, got.status, got.body)
	s.mustPost(chatPath, chat(4, false))
}

func TestLoRAScalesSurviveAndSlotsAreNamed(t *testing.T) {
	t.Parallel()
	s := wrapped(t, rig.CPU9222, tiny(t, "--api-key", "secret", "--api-prefix", "/llm",
		"--lora", rig.Adapter(t, "tiny", 4), "--slot-save-path", t.TempDir())...)
	s.URL, s.APIKey = s.URL+"/llm", "secret"
	s.AwaitReady()
	text := func() string {
		return gjson.Get(s.mustPost(chatPath, chat(16, false)), "choices.0.message.content").Str
	}

	asLaunched := text()
	s.mustPost("/lora-adapters", `[{"id":0,"scale":0}]`)
	rescaled := text()
	require.NotEqual(t, asLaunched, rescaled)
	s.mustPost("/completion", `{"prompt":"Hello","n_predict":1,"id_slot":1}`)
	s.mustPost("/slots/1?action=save", `{"filename":"slot"}`)
	s.mustPost("/slots/1?action=restore", `{"filename":"slot"}`)

	s.kill()
	assert.Equal(t, rescaled, text())
	s.AwaitOutput("the cache restored into slot 1")
}
