//go:build upstream

// Package upstream reports what the llama-server in WARDEN_TEST_SERVER has that the warden does not know.
package upstream

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/estimator/model"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/supervisor/survey"
	"llama-warden/test/rig"
)

var models = flag.String("models", "", "a folder of models; by default, those that test-llama-archs writes")

var diffusion = []string{"dream", "llada", "llada-moe", "rnd1"}

func given(t *testing.T) (llama.Build, []string) {
	env, server := rig.NewSim(t, "2000000 450 8.6 Simulated GPU").Env(), rig.Server(t, rig.Given)
	build := llama.Identify(rig.Run(t, env, server, "--help").Stdout(), rig.Run(t, env, server, "--version").Output())
	require.False(t, build.Opaque(), "its --help cannot be read")
	build.Path = server
	return build, env
}

func TestFlagsAndValuesAreKnown(t *testing.T) {
	build, _ := given(t)
	t.Logf("%s is b%d; the tables were read against b%d", build.Path, build.Number, llama.Newest)
	assert.Empty(t, build.UnknownFlags(), "unknown flags")
	assert.Empty(t, build.UnknownValues(), "unknown values")
}

func TestArchitecturesAreSizedAsTheEngineSizesThem(t *testing.T) {
	build, env := given(t)
	if *models == "" {
		writer := filepath.Join(filepath.Dir(build.Path), "test-llama-archs")
		if _, err := os.Stat(writer); err != nil {
			t.Skip("build test-llama-archs beside the server, or name a folder of models")
		}
		*models = t.TempDir()
		require.Zero(t, rig.Run(t, env, writer, "-o", *models).Wait())
	}
	paths, err := filepath.Glob(filepath.Join(*models, "*.gguf"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".gguf"), func(t *testing.T) {
			t.Parallel()
			launch, err := llama.Parse(build, []string{"-m", path, "-c", "131072", "-ub", "2048", "-ngl", "999", "-np", "1"}, env)
			require.NoError(t, err)
			compare(t, launch)
		})
	}
}

func compare(t *testing.T, launch llama.Launch) {
	files, err := survey.Files(launch)
	require.NoError(t, err)
	measured, err := survey.DryRun(t.Context(), launch)
	if err != nil {
		t.Skip("the engine cannot size it: ", err)
	}
	e := estimator.New(files, launch)
	if slices.Contains(diffusion, e.Model().Architecture) {
		t.Skip("llama-server does not serve diffusion models")
	}
	assert.True(t, model.Knows(e.Model().Architecture), "unknown architecture %q", e.Model().Architecture)
	card := estimator.Device{Name: "CUDA0", Backend: estimator.CUDA, Major: 8, Minor: 6, Total: bytesize.TiB, Free: bytesize.TiB}
	got, want := e.AsMeasured(measured, []estimator.Device{card})[0], measured.Devices[0]
	require.Equal(t, want.Device, got.Device, "the server needs its CUDA back end")
	for name, miss := range map[string]bytesize.Bytes{"weights": got.Model - want.Model, "KV": got.KV - want.KV, "compute": got.Compute - want.Compute} {
		assert.LessOrEqual(t, max(miss, -miss), 16*bytesize.MiB, "%s off by %s: %v against %v", name, miss, got, want)
	}
}
