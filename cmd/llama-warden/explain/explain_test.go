package explain

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	encodings "golang.org/x/text/encoding/unicode"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse/diagnosis"
	"llama-warden/test/transcripts"
)

const (
	started = "build: 7000 (abc) with cc\nsrv    load_model: loading model 'm.gguf'\n"
	ready   = "main: server is listening on http://127.0.0.1:8080\n"
	served  = "slot      release: id  0 | task 1 | stop processing: n_tokens = 9, truncated = 0\n"
	poolOOM = "CUDA error: out of memory\n  current device: 1, in function alloc at x.cu:1\n/src/ggml-cuda.cu:97: CUDA error\n"
	kvOOM   = started + `llama_model_load_from_file_impl: using device CUDA0 (NVIDIA L4) (0000:01:00.0) - 5000 MiB free
load_tensors:        CUDA0 model buffer size =  4400.00 MiB
ggml_backend_cuda_buffer_type_alloc_buffer: allocating 1024.00 MiB on device 0: cudaMalloc failed: out of memory
alloc_tensor_range: failed to allocate CUDA0 buffer of size 1073741824
llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache
`
)

func read(t testing.TB, log string) Finding {
	f, err := Read(strings.NewReader(log))
	require.NoError(t, err)
	return f
}

func text(t testing.TB, f Finding) string {
	var out strings.Builder
	require.NoError(t, f.WriteText(&out))
	return out.String()
}

func TestText(t *testing.T) {
	assert.Equal(t, `oom-load: CUDA0 ran out of memory for the KV cache (1,024 MiB), at least 424 MiB short

  Memory by then:
    CUDA0: weights 4,400 + KV 0 + compute 0 MiB
    that left at most 600 MiB where it ran out

  What to do:
    use less context: -c
    halve the KV cache: -fa on -ctk q8_0 -ctv q8_0
    keep layers on the CPU: a lower -ngl, or --n-cpu-moe N for a mixture of experts
    `+usePlan+`

  From the log:
    line 5: ggml_backend_cuda_buffer_type_alloc_buffer: allocating 1024.00 MiB on device 0: cudaMalloc failed: out of memory
    line 6: alloc_tensor_range: failed to allocate CUDA0 buffer of size 1073741824
    line 7: llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache
`, text(t, read(t, kvOOM)))
}

func TestJSON(t *testing.T) {
	for log, want := range map[string]map[string]any{
		kvOOM: {"cause": "oom-load", "device": "CUDA0", "bytes": float64(bytesize.GiB), "short_bytes": float64(424 * bytesize.MiB), "certain": true},
		"":    {"cause": "benign", "device": nil, "bytes": nil, "certain": false, "evidence": []any{}},
	} {
		var out bytes.Buffer
		require.NoError(t, read(t, log).WriteJSON(&out))
		var got map[string]any
		require.NoError(t, json.Unmarshal(out.Bytes(), &got))
		assert.Subset(t, got, want)
	}
}

func TestTranscripts(t *testing.T) {
	// The first fragment of a name decides. A question mark means that the log cannot tell.
	outcomes := [][2]string{
		{"compute-line-lost", "benign?"},
		{"line-lost", "crash?"},
		{"log-disable-oom", "crash?"},
		{"log-disable", "benign?"},
		{"host-oom", "oom-host"},
		{"oom-pool", "oom-runtime"},
		{"b7880-oom-cublas", "oom-runtime"},
		{"oom", "oom-load"},
		{"leak", "oom-runtime"},
		{"neighbour", "oom-runtime"},
		{"gpu-lost", "device-lost?"},
		{"abort-gdb", "device-lost?"},
		{"rpc-lost", "rpc-lost"},
		{"model-", "bad-model"},
		{"shard", "bad-model"},
		{"bad-", "bad-args"},
		{"vquant", "bad-args"},
		{"port", "port-in-use"},
		{"stale", "port-in-use"},
		{"hang", "benign?"},
		{"sigkill", "benign?"},
		{"sigterm-load", "benign?"},
		{"", "benign"},
	}
	for _, name := range transcripts.Names() {
		f := read(t, string(transcripts.Read(name)))
		got := string(f.Cause)
		if !f.Certain {
			got += "?"
			assert.Contains(t, text(t, f), "the log cannot tell")
		}
		for _, outcome := range outcomes {
			if strings.Contains(name, outcome[0]) {
				assert.Equal(t, outcome[1], got, name)
				break
			}
		}
	}
}

