package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama"
	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// link returns a symlink to one of the zoo's models.
func link(t *testing.T, model string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	require.NoError(t, os.Symlink(rig.Model(t, model), path))
	return path
}

// planned is the flags of a server, less its port.
func planned(s status.Snapshot) []string {
	at := slices.Index(s.Running, "--port")
	return slices.Delete(slices.Clone(s.Running), at, at+2)
}

func awaitWaiting(w *operator.Warden) {
	w.AwaitStatus("it waited", func(s status.Snapshot) bool { return s.State == status.Waiting })
}

// degrade has a neighbour take what is free, and returns the status of the server that makes do beside it.
func degrade(t *testing.T, w *operator.Warden, sim *rig.Sim) status.Snapshot {
	t.Helper()
	takeFreeMemory(sim)
	s := w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL))
	require.True(t, s.Degraded)
	return s
}

func TestARestartPlansForTheModelThatIsThereNow(t *testing.T) {
	t.Parallel()
	model := link(t, small)
	w := operator.Serve(t, rig.NewSim(t, rig.RTX3060).Env(), rig.CUDA7880, small, "-m "+model)
	require.NoError(t, renameio.Symlink(rig.Model(t, large), model))
	s := w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL))

	fresh := operator.Serve(t, rig.NewSim(t, rig.RTX3060).Env(), rig.CUDA7880, small, "-m "+model)
	assert.Equal(t, planned(fresh.Status()), planned(s))
	assert.Equal(t, operator.Restarts{diagnosis.Killed: 1}, s.Restarts)
	assert.False(t, s.Degraded)
}

func TestACardThatIsAbsentAtARestartIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		cards, left  []string
		model, flags string
	}{
		"the only one":           {[]string{rig.RTX3060}, nil, small, "-c 2048"},
		"with no log":            {[]string{rig.RTX3060}, nil, small, "-c 2048 --log-disable --no-warmup"},
		"one of two":             {[]string{rig.RTX3060, rig.RTX3060}, []string{rig.RTX3060}, large, "-c 98304"},
		"one that is not needed": {[]string{rig.RTX3060, rig.RTX3060}, []string{rig.RTX3060}, small, "-c 2048"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sim, flags := rig.NewSim(t, test.cards...), test.flags+" --warden-poll 100ms --warden-state-dir "+t.TempDir()
			w := operator.Serve(t, sim.Env(), rig.CUDA7880, test.model, flags)
			before := w.Status()
			sim.Plug(test.left...)
			w.SignalServer(syscall.SIGKILL)
			awaitWaiting(w)
			sim.Plug(test.cards...)

			assert.Equal(t, before.Running, w.AwaitServing().Running)
			assert.NotContains(t, sim.Used(), 0*mib)
			w.Stop()
			assert.Equal(t, planned(before), planned(operator.Serve(t, sim.Env(), rig.CUDA7880, test.model, flags).Status()), "nothing was learned")
		})
	}
}

func TestEmptyingTheRuntimeFolderCostsNothing(t *testing.T) {
	t.Parallel()
	w := operator.Start(t, nil, rig.CPU9222, "tiny", "-c 512 --api-key-file "+writeFile(t, "keys", "secret"))
	w.APIKey = "secret"
	first := w.AwaitServing().ServerPID
	runtime, _ := llama.LookupEnv(w.Env, "XDG_RUNTIME_DIR")
	folders, _ := filepath.Glob(filepath.Join(runtime, "llama-warden-*"))
	require.Len(t, folders, 1)
	require.NoError(t, os.RemoveAll(folders[0]))

	code, body := w.Post("/completion", `{"prompt":[300],"n_predict":1,"stream":true}`) // a stream ends its connection
	require.Equal(t, 200, code, body)
	require.NoError(t, w.Generate(2))
	w.Await("`status` found it", func() bool { code, _ := w.Command("status"); return code == 0 })
	assert.Equal(t, first, w.Status().ServerPID)

	w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL))
	assert.NoError(t, w.Generate(2))
}

func TestAServerIsKeptUntilItsSuccessorHasItsFiles(t *testing.T) {
	t.Parallel()
	sim, model := rig.NewSim(t, rig.RTX3060), link(t, small)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, hungry+"--warden-restore-after 10ms -m "+model)
	degraded := degrade(t, w, sim)
	require.NoError(t, os.Rename(model, model+".away"))
	sim.Set("neighbour_mib.0", 0)
	w.AwaitOutput("a restart is put off")
	require.NoError(t, w.Generate(2))
	assert.Equal(t, degraded.ServerPID, w.Status().ServerPID)

	require.NoError(t, os.Rename(model+".away", model))
	assert.False(t, w.AwaitSuccessor(degraded.ServerPID).Degraded)
}

