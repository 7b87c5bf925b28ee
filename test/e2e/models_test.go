package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// threeModels has two that cannot share a card of 24 GB, and one that fits beside either. None needs much RAM.
func threeModels(t *testing.T, more ...string) string {
	t.Helper()
	return operator.Presets(t, append(more, "[*]\nngl = 99\nt = 1\ncache-ram = 0\n\n",
		operator.Preset(t, "first", "mistral-small-24b-q6k", "c=2048 np=1"),
		operator.Preset(t, "second", "mistral-small-24b-q6k", "c=2048 np=1"),
		operator.Preset(t, "small", "llama3.2-1b-q8", "c=2048 np=1"))...)
}

func serveThree(t *testing.T, flags string, more ...string) (*operator.Warden, *rig.Sim) {
	t.Helper()
	sim := rig.NewSim(t, rig.RTX3090)
	return operator.ServeModels(t, sim.Env(), rig.CUDA7880, threeModels(t, more...), flags), sim
}

func TestModelsThatCannotShareACardTakeTurns(t *testing.T) {
	t.Parallel()
	w, _ := serveThree(t, "")
	for _, model := range []string{"small", "first", "second", "first"} {
		require.NoError(t, w.Ask(model, 10, false))
	}
	assert.Equal(t, status.ModelUnloaded, w.Model("second").State)
	assert.EqualValues(t, 1, w.Model("small").Loads, "it was never in the way")
	assert.Empty(t, w.Model("first").Totals.Restarts)

	small := w.Model("small").Server.ServerPID
	require.NoError(t, syscall.Kill(w.Model("first").Server.ServerPID, syscall.SIGKILL))
	require.NoError(t, w.Ask("first", 10, true))
	w.SignalServer(syscall.SIGKILL) // the catalogue
	require.NoError(t, w.Ask("small", 10, true))
	assert.Equal(t, small, w.Model("small").Server.ServerPID, "a fault elsewhere does not touch it")
	assert.Equal(t, operator.Restarts{diagnosis.Killed: 1}, w.Model("first").Totals.Restarts)

	w.AwaitServing()
	code, text := w.Command("status")
	assert.Zero(t, code, text)
	assert.Regexp(t, `second +unloaded +1`, text)
	family := w.Family()
	w.Stop()
	for _, pid := range family {
		assert.Error(t, syscall.Kill(pid, 0), "process %d is left", pid)
	}
}

func TestAPlanDoesNotDependOnWhatElseIsLoaded(t *testing.T) {
	t.Parallel()
	w, _ := serveThree(t, "", operator.Preset(t, "chosen", "llama3-8b-q4km", ""))
	alone := w.ContextOf("chosen")
	require.NoError(t, errors.Join(w.Ask("small", 10, false), w.Ask("first", 10, false)))
	require.Equal(t, status.ModelUnloaded, w.Model("chosen").State)
	assert.Equal(t, alone, w.ContextOf("chosen"))
}

func TestABusyModelIsDrainedForAnother(t *testing.T) {
	t.Parallel()
	w, sim := serveThree(t, "--warden-longest-wait 1s")
	sim.Set("sync_delay_us", 200)
	var stops []func() error
	for range 4 {
		stops = append(stops, operator.Repeatedly(func() error { return w.Ask("first", 10, true) }))
	}
	w.AwaitModel("first", status.ModelLoaded)
	assert.NoError(t, w.Ask("second", 10, false))
	for _, stop := range stops {
		assert.NoError(t, stop())
	}
	assert.Empty(t, w.Model("first").Totals.Continued, "no stream was cut to make room")
}

func TestAModelThatCannotLoadFailsAlone(t *testing.T) {
	t.Parallel()
	w, _ := serveThree(t, "", operator.Preset(t, "huge", "llama3-8b-q4km", "c=131072 np=1 ctk=f32 ctv=f32"), "[absent]\nmodel = /nowhere.gguf\n\n")
	require.NoError(t, w.Ask("first", 10, false))
	assert.ErrorContains(t, w.Ask("huge", 10, false), "500")
	assert.Contains(t, w.Model("huge").Failure, "Any one of these fits")
	assert.ErrorContains(t, w.Ask("absent", 10, false), "/nowhere.gguf")
	assert.ErrorContains(t, w.Ask("unheard-of", 10, false), "400")
	assert.Equal(t, status.ModelLoaded, w.Model("first").State, "nothing is evicted for them")

	_, listing := w.Get("/models")
	assert.True(t, gjson.Get(listing, `data.#(id=="huge").status.failed`).Bool(), listing)
	_, series := w.Get("/warden/metrics")
	assert.Contains(t, series, `llama_warden_model_state{model="huge",state="failed"} 1`)
	assert.NotContains(t, series, "unheard-of")
}

func TestANeighbourEvictsAnIdleModelBeforeOneRunsOut(t *testing.T) {
	t.Parallel()
	w, sim := serveThree(t, "--warden-poll 50ms", operator.Preset(t, "deep", "llama3-8b-q4km", "c=32768 np=1 ctk=q8_0 ctv=q8_0 sleep-idle-seconds=1"))
	require.NoError(t, errors.Join(w.Ask("small", 10, false), w.Ask("deep", 10, false)))
	w.AwaitModel("deep", status.ModelSleeping)
	w.Await("its memory was free", func() bool { return sim.Free(0)>>20 > 20_000 })
	sim.Set("neighbour_mib.0", 15_500)
	w.AwaitModel("deep", status.ModelUnloaded)
	require.NoError(t, w.Ask("deep", 10, false))
	assert.Empty(t, w.Model("deep").Totals.Restarts)
	assert.Equal(t, status.ModelUnloaded, w.Model("small").State)
}

func TestEditingThePresetsRestartsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	for _, build := range []rig.Build{rig.CUDA7880, rig.CPU9222} {
		t.Run(string(build), func(t *testing.T) {
			t.Parallel()
			tiny := func(name, settings string) string { return operator.Preset(t, name, "tiny", "t=1 "+settings) }
			kept := tiny("kept", "c=512 load-on-startup=true")
			presets := operator.Presets(t, "\ufeff", strings.ReplaceAll(kept, "\n", "\r\n"), tiny("changed", "c=512"), tiny("removed", "c=512"))
			w := operator.ServeModels(t, rig.NewSim(t, rig.RTX3060).Env(), build, presets, "")
			pid := w.AwaitModel("kept", status.ModelLoaded).Server.ServerPID
			require.NoError(t, errors.Join(w.Ask("changed", 10, false), w.Ask("removed", 10, false)))
			assert.Len(t, w.Family(), 6, "the warden, its NVML helper, the catalogue and three models")

			stop := operator.Repeatedly(func() error { return errors.Join(w.Ask("kept", 10, true), w.Ask("changed", 10, true)) })
			w.Edit(presets, kept+tiny("changed", "c=1024")+tiny("added", "c=512"))
			w.Await("it had the new context", func() bool { return w.ContextOf("changed") == 1024 })
			w.AwaitModel("removed", "")
			assert.NoError(t, w.Ask("added", 10, false))

			assert.EqualValues(t, 1, w.Edit(presets, kept+"[broken]\nno-such-key = 1\n").Reloads.Rejected)
			w.AwaitOutput("cannot read its models")
			assert.NoError(t, stop())
			assert.Equal(t, pid, w.Model("kept").Server.ServerPID)
		})
	}
}

func TestARoutersFlagsMeanWhatTheyDoBare(t *testing.T) {
	t.Parallel()
	const odd = `a "b" ../c`
	keys := t.TempDir() + "/keys"
	require.NoError(t, os.WriteFile(keys, []byte("filed-secret\n"), 0o600))
	presets := operator.Presets(t, operator.Preset(t, odd, "tiny", "c=512 t=1 alias=odd"), operator.Preset(t, "other", "tiny", "c=512 t=1"))
	w := operator.ServeModels(t, []string{"LLAMA_API_KEY=other-secret"}, rig.CPU9222, presets, "--api-key-file "+keys+" --no-models-autoload --models-max 1")
	post := func(path, model string) int {
		code, _ := w.Post(path, fmt.Sprintf(`{"model":%q,"content":"a"}`, model))
		return code
	}
	assert.Equal(t, http.StatusUnauthorized, post("/models/load", "odd"))
	assert.Equal(t, http.StatusUnauthorized, post("/tokenize?autoload=true", "odd"))
	w.APIKey = "filed-secret"
	assert.Len(t, w.Family(), 2, "nothing loads without a key")

	assert.Equal(t, http.StatusBadRequest, post("/tokenize", "odd"))
	assert.Equal(t, http.StatusOK, post("/models/load", "odd"))
	assert.Equal(t, http.StatusBadRequest, post("/models/load", odd))
	assert.Equal(t, http.StatusOK, post("/tokenize", "odd"))
	assert.Equal(t, http.StatusOK, post("/tokenize?autoload=true", "other"))
	assert.Equal(t, status.ModelUnloaded, w.Model(odd).State, "one at most")
	assert.Equal(t, http.StatusOK, post("/models/unload", "other"))
	w.AwaitModel("other", status.ModelUnloaded)
	assert.Equal(t, http.StatusBadRequest, post("/models/unload", "other"))
	assert.Equal(t, http.StatusNotFound, post("/models/load", "none"))

	_, props := w.Get("/props")
	assert.Equal(t, `["router",1,false]`, gjson.Get(props, "[role,max_instances,models_autoload]").Raw)
	_, snapshot := w.Get("/warden/status")
	assert.NotContains(t, snapshot+w.Output(), "-secret")
}

func TestPlanShowsEveryModel(t *testing.T) {
	t.Parallel()
	plan := func(presets, gpus string, flags ...string) *rig.Process {
		return rig.Run(t, rig.NewSim(t, rig.RTX3090).Env(), rig.Warden(t),
			append([]string{"plan", "--warden-server", rig.Server(t, rig.CUDA7880), "--models-preset", presets, "--gpus", gpus}, flags...)...)
	}
	p := plan(threeModels(t), "24G", "--json")
	assert.Zero(t, p.Wait(), p.Output())
	assert.JSONEq(t, `[["small"],["small"],["first","second"]]`, gjson.Get(p.Stdout(), "models.#.can_load_beside").Raw)

	p = plan(threeModels(t), "8G")
	assert.Zero(t, p.Wait(), "one can load")
	assert.Regexp(t, `(?s)1 of 3 models can load.*first +refused.*Any one of these fits`, p.Stdout())
	assert.Equal(t, 78, plan(threeModels(t), "1G").Wait())
	assert.Equal(t, 78, plan(operator.Presets(t, "[a]\nno-such-key = 1\n"), "24G").Wait())
}
