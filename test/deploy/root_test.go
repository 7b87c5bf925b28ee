//go:build deploy

package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/test/rig"
)

func init() { rig.Patience = 15 * time.Minute } // for emulation, and for builds with a cold cache

// simulatorEnv puts a program inside a root from newRoot on the simulated card.
var simulatorEnv = []string{"GPUSIM_DIR=/gpusim", "LD_LIBRARY_PATH=/app/lib", "LD_PRELOAD=/app/lib/liblazymap.so"}

// newRoot returns a small Debian system with /app/llama-server, a simulated card, and the named models in /models.
func newRoot(t *testing.T, models ...string) string {
	t.Helper()
	root := filepath.Join(t.TempDir(), "root")
	run(t, "cp", "-a", rig.Installed(t, "debian", "guest"), root)
	write(t, filepath.Join(root, "gpusim/gpus"), "49152 450 8.6 NVIDIA RTX A6000\n")
	require.NoError(t, os.Chmod(filepath.Join(root, "gpusim"), 0o777))
	run(t, "mkdir", filepath.Join(root, "app"), filepath.Join(root, "models"))
	run(t, "cp", "-a", rig.Server(t, rig.CUDA7880), rig.Installed(t, string(rig.CUDA7880), "lib"), rig.Installed(t, "lib"), filepath.Join(root, "app"))
	for _, model := range models {
		run(t, "cp", "--sparse=always", rig.Model(t, model), filepath.Join(root, "models"))
	}
	return root
}

// unpackedEnv lets a tool from tools/debian-unpack find its libraries.
func unpackedEnv(t *testing.T, set string) []string {
	t.Helper()
	return []string{fmt.Sprintf("LD_LIBRARY_PATH=%[1]s/usr/lib/x86_64-linux-gnu:%[1]s/lib/x86_64-linux-gnu", rig.Installed(t, "debian", set))}
}

// container is a warden that runs as PID 1 and an ordinary user, on a read-only root.
type container struct {
	*rig.Process
	env []string
}

const containerUser = "65532"

// startContainer runs a warden's command line in a root, and waits until it has answered a prompt.
func startContainer(t *testing.T, root string, env []string, command ...string) container {
	t.Helper()
	port := rig.Port(t)
	// The container shares this machine's network, so it keeps to loopback.
	env = append(env, "LLAMA_ARG_HOST=127.0.0.1", "LLAMA_ARG_PORT="+port, "LLAMA_ARG_MODEL=/models/tiny.gguf")
	args := []string{"--mount", "--pid", "--kill-child", "sh", "testdata/enter", root, containerUser}
	c := container{rig.Spawn(t, nil, "unshare", append(append(args, env...), command...)...), env}
	c.URL = "http://127.0.0.1:" + port
	c.AwaitReady()
	require.NoError(t, c.Prompt(100))
	return c
}

// pid returns what this machine calls the container's PID 1.
func (c container) pid(t *testing.T) int {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(read(t, fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", c.PID()))))
	require.NoError(t, err)
	return pid
}

// exec runs a command in the container, as `docker exec` does.
func (c container) exec(t *testing.T, command ...string) string {
	t.Helper()
	args := []string{"--target", strconv.Itoa(c.pid(t)), "--mount", "--pid", "--root", "--wd", "-S", containerUser, "-G", containerUser, "/usr/bin/env", "-i"}
	return run(t, "nsenter", append(append(args, c.env...), command...)...)
}

// stop does what `docker stop` does, and expects a clean end.
func (c container) stop(t *testing.T) {
	t.Helper()
	require.NoError(t, syscall.Kill(c.pid(t), syscall.SIGTERM))
	assert.Zero(t, c.Wait())
}
