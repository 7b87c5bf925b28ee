package e2e

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

const hello = `"messages":[{"role":"user","content":"Hello"}]`

// A streamRoute says how to ask an API for a stream, and where its events have their tokens and their count.
type streamRoute struct{ path, prompt, token, count string }

var streamRoutes = []streamRoute{
	{"/completion", `"prompt":"Hello"`, "[tokens,content]", "tokens_predicted"},
	{"/infill", `"input_prefix":"Hel","input_suffix":"lo"`, "[tokens,content]", "tokens_predicted"},
	{"/v1/completions", `"prompt":"Hello"`, "[id,choices.0.text]", "usage.completion_tokens"},
	{"/v1/chat/completions", hello, "[id,choices.0.delta]", "timings.predicted_n"},
	{"/v1/responses", `"input":"Hello"`, "[type,item_id,delta,text]", "response.usage.output_tokens"},
	{"/v1/messages", hello, "[type,index,delta]", "usage.output_tokens"},
}

type streamed struct {
	tokens  []string
	count   int64
	failure string
}

// read streams an answer, and calls each event's number before it reads on.
func (r streamRoute) read(t *testing.T, w *operator.Warden, fields string, each func(event int)) (got streamed) {
	t.Helper()
	response, err := http.Post(w.URL+r.path, "application/json", strings.NewReader(`{"stream":true,`+r.prompt+","+fields+"}"))
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
	lines, id := bufio.NewScanner(response.Body), ""
	for lines.Scan() {
		data, found := strings.CutPrefix(lines.Text(), "data: ")
		if !found {
			continue
		}
		if id == "" {
			id = gjson.Get(data, "id").Str + gjson.Get(data, "item_id").Str
		}
		token := gjson.Get(data, r.token).Raw
		if id != "" {
			token = strings.ReplaceAll(token, id, "the id")
		}
		got.tokens, got.count = append(got.tokens, token), max(got.count, gjson.Get(data, r.count).Int())
		got.failure += gjson.Get(data, "error.message").Str
		each(len(got.tokens))
	}
	require.NoError(t, lines.Err())
	return got
}

func TestAKilledStreamEqualsTheUncutOne(t *testing.T) {
	t.Parallel()
	const tokens = 400
	w := operator.Serve(t, nil, rig.CPU9222, "tiny", "-c 2048 -t 1 --no-cache-prompt --warden-max-restarts 50 --override-kv "+
		"tokenizer.ggml.fim_pre_token_id=int:1,tokenizer.ggml.fim_suf_token_id=int:2,tokenizer.ggml.fim_mid_token_id=int:3")
	random := rand.New(rand.NewPCG(13, 0))
	for _, route := range streamRoutes {
		greedy := fmt.Sprintf(`"temperature":0,"max_tokens":%d`, tokens)
		uncut, killAt := route.read(t, w, greedy, func(int) {}), 1+random.IntN(tokens/4)
		require.EqualValues(t, tokens, uncut.count, route.path)
		assert.Equal(t, uncut, route.read(t, w, greedy, func(event int) {
			if event == killAt {
				w.SignalServer(syscall.SIGKILL)
			}
		}), route.path)
		w.AwaitServing()
	}
	w.AwaitStatus("it counted them", func(s status.Snapshot) bool { return s.Requests.Continued[status.Regenerated] > 0 })
	assert.Zero(t, w.Status().Requests.Cut)
}

// slowly serves on the simulated driver, where a stream lasts as long as a test needs.
func slowly(t *testing.T, flags string) (*operator.Warden, *rig.Sim) {
	t.Helper()
	sim := rig.NewSim(t, rig.RTX3060)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, "tiny", "-c 2048 -t 1 --ignore-eos "+flags)
	sim.Set("sync_delay_us", 1000)
	return w, sim
}

// visible keeps the simulated driver, which computes nothing, to a token that is text.
const visible = `"logit_bias":[[400,100]],`

func awaitCut(w *operator.Warden, reason status.CutReason) {
	w.AwaitStatus("it counted a cut as "+string(reason), func(s status.Snapshot) bool { return s.Requests.CutBy[reason] == 1 })
}

func TestAStreamThatKeepsKillingTheServerIsGivenUp(t *testing.T) {
	t.Parallel()
	w, _ := slowly(t, "")
	victim := 0
	got := streamRoutes[0].read(t, w, visible+`"max_tokens":1500`, func(event int) {
		if event%20 == 0 && w.Status().ServerPID != victim {
			victim = w.SignalServer(syscall.SIGSEGV)
		}
	})
	assert.Contains(t, got.failure, "crashed or hung 3 times")
	awaitCut(w, status.CutKiller)
	assert.EqualValues(t, 2, w.Status().Requests.Continued[status.Extended])
}

func TestContinuingCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	w, _ := slowly(t, "--warden-streams cut")
	got := streamRoutes[0].read(t, w, visible+`"max_tokens":1500`, func(event int) {
		if event == 5 {
			w.SignalServer(syscall.SIGKILL)
		}
	})
	assert.Contains(t, got.failure, "incomplete")
	awaitCut(w, status.CutDisabled)
}

func TestAStreamOutlastsAPlannedRestartButNotItsModel(t *testing.T) {
	t.Parallel()
	config, model := filepath.Join(t.TempDir(), "warden.yaml"), filepath.Join(t.TempDir(), "model.gguf")
	weights, err := os.ReadFile(rig.Model(t, "tiny"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(model, weights, 0o600))
	require.NoError(t, os.WriteFile(config, []byte("drain-timeout: 1ms\n"), 0o600))
	w, sim := slowly(t, "-n 900 -m "+model+" --warden-config "+config)

	got := streamRoutes[0].read(t, w, visible+`"cache_prompt":true`, func(event int) {
		if event == 5 {
			require.NoError(t, os.Chtimes(model, time.Time{}, time.Now().Add(-time.Hour))) // still the same weights
			w.Edit(config, "drain-timeout: 1ms\nargs: [-ub, 128]\n")
			w.AwaitStatus("it goes on", func(s status.Snapshot) bool { return s.Requests.Continued[status.Extended] == 1 })
			sim.Set("sync_delay_us", 0)
		}
	})
	assert.Empty(t, got.failure)
	assert.Len(t, got.tokens, 901, "the server's own limit counts the whole answer")

	sim.Set("sync_delay_us", 1000)
	got = streamRoutes[0].read(t, w, visible+`"cache_prompt":true`, func(event int) {
		if event == 5 {
			clear(weights[len(weights)/2:])
			require.NoError(t, os.WriteFile(model+".new", weights, 0o600))
			require.NoError(t, os.Rename(model+".new", model))
			w.SignalServer(syscall.SIGKILL)
		}
	})
	assert.Contains(t, got.failure, "incomplete")
	awaitCut(w, status.CutModelChanged)
}
