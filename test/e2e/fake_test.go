package e2e

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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

// With this variable set, the test binary plays a server with a fault that the real one cannot be given.
const faultVariable = "E2E_FAULT"

func TestMain(m *testing.M) {
	if fault := os.Getenv(faultVariable); fault != "" {
		playServer(fault)
		return
	}
	m.Run()
}

func playServer(fault string) {
	host := slices.Index(os.Args, "--host")
	if host < 0 {
		return // the warden only asks what it can do
	}
	listener, err := net.Listen("unix", os.Args[host+1])
	if err != nil {
		panic(err)
	}
	var (
		mu     sync.Mutex
		leaked [][]byte
		asked  atomic.Int64
	)
	successor := os.Mkdir(os.Args[host+1]+".first", 0o700) != nil
	panic(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch message, fails := strings.CutPrefix(fault, "500 "); {
		case fault == "slots" && r.URL.Path == "/slots" && asked.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case fault == "slots" && !successor && (r.URL.Path == "/slots" || r.Method == http.MethodPost),
			fault == "lora" && successor && r.URL.Path == "/lora-adapters":
			select {}
		case r.URL.Path == "/lora-adapters":
			fmt.Fprint(w, `[{"id":0,"path":"a","scale":0.5}]`)
			return
		case r.Method == http.MethodGet:
		case fails:
			w.WriteHeader(http.StatusInternalServerError)
			fmt.Fprintf(w, `{"error":{"code":500,"message":%q,"type":"server_error"}}`, message)
			return
		case fault == "leak":
			mu.Lock()
			defer mu.Unlock()
			leaked = append(leaked, bytes.Repeat([]byte{1}, 16<<20))
		}
		fmt.Fprint(w, `{"tokens_predicted":1}`)
	})))
}

func serveFaulty(t *testing.T, fault string) *operator.Warden {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	return operator.Serve(t, []string{faultVariable + "=" + fault}, rig.CPU9222, "tiny", "-c 512 --cache-ram 0 --warden-hang-timeout 2s --warden-poll 20ms --warden-server "+self)
}

func TestAServerThatFailsEveryRequestIsReplaced(t *testing.T) {
	t.Parallel()
	for _, message := range []string{"Compute error.", "decode() failed: vk::Queue::submit: ErrorDeviceLost", "words of a later build"} {
		t.Run(message, func(t *testing.T) {
			t.Parallel()
			w := serveFaulty(t, "500 "+message)
			first := w.Status().ServerPID
			for range 3 {
				require.ErrorContains(t, w.Generate(1), message)
			}
			assert.Equal(t, operator.Restarts{diagnosis.Crash: 1}, w.AwaitSuccessor(first).Restarts)
		})
	}
}

func TestOneRefusedQuestionDoesNotEndHangDetection(t *testing.T) {
	t.Parallel()
	w := serveFaulty(t, "slots")
	require.NoError(t, w.Generate(1))
	assert.Equal(t, operator.Restarts{diagnosis.Hang: 1}, w.Restarts())
}

func TestRestoringLoRAScalesHasADeadline(t *testing.T) {
	t.Parallel()
	w := serveFaulty(t, "lora")
	w.Post("/lora-adapters", "[]")
	w.SignalServer(syscall.SIGKILL)
	w.AwaitStatus("it gave up on the next", func(s status.Snapshot) bool { return s.Restarts[diagnosis.Hang] > 0 })
}

func TestAHostLeakIsRecycled(t *testing.T) {
	t.Parallel()
	w := serveFaulty(t, "leak")
	first := w.Status()
	w.Await("it was seen to leak", func() bool {
		require.NoError(t, w.Generate(1))
		time.Sleep(50 * time.Millisecond) // so that the growth is a trend, and no single step
		s := w.Status()
		return len(s.Restarts) > 0 || s.Host.Exhaustion != nil && *s.Host.Drift > 256*mib
	})
	assert.Equal(t, operator.Restarts{diagnosis.Leak: 1}, w.AwaitSuccessor(first.ServerPID).Restarts)
}
