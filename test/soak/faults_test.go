package soak

import (
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
)

// CUDA graphs are left out of allow, because turning them off after repeated leaks is for good.
const askedConfig = `
poll: 20ms
hang-timeout: 2s
restore-after: 5ms
allow: [ubatch, context]
args: [-c, 8192, -np, 4, -kvu, -fa, "off", -ngl, 99]
`

// Each fault returns once the warden has dealt with it.
var faults = []struct {
	name   string
	inject func(x *trial)
}{
	{"kill", func(x *trial) { x.AwaitSuccessor(x.SignalServer(syscall.SIGKILL)) }},
	{"abort", func(x *trial) { x.AwaitSuccessor(x.SignalServer(syscall.SIGABRT)) }},
	{"terminate", func(x *trial) { x.AwaitSuccessor(x.SignalServer(syscall.SIGTERM)) }},
	{"freeze", func(x *trial) { x.AwaitSuccessor(x.SignalServer(syscall.SIGSTOP)) }},
	{"hang", func(x *trial) { x.until(diagnosis.Hang, "hang", 1) }},
	{"leak", func(x *trial) { x.until(diagnosis.Leak, "leak_kib_per_sync", 64<<x.random.IntN(3)) }},
	{"lost GPU", func(x *trial) { x.until(diagnosis.DeviceLost, "lost", 1) }},
	{"NVML errors", func(x *trial) { x.blind("nvml_error", 999) }},
	{"NVML hangs", func(x *trial) { x.blind("nvml_hang", 1) }},
	{"neighbour", (*trial).neighbour},
	{"bad edit", func(x *trial) { x.edit(askedConfig+"margn: 1G\n", askedConfig) }},
	{"new flags", func(x *trial) { x.edit(strings.Replace(askedConfig, "-np, 4", "-np, 3", 1), askedConfig) }},
}

// until turns a knob until the warden has restarted the server for the right cause.
func (x *trial) until(cause diagnosis.Cause, knob string, value int) {
	before := x.AwaitServing().Restarts[cause]
	x.sim.Set(knob, value)
	x.AwaitStatus("it restarted for "+string(cause), func(s status.Snapshot) bool { return s.Restarts[cause] > before })
	x.sim.Set(knob, 0)
	x.AwaitServing()
}

func (x *trial) blind(knob string, value int) {
	x.sim.Set(knob, value)
	x.AwaitStatus("NVML was blind", func(s status.Snapshot) bool { return !*s.NVML })
	if x.random.IntN(2) == 0 {
		x.AwaitSuccessor(x.SignalServer(syscall.SIGKILL))
	}
	x.sim.Set(knob, 0)
	x.AwaitStatus("NVML could see", func(s status.Snapshot) bool { return *s.NVML })
}

func (x *trial) neighbour() {
	x.AwaitSuccessor(x.SignalServer(syscall.SIGKILL)) // a pool that has grown already would survive
	x.sim.Set("neighbour_mib.0", int(x.sim.Free(0)/bytesize.MiB))
	require.NoError(x.t, x.Prompt(6000))
	require.True(x.t, x.AwaitServing().Degraded)
	x.sim.Set("neighbour_mib.0", 0)
	x.floor.Lock()
	defer x.floor.Unlock()
	x.AwaitStatus("it was restored", func(s status.Snapshot) bool { return s.State == status.Serving && !s.Degraded })
}

func (x *trial) edit(texts ...string) {
	for _, text := range texts {
		before := x.Status().Reloads
		x.write(text)
		x.AwaitStatus("it took the edit", func(s status.Snapshot) bool { return s.Reloads != before && s.State == status.Serving })
	}
}

func (x *trial) write(config string) {
	require.NoError(x.t, renameio.WriteFile(x.config, []byte(config), 0o600, renameio.WithTempDir(filepath.Dir(x.config))))
}
