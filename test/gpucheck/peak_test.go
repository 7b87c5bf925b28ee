//go:build cgo

package gpucheck

import (
	"flag"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/internal/nvml"
	"llama-warden/llama/bytesize"
	"llama-warden/test/rig"
)

// The warden's default margin, which has to cover what a prediction misses.
const margin = 256 * bytesize.MiB

// checkPeak fills the context, and compares the predictions with how far free memory fell in nvidia-smi.
func checkPeak(t *testing.T) {
	// The rig would leave these out.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return !strings.HasPrefix(variable, "CUDA_") && !strings.HasPrefix(variable, "GGML_")
	})
	args := append([]string{"-m", *model}, flag.Args()...)
	if *server != "" {
		args = append(args, "--warden-server", *server)
	}
	plan := rig.Run(t, env, *warden, append([]string{"plan", "--json"}, args...)...)
	require.Zero(t, plan.Wait(), "the warden will not start this launch")
	freeBefore := freeByUUID(t)

	running := rig.Start(t, env, *warden, args...)
	running.AwaitReady()
	require.NoError(t, running.Fill())
	code, status := running.Get("/warden/status")
	require.Equal(t, http.StatusOK, code, status)
	assert.False(t, gjson.Get(status, "degraded").Bool(), "the launch did not survive a full context")

	devices := gjson.Get(status, "devices.#(uuid)#").Array()
	require.NotEmpty(t, devices, "the server uses no NVIDIA card")
	freeAfter := freeByUUID(t)
	for _, d := range devices {
		name, uuid := d.Get("name").Str, d.Get("uuid").Str
		planned := bytesize.Bytes(gjson.Get(plan.Stdout(), `devices.#(name=="`+name+`").peak_bytes`).Int())
		predicted, observed := bytesize.Bytes(d.Get("predicted_bytes").Int()), freeBefore[uuid]-freeAfter[uuid]
		t.Logf("%s: planned %s, predicted after loading %s, observed %s", name, planned, predicted, observed)
		assert.LessOrEqual(t, observed, predicted+margin, "%s: the prediction is short by more than the margin", name)
		assert.LessOrEqual(t, predicted, observed+observed/10+margin, "%s: the prediction wastes the card", name)
	}
}

func freeByUUID(t *testing.T) map[string]bytesize.Bytes {
	t.Helper()
	monitor := nvml.NewMonitor(*warden)
	defer monitor.Close()
	sample, err := monitor.Sample(t.Context())
	require.NoError(t, err)
	free := map[string]bytesize.Bytes{}
	for _, card := range sample.Cards {
		free[card.UUID] = askSMI(t, card.UUID).free
	}
	return free
}
