package soak

import (
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
	"llama-warden/test/rig"
)

// CUDA graphs are left out of allow, because turning them back on is a restart that no fault here expects.
const askedConfig = `
poll: 20ms
hang-timeout: 2s
restore-after: 5ms
allow: [ubatch, context]
args: [-c, 8192, -np, 4, -kvu, -fa, "off", -ngl, 99]
`

// A fault returns once the warden has dealt with it.
type fault struct {
	name   string
	inject func(x *trial)
}

var faults = slices.Concat(simpleFaults, underConditions())

func underConditions() (all []fault) {
	for _, c := range conditions {
		all = append(all, fault{c.name, func(x *trial) { x.restartUnder(c) }})
	}
	return append(all, slices.Repeat([]fault{{"a pair", (*trial).restartUnderAPair}}, 4)...)
}

var simpleFaults = []fault{
	{"kill", func(x *trial) { x.AwaitSuccessor(x.SignalServer(syscall.SIGKILL)) }},
	{"abort", func(x *trial) { x.AwaitSuccessor(x.SignalServer(syscall.SIGABRT)) }},
	{"terminate", func(x *trial) { x.AwaitSuccessor(x.SignalServer(syscall.SIGTERM)) }},
	{"freeze", func(x *trial) { x.AwaitSuccessor(x.SignalServer(syscall.SIGSTOP)) }},
	{"hang", func(x *trial) { x.until(diagnosis.Hang, "hang", 1) }},
	{"leak", func(x *trial) { x.until(diagnosis.Leak, "leak_kib_per_sync", 64<<x.random.IntN(3)) }},
	{"lost GPU", func(x *trial) { x.until(diagnosis.DeviceLost, "lost", 1) }},
	{"NVML errors", func(x *trial) { x.withoutNVML("nvml_error", 999) }},
	{"NVML hangs", func(x *trial) { x.withoutNVML("nvml_hang", 1) }},
	{"neighbour", func(x *trial) { x.neighbour(nil) }},
	{"neighbour, unseen by NVML", func(x *trial) { x.neighbour(knob("nvml_error", 999)) }},
	{"neighbour, among hidden processes", func(x *trial) { x.neighbour(knob("hide_processes", 1)) }},
	{"a restore without the model", (*trial).restoreWithoutModel},
	{"another model file", (*trial).swapModel},
	{"a pause", (*trial).pause},
	{"SIGTERM before ready", (*trial).terminateBeforeReady},
	{"an edit that only prints", func(x *trial) { x.edit(strings.Replace(askedConfig, "-np, 4", "--version", 1), askedConfig) }},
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

func (x *trial) withoutNVML(knob string, value int) {
	x.sim.Set(knob, value)
	x.AwaitStatus("NVML was down", func(s status.Snapshot) bool { return !*s.NVML })
	if x.random.IntN(2) == 0 {
		x.AwaitSuccessor(x.SignalServer(syscall.SIGKILL))
	}
	x.sim.Set(knob, 0)
	x.AwaitStatus("NVML was back", func(s status.Snapshot) bool { return *s.NVML })
}

// neighbour has another program take the memory that a long prompt needs, perhaps under a condition, and then leave.
func (x *trial) neighbour(begin func(*trial) func()) {
	x.AwaitSuccessor(x.SignalServer(syscall.SIGKILL)) // a pool that has grown already would survive
	end := func() {}
	if begin != nil {
		end = begin(x)
	}
	x.crowdOut()
	end()
	x.sim.Set("neighbour_mib.0", 0)
	x.awaitAsAsked()
}

func (x *trial) crowdOut() {
	x.sim.Set("neighbour_mib.0", int(x.sim.Free(0)/bytesize.MiB))
	require.NoError(x.t, x.Prompt(6000))
	require.True(x.t, x.AwaitServing().Degraded)
}

func (x *trial) awaitAsAsked() {
	x.floor.Lock()
	defer x.floor.Unlock()
	x.AwaitStatus("it ran as asked", func(s status.Snapshot) bool { return s.State == status.Serving && !s.Degraded })
}

func (x *trial) restoreWithoutModel() {
	x.AwaitSuccessor(x.SignalServer(syscall.SIGKILL))
	x.crowdOut()
	pid, refusals := x.AwaitServing().ServerPID, strings.Count(x.Output(), "is put off")
	end := conditions[0].begin(x)
	x.sim.Set("neighbour_mib.0", 0)
	x.floor.Lock()
	x.Await("the restore was put off", func() bool { return strings.Count(x.Output(), "is put off") > refusals })
	x.floor.Unlock()
	require.Equal(x.t, pid, x.AwaitServing().ServerPID)
	end()
	x.awaitAsAsked()
}

// swapModel ends where it began, so that the final launch meets the state that the soak has left.
func (x *trial) swapModel() {
	for _, path := range []string{x.otherModel, rig.Model(x.t, "tiny")} {
		require.NoError(x.t, renameio.Symlink(path, x.model))
		x.AwaitSuccessor(x.SignalServer(syscall.SIGKILL))
	}
}

// pause stops warden and server together for longer than the hang timeout.
func (x *trial) pause() {
	pid, family := x.AwaitServing().ServerPID, x.Family()
	for _, member := range family {
		_ = syscall.Kill(member, syscall.SIGSTOP) // an NVML helper may have just been replaced
	}
	time.Sleep(2200 * time.Millisecond)
	for _, member := range family {
		_ = syscall.Kill(member, syscall.SIGCONT)
	}
	require.NoError(x.t, x.Prompt(8))
	require.Equal(x.t, pid, x.AwaitServing().ServerPID)
}

func (x *trial) terminateBeforeReady() {
	x.sim.Set("sync_delay_us", 20000)
	old := x.SignalServer(syscall.SIGKILL)
	next := x.AwaitStatus("the next was started", func(s status.Snapshot) bool { return s.ServerPID != 0 && s.ServerPID != old }).ServerPID
	time.Sleep(time.Duration(x.random.IntN(800)) * time.Millisecond)
	require.NoError(x.t, syscall.Kill(next, syscall.SIGTERM))
	x.sim.Set("sync_delay_us", syncDelay)
	x.AwaitSuccessor(next)
}

func (x *trial) edit(texts ...string) {
	for _, text := range texts {
		x.Edit(x.config, text)
	}
}
