package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/logparse/diagnosis"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

func TestEditsOfTheConfigFile(t *testing.T) {
	t.Parallel()
	const initial = "poll: 100ms\nargs:\n- -ngl\n- 99\n- -c\n- 1024\n"
	path := writeFile(t, "warden.yaml", initial)
	w := operator.Serve(t, rig.NewSim(t, rig.RTX3060).Env(), rig.CUDA7880, small, "--warden-config "+path)
	stop := operator.Repeatedly(func() error { return w.Generate(4) })
	first := w.Status().ServerPID

	for text, want := range map[string]string{
		initial + "margn: 1GiB\n":                      `line 7: unknown setting "margn"; did you mean "margin"?`,
		strings.Replace(initial, "1024", "9000000", 1): "line 6: refused: needs",
		initial + "- --no-such-flag\n":                 "line 7: llama-server has no flag --no-such-flag",
		initial + "- --host\n- ::1\n":                  "line 7: the address",
	} {
		s := w.Edit(path, text)
		w.AwaitOutput(want)
		assert.Contains(t, s.Line, "rejected")
		assert.Equal(t, first, s.ServerPID)
	}

	s := w.Edit(path, initial+"log-level: debug\r\n")
	assert.Equal(t, first, s.ServerPID, "a change of policy needs no restart")
	assert.Equal(t, "serving as asked", s.Line)

	s = w.Edit(path, strings.Replace(initial, "1024", "2048", 1))
	assert.Equal(t, 2048, s.Context)
	assert.Equal(t, operator.Restarts{diagnosis.Reload: 1}, s.Restarts)

	// Only the server can tell that this one is wrong.
	s = w.Edit(path, initial+"- --chat-template\n- '{%'\n")
	assert.Equal(t, 2048, s.Context, "the previous launch is back")
	assert.Contains(t, s.Line, "rejected")
	assert.NoError(t, stop())
}

func TestAnEmptiedConfigFileDoesNotTurnTheServerIntoARouter(t *testing.T) {
	t.Parallel()
	path := writeFile(t, "warden.yaml", "args: [-m, "+rig.Model(t, "tiny")+"]")
	w := operator.Watch(t, rig.Start(t, nil, rig.Warden(t), "--warden-server", rig.Server(t, rig.CPU9222), "--warden-config", path))
	w.AwaitServing()
	require.NoError(t, os.Truncate(path, 0))
	w.AwaitOutput("names no model")
	assert.NoError(t, w.Generate(2))
}

func TestSIGHUPRotatesKeysAndNeverOpensTheServer(t *testing.T) {
	t.Parallel()
	keys := writeFile(t, "keys", "old\n")
	w := operator.Start(t, nil, rig.CPU9222, "tiny", "--api-key-file "+keys)
	w.APIKey = "old"
	first := w.AwaitServing().ServerPID

	require.NoError(t, os.WriteFile(keys, nil, 0o600))
	w.Signal(syscall.SIGHUP)
	w.AwaitOutput("the last API key")

	require.NoError(t, os.WriteFile(keys, []byte("new\n"), 0o600))
	w.Signal(syscall.SIGHUP)
	w.APIKey = "new"
	w.AwaitSuccessor(first)
	require.NoError(t, w.Generate(2))
	w.APIKey = "old"
	assert.ErrorContains(t, w.Generate(2), "status 401")
}

func TestSystemdIsToldEachStep(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(rig.ShortTempDir(t), "notify")
	manager, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: socket})
	require.NoError(t, err)
	t.Cleanup(func() { manager.Close() })
	expect := func(prefix string) {
		t.Helper()
		require.NoError(t, manager.SetReadDeadline(time.Now().Add(rig.Patience)))
		for message := make([]byte, 4096); ; {
			n, err := manager.Read(message)
			require.NoError(t, err, "waiting for %s", prefix)
			if strings.HasPrefix(string(message[:n]), prefix) {
				return
			}
		}
	}
	env := append(rig.NewSim(t, rig.RTX3060).Env(), "NOTIFY_SOCKET="+socket, "WATCHDOG_USEC=400000")
	w := operator.Start(t, env, rig.CUDA7880, small, "-c 1024 --warden-config "+writeFile(t, "warden.yaml", ""))
	expect("EXTEND_TIMEOUT_USEC=")
	expect("READY=1")
	require.NoError(t, w.Generate(2), "ready means that it serves")
	inherited, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", w.Status().ServerPID))
	require.NoError(t, err)
	assert.NotContains(t, string(inherited), "NOTIFY_SOCKET")
	expect("WATCHDOG=1")
	w.Signal(syscall.SIGHUP)
	expect("RELOADING=1\nMONOTONIC_USEC=")
	expect("READY=1")
	w.Signal(syscall.SIGTERM)
	expect("STOPPING=1")

	refused := operator.Start(t, env, rig.CUDA7880, large, "-c 131072 -ngl 99")
	expect("STATUS=refused: needs")
	assert.Equal(t, exitNever, refused.Wait())
}
