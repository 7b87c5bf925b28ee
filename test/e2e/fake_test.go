package e2e

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/logparse/diagnosis"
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
	)
	panic(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.Method == http.MethodGet:
		case fault == "compute":
			w.WriteHeader(http.StatusInternalServerError)
			fmt.Fprint(w, `{"error":{"code":500,"message":"Compute error.","type":"server_error"}}`)
			return
		case fault == "leak":
			leaked = append(leaked, bytes.Repeat([]byte{1}, 16<<20))
		}
		fmt.Fprint(w, `{"tokens_predicted":1}`)
	})))
}

func serveFaulty(t *testing.T, fault string) *operator.Warden {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	return operator.Serve(t, []string{faultVariable + "=" + fault}, rig.CPU9222, "tiny", "-c 512 --cache-ram 0 --warden-poll 20ms --warden-server "+self)
}

func TestRepeatedComputeErrorsCountAsAFailure(t *testing.T) {
	t.Parallel()
	w := serveFaulty(t, "compute")
	first := w.Status().ServerPID
	for range 3 {
		require.ErrorContains(t, w.Generate(1), "Compute error")
	}
	assert.Equal(t, operator.Restarts{diagnosis.Crash: 1}, w.AwaitSuccessor(first).Restarts)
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
