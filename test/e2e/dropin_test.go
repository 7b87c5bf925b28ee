package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

func TestFlagsAndVariablesReachTheServerAsTyped(t *testing.T) {
	t.Parallel()
	typed := []string{"--model", rig.Model(t, "tiny"), "--ctx_size", "512", "--alias", "a b'\"$x", "--top-k", "3", "--ctx_size", "1024"}
	w := operator.Watch(t, rig.Start(t, []string{"LLAMA_ARG_N_PARALLEL=2", "LLAMA_WARDEN_SERVER=" + rig.Server(t, rig.CPU9222)}, rig.Warden(t), typed...))
	s := w.AwaitServing()

	server, err := procfs.NewProc(s.ServerPID)
	require.NoError(t, err)
	argv, err := server.CmdLine()
	require.NoError(t, err)
	assert.Equal(t, typed, argv[1:1+len(typed)])
	assert.Equal(t, 512, s.Context, "1,024 tokens shared by the two slots of the environment")
}

func TestInstalledAsLlamaServerItFindsTheRealOne(t *testing.T) {
	t.Parallel()
	link := filepath.Join(t.TempDir(), "llama-server")
	require.NoError(t, os.Symlink(rig.Warden(t), link))
	env := []string{"PATH=" + filepath.Dir(link) + ":" + filepath.Dir(rig.Server(t, rig.CPU9222))}

	version := rig.Run(t, env, link, "--version")
	assert.Equal(t, 0, version.Wait())
	assert.Equal(t, rig.Run(t, nil, rig.Server(t, rig.CPU9222), "--version").Output(), version.Output())

	w := operator.Watch(t, rig.Start(t, env, link, "-m", rig.Model(t, "tiny")))
	w.AwaitServing()
	assert.NoError(t, w.Generate(4))
}

func TestWithNoDriverItServesLogsJSONAndStopsCleanly(t *testing.T) {
	t.Parallel()
	const prompt = "a confidential prompt"
	w := operator.Serve(t, nil, rig.CPU9222, "tiny", "-c 1024 --warden-log-format json")
	code, _ := w.Post("/completion", `{"prompt":"`+prompt+`","n_predict":4}`)
	require.Equal(t, http.StatusOK, code)
	_, hasNVML := w.Metric("nvml_up")
	used, _ := w.Metric("host_used_bytes")
	assert.False(t, hasNVML)
	assert.Positive(t, used)

	w.Signal(syscall.SIGINT)
	assert.Equal(t, 0, w.Wait())
	assert.Empty(t, w.Family())
	assert.Contains(t, w.Stderr(), "server is listening", "the server's own output")
	assert.NotContains(t, w.Output(), "buffer size", "lines that only the warden asked for")
	assert.NotContains(t, w.Output(), prompt)

	var messages []string
	for line := range strings.Lines(w.Stderr()) {
		var record struct {
			Message string `json:"@message"`
		}
		if json.Unmarshal([]byte(line), &record) == nil {
			messages = append(messages, record.Message)
		}
	}
	assert.Contains(t, messages, "starting llama-server")
}

func TestAKilledWardenLeavesNoServer(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]string{"direct": ":", "behind a script": `$server "$@"; exit`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sim := rig.NewSim(t, rig.RTX3060)
			w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, "-c 1024 --warden-server "+wrapper(t, rig.CUDA7880, before))
			require.Positive(t, sim.Used()[0])
			w.Signal(syscall.SIGKILL)
			w.Wait()
			assert.Eventually(t, func() bool { return len(w.Family()) == 0 && sim.Used()[0] == 0 }, rig.Patience, 10*time.Millisecond)
		})
	}
}

func TestAStopDrainsFirst(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, "-c 1024 --warden-drain-timeout 3m")
	sim.Set("sync_delay_us", 2000)
	answer := operator.Meanwhile(func() error { return w.Generate(40) })
	w.AwaitBusy()
	w.Signal(syscall.SIGTERM)
	assert.NoError(t, answer())
	assert.Equal(t, 0, w.Wait())
}

func TestAStopDuringTheLoadIsClean(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	sim.Set("hang", 1)
	w := operator.Start(t, sim.Env(), rig.CUDA7880, small, "-c 1024")
	w.Await("the weights were loaded", func() bool { return sim.Used()[0] > 1024*mib })
	code, body := w.Get("/health")
	assert.Equal(t, http.StatusServiceUnavailable, code)
	assert.Contains(t, body, "Loading model")
	w.Signal(syscall.SIGTERM)
	assert.Equal(t, 0, w.Wait())
	assert.Empty(t, w.Family())
}

func TestAStopEndsAHungServerAtTheDeadline(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, "-c 1024 --warden-drain-timeout 200ms --warden-poll 50ms")
	sim.Set("hang", 1)
	answer := operator.Meanwhile(func() error { return w.Generate(4) })
	w.AwaitStatus("it had the request", func(s status.Snapshot) bool { return s.Requests.InFlight == 1 })
	w.Signal(syscall.SIGTERM)
	assert.ErrorContains(t, answer(), "status 503")
	assert.Equal(t, 0, w.Wait())
	assert.Empty(t, w.Family())
}

