package planner_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/estimator/planner"
	"llama-warden/llama/bytesize"
)

func sparing(r planner.Request) planner.Request {
	r.Policy.Spare = gib
	return r
}

func left(p planner.Plan) bytesize.Bytes {
	return p.Footprint.Devices[0].Device.Free - p.Footprint.Devices[0].Peak()
}

func TestOnlyAnAgentsContextMayUseTheSpareGibibyte(t *testing.T) {
	for card := 6 * gib; card <= 20*gib; card += 768 * mib {
		greedy := planner.Decide(request(t, llama8B, "", card))
		p := planner.Decide(sparing(request(t, llama8B, "", card)))
		assert.GreaterOrEqual(t, p.Footprint.Context, min(greedy.Footprint.Context, 32768), card)
		if p.Footprint.Context > 32768 {
			assert.InDelta(t, float64(gib+20*mib), float64(left(p)), float64(20*mib), card)
		}
	}
	typed := planner.Decide(sparing(request(t, llama8B, "--fit-target 300", 16*gib)))
	assert.Less(t, left(typed), 400*mib, "a typed target replaces it")
}

func TestMoreContextNeverCostsThePromptCache(t *testing.T) {
	p := planner.Decide(sparing(withHost(request(t, llama8B, "", 24*gib), 22*gib)))
	assert.Equal(t, 8*gib, p.Launch.Spec.CacheRAM)
	assert.Greater(t, p.Footprint.Context, 32768)
	assert.LessOrEqual(t, p.Footprint.Host.Peak(), 22*gib)
}

func TestAnOpenPlacementRunsOnTheCPUBeforeItWaits(t *testing.T) {
	full := withFree(request(t, llama8B, "-c 8192", 12*gib), 0, 100*mib)
	p := planner.Decide(full)
	require.Equal(t, planner.Adjusted, p.Verdict)
	assert.Empty(t, p.Footprint.Devices)
	assert.Subset(t, p.Launch.Args, []string{"-dev", "none"})
	assert.Contains(t, p.Launch.Env, "CUDA_VISIBLE_DEVICES=")

	empty := withFree(full, 0, 12*gib)
	onGPU, worthwhile := planner.Improve(empty, p, p, false)
	assert.True(t, worthwhile)
	assert.Equal(t, planner.Decide(empty).Launch.Args, onGPU.Launch.Args)
	assert.True(t, planner.Recover(full, onGPU, 0).Degraded, "and back again after a failure")

	typed := planner.Decide(withFree(request(t, llama8B, "-c 8192 -ngl 99", 12*gib), 0, 100*mib))
	require.Equal(t, planner.Refused, typed.Verdict)
	assert.Equal(t, []string{"-dev", "none"}, typed.Alternatives[0].Flags)
}

func TestAChoiceIsMadeAgainOnlyIfItGainsMuch(t *testing.T) {
	empty := sparing(request(t, llama8B, "", 12*gib))
	for free, want := range map[bytesize.Bytes]bool{4 * gib: true, 7 * gib: true, 11 * gib: false, 12 * gib: false} {
		beside := planner.Decide(withFree(empty, 0, free))
		_, worthwhile := planner.Improve(empty, beside, beside, false)
		assert.Equal(t, want, worthwhile, free)
	}
}

func TestNoLessonRefusesALaunch(t *testing.T) {
	r := request(t, llama8B, "-c 32768 -ngl 99 -ub 512", 10*gib)
	require.NotEqual(t, planner.Refused, planner.Decide(r).Verdict)
	for name, lesson := range map[string]planner.Lesson{
		"a correction": {Observed: true, Correction: 9 * gib},
		"a failure":    {RanOut: true, Mistakes: 1, Hidden: 9 * gib},
	} {
		r.Lessons = planner.Lessons{Memory: map[string]planner.Lesson{"CUDA0": lesson}, Failed: lesson.RanOut}
		assert.NotEqual(t, planner.Refused, planner.Decide(r).Verdict, name)
	}
	r.Lessons, r.Measured = planner.Lessons{Memory: map[string]planner.Lesson{"CUDA0": {Observed: true, Correction: 9 * gib}}}, true
	assert.Equal(t, planner.Refused, planner.Decide(r).Verdict, "a server that was just measured does")
}
