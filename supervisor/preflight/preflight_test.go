package preflight_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/llamabin"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
	"llama-warden/supervisor/preflight"
	"llama-warden/supervisor/survey"
	"llama-warden/test/rig"
)

func inputs(t *testing.T, args ...string) preflight.Inputs {
	t.Helper()
	launch, err := llama.Parse(llama.Assume(7880), args, []string{"LLAMA_CACHE=" + t.TempDir()})
	require.NoError(t, err)
	cards, err := survey.Imagined("12G")
	require.NoError(t, err)
	return preflight.Inputs{Launch: launch, Imagined: cards, Policy: planner.Policy{Mode: planner.Enforce, Allow: planner.DefaultSteps()}}
}

func TestWhatTheServerCannotStartIsAnErrorUnlessObserving(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty.gguf")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	for want, args := range map[error][]string{
		fs.ErrNotExist:       {"-m", empty + ".not"},
		gguf.ErrDamaged:      {"-m", empty},
		preflight.ErrInvalid: {"-m", rig.Model(t, "llama3-8b-q4km"), "-fa", "off", "-ctv", "q8_0"},
	} {
		in := inputs(t, args...)
		_, _, err := preflight.Run(t.Context(), in)
		assert.ErrorIs(t, err, want)

		in.Policy.Mode = planner.Observe
		_, p, err := preflight.Run(t.Context(), in)
		require.NoError(t, err)
		assert.Equal(t, planner.Unknown, p.Verdict)
	}
}

func TestALaunchWithNoModelToReadGoesAhead(t *testing.T) {
	for want, args := range map[string][]string{"router": {"--models-max", "2"}, "not downloaded": {"-hf", "some/model"}} {
		r, p, err := preflight.Run(t.Context(), inputs(t, args...))
		require.NoError(t, err)
		assert.Equal(t, planner.Unknown, p.Verdict)
		assert.Equal(t, args, p.Launch.Args)
		assert.Contains(t, strings.Join(p.Warnings, "\n"), want)
		assert.NotEmpty(t, r.Machine.Devices)
	}
}

func TestLessonsAreLookedUpByMachine(t *testing.T) {
	in := inputs(t, "-m", rig.Model(t, "llama3-8b-q4km"), "-c", "65536", "-ngl", "99")
	_, p, err := preflight.Run(t.Context(), in)
	require.NoError(t, err)
	assert.Equal(t, planner.Refused, p.Verdict)

	in.Lessons = func(m estimator.Machine) planner.Lessons { return planner.Lessons{Failed: len(m.Devices) == 1} }
	_, p, err = preflight.Run(t.Context(), in)
	require.NoError(t, err)
	assert.True(t, p.Degraded)
}

func TestTheDryRunIsUsedOnlyForABufferInDoubt(t *testing.T) {
	env := rig.NewSim(t, rig.RTX3060).Env()
	build, err := llamabin.Inspect(t.Context(), rig.Server(t, rig.CUDA7880), env, "")
	require.NoError(t, err)
	vague := build
	vague.Last = llama.Newest

	surveyor := new(survey.Surveyor)
	for want, build := range map[estimator.Source]llama.Build{estimator.Header: build, estimator.DryRun: vague} {
		launch, err := llama.Parse(build, []string{"-m", rig.Model(t, "llama3-8b-q4km")}, env)
		require.NoError(t, err)
		_, p, err := preflight.Run(t.Context(), preflight.Inputs{Launch: launch, Surveyor: surveyor})
		require.NoError(t, err)
		assert.Equal(t, planner.Adjusted, p.Verdict)
		assert.Equal(t, want, p.Footprint.Devices[0].Source)
	}
}
