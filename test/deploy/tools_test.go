package deploy

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"llama-warden/test/rig"
)

// tool finds a program in a set that tools/debian-unpack has fetched, or else on PATH.
func tool(t *testing.T, set, name string) string {
	t.Helper()
	for _, candidate := range []string{filepath.Join(rig.Root(t), ".rig", "debian", set, "usr", "bin", name), name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	rig.Missing(t, name+" is not installed: put it on PATH, or run `tools/debian-unpack "+set+"`")
	return ""
}

// run returns the output of a command that must succeed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	return runWith(t, nil, program, args...)
}

func runWith(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	// A cleanup runs after the test's context has ended.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), rig.Patience)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.Env = append(os.Environ(), env...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s\n%s", command, output)
	return strings.TrimSpace(string(output))
}

// makeInstall runs `make install` on the warden that the tests built.
func makeInstall(t *testing.T, variables ...string) {
	t.Helper()
	run(t, "make", append([]string{"-C", rig.Root(t), "install", "PROGRAM=" + rig.Warden(t)}, variables...)...)
}

// shipped returns the path of a file in configs.
func shipped(t *testing.T, path string) string {
	t.Helper()
	return filepath.Join(rig.Root(t), "configs", path)
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}
