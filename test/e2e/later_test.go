package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/logparse/diagnosis"
	"llama-warden/supervisor/status"
	"llama-warden/test/operator"
	"llama-warden/test/rig"
)

// inventive puts programs of the CUDA build behind scripts with two more flags, one that takes memory and one
// that frees it. It returns the server's.
func inventive(t *testing.T, programs ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range programs {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), fmt.Appendf(nil, `#!/bin/sh
case "$*" in *--help*) %[1]s --help; printf '%%s\n' \
	'--lavish                                take more' '--frugal                                take less'; exit; esac
for word; do
	shift
	case $word in --lavish) more='-ctk f32 -ctv f32';; --frugal) more='-ctk q4_0 -ctv q4_0';; *) set -- "$@" "$word";; esac
done
exec %[1]s "$@" $more
`, filepath.Join(filepath.Dir(rig.Server(t, rig.CUDA7880)), name)), 0o755))
	}
	return filepath.Join(dir, programs[0])
}

func TestAnInventedFlagIsNeitherRefusedNorOverfilled(t *testing.T) {
	t.Parallel()
	for name, programs := range map[string][]string{"alone": {"llama-server"}, "with a dry run": {"llama-server", "llama-fit-params"}} {
		server := inventive(t, programs...)
		for _, flags := range []string{"--lavish -np 1", "--frugal -c 65536 -ngl 99 -np 1"} {
			t.Run(name+" "+flags, func(t *testing.T) {
				t.Parallel()
				w := operator.Serve(t, rig.NewSim(t, rig.RTX3060).Env(), rig.CUDA7880, "llama3-8b-q4km", flags+" --warden-server "+server)
				require.NoError(t, w.Fill())
				assert.Empty(t, w.Restarts())
				assert.False(t, w.Status().Degraded)
				assert.GreaterOrEqual(t, w.Status().Context, 16384)
			})
		}
	}
}

func TestLargeImagesAreNoLeak(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, "qwen3-vl-8b-q4k", "--warden-poll 20ms --mmproj "+rig.Model(t, "qwen3-vl-8b-mmproj-f16"))
	require.NoError(t, w.Fill())
	require.NoError(t, w.Photograph())
	s := w.AwaitStatus("it had seen the image's memory", func(s status.Snapshot) bool { return *s.Devices[0].Used == sim.Used()[0] })
	assert.LessOrEqual(t, *s.Devices[0].Used, *s.Devices[0].Predicted+128*mib)
	assert.Zero(t, *s.Devices[0].Drift)
	assert.Empty(t, s.Restarts)
}

func TestALogInJSONIsRead(t *testing.T) {
	t.Parallel()
	sim := rig.NewSim(t, rig.RTX3060)
	server := writeFile(t, "llama-server", strings.ReplaceAll(`#!/bin/bash
case "$*" in *server.sock*) exec SERVER "$@" 2> >(sed -u 's/["\\]/\\&/g; s/.*/{"type":"log","level":"info","msg":"&\\n"}/');; esac
exec SERVER "$@"
`, "SERVER", rig.Server(t, rig.CUDA7880)))
	w := operator.Serve(t, sim.Env(), rig.CUDA7880, small, hungry+"--warden-server "+server)
	assert.NotNil(t, w.Status().Devices[0].Logged)
	takeFreeMemory(sim)
	require.NoError(t, w.Prompt(14000))
	assert.Equal(t, operator.Restarts{diagnosis.OOMRuntime: 1}, w.AwaitServing().Restarts)
}

func TestDevicesThatTheLogJoinsUnderOneNameAreNotMissing(t *testing.T) {
	t.Parallel()
	server := writeFile(t, "llama-server", strings.ReplaceAll(`#!/bin/bash
case "$*" in *server.sock*) exec SERVER "$@" 2> >(sed -u 's/CUDA[0-9]/Meta()/g' >&2);; esac
exec SERVER "$@"
`, "SERVER", rig.Server(t, rig.CUDA7880)))
	w := operator.Serve(t, rig.NewSim(t, rig.RTX3060, rig.RTX3060).Env(), rig.CUDA7880, small, "-c 1024 --warden-server "+server)
	assert.Empty(t, w.Restarts())
}
