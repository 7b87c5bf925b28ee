package parity

import (
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/rig"
)

const crowd = 1000

// holdCrowd has a crowd of clients wait out a restart, each with a body of this
// size, and returns how much the warden grew while they waited.
func holdCrowd(t testing.TB, size bytesize.Bytes) bytesize.Bytes {
	t.Helper()
	s := wrapped(t, rig.CUDA7880, tiny(t)...)
	s.AwaitReady()
	resident := func() bytesize.Bytes {
		stat, err := processStat(s.PID())
		require.NoError(t, err)
		return bytesize.Bytes(stat.ResidentMemory())
	}
	before := resident()

	s.sim.Set("hang", 1) // the next server will not finish loading
	s.kill()
	body := `{"prompt":[300],"n_predict":1}` + strings.Repeat(" ", int(size))
	answers := make([]func() answer, crowd)
	for i := range answers {
		answers[i] = s.postLater("/completion", body)
	}
	s.awaitMetric("requests_held", crowd)
	growth := resident() - before
	status, _ := s.Get("/health")
	assert.Equal(t, http.StatusServiceUnavailable, status)

	s.sim.Set("hang", 0)
	for _, answer := range answers {
		got := answer()
		require.Equal(t, http.StatusOK, got.status, got.body)
	}
	return growth
}

func TestAThousandClientsWaitOutARestart(t *testing.T) {
	t.Parallel()
	// The race detector's own memory would drown the warden's.
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		holdCrowd(t, 16*bytesize.KiB)
		return
	}
	const size = 256 * bytesize.KiB
	assert.Less(t, holdCrowd(t, size), crowd*size/3)
}

func TestMoreClientsThanDescriptorsWaitOutARestart(t *testing.T) {
	t.Parallel()
	s := start(t, rig.CUDA7880, "sh", slices.Concat(
		[]string{"-c", `ulimit -n 1024 && exec "$@"`, "sh", rig.Warden(t), "--warden-server", rig.Server(t, rig.CUDA7880)}, tiny(t))...)
	s.AwaitReady()
	s.sim.Set("hang", 1)
	answers := make([]func() answer, 1300)
	for i := range answers {
		answers[i] = s.postLater("/completion", `{"prompt":[300],"n_predict":1}`+strings.Repeat(" ", 16<<10))
	}
	s.AwaitOutput("raise the limit on open files")
	s.kill()
	s.sim.Set("hang", 0)
	for _, answer := range answers {
		got := answer()
		require.Equal(t, http.StatusOK, got.status, got.body)
	}
}
