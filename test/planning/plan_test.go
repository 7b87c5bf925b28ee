package planning_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/test/rig"
	"llama-warden/test/zoo"
)

func TestPlanExitsAsALaunchWould(t *testing.T) {
	t.Parallel()
	b := newBench(t, rig.CUDA7880, llama8B, rig.RTX3060)
	for flags, want := range map[string]struct {
		verdict string
		exit    int
	}{
		"-c 8192 -ngl 99":                         {"fits", 0},
		"":                                        {"adjusted", 0},
		"-c 65536 -ngl 99":                        {"refused", exitNever},
		"-c 65536 -ngl 99 --warden-mode fit":      {"adjusted", 0},
		"-c 65536 -ngl 99 --warden-mode observe":  {"unknown", 0},
		"-c 8192 -ngl 99 --warden-budget 25%":     {"refused", exitNever},
		"-c 65536 -ngl 99 --gpus 24G":             {"fits", 0},
		"-c 8192 -ngl 99 --warden-margin 100GiB ": {"fits", 0},
	} {
		// The prompt cache is typed so that the verdict does not depend on this machine's RAM.
		assert.Equal(t, want.verdict, b.planJSON(flags+" --cache-ram 0", want.exit).Verdict, flags)
	}
	assert.Equal(t, exitNever, b.plan("-fa off -ctv q8_0").Wait(), "the server would reject this")

	b.Set("neighbour_mib.0", 8000)
	assert.Equal(t, "refused", b.planJSON("-c 8192 -ngl 99", exitLater).Verdict)
}

func TestPlanNeedsNeitherAServerNorAGPU(t *testing.T) {
	t.Parallel()
	p := rig.Run(t, []string{"PATH=" + t.TempDir()}, rig.Warden(t), "plan", "-m", rig.Model(t, llama70B), "--gpus", "24G,12G", "--api-key", "hunter2hunter2")
	require.Zero(t, p.Wait())
	assert.Regexp(t, `^adjusted: a context of [\d,]+ tokens, 81 of 81 layers on the GPUs\n`, p.Stdout())
	assert.Regexp(t, `\nllama-server -m \S+ .*-ts \d+,\d+.*\n$`, p.Stdout())
	assert.NotContains(t, p.Output(), "hunter2")
}

func TestPlanListsDevicesInTheServersOrder(t *testing.T) {
	t.Parallel()
	// CUDA puts the newer card first.
	doc := newBench(t, rig.CUDA7880, llama8B, "12288 250 7.5 Older GPU", rig.RTX3090).planJSON("", 0)
	require.Len(t, doc.Devices, 2)
	assert.Equal(t, "CUDA0", doc.Devices[0].Name)
	assert.Greater(t, doc.Devices[0].Free, doc.Devices[1].Free)
	for _, d := range doc.Devices {
		assert.Equal(t, d.Model+d.KV+d.Compute+d.Scratch+d.Overhead, d.Peak)
		assert.Less(t, d.Peak, d.Free)
	}
	assert.Positive(t, doc.Host.Peak)
	assert.Greater(t, doc.Host.Available, doc.Host.Peak)
}

func TestDamagedFilesAreNamed(t *testing.T) {
	t.Parallel()
	spec, err := zoo.Load("tiny")
	require.NoError(t, err)
	second := func(first string) string { return strings.Replace(first, "00001-of", "00002-of", 1) }
	halve := func(path string) error {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		return os.Truncate(path, info.Size()/2)
	}
	for name, c := range map[string]struct {
		shards int
		damage func(first string) error
		said   string
		exit   int
	}{
		"empty":     {1, func(path string) error { return os.Truncate(path, 0) }, "empty", exitNever},
		"truncated": {1, halve, "truncated", exitNever},
		"web page": {1, func(path string) error {
			return os.WriteFile(path, []byte("<!DOCTYPE html><html>Not Found</html>"), 0o600)
		}, "not a GGUF", exitNever},
		"missing":       {1, os.Remove, "no such file", exitLater},
		"short shard":   {3, func(first string) error { return halve(second(first)) }, "shard 2 of 3", exitNever},
		"missing shard": {3, func(first string) error { return os.Remove(second(first)) }, "shard 2 of 3 is missing", exitLater},
	} {
		first, err := spec.Write(filepath.Join(t.TempDir(), "model.gguf"), zoo.Options{Shards: c.shards})
		require.NoError(t, err)
		require.NoError(t, c.damage(first))
		p := rig.Run(t, []string{"PATH=" + t.TempDir()}, rig.Warden(t), "plan", "-m", first, "--gpus", "24G")
		assert.Equal(t, c.exit, p.Wait(), name)
		assert.Contains(t, p.Output(), c.said, name)
		assert.Contains(t, p.Output(), filepath.Dir(first), name)
	}
}
