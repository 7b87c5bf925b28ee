package llamabin

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama"
	"llama-warden/test/rig"
)

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func TestInspectAsksOnceUntilTheBinaryChanges(t *testing.T) {
	dir, cache := t.TempDir(), t.TempDir()
	server := filepath.Join(dir, "llama-server")
	require.NoError(t, os.Symlink(rig.Server(t, rig.CUDA6800), server))
	wrapper := writeFile(t, dir+"/wrapper", "#!/bin/sh\necho >> "+dir+"/runs\nexec \""+server+"\" \"$@\"\n")
	env := append(rig.NewSim(t).Env(), "LLAMA_ARG_CTX_SIZE=invalid")
	inspect := func() (llama.Build, int) {
		b, err := Inspect(t.Context(), wrapper, env, cache)
		require.NoError(t, err)
		runs, _ := os.ReadFile(dir + "/runs")
		return b, len(runs)
	}
	first, runs := inspect()
	second, runsAfter := inspect()
	assert.Equal(t, first, second)
	assert.Equal(t, runs, runsAfter)

	writeFile(t, filepath.Join(cache, "build-"+first.ID+".json"), `{"Help": 3`)
	repaired, _ := inspect()
	assert.Equal(t, first, repaired)

	require.NoError(t, os.Remove(server))
	require.NoError(t, os.Symlink(rig.Server(t, rig.CUDA7880), server))
	upgraded, _ := inspect()
	assert.NotEqual(t, first.ID, upgraded.ID)
	assert.True(t, upgraded.Has(llama.FitFlag))
}

func TestFindPassesOverTheWarden(t *testing.T) {
	self, script, genuine := t.TempDir(), t.TempDir(), t.TempDir()
	executable, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Symlink(executable, self+"/llama-server"))
	writeFile(t, script+"/llama-server", "#!/bin/sh\nexec llama-warden \"$@\"\n")
	want := writeFile(t, genuine+"/llama-server", "#!/bin/sh\n# llama-warden runs this\n")

	t.Setenv("PATH", strings.Join([]string{self, script, genuine}, ":"))
	got, err := Find("")
	require.NoError(t, err)
	assert.Equal(t, want, got)

	t.Setenv("PATH", self)
	_, err = Find("")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "--warden-server")
	_, err = Find(self + "/llama-server")
	assert.ErrorContains(t, err, "llama-warden itself")
	got, err = Find(want)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func BenchmarkInspectCached(b *testing.B) {
	server, cache := rig.Server(b, rig.CPU9222), b.TempDir()
	for b.Loop() {
		_, err := Inspect(b.Context(), server, nil, cache)
		require.NoError(b, err)
	}
}

func TestAStandInIsOpaqueAndANonProgramIsAnError(t *testing.T) {
	dir := t.TempDir()
	b, err := Inspect(t.Context(), writeFile(t, dir+"/server", "#!/bin/sh\necho usage: none\nexit 2\n"), nil, dir+"/server/not-a-folder")
	require.NoError(t, err)
	assert.True(t, b.Opaque())

	_, err = Inspect(t.Context(), dir+"/absent", nil, "")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = Inspect(t.Context(), writeFile(t, dir+"/text", "not a program"), nil, "")
	assert.ErrorContains(t, err, "exec format error")
}