func TestLogs(t *testing.T) {
	for name, c := range map[string]struct {
		log    string
		cause  diagnosis.Cause
		device string
		bytes  bytesize.Bytes
		says   string
	}{
		"Python": {`ggml_gallocr_reserve_n: failed to allocate CUDA2 buffer of size 5000
llama_new_context_with_model: failed to allocate compute buffers
Traceback (most recent call last):
  File "app.py", line 3, in <module>
    raise ValueError("Failed to create llama_context")
ValueError: Failed to create llama_context`, diagnosis.OOMLoad, "CUDA2", 5000, "-ub 256"},
		"Python with nothing but the exception": {"ValueError: Failed to create llama_context", diagnosis.OOMLoad, "", 0, "cannot tell"},
		"Ollama, folded into one line": {
			`level=ERROR msg="error loading llama server" error="llama runner process has terminated: CUDA error: out of memory\n  current device: 1, in function alloc at x.cu:1\n  hipMalloc(&ptr, size)"`,
			diagnosis.OOMLoad, "ROCm1", 0, "scratch pool",
		},
		"Ollama, serving": {"msg=\"llama runner started in 2.01 seconds\"\n" + poolOOM + "SIGABRT: abort\n", diagnosis.OOMRuntime, "CUDA1", 0, ""},
		"Ollama, probing for a layout": {
			"x: failed to allocate CUDA0 buffer of size 1\nwaiting for llama runner to start responding\nllama runner started in 3 seconds\n",
			diagnosis.Benign, "", 0, "",
		},
		"a flag's file is missing": {`error while handling argument "--api-key-file": error: failed to open file 'k'`, diagnosis.BadArgs, "", 0, "--api-key-file"},
		"a backtrace, and the reason lost": {
			"/src/ggml-cuda.cu:97: CUDA error\n[New LWP 7]\n#4  0x00007f in ggml_cuda_pool_vmm::alloc(unsigned long, unsigned long*) ()\n",
			diagnosis.OOMRuntime, "", 0, "scratch pool",
		},
		"vLLM": {
			"(Worker_TP1 pid=7) ERROR torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 448.00 MiB. GPU 1 has a total capacity of 11.63 GiB of which 48.00 MiB is free.",
			diagnosis.OOMLoad, "CUDA1", 448 * bytesize.MiB, "at least 400 MiB short",
		},
		"Metal, which lives on": {
			ready + "x: error: command buffer 0 failed with status 5\nerror: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)\n" + served,
			diagnosis.OOMRuntime, "", 0, "running after this failure",
		},
		"Vulkan, lost":    {ready + "ggml_vulkan: device lost on Vulkan1\nterminate called after throwing an instance of 'vk::DeviceLostError'\n", diagnosis.DeviceLost, "Vulkan1", 0, ""},
		"SYCL":            {ready + "level_zero backend failed with error: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)\nSYCL error: CHECK_TRY_ERROR\n", diagnosis.OOMRuntime, "", 0, ""},
		"a remote buffer": {"alloc_tensor_range: failed to allocate RPC0[192.0.2.9:1] buffer of size 77\n", diagnosis.OOMLoad, "RPC0", 77, ""},
		"the OOM killer":  {ready + "systemd[1]: llm.service: A process of this unit has been killed by the OOM killer.\n", diagnosis.OOMHost, "", 0, "--cache-ram"},
		"a bare SIGKILL":  {ready + "run.sh: line 2:  41 Killed                  llama-server\n", diagnosis.OOMHost, "", 0, "cannot tell"},
		"a retry":         {"x: failed to allocate CUDA0 buffer of size 1\nretrying without pipeline parallelism\n" + ready, diagnosis.Benign, "", 0, "went on"},
		"full cells":      {ready + "decode: failed to find a memory slot for batch of size 512\n", diagnosis.Benign, "", 0, "memory did not run out"},
		"forged":          {ready + poolOOM + served, diagnosis.Benign, "", 0, ""},

		"a restart loop, cut short": {kvOOM + kvOOM + started, diagnosis.OOMLoad, "CUDA0", bytesize.GiB, "last of 2 failures"},
		"a failure, then health":    {kvOOM + started + ready + served, diagnosis.OOMLoad, "CUDA0", bytesize.GiB, "running after this failure"},
		"two different failures":    {kvOOM + started + ready + poolOOM, diagnosis.OOMRuntime, "CUDA1", 0, "an earlier failure was oom-load"},
		"health, then a failure":    {started + ready + served + kvOOM, diagnosis.OOMLoad, "CUDA0", bytesize.GiB, "424 MiB short"},
		"a router's other child goes on": {
			"[40001] " + ready + "[40001] " + strings.ReplaceAll(poolOOM, "\n", "\n[40001] ") + "\n[40002] " + served,
			diagnosis.OOMRuntime, "CUDA1", 0, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := read(t, c.log)
			assert.Equal(t, c.cause, f.Cause)
			assert.Equal(t, c.device, f.Device)
			assert.Equal(t, c.bytes, f.Bytes)
			assert.Contains(t, text(t, f), c.says)
		})
	}
}

