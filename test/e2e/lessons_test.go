package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// assertNothingLasts compares a launch on that state folder with one on an empty folder.
func assertNothingLasts(t *testing.T, env []string, model, flags, state string) {
	t.Helper()
	var launches [2]status.Snapshot
	var plans [2]struct{ Devices json.RawMessage }
	for i, dir := range []string{t.TempDir(), state} {
		args := []string{"plan", "--json", "--warden-server", rig.Server(t, rig.CUDA7880), "-m", rig.Model(t, model), "--warden-state-dir", dir}
		plan := rig.Run(t, env, rig.Warden(t), append(args, strings.Fields(flags)...)...)
		require.Zero(t, plan.Wait())
		require.NoError(t, json.Unmarshal([]byte(plan.Stdout()), &plans[i]))

		w := operator.Serve(t, env, rig.CUDA7880, model, flags+" --warden-state-dir "+dir)
		launches[i] = w.Status()
		w.Stop()
	}
	assert.Equal(t, planned(launches[0]), planned(launches[1]))
	assert.Equal(t, launches[0].Line, launches[1].Line)
	assert.JSONEq(t, string(plans[0].Devices), string(plans[1].Devices))
	for _, lesson := range launches[1].Lessons {
		assert.Contains(t, lesson.What, "typed flags may be changed")
	}
}

func TestANeighbourDuringALoadIsNotTakenForTheServer(t *testing.T) {
	t.Parallel()
	const tight = "-c 8192 -ngl 99 -np 1 -fa off -ub 512"
	sim, state := rig.NewSim(t, "3400 100 8.6 Small GPU"), t.TempDir()
	sim.Set("hide_processes", 1)
	visit := filepath.Join(t.TempDir(), "visited")
	server := wrapper(t, rig.CUDA7880, fmt.Sprintf("mkdir %s && echo 480 >%s/neighbour_mib.0", visit, sim.Dir))
	flags := tight + " --warden-server " + server
	w := operator.Start(t, sim.Env(), rig.CUDA7880, small, flags+" --warden-state-dir "+state)
	w.AwaitServing()
	w.Stop()
	sim.Set("neighbour_mib.0", 0)
	assertNothingLasts(t, sim.Env(), small, flags, state)
}

func TestADeathThatNVMLCouldNotSeeTeachesNothing(t *testing.T) {
	t.Parallel()
	sim, state := rig.NewSim(t, rig.RTX3060), t.TempDir()
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, hungry+"--warden-state-dir "+state)
	sim.Set("nvml_error", 999)
	w.AwaitStatus("NVML was down", func(s status.Snapshot) bool { return !*s.NVML })
	takeFreeMemory(sim)
	require.NoError(t, w.Prompt(14000))
	assert.Equal(t, operator.Restarts{diagnosis.OOMRuntime: 1}, w.AwaitServing().Restarts)
	w.Stop()
	sim.Set("nvml_error", 0)
	sim.Set("neighbour_mib.0", 0)
	assertNothingLasts(t, sim.Env(), small, hungry, state)
}

func TestAGrowingNeighbourCutsNoStreamAndIsNoLeak(t *testing.T) {
	t.Parallel()
	sim, state := rig.NewSim(t, rig.RTX3060), t.TempDir()
	sim.Set("hide_processes", 1)
	const flags = "-c 4096 -ngl 99 --warden-poll 50ms --warden-drain-timeout 100ms"
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, "tiny", flags+" --warden-state-dir "+state)
	for range 2 {
		sim.Set("sync_delay_us", 2000)
		stream := operator.Meanwhile(func() error {
			_, events := w.Post("/completion", `{"prompt":[300],"n_predict":2000,"ignore_eos":true,"stream":true,"logit_bias":[[400,100]]}`)
			if !strings.Contains(events, `"stop":true`) {
				return fmt.Errorf("the stream was cut: %s", events[max(len(events)-200, 0):])
			}
			return nil
		})
		w.AwaitBusy()
		for held, step := 0, int(sim.Free(0)/mib/11); held < 10*step; {
			held += step
			sim.Set("neighbour_mib.0", held)
			w.AwaitStatus("it saw the step", func(s status.Snapshot) bool { return len(s.Devices) > 0 && *s.Devices[0].Free == sim.Free(0) })
		}
		w.Await("it had judged the growth", func() bool { return strings.Contains(w.Output(), "restarting because") })
		sim.Set("sync_delay_us", 0)
		require.NoError(t, stream())
		w.AwaitStatus("it was recycled", func(s status.Snapshot) bool { return s.State == status.Serving && *s.Devices[0].Drift == 0 })
		sim.Set("neighbour_mib.0", 0)
	}
	assert.Empty(t, w.Status().Lessons)
	w.Stop()
	assertNothingLasts(t, sim.Env(), "tiny", flags, state)
}

