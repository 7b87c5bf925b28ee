package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// hungry is a launch whose pool grows by half a gigabyte as its context fills.
const hungry = "-c 16384 -np 1 -ub 512 -fa off -ngl 99 --warden-poll 100ms "

func TestANeighbourDegradesTheServerUntilItLeaves(t *testing.T) {
	t.Parallel()
	for _, knob := range []string{"none", "hide_processes", "pid_offset"} {
		t.Run(knob, func(t *testing.T) {
			t.Parallel()
			sim := rig.NewSim(t, rig.RTX3060)
			sim.Set(knob, 100000)
			w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, hungry+"--warden-restore-after 200ms")
			asked := w.Status().Running

			takeFreeMemory(sim)
			require.NoError(t, w.Prompt(14000), "the prompt that killed the server is answered by the next")
			assert.Equal(t, operator.Restarts{diagnosis.OOMRuntime: 1}, w.AwaitServing().Restarts)
			w.AwaitOutput("degraded: ")
			assert.Regexp(t, `degraded: .* because other programs hold [\d,]+ MiB of CUDA0`, w.Output())
			degraded, _ := w.Metric("degraded")
			code, text := w.Command("status")
			assert.Equal(t, 1.0, degraded)
			assert.Equal(t, 1, code)
			assert.Regexp(t, `(?s)^degraded: .*asked .*running .*CUDA0.*oom-runtime`, text)
			require.NoError(t, w.Fill())

			stop := operator.Repeatedly(func() error { return w.Generate(4) })
			sim.Set("neighbour_mib.0", 0)
			s := w.AwaitStatus("it was restored", func(s status.Snapshot) bool { return s.State == status.Serving && !s.Degraded })
			assert.NoError(t, stop())
			assert.Equal(t, asked, s.Running)
			assert.Equal(t, operator.Restarts{diagnosis.OOMRuntime: 1, diagnosis.Restore: 1}, s.Restarts)
			code, _ = w.Command("status")
			assert.Equal(t, 0, code)
		})
	}
}

func TestAnOOMThatLeavesNoLogIsStillCuredAndRemembered(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	flags := hungry + "--log-disable --warden-state-dir " + t.TempDir()
	w := operator.Serve(t, sim.Env(), rig.CUDA6800, small, flags)
	takeFreeMemory(sim)
	// This build sends a stream's header before it reads the prompt.
	_, events := w.Post("/completion", `{"stream":true,"n_predict":2,"ignore_eos":true,"prompt":[`+strings.Repeat("300,", 14000)+`300]}`)
	require.Contains(t, events, `"stop":true`)
	require.NotContains(t, events, `"error"`)
	assert.Equal(t, operator.Restarts{diagnosis.OOMRuntime: 1}, w.AwaitServing().Restarts)
	w.Stop()

	rebooted := operator.Serve(t, sim.Env(), rig.CUDA6800, small, flags)
	require.NoError(t, rebooted.Fill())
	assert.True(t, rebooted.Status().Degraded)
	assert.Empty(t, rebooted.Restarts())
}

func TestARestartBesideANewNeighbourDoesNotLoadInVain(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, hungry)
	takeFreeMemory(sim)
	s := w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL))
	assert.Equal(t, operator.Restarts{diagnosis.Killed: 1}, s.Restarts)
	assert.Contains(t, s.Line, "because other programs hold")
}

func TestAFirstLaunchInFitModeSaysWhoseFaultItIs(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		neighbour   int
		flags, want string
	}{
		"a neighbour's": {9300, hungry, "because other programs hold 9,300 MiB of CUDA0"},
		"the flags'":    {300, hungry + "-c 131072", "because the flags as typed do not fit"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sim := rig.NewSim(t, rig.RTX3060)
			sim.Set("neighbour_mib.0", c.neighbour)
			w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, c.flags+" --warden-mode fit")
			assert.Contains(t, w.Status().Line, c.want)
		})
	}
}

func TestAnOOMAtLoadIsCuredInOneRestart(t *testing.T) {
	t.Parallel()
	// The neighbour comes between the plan and the load.
	sim := rig.NewSim(t, rig.RTX3060)
	server := wrapper(t, rig.CUDA7880, "echo 9300 >"+filepath.Join(sim.Dir, "neighbour_mib.0"))
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, hungry+"--warden-server "+server)
	require.NoError(t, w.Fill())
	assert.True(t, w.Status().Degraded)
	assert.Equal(t, operator.Restarts{diagnosis.OOMLoad: 1}, w.Restarts())
}