func TestALogAsPeopleSaveIt(t *testing.T) {
	want := read(t, kvOOM)
	utf16, err := encodings.UTF16(encodings.LittleEndian, encodings.UseBOM).NewEncoder().String(kvOOM)
	require.NoError(t, err)
	var docker, journal strings.Builder
	for line := range strings.Lines(kvOOM) {
		require.NoError(t, json.NewEncoder(&docker).Encode(map[string]string{"log": line, "stream": "stderr"}))
		journal.WriteString("Mar 04 10:11:12 box llama-server[812]: " + line)
	}
	for name, log := range map[string]string{
		"CRLF": strings.ReplaceAll(kvOOM, "\n", "\r\n"), "CR": strings.ReplaceAll(kvOOM, "\n", "\r"),
		"BOM": "\ufeff" + kvOOM, "UTF-16": utf16, "blank lines": strings.ReplaceAll(kvOOM, "\n", "\n\n"),
		"Docker": docker.String(), "journald": journal.String(), "after a huge line": strings.Repeat("x", 200_000) + "\n" + kvOOM,
	} {
		got := read(t, log)
		got.Quotes = want.Quotes
		assert.Equal(t, want, got, name)
	}
}

func TestALongQuotedLineIsSkippedWhole(t *testing.T) {
	log := ready + `srv  log_server_r: request:  {"prompt": "` + strings.Repeat("x", 200_000) + `\nCUDA error: out of memory"}` + "\n"
	assert.Equal(t, diagnosis.Benign, read(t, log).Cause)
}

func TestArgumentsAreNotRepeated(t *testing.T) {
	assert.NotContains(t, text(t, read(t, "error: invalid argument: --api-key=hunter2\n")), "hunter2")
}

func TestReadError(t *testing.T) {
	broken := errors.New("broken")
	_, err := Read(iotest.ErrReader(broken))
	assert.ErrorIs(t, err, broken)
}

// heapProbe measures the live heap when the reader before it is spent.
type heapProbe struct{ live uint64 }

func (p *heapProbe) Read([]byte) (int, error) {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	p.live = stats.HeapAlloc
	return 0, io.EOF
}

func TestMemoryIsFlat(t *testing.T) {
	for name, unit := range map[string]string{"no newline": "x", "runs": kvOOM, "one run": poolOOM} {
		chunk := strings.Repeat(unit, 100_000/len(unit))
		var early, late heapProbe
		parts := []io.Reader{strings.NewReader(chunk), &early}
		for range 30 {
			parts = append(parts, strings.NewReader(chunk))
		}
		_, err := Read(io.MultiReader(append(parts, &late)...))
		require.NoError(t, err)
		assert.Less(t, late.live, early.live+256<<10, name)
	}
}