func TestMemoryThatNVMLLeavesOutIsNotLearnedAsAnOverestimate(t *testing.T) {
	t.Parallel()
	for name, env := range map[string][]string{"managed": {"GGML_CUDA_ENABLE_UNIFIED_MEMORY=1"}, "any other": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const flags = "-c 8192 -ngl 99"
			sim, state := rig.NewSim(t, rig.RTX3060), t.TempDir()
			sim.Set("listed_cap_mib", 256)
			w := operator.Serve(t, append(sim.Env(), env...), rig.CUDA7880, large, flags+" --warden-state-dir "+state)
			assert.Empty(t, w.Status().Lessons)
			assert.Empty(t, w.Restarts())
			w.Stop()
			assertNothingLasts(t, append(sim.Env(), env...), large, flags, state)
		})
	}
}

func TestAProjectorsRoomForLargeImagesIsKept(t *testing.T) {
	t.Parallel()
	const model = "qwen3-vl-8b-q4k"
	sim, state, flags := rig.NewSim(t, rig.RTX3060), t.TempDir(), "-c 4096 --mmproj "+rig.Model(t, "qwen3-vl-8b-mmproj-f16")
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, model, flags+" --warden-state-dir "+state)
	s := w.Status()
	assert.Empty(t, s.Lessons)
	assert.Greater(t, *s.Devices[0].Predicted, sim.Used()[0]+200*mib)
	w.Stop()
	assertNothingLasts(t, sim.Env(), model, flags, state)
}

func TestAChoiceMadeBesideANeighbourIsMadeAgain(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	sim.Set("neighbour_mib.0", 9800)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, "--warden-poll 50ms --warden-restore-after 50ms")
	cramped := w.Status()
	sim.Set("neighbour_mib.0", 0)
	s := w.AwaitSuccessor(cramped.ServerPID)
	assert.Greater(t, s.Context, 2*cramped.Context)
	assert.Equal(t, operator.Restarts{diagnosis.Restore: 1}, s.Restarts)
}

// unforeseen has a server die of a cost that comes after its check, and returns the status of the degraded one.
func unforeseen(t *testing.T, sim *rig.Sim, flags string) (*operator.Warden, status.Snapshot) {
	t.Helper()
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, hungry+"--no-warmup "+flags)
	// The first prompt pays for the cuBLAS handle, and a neighbour is gone before any sample shows it.
	sim.Set("cublas_mib", int((sim.Free(0)+bytesize.MiB)/mib))
	answer := operator.Meanwhile(func() error { return w.Prompt(2000) })
	w.AwaitStatus("it was restarted", restarted)
	sim.Set("cublas_mib", 32)
	require.NoError(t, answer())
	s := w.AwaitServing()
	require.True(t, s.Degraded)
	return w, s
}

func TestALessonIsShownAndCanBeForgotten(t *testing.T) {
	t.Parallel()
	sim, flags := rig.NewSim(t, "4400 100 8.6 Small GPU"), "--warden-restore-after 1s --warden-state-dir "+t.TempDir()
	w, degraded := unforeseen(t, sim, flags)
	const lesson = `of CUDA0 is left unused: .* ran out of memory.*, \d+ s ago; tried without in \d+ (s|min)`
	_, shown := w.Command("status")
	assert.Regexp(t, lesson, shown)
	_, shown = w.Command(append([]string{"plan", "--warden-server", rig.Server(t, rig.CUDA7880), "-m", rig.Model(t, small)},
		strings.Fields(hungry+"--no-warmup "+flags)...)...)
	assert.Regexp(t, lesson, shown)

	code, _ := w.Command(append([]string{"forget"}, strings.Fields(flags)[2:]...)...)
	assert.Zero(t, code)
	assert.Empty(t, w.Status().Lessons)
	assert.False(t, w.AwaitSuccessor(degraded.ServerPID).Degraded)
}

func TestALessonThatCostsIsTriedWithout(t *testing.T) {
	t.Parallel()
	w, degraded := unforeseen(t, rig.NewSim(t, "4400 100 8.6 Small GPU"), "--warden-restore-after 30ms")
	s := w.AwaitSuccessor(degraded.ServerPID)
	assert.Equal(t, "serving as asked", s.Line)
	require.NoError(t, w.Fill())
	assert.False(t, w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL)).Degraded)
}