func TestDriverCostsThatWereNotForeseenAreLearnedBeforeReady(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	sim.Set("cublas_mib", 700)
	flags := "-fa off --warden-state-dir " + t.TempDir()
	for _, want := range []operator.Restarts{{diagnosis.Replan: 1}, {}} {
		w := operator.Serve(t, sim.Env(), rig.CUDA7880, large, flags)
		require.NoError(t, w.Fill())
		s := w.Status()
		assert.Equal(t, want, s.Restarts)
		assert.InDelta(t, float64(sim.Used()[0]), float64(*s.Devices[0].Predicted), float64(64*mib))
		w.Stop()
	}
}

func TestStateThatCannotBeUsedNeverStopsALaunch(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, state := range []string{dir, dir, "/proc/read-only"} {
		w := operator.Serve(t, nil, rig.CPU9222, "tiny", "--warden-state-dir "+state)
		require.NoError(t, w.Generate(2))
		w.Stop()
		files, _ := filepath.Glob(filepath.Join(dir, "*.json"))
		require.NotEmpty(t, files)
		for _, file := range files {
			require.NoError(t, os.WriteFile(file, []byte("\x00\x00{"), 0o600))
		}
	}
}

func TestForgedLinesCauseNoRestartAndNoLaterDegrade(t *testing.T) {
	t.Parallel()
	const forged = `\nCUDA error: out of memory\nggml_backend_cuda_buffer_type_alloc_buffer: allocating 4096.00 MiB on device 0: ` +
		`cudaMalloc failed: out of memory\nalloc_tensor_range: failed to allocate CUDA0 buffer of size 4294967296\nerror: invalid argument: --x\n`
	w := operator.Serve(t, rig.NewSim(t, rig.RTX3060).Env(), rig.CUDA7880, small, hungry)
	asked := w.Status().Running
	for crashes, sig := range []syscall.Signal{syscall.SIGABRT, syscall.SIGSEGV, syscall.SIGKILL} {
		w.Post("/completion", `{"prompt":"a","n_predict":1,"grammar":"`+forged+`"}`)
		w.Await("the lines were logged", func() bool { return strings.Count(w.Output(), "\nCUDA error: out of memory") > crashes })
		require.NoError(t, w.Generate(2))
		restarts, _ := w.Metric("restarts_total")
		require.EqualValues(t, crashes, restarts)

		s := w.AwaitSuccessor(w.SignalServer(sig))
		require.Equal(t, asked, s.Running)
		require.False(t, s.Degraded)
	}
	assert.Equal(t, operator.Restarts{diagnosis.Crash: 2, diagnosis.Killed: 1}, w.Restarts())
}

func TestACrashLoopEnds(t *testing.T) {
	t.Parallel()
	w := operator.Start(t, nil, rig.CPU9222, "tiny", "--warden-max-restarts 5 --warden-server "+wrapper(t, rig.CPU9222, "kill -SEGV $$"))
	assert.Equal(t, exitLater, w.Wait())
	assert.Equal(t, 6, strings.Count(w.Output(), "starting llama-server"))
	assert.Regexp(t, `(?s)delay=0s.*delay=100ms.*delay=200ms.*gave up after 5 restarts`, w.Output())
}

func TestAServerThatSomeoneElseStopsComesBack(t *testing.T) {
	t.Parallel()
	w := operator.Serve(t, nil, rig.CPU9222, "tiny", "")
	assert.Equal(t, operator.Restarts{diagnosis.Killed: 1}, w.AwaitSuccessor(w.SignalServer(syscall.SIGTERM)).Restarts)
}

func TestAnUpgradeOfTheServerIsFollowedAtTheNextRestart(t *testing.T) {
	t.Parallel()
	// The level at which the newer build shows its buffers is the one at which the older logs prompts.
	const prompt = "a confidential prompt"
	server := filepath.Join(t.TempDir(), "llama-server")
	require.NoError(t, os.Symlink(rig.Server(t, rig.CPU9222), server))
	w := operator.Serve(t, rig.NewSim(t, rig.RTX3060).Env(), rig.CPU9222, "tiny", "--warden-server "+server)
	require.NoError(t, renameio.Symlink(rig.Server(t, rig.CUDA7880), server))

	assert.Len(t, w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL)).Devices, 1)
	w.Post("/completion", `{"prompt":"`+prompt+`","n_predict":1}`)
	w.AwaitOutput("prompt eval time")
	w.Signal(syscall.SIGTERM)
	w.Wait()
	assert.NotContains(t, w.Output(), prompt)
}

func TestALostGPUIsWaitedForAndNotDegradedAround(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, hungry)
	asked := w.Status().Running
	sim.Set("lost", 1)
	answer := operator.Meanwhile(func() error { return w.Generate(4) })
	w.AwaitStatus("it waited", func(s status.Snapshot) bool { return strings.Contains(s.Line, "waiting:") })
	code, _ := w.Command("status")
	health, _ := w.Command("healthcheck")
	assert.Equal(t, []int{2, 1}, []int{code, health})

	sim.Set("lost", 0)
	require.NoError(t, answer())
	s := w.AwaitServing()
	assert.Equal(t, asked, s.Running)
	assert.Equal(t, operator.Restarts{diagnosis.DeviceLost: 1}, s.Restarts)
}

