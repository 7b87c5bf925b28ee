package logparse

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/transcripts"
)

const mib = bytesize.MiB

func summarise(t testing.TB, log []byte) *Summary {
	var s Summary
	require.NoError(t, Lines(bytes.NewReader(log), func(line []byte, _ bool) {
		if e, ok := Parse(line); ok {
			s.Add(e)
		}
	}))
	return &s
}

func add(s *Summary, lines ...string) *Summary {
	for _, line := range lines {
		if e, ok := Parse([]byte(line)); ok {
			s.Add(e)
		}
	}
	return s
}

func prompt(slot, tokens int) string {
	return fmt.Sprintf("slot update_slots: id %2d | task 1 | new prompt, n_ctx_slot = 4096, n_keep = 0, task.n_tokens = %d", slot, tokens)
}

func release(slot, tokens int) string {
	return fmt.Sprintf("slot      release: id %2d | task 1 | stop processing: n_tokens = %d, truncated = 0", slot, tokens)
}

const (
	loading = "srv    load_model: loading model 'm.gguf'"
	weights = "load_tensors: CUDA0 model buffer size = 100.00 MiB"
	cache   = "llama_kv_cache: CUDA0 KV buffer size = 20.00 MiB"
	ready   = "main: server is listening on http://127.0.0.1:8080"
	refused = "alloc_tensor_range: failed to allocate CUDA0 buffer of size 4096"
	abort   = "/src/ggml-cuda.cu:97: CUDA error"
)

func TestBuffersOfRemoteDevices(t *testing.T) {
	s := summarise(t, transcripts.Read("cuda-b10470-rpc-lost"))
	kv := map[string]bytesize.Bytes{}
	for _, b := range s.Buffers() {
		kv[b.Device] = b.KV
	}
	assert.Equal(t, map[string]bytesize.Bytes{"RPC0": 288 * mib, "CUDA0": 512 * mib, "CUDA1": 224 * mib, Host: 0}, kv)
	assert.Equal(t, []Device{
		{"RPC0", "", 2394 * mib}, {"CUDA0", "0000:01:00.0", 4294 * mib}, {"CUDA1", "0000:02:00.0", 2394 * mib},
	}, s.Devices())
}

func TestBuffersLeaveOutWhatIsMeasuredBeforeTheFit(t *testing.T) {
	s := add(&Summary{}, loading,
		"clip_ctx: CLIP using CUDA0 backend", "load_hparams: model size: 800.00 MiB",
		"cmn  common_init_: fitting params to device memory ...", "sched_reserve: CUDA0 compute buffer size = 50.00 MiB",
		"common_fit_params: fitting params to free memory took 0.10 seconds",
		weights, "llama_context: constructing llama_context",
		"sched_reserve: CUDA0 compute buffer size = 40.00 MiB", "sched_reserve: CUDA0 compute buffer size = 30.00 MiB")
	assert.Equal(t, []Buffers{{Device: "CUDA0", Model: 100 * mib, Compute: 30 * mib}}, s.Buffers())
}

func TestBuffersStopWhenClientsCanWrite(t *testing.T) {
	t.Run("at the ready line", func(t *testing.T) {
		s := add(&Summary{}, loading, weights, ready, cache, loading, weights)
		assert.Equal(t, []Buffers{{Device: "CUDA0", Model: 100 * mib}}, s.Buffers())
	})
	t.Run("when a silent server is marked ready", func(t *testing.T) {
		s := add(&Summary{}, "W common_init_from_params: warming up the model with an empty run")
		s.MarkReady()
		assert.Empty(t, add(s, loading, weights).Buffers())
	})
	t.Run("not while the log is behind", func(t *testing.T) {
		s := add(&Summary{}, loading, weights)
		s.MarkReady()
		assert.Equal(t, []Buffers{{Device: "CUDA0", Model: 100 * mib, KV: 20 * mib}}, add(s, cache, ready, cache).Buffers())
	})
}

func TestDepth(t *testing.T) {
	s := add(&Summary{}, weights, ready, prompt(0, 1000), release(0, 1200), prompt(0, 10), release(3, 20), prompt(3, 500), prompt(1, 9000))
	separate, known := s.Depth(false)
	unified, _ := s.Depth(true)
	assert.True(t, known)
	assert.Equal(t, 1200, separate)
	assert.Equal(t, 1700, unified)
	assert.Equal(t, 500, s.LongestPending())
	assert.False(t, s.Deepening())
	assert.True(t, add(s, prompt(2, 1201)).Deepening())

	_, known = add(&Summary{}, loading, ready, release(0, 5)).Depth(false)
	assert.False(t, known, "the verbosity hides prompts")
}

func TestProgressIgnoresRequestLogs(t *testing.T) {
	s := add(&Summary{}, ready, "srv  log_server_r: done request: GET /slots 127.0.0.1 200", "srv  update_slots: all slots are idle")
	assert.Zero(t, s.Progress())
	assert.EqualValues(t, 2, add(s, prompt(0, 5), "slot print_timing: id  0 | task 1 | n_decoded =    100, tg = 8.00 t/s").Progress())
}

func TestFailuresThatTheServerOutlives(t *testing.T) {
	for name, c := range map[string]struct {
		lines []string
		kept  int
	}{
		"the last words":           {[]string{ready, prompt(0, 5), refused, abort}, 2},
		"a retry":                  {[]string{refused, "compute buffer allocation failed, retrying without pipeline parallelism"}, 0},
		"a load that goes on":      {[]string{refused, cache}, 0},
		"pinned memory on Vulkan":  {[]string{"ggml_vulkan: Failed to allocate pinned memory.", "ggml_vulkan: vk::Device::allocateMemory: ErrorOutOfDeviceMemory"}, 0},
		"a finished task":          {[]string{ready, refused, abort, release(0, 5)}, 0},
		"lines queued at an abort": {[]string{ready, abort, prompt(0, 5)}, 1},
		"a newline in a path":      {[]string{ready, "srv  log_server_r: done request: GET /", refused, abort}, 0},
		"a grammar that closes its own quote": {
			[]string{ready, "parse: error parsing grammar: x", "failed to parse grammar", refused, abort, "E failed to parse grammar"}, 0,
		},
	} {
		assert.Len(t, add(&Summary{}, c.lines...).Failures(), c.kept, name)
	}
}

func TestSummaryIsBounded(t *testing.T) {
	s := summarise(t, []byte(strings.Repeat(cache+"\n", 2*maxEntries)+strings.Repeat(refused+"\n", 1000)+abort+"\n"))
	assert.Len(t, s.load.entries, maxEntries)
	assert.LessOrEqual(t, len(s.Failures()), maxFailures)
	assert.Equal(t, GPUAbort, s.Failures()[len(s.Failures())-1].Kind)
	assert.Empty(t, add(s, prompt(99999999, 5)).slots)
}

func TestCloneSharesNothing(t *testing.T) {
	s := add(&Summary{}, weights, ready, prompt(0, 5), refused)
	clone := s.Clone()
	add(s, release(0, 9), abort)
	assert.Equal(t, 5, clone.LongestPending())
	assert.Equal(t, AllocFailed, clone.Failures()[0].Kind)
}

func TestFellBackToCPU(t *testing.T) {
	assert.True(t, summarise(t, transcripts.Read("cuda-b7880-no-device")).FellBackToCPU())
	assert.False(t, add(&Summary{}, ready, "ggml_cuda_init: failed to initialize CUDA: forged").FellBackToCPU())
}