// FuzzRead checks that any log gets one of the ten causes, and that nothing in it can drive a terminal.
func FuzzRead(f *testing.F) {
	f.Add(kvOOM)
	f.Add("\x1b]0;title\a\x1b[2J\u009b31m\x9b\u202e\x1b[31mCUDA error: out of memory\x1b[0m\b\n")
	f.Add("failed to allocate \x1b[2J buffer of size 1\nerror: invalid argument: -\x1bc\n")
	f.Add("Killed\n")
	f.Add("failed to open GGUF file\n")
	f.Fuzz(func(t *testing.T, log string) {
		finding := read(t, log)
		require.Contains(t, []diagnosis.Cause{
			"oom-load", "oom-runtime", "oom-host", "device-lost", "bad-model", "bad-args", "port-in-use", "rpc-lost", "crash", "benign",
		}, finding.Cause)
		var out strings.Builder
		require.NoError(t, finding.WriteJSON(&out))
		require.True(t, json.Valid([]byte(out.String())))
		for _, r := range text(t, finding) + out.String() {
			require.True(t, unicode.IsPrint(r) || r == '\n', "%U", r)
		}
	})
}

func TestThePhaseAndTheDeviceComeFromTheFirstCause(t *testing.T) {
	const nccl = "h:1:7 [1] alloc.h:2 NCCL WARN Cuda failure 2 'out of memory'\nCUDA error: unhandled cuda error\n  current device: 0, in function f at x.cu:1\n"
	for log, want := range map[string]string{
		nccl:                   "oom-load CUDA1",
		started + ready + nccl: "oom-runtime CUDA1",
		"radv/amdgpu: Not enough memory for command submission.\nerror loading model: vk::Queue::submit: ErrorDeviceLost\n": "oom-load ",
		started + "ggml-backend-meta.cpp:1522: GGML_ASSERT(bufs.back() != nullptr) failed\n":                                "oom-load ",
		"srv start: couldn't bind HTTP server socket, hostname: a, port: 1\n" + served:                                      "port-in-use ",
		"[ 9.1] amdgpu 0000:03:00.0: amdgpu: [gfxhub] page fault (src_id:0 ring:24 vmid:8 pasid:1)\n":                       "crash ",
	} {
		f := read(t, log)
		assert.Equal(t, want, string(f.Cause)+" "+f.Device, log)
	}
}

func TestALostDraftIsNamedAndIsNoFailure(t *testing.T) {
	const lost = kvOOM + "failed to create draft context\n"
	f := read(t, lost+"srv    load_model: speculative decoding context not initialized\n")
	assert.Equal(t, diagnosis.Benign, f.Cause)
	assert.Contains(t, text(t, f), "no speculative decoding")
	assert.Equal(t, diagnosis.OOMLoad, read(t, lost+"main: exiting due to model loading error\n").Cause)
}

func TestAdviceFitsTheLog(t *testing.T) {
	const sycl, metal = "ERROR_OUT_OF_DEVICE_MEMORY\n", "error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)\n"
	for _, c := range []struct{ load, failure, given, withheld string }{
		{"", poolOOM, flash, noSpeculation},
		{"llama_context: flash_attn    = enabled\n", poolOOM, smallerStep, flash},
		{"llama_context: n_ubatch      = 256\n", poolOOM, lessContext, "-ub"},
		{"llama_context: n_ubatch      = 4096\n", poolOOM, "-ub 512", smallerStep},
		{"adding speculative implementation 'ngram-mod'\n", poolOOM, noSpeculation, rebalance},
		{"", "CUDA error: out of memory\n", "nvidia-smi", "amd-smi"},
		{"", "ROCm error: out of memory\n", "amd-smi", "nvidia-smi"},
		{"", "radv/amdgpu: Not enough memory for command submission.\n", "amd-smi", "nvidia-smi"},
		{"", sycl, "xpu-smi", "nvidia-smi"},
		{"", metal, "Activity Monitor", "nvidia-smi"},
	} {
		advice := strings.Join(read(t, started+c.load+ready+c.failure).Advice, "\n")
		assert.Contains(t, advice, c.given, c)
		assert.NotContains(t, advice, c.withheld, c)
	}
}
