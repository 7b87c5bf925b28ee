package soak

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/require"

	"llama-warden/llama"
	"llama-warden/supervisor/status"
)

// A condition does no harm by itself. It lasts while something else ends the server.
type condition struct {
	name string
	// blocks is true if no server can start meanwhile.
	blocks bool
	begin  func(x *trial) (end func())
}

var conditions = []condition{
	{"the model is away", true, func(x *trial) func() {
		require.NoError(x.t, os.Rename(x.model, x.model+".away"))
		return func() { require.NoError(x.t, os.Rename(x.model+".away", x.model)) }
	}},
	{"the binary is being written", true, func(x *trial) func() {
		file, err := os.OpenFile(x.server, os.O_WRONLY, 0)
		require.NoError(x.t, err)
		return func() { require.NoError(x.t, file.Close()) }
	}},
	{"the card is absent", true, func(x *trial) func() {
		x.sim.Plug()
		return func() { x.sim.Plug(card) }
	}},
	{"the keys are emptied", false, func(x *trial) func() {
		x.replace(x.keys, "")
		return func() { x.replace(x.keys, key) }
	}},
	{"the runtime folder is emptied", false, func(x *trial) func() {
		runtime, _ := llama.LookupEnv(x.Env, "XDG_RUNTIME_DIR")
		folders, _ := filepath.Glob(filepath.Join(runtime, "llama-warden-*"))
		for _, folder := range folders {
			_ = os.RemoveAll(folder) // the warden may be putting it back
		}
		return func() {}
	}},
	{"NVML hides the processes", false, knob("hide_processes", 1)},
	{"NVML fails", false, knob("nvml_error", 999)},
	{"NVML leaves memory out", false, knob("listed_cap_mib", 1)},
	{"a neighbour visits", false, knob("neighbour_mib.0", 100)},
}

func knob(name string, value int) func(*trial) func() {
	return func(x *trial) func() {
		x.sim.Set(name, value)
		return func() { x.sim.Set(name, 0) }
	}
}

var fatalSignals = []syscall.Signal{syscall.SIGKILL, syscall.SIGABRT, syscall.SIGTERM, syscall.SIGSTOP}

// restartUnder ends the server while conditions hold.
func (x *trial) restartUnder(held ...condition) {
	pid, blocked := x.AwaitServing().ServerPID, false
	var ends []func()
	for _, c := range held {
		ends, blocked = append(ends, c.begin(x)), blocked || c.blocks
	}
	require.NoError(x.t, syscall.Kill(pid, fatalSignals[x.random.IntN(len(fatalSignals))]))
	x.AwaitStatus("it had tried to restart", func(s status.Snapshot) bool {
		return blocked && s.State == status.Waiting || !blocked && s.State == status.Serving && s.ServerPID != pid
	})
	for _, end := range ends {
		end()
	}
	x.AwaitSuccessor(pid)
}

func (x *trial) restartUnderAPair() {
	order := x.random.Perm(len(conditions))
	x.t.Logf("%s, and %s", conditions[order[0]].name, conditions[order[1]].name)
	x.restartUnder(conditions[order[0]], conditions[order[1]])
}

func (x *trial) replace(path, text string) {
	require.NoError(x.t, renameio.WriteFile(path, []byte(text), 0o700, renameio.WithTempDir(filepath.Dir(path))))
}