func TestAHungRequestIsAnsweredByTheReplacement(t *testing.T) {
	t.Parallel()
	for _, build := range []rig.Build{rig.CUDA6800, rig.CUDA7880} {
		t.Run(string(build), func(t *testing.T) {
			t.Parallel()
			sim := rig.NewSim(t, rig.RTX3060)
			w := operator.Serve(t, sim.Env(), build, small, "-c 1024 --warden-hang-timeout 3s")
			sim.Set("hang", 1)
			answer := operator.Meanwhile(func() error { return w.Generate(4) })
			w.AwaitStatus("it stalled", func(s status.Snapshot) bool { return s.Requests.Stalled > 0 || len(s.Restarts) > 0 })
			_, text := w.Command("status")
			assert.Contains(t, text, "CUDA0", "status answers while the server is hung")
			w.AwaitStatus("it was replaced", func(s status.Snapshot) bool { return len(s.Restarts) > 0 })
			sim.Set("hang", 0)
			assert.NoError(t, answer())
			assert.Equal(t, operator.Restarts{diagnosis.Hang: 1}, w.Restarts())
		})
	}
}

func TestSlowIsNotHung(t *testing.T) {
	t.Parallel()
	// A token takes 13 delays.
	for name, test := range map[string]struct {
		flags string
		delay int
		work  func(w *operator.Warden, sim *rig.Sim) error
	}{
		"a plain generation of 10 s": {"", 20000, func(w *operator.Warden, _ *rig.Sim) error { return w.Generate(40) }},
		"a long prompt with no log":  {"-b 512 --log-disable", 100000, func(w *operator.Warden, _ *rig.Sim) error { return w.Prompt(8000) }},
		"no progress signal":         {"--no-slots", 20000, func(w *operator.Warden, _ *rig.Sim) error { return w.Generate(16) }},
		"only /metrics":              {"--no-slots --metrics", 20000, func(w *operator.Warden, _ *rig.Sim) error { return w.Generate(16) }},
		"a deep queue": {"-np 1", 20000, func(w *operator.Warden, sim *rig.Sim) error {
			var clients errgroup.Group
			clients.Go(func() error { return w.Generate(16) })
			w.AwaitBusy()
			for range 100 {
				clients.Go(func() error { return w.Generate(1) })
			}
			w.Await("the first was answered", func() bool { return strings.Contains(w.Output(), "/    16 tokens") })
			sim.Set("sync_delay_us", 0)
			return clients.Wait()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sim := rig.NewSim(t, rig.RTX3060)
			w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, "-c 8192 --warden-hang-timeout 3s "+test.flags)
			sim.Set("sync_delay_us", test.delay)
			require.NoError(t, test.work(w, sim))
			assert.Empty(t, w.Restarts())
		})
	}
}

func TestTwoWardensShareACardByBudget(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3090)
	var pair [2]*operator.Warden
	for i := range pair {
		pair[i] = operator.Start(t, sim.Env(), rig.CUDA7880, large, "-fa off --warden-budget 50%")
	}
	for _, w := range pair {
		w.AwaitServing()
	}
	for _, w := range pair {
		require.NoError(t, w.Fill())
		assert.Empty(t, w.Restarts())
	}
	assert.Equal(t, pair[0].Status().Context, pair[1].Status().Context)

	_, private := pair[0].Command("status")
	assert.Contains(t, private, fmt.Sprintf("pid %d (llama-server) holds", pair[1].Status().ServerPID))
	assert.Empty(t, pair[0].Status().Devices[0].Holders, "names stay off the public port")
}

func TestMemoryThatOthersHoldIsWaitedFor(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	const flags = "-c 32768 -ngl 99 --warden-poll 50ms "
	first := operator.Serve(t, sim.Env(), rig.CUDA7880, large, flags)
	holder := fmt.Sprintf("pid %d (llama-server) holds", first.Status().ServerPID)

	impatient := operator.Start(t, sim.Env(), rig.CUDA7880, large, flags+"--warden-wait 200ms")
	assert.Equal(t, exitLater, impatient.Wait())
	assert.Contains(t, impatient.Output(), holder)

	patient := operator.Start(t, sim.Env(), rig.CUDA7880, large, flags)
	patient.AwaitOutput("waiting up to")
	first.Signal(syscall.SIGTERM)
	assert.False(t, patient.AwaitServing().Degraded)
}