func TestAReaderThatNeverReadsDoesNotStallInference(t *testing.T) {
	t.Parallel()
	fifo := filepath.Join(t.TempDir(), "output")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	w := operator.Watch(t, rig.Start(t, nil, "sh", "-c", `exec "$@" 1<>`+fifo+` 2>&1`, "sh",
		rig.Warden(t), "--warden-server", rig.Server(t, rig.CPU9222), "--warden-poll", "50ms", "-m", rig.Model(t, "tiny"), "-v"))
	w.AwaitServing()
	w.Await("output was dropped", func() bool { // at this verbosity the server logs each body
		w.Post("/tokenize", fmt.Sprintf(`{"content":"a","padding":%q}`, strings.Repeat("x", 1<<20)))
		return w.Status().Dropped > 0
	})
	require.NoError(t, w.Generate(4))
	w.Signal(syscall.SIGTERM)
	assert.Equal(t, 0, w.Wait())
}

func TestWhatWillNotWorkStopsAtOnce(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { taken.Close() })
	_, port, _ := net.SplitHostPort(taken.Addr().String())

	for name, test := range map[string]struct {
		flags, want string
		code        int
	}{
		"a bad flag":      {"--no-such-flag", "--no-such-flag", exitNever},
		"a bad value":     {"-ctk q3_z", "q3_z", exitNever},
		"a bad mix":       {"-ctv q8_0 -fa off", "flash attention", exitNever},
		"a bad template":  {"--chat-template {%", "template", exitNever},
		"a bad setting":   {"--warden-mode force", "enforce, fit, observe", exitNever},
		"a bad model":     {"-m " + writeFile(t, "page.gguf", "<html>Not found</html>"), "not a GGUF", exitNever},
		"a missing model": {"-m /absent.gguf", "/absent.gguf", exitLater},
		"no server":       {"--warden-server /absent", "/absent", exitLater},
		"a taken port":    {"--port " + port, "in use", exitLater},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := operator.Start(t, rig.NewSim(t, rig.RTX3060).Env(), rig.CUDA7880, small, "-c 1024 "+test.flags)
			assert.Equal(t, test.code, w.Wait())
			assert.Contains(t, w.Stderr()[strings.LastIndex(w.Stderr(), "llama-warden:"):], test.want)
			assert.LessOrEqual(t, strings.Count(w.Output(), "starting llama-server"), 1)
		})
	}
}

func TestAModelIsEstimatedOnceItHasBeenDownloaded(t *testing.T) {
	t.Parallel()
	// The packaged builds download only over TLS from real hosts, so a script stands in for that step.
	cache := t.TempDir()
	server := wrapper(t, rig.CUDA7880, fmt.Sprintf("ln -sf %s %s/model.gguf", rig.Model(t, large), cache))
	sim := rig.NewSim(t, rig.RTX3090)
	w := operator.Watch(t, rig.Start(t, append(sim.Env(), "LLAMA_CACHE="+cache), rig.Warden(t),
		"--warden-server", server, "-mu", "http://127.0.0.1:1/model.gguf", "--offline", "-fa", "off"))
	s := w.AwaitServing()
	require.NotNil(t, s.Devices[0].Predicted)
	require.NoError(t, w.Fill(), "with --fit's own choice this prompt aborts the server")
	assert.Equal(t, operator.Restarts{diagnosis.Replan: 1}, w.Restarts())
}

func TestSecretsAppearNowhere(t *testing.T) {
	t.Parallel()
	secrets := []string{"sk-flag-0123456789", "sk-env-0123456789", "sk-file-0123456789", "hf_token0123456789"}
	sim, state, port := rig.NewSim(t, rig.RTX3060), t.TempDir(), rig.Port(t)
	flags := fmt.Sprintf("-c 1024 --api-key %s --api-key-file %s --hf-token %s --warden-state-dir %s --warden-log-level trace --warden-metrics 127.0.0.1:%s",
		secrets[0], writeFile(t, "keys", "\ufeff"+secrets[2]+"\r\n"), secrets[3], state, port)
	w := operator.Start(t, append(sim.Env(), "LLAMA_API_KEY="+secrets[1]), rig.CUDA7880, small, flags)
	w.APIKey = secrets[2]
	w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL))
	require.NoError(t, w.Generate(4))

	var everything []string
	launch := slices.Concat([]string{"plan", "--warden-server", rig.Server(t, rig.CUDA7880), "-m", rig.Model(t, small)}, strings.Fields(flags))
	for _, command := range [][]string{{"status"}, {"status", "--json"}, launch, append(slices.Clip(launch), "--json"), append(slices.Clip(launch), "-c", "9000000", "-ngl", "99")} {
		_, output := w.Command(command...)
		require.Contains(t, output, "CUDA0")
		everything = append(everything, output)
	}
	for _, path := range []string{"/metrics", "/status"} {
		code, body := rig.Connect(t, "127.0.0.1:"+port).Get(path)
		require.Equal(t, http.StatusOK, code)
		everything = append(everything, body)
	}
	files, err := filepath.Glob(filepath.Join(state, "*"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, path := range files {
		file, err := os.Open(path)
		require.NoError(t, err)
		text, _ := io.ReadAll(file) // a folder has none
		file.Close()
		everything = append(everything, string(text))
	}
	for _, secret := range secrets {
		assert.NotContains(t, strings.Join(append(everything, w.Output()), "\n"), secret)
	}
}
