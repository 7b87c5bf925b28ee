package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/drift"
	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// settled returns the first card once the warden has seen what the server holds of it, and has judged that.
func settled(w *operator.Warden, sim *rig.Sim, card int) status.Device {
	seen := w.AwaitStatus("it had seen the memory", func(s status.Snapshot) bool {
		return len(s.Devices) > 0 && s.Devices[0].Drift != nil && *s.Devices[0].Used == sim.Used()[card]
	})
	return w.AwaitStatus("it had judged it", func(s status.Snapshot) bool {
		return len(s.Devices) > 0 && s.Devices[0].Drift != nil && s.At.Sub(seen.At) > 2*drift.LogLag
	}).Devices[0]
}

func TestAFillingContextIsNotDrift(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		build       rig.Build
		flags, knob string
		value       int
	}{
		"four slots that share": {rig.CUDA7880, "-c 32768", "vmm", 1},
		"four slots apart":      {rig.CUDA6800, "-c 32768 -np 4", "vmm", 1},
		"the older pool":        {rig.CUDA7880, "-c 6144 -np 1", "vmm", 0},
		"hidden PIDs":           {rig.CUDA7880, "-c 32768 -np 1", "hide_processes", 1},
		"no log and no warm-up": {rig.CUDA7880, "-c 32768 --log-disable --no-warmup", "vmm", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sim := rig.NewSim(t, rig.RTX3090)
			sim.Set(test.knob, test.value)
			w := operator.Serve(t, sim.Env(), test.build, small, test.flags+" -fa off --warden-poll 20ms")
			context := w.Status().Context
			for _, tokens := range []int{context / 16, context / 4, context / 2} {
				require.NoError(t, w.Prompt(tokens))
				assert.Less(t, *settled(w, sim, 0).Drift, 32*mib)
			}
			require.NoError(t, w.Fill())
			assert.Less(t, *settled(w, sim, 0).Drift, 32*mib)
			assert.Empty(t, w.Restarts())
		})
	}
}

func TestALeakThatFillsTheCardInSecondsLosesNoRequest(t *testing.T) {
	t.Parallel()
	for _, knob := range []string{"none", "hide_processes"} {
		t.Run(knob, func(t *testing.T) {
			t.Parallel()
			sim := rig.NewSim(t, rig.RTX3060)
			sim.Set(knob, 1)
			w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, "-c 1024 --warden-poll 100ms --warden-max-restarts 0")
			sim.Set("sync_delay_us", 5000)
			sim.Set("leak_kib_per_sync", int(sim.Free(0)/bytesize.KiB/2000)) // 2,000 delays are 10 s
			stop := operator.Repeatedly(func() error { return w.Generate(16) })
			s := w.AwaitStatus("it was recycled twice", func(s status.Snapshot) bool { return s.Restarts[diagnosis.Leak] >= 2 && s.State == status.Serving })
			assert.NoError(t, stop())
			assert.Len(t, s.Restarts, 1)
			assert.NotContains(t, w.Output(), "CUDA error")
			assert.Zero(t, s.Requests.Rejected)
		})
	}
}

func TestASlowLeakIsExportedAndRecycledWhenIdle(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, "81920 450 8.0 NVIDIA A100")
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, "-c 1024 --warden-poll 50ms")
	sim.Set("sync_delay_us", 1000)
	sim.Set("leak_kib_per_sync", 128)
	stop := operator.Repeatedly(func() error { return w.Generate(16) })
	w.AwaitOutput("restarting when idle")
	for _, name := range []string{"vram_drift_bytes", "vram_drift_rate_bytes_per_second", "vram_exhaustion_seconds"} {
		value, _ := w.Metric(name)
		assert.Positive(t, value, name)
	}
	assert.Empty(t, w.Restarts(), "it is still in use, and there is time")
	require.NoError(t, stop())

	w.AwaitStatus("it was recycled", func(s status.Snapshot) bool { return s.Restarts[diagnosis.Leak] == 1 && s.State == status.Serving })
	assert.Zero(t, *settled(w, sim, 0).Drift)
}

func TestANeighboursGrowthIsNotDrift(t *testing.T) {
	t.Parallel()
	for _, knob := range []string{"none", "hide_processes", "pid_offset"} {
		t.Run(knob, func(t *testing.T) {
			t.Parallel()
			sim := rig.NewSim(t, rig.RTX3060)
			sim.Set(knob, 100000)
			w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, "-c 1024 --warden-poll 20ms")
			stop := operator.Repeatedly(func() error { return w.Generate(16) })
			for held := 1000; held <= 3000; held += 1000 {
				sim.Set("neighbour_mib.0", held)
				w.AwaitStatus("it saw the neighbour", func(s status.Snapshot) bool { return *s.Devices[0].Others == bytesize.Bytes(held)*mib })
				assert.Zero(t, *settled(w, sim, 0).Drift) // and a pause: growth at every sample cannot be told from a leak
			}
			require.NoError(t, stop())
		})
	}
}

func TestASleepingServerIsLeftAsleepAndDoesNotDrift(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, "-c 1024 --sleep-idle-seconds 1 --warden-poll 20ms --warden-hang-timeout 2s")
	w.Await("it slept", func() bool { return sim.Used()[0] < 512*mib })
	assert.Never(t, func() bool { return sim.Used()[0] > 512*mib }, 2500*time.Millisecond, 20*time.Millisecond)
	require.NoError(t, w.Generate(4))
	assert.Zero(t, *settled(w, sim, 0).Drift)
	assert.Empty(t, w.Restarts())
}

func TestBlindNVMLCostsSamplesOnly(t *testing.T) {
	t.Parallel()
	for knob, value := range map[string]int{"nvml_hang": 1, "nvml_error": 999} {
		t.Run(knob, func(t *testing.T) {
			t.Parallel()
			sim := rig.NewSim(t, rig.RTX3060)
			w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, "-c 1024 --warden-poll 50ms")
			sim.Set(knob, value)
			w.Await("NVML was down", func() bool {
				up, found := w.Metric("nvml_up")
				return found && up == 0
			})
			_, hasUsed := w.Metric("vram_used_bytes")
			assert.False(t, hasUsed, "unknown is not zero")

			w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL))
			require.NoError(t, w.Generate(4))
			assert.Equal(t, 1, strings.Count(w.Output(), "is unknown; supervision goes on"))

			sim.Set(knob, 0)
			assert.Zero(t, *settled(w, sim, 0).Drift)
		})
	}
}

func TestDevicesAreMatchedToNVMLWhateverTheirOrder(t *testing.T) {
	t.Parallel()
	for name, env := range map[string][]string{
		"fastest first": {"CUDA_VISIBLE_DEVICES=0"},
		"PCI order":     {"CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA_VISIBLE_DEVICES=1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sim := rig.NewSim(t, rig.RTX3060, "24564 450 8.9 NVIDIA GeForce RTX 4090")
			w := operator.Serve(t, append(sim.Env(), env...), rig.CUDA7880, small, "-c 4096 --warden-poll 50ms")
			d := settled(w, sim, 1)
			assert.Equal(t, "CUDA0", d.Name)
			assert.Contains(t, d.Description, "4090")
			assert.InDelta(t, float64(*d.Used), float64(*d.Predicted), float64(64*mib))
			assert.InDelta(t, float64(*d.Used-256*mib), float64(*d.Logged), float64(64*mib))
		})
	}
}
