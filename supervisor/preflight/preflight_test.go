package preflight_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/internal/llamabin"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
	"llama-warden/supervisor/preflight"
	"llama-warden/supervisor/survey"
	"llama-warden/test/operator"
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

func run(t *testing.T, in preflight.Inputs) (preflight.Facts, planner.Plan, error) {
	t.Helper()
	facts, err := preflight.Gather(t.Context(), in)
	if err != nil {
		return facts, planner.Plan{}, err
	}
	plan, err := facts.Decide(t.Context())
	return facts, plan, err
}

func TestAModelThatIsStillBeingCopiedIsNotHopeless(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "model.gguf"))
	require.NoError(t, err)
	defer file.Close()
	stop := operator.Repeatedly(func() error {
		time.Sleep(time.Millisecond)
		_, err := file.WriteString("G")
		return err
	})
	_, _, err = run(t, inputs(t, "-m", file.Name()))
	require.NoError(t, stop())
	assert.ErrorIs(t, err, survey.ErrBeingWritten)
	assert.False(t, preflight.Hopeless(err))
}

func TestWhatTheServerCannotStartIsAnErrorUnlessObserving(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty.gguf")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	for want, args := range map[error][]string{
		fs.ErrNotExist:   {"-m", empty + ".not"},
		gguf.ErrDamaged:  {"-m", empty},
		llama.ErrInvalid: {"-m", rig.Model(t, "llama3-8b-q4km"), "-fa", "off", "-ctv", "q8_0"},
	} {
		in := inputs(t, args...)
		_, _, err := run(t, in)
		assert.ErrorIs(t, err, want)

		in.Policy.Mode = planner.Observe
		_, p, err := run(t, in)
		require.NoError(t, err)
		assert.Equal(t, planner.Unknown, p.Verdict)
	}
}

func TestALaunchWithNoModelToReadGoesAhead(t *testing.T) {
	args := []string{"-hf", "some/model", "--offline"}
	r, p, err := run(t, inputs(t, args...))
	require.NoError(t, err)
	assert.Equal(t, planner.Unknown, p.Verdict)
	assert.Equal(t, args, p.Launch.Args)
	assert.Contains(t, strings.Join(p.Warnings, "\n"), "not downloaded")
	assert.NotEmpty(t, r.Machine.Devices)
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
		_, p, err := run(t, preflight.Inputs{Launch: launch, Surveyor: surveyor})
		require.NoError(t, err)
		assert.Equal(t, planner.Adjusted, p.Verdict)
		assert.Equal(t, want, p.Footprint.Devices[0].Source)
	}
}
