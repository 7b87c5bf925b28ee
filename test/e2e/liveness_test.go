package e2e

import (
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// giveUpAfter sends a request as a client with a short timeout does.
func giveUpAfter(patience time.Duration, w *operator.Warden, request string) {
	client := http.Client{Timeout: patience}
	if response, err := client.Post(w.URL+"/completion", "application/json", strings.NewReader(request)); err == nil {
		response.Body.Close()
	}
}

func restarted(s status.Snapshot) bool { return len(s.Restarts) > 0 }

func TestAHangIsFoundThoughItsOnlyClientKeepsGivingUp(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, "tiny", "-c 512 --warden-hang-timeout 8s --warden-poll 50ms")
	sim.Set("hang", 1)
	w.Await("it was replaced", func() bool {
		giveUpAfter(200*time.Millisecond, w, `{"prompt":[300],"n_predict":2}`)
		time.Sleep(1500 * time.Millisecond)
		return restarted(w.Status())
	})
	assert.Equal(t, operator.Restarts{diagnosis.Hang: 1}, w.Restarts())
}

func TestAFrozenIdleServerIsNotReadyAndIsReplaced(t *testing.T) {
	t.Parallel()
	port := rig.Port(t)
	w := operator.Serve(t, nil, rig.CPU9222, "tiny", "-c 512 --warden-hang-timeout 4s --warden-metrics 127.0.0.1:"+port)
	frozen := w.SignalServer(syscall.SIGSTOP)
	w.Await("it was not ready", func() bool {
		code, _ := rig.Connect(t, "127.0.0.1:"+port).Get("/readyz")
		return code == http.StatusServiceUnavailable
	})
	require.NoError(t, w.Generate(2))
	assert.Equal(t, operator.Restarts{diagnosis.Hang: 1}, w.AwaitSuccessor(frozen).Restarts)
}

func TestAServerThatThawsIsKept(t *testing.T) {
	t.Parallel()
	w := operator.Serve(t, nil, rig.CPU9222, "tiny", "-c 512")
	pid := w.SignalServer(syscall.SIGSTOP)
	answer := operator.Meanwhile(func() error { return w.Generate(2) })
	w.AwaitOutput("the server does not answer")
	require.NoError(t, syscall.Kill(pid, syscall.SIGCONT))
	require.NoError(t, answer())
	assert.Equal(t, pid, w.AwaitServing().ServerPID)
}

func TestASIGTERMDuringTheWarmUpIsNoticed(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	sim.Set("sync_delay_us", 100000)
	w := operator.Start(t, sim.Env(), rig.CUDA7880, "tiny", "-c 1024")
	w.AwaitOutput("new prompt")
	dying := w.AwaitStatus("it had a server", func(s status.Snapshot) bool { return s.ServerPID != 0 })
	require.NoError(t, syscall.Kill(dying.ServerPID, syscall.SIGTERM))
	w.AwaitStatus("it was replaced", restarted)
	assert.NotContains(t, w.Output(), "ready on")
	sim.Set("sync_delay_us", 0)
	w.AwaitServing()
}

func TestAPauseOfWardenAndServerTogetherIsNoHang(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, "tiny", "-c 512 --warden-hang-timeout 4s --warden-poll 50ms")
	sim.Set("hang", 1) // one long batch, so that a question is out
	answer := operator.Meanwhile(func() error { return w.Generate(4) })
	w.AwaitStatus("it had asked", func(s status.Snapshot) bool { return s.Requests.Stalled > 1.1 })
	family := w.Family()
	for _, pid := range family {
		require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	}
	time.Sleep(5 * time.Second)
	sim.Set("hang", 0)
	for _, pid := range family { // the warden is the first to go on
		_ = syscall.Kill(pid, syscall.SIGCONT) // a server that was taken for hung is gone
		time.Sleep(50 * time.Millisecond)
	}
	require.NoError(t, answer())
	assert.Empty(t, w.Restarts())
}

func TestTokenizingAHugePromptIsNoHang(t *testing.T) {
	t.Parallel()
	w := operator.Serve(t, nil, rig.CPU9222, "tiny", "-c 512 --warden-hang-timeout 2s")
	code, body := w.Post("/completion", `{"n_predict":1,"prompt":"`+strings.Repeat("hello world ", 19<<20/12)+`"}`)
	assert.Equal(t, http.StatusBadRequest, code, body)
	assert.Empty(t, w.Restarts())
}

func TestErrorsThatClientsCauseRestartNothing(t *testing.T) {
	t.Parallel()
	tooLarge := `{"input":[` + strings.Repeat("300,", 100) + `300]}`
	for name, test := range map[string]struct{ flags, path, request string }{
		"chat":       {"", "/completion", "{"},
		"embeddings": {"--embeddings --pooling mean -ub 32", "/v1/embeddings", tooLarge},
		"reranking":  {"--rerank -ub 32", "/v1/rerank", "{"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := operator.Serve(t, nil, rig.CPU9222, "tiny", "-c 512 --warden-poll 20ms "+test.flags)
			for range 3 {
				code, body := w.Post(test.path, test.request)
				require.Equal(t, http.StatusInternalServerError, code, body)
			}
			assert.Never(t, func() bool { return restarted(w.Status()) }, time.Second, 20*time.Millisecond)
		})
	}
}