func TestARestartOutwaitsFilesThatAreBeingWritten(t *testing.T) {
	t.Parallel()
	whole, err := os.ReadFile(rig.Model(t, "tiny"))
	require.NoError(t, err)
	for name, spoil := range map[string]func(t *testing.T, server, model string) (mend func() error){
		"the binary": func(t *testing.T, server, _ string) func() error {
			file, err := os.OpenFile(server, os.O_WRONLY, 0)
			require.NoError(t, err)
			return file.Close
		},
		"the model": func(t *testing.T, _, model string) func() error {
			require.NoError(t, renameio.WriteFile(model, whole[:len(whole)/2], 0o600))
			return func() error { return os.WriteFile(model, whole, 0o600) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, model := wrapper(t, rig.CPU9222, ":"), writeFile(t, "model.gguf", string(whole))
			w := operator.Serve(t, nil, rig.CPU9222, "tiny", fmt.Sprintf("-c 512 --warden-poll 50ms --warden-server %s -m %s", server, model))
			mend := spoil(t, server, model)
			w.SignalServer(syscall.SIGKILL)
			awaitWaiting(w)
			answer := operator.Meanwhile(func() error { return w.Generate(2) })
			require.NoError(t, mend())
			assert.NoError(t, answer())
		})
	}
}

func TestATemplateFromAPipeOutlivesRestartsAndReloads(t *testing.T) {
	t.Parallel()
	w := operator.Watch(t, rig.Start(t, nil, "bash", "-c", `exec "$@" --chat-template-file <(echo 'piped {{ messages[0].content }}')`, "bash",
		rig.Warden(t), "--warden-server", rig.Server(t, rig.CPU9222), "-m", rig.Model(t, "tiny"), "-c", "512"))
	w.AwaitServing()
	w.Signal(syscall.SIGHUP)
	w.AwaitOutput("config reloaded")
	w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL))
	_, prompt := w.Post("/apply-template", `{"messages":[{"role":"user","content":"hello"}]}`)
	assert.Contains(t, prompt, "piped hello")
}

func TestAnEditToWhatRunsEndsADegrade(t *testing.T) {
	t.Parallel()
	const config = "allow: [context]\nrestore-after: 10ms\npoll: 20ms\nargs: [-ngl, 99, -np, 1, -c, %d]\n"
	sim, path := rig.NewSim(t, rig.RTX3060), writeFile(t, "warden.yaml", fmt.Sprintf(config, 32768))
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, large, "--warden-config "+path)
	sim.Set("neighbour_mib.0", 3800)
	degraded := w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL))
	require.Less(t, degraded.Context, 32768)

	s := w.Edit(path, fmt.Sprintf(config, degraded.Context))
	assert.Equal(t, "serving as asked", s.Line)
	assert.Equal(t, degraded.ServerPID, s.ServerPID)
	sim.Set("neighbour_mib.0", 0)
	assert.Equal(t, degraded.Context, w.AwaitSuccessor(w.SignalServer(syscall.SIGKILL)).Context)
}

func TestAnEditThatOnlyPrintsIsRejected(t *testing.T) {
	t.Parallel()
	path := writeFile(t, "warden.yaml", "")
	w := operator.Serve(t, nil, rig.CPU9222, "tiny", "-c 512 --warden-config "+path)
	first := w.Status().ServerPID
	s := w.Edit(path, "args: [--version]")
	assert.Contains(t, s.Line, "rejected")
	assert.Equal(t, first, s.ServerPID)
}

func TestEditsWhileWaitingForMemory(t *testing.T) {
	t.Parallel()
	sim, path := rig.NewSim(t, rig.RTX3060), writeFile(t, "warden.yaml", "args: [-c, 32768]")
	sim.Set("neighbour_mib.0", 5000)
	w := operator.Start(t, sim.Env(), rig.CUDA7880, large, "-ngl 99 --warden-poll 50ms --warden-config "+path)
	awaitWaiting(w)
	require.NoError(t, renameio.WriteFile(path, []byte("args: [-c, 9000000]"), 0o600))
	w.AwaitOutput("config rejected")
	awaitWaiting(w)
	assert.Equal(t, 2048, w.Edit(path, "args: [-c, 2048]").Context)
}

func TestAWardenWhoseSocketFailsEnds(t *testing.T) {
	t.Parallel()
	w := operator.Watch(t, rig.Activate(t, "127.0.0.1:0", rig.Warden(t), "--warden-server", rig.Server(t, rig.CPU9222), "-m", rig.Model(t, "tiny"), "-c", "512"))
	w.AwaitServing()
	raw, err := w.Socket.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { assert.NoError(t, syscall.Shutdown(int(fd), syscall.SHUT_RD)) }))
	assert.Equal(t, exitLater, w.Wait())
	assert.Contains(t, w.Output(), "clients can no longer connect")
	assert.Empty(t, w.Family())
}
