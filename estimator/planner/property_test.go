package planner_test

import (
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"llama-warden/estimator"
	"llama-warden/estimator/planner"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// TestMain keeps the properties quick and repeatable. To search further, pass -rapid.checks and -rapid.seed.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.checks", "20"), flag.Set("rapid.seed", "1")); err != nil {
		panic(err)
	}
	m.Run()
}

// check tries a property on random requests.
func check(t *testing.T, property func(*rapid.T, planner.Request)) {
	t.Helper()
	var models []estimator.Files
	for _, name := range []string{llama8B, qwen14B, qwenMoE, gemma27B, llama70B, "granite4-h-small-q4km"} {
		models = append(models, estimator.Files{Model: header(t, name)})
	}
	rapid.Check(t, func(t *rapid.T) {
		pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "flags") }
		flags := strings.Join([]string{
			pick("", "-c 8192", "-c 32768", "-c 100000"), pick("", "-ngl 99", "-ngl 99", "-ngl 20"),
			pick("", "-np 1", "-np 3"), pick("", "-fa off", "-fa on -ctk q8_0 -ctv q8_0"),
			pick("", "", "-ub 2048"), pick("", "", "-ts 3,2,1"), pick("", "", "--no-mmap", "--cache-ram 4096", "-ncmoe 4"),
		}, " ")
		files := models[rapid.IntRange(0, len(models)-1).Draw(t, "model")]
		cards := rapid.SliceOfN(rapid.SampledFrom([]bytesize.Bytes{24 * gib, 12 * gib, 48 * gib, 6 * gib}), 1, 3).Draw(t, "cards")
		r := requestFor(t, rapid.SampledFrom([]int{7880, 6800, llama.Newest}).Draw(t, "build"), files, flags, cards...)
		r.Policy.MinContext = rapid.SampledFrom([]int{0, 0, 2048, 20000}).Draw(t, "min-ctx")
		if rapid.Bool().Draw(t, "own steps") {
			r.Policy.Allow = rapid.SliceOfDistinct(rapid.SampledFrom(planner.Steps()), rapid.ID).Draw(t, "allow")
		}
		property(t, withHost(r, rapid.SampledFrom([]bytesize.Bytes{256 * gib, 32 * gib, 8 * gib}).Draw(t, "RAM")))
	})
}

// requireFits checks a command line, and not the planner's own account of it.
func requireFits(t *rapid.T, r planner.Request, l llama.Launch) {
	require.GreaterOrEqual(t, spare(t, r, l), bytesize.Bytes(0), l.Args)
	f := footprint(t, r, l)
	require.Empty(t, f.Invalid, l.Args)
	require.LessOrEqual(t, f.Host.AtLoad(), r.Machine.Host.Available, l.Args)
}

func TestWhatIsLaunchedOrOfferedFits(t *testing.T) {
	check(t, func(t *rapid.T, r planner.Request) {
		p := planner.Decide(r)
		require.Equal(t, p, planner.Decide(r), "the same on every run")
		for _, a := range planner.Alternatives(r, p) {
			requireFits(t, r, a.Launch)
		}
		switch p.Verdict {
		case planner.Refused:
			require.Greater(t, p.Shortfall.Need, p.Shortfall.Available)
		case planner.Fits, planner.Adjusted:
			requireFits(t, r, p.Launch)
			require.Equal(t, p.Footprint.Devices, footprint(t, r, p.Launch).Devices)
			fallthrough
		case planner.Unknown:
			require.Equal(t, r.Launch.Args, p.Launch.Args[:len(r.Launch.Args)], "typed flags stay")
			require.Equal(t, p.Launch.Args, planner.Recover(r, p, 0).Launch.Args, "a restart changes nothing")
		}
	})
}

func TestWhatIsRememberedChangesNoPlan(t *testing.T) {
	check(t, func(t *rapid.T, r planner.Request) {
		p, remembering := planner.Decide(r), r
		remembering.Estimator = r.Estimator.Remembering()
		crowded := withFree(remembering, 0, r.Machine.Devices[0].Free/2)
		planner.Alternatives(crowded, planner.Decide(crowded))
		require.Equal(t, p, planner.Decide(remembering))
		require.Equal(t, planner.Alternatives(r, p), planner.Alternatives(remembering, p))
	})
}

func TestObserveChangesNothing(t *testing.T) {
	check(t, func(t *rapid.T, r planner.Request) {
		r.Policy.Mode = planner.Observe
		asked := planner.Decide(r)
		r.Lessons = r.Lessons.AfterFailure(asked, planner.Failure{}).AfterLeak().AfterLeak()
		for _, p := range []planner.Plan{asked, planner.Recover(r, asked, 0), planner.Decide(r)} {
			require.NotEqual(t, planner.Refused, p.Verdict)
			require.Equal(t, r.Launch, p.Launch)
		}
	})
}

func TestRecoveryEndsAndRespectsEveryFloor(t *testing.T) {
	check(t, func(t *rapid.T, r planner.Request) {
		asked := planner.Decide(r)
		if asked.Verdict == planner.Refused || asked.LeftToFit {
			return
		}
		waiting := rapid.IntRange(0, asked.Footprint.SlotContext).Draw(t, "waiting")
		r = withFree(r, 0, r.Machine.Devices[0].Free/100*bytesize.Bytes(rapid.IntRange(30, 100).Draw(t, "percent free")))
		f := planner.Failure{
			Device:  rapid.SampledFrom([]string{"CUDA0", "", planner.HostDevice}).Draw(t, "device"),
			Loading: rapid.Bool().Draw(t, "loading"), Available: map[string]bytesize.Bytes{planner.HostDevice: r.Machine.Host.Available},
		}
		for _, d := range r.Machine.Devices {
			f.Available[d.Name] = d.Free
		}

		var failed [][]string
		for p := asked; p.Verdict != planner.Refused && !p.Launch.Spec.HideCards; {
			require.Less(t, len(failed), 20, "recovery must end")
			r.FailedTwice = slices.ContainsFunc(failed, func(args []string) bool { return slices.Equal(args, p.Launch.Args) })
			require.True(t, !r.FailedTwice || p.Verdict == planner.Unknown, "a launch that failed is tried again only as a last resort: %v", failed)
			failed = append(failed, p.Launch.Args)

			r.Lessons = r.Lessons.AfterFailure(p, f)
			if p = planner.Recover(r, asked, waiting); p.Verdict == planner.Adjusted {
				requireFits(t, r, p.Launch)
				checkFloors(t, r, asked, p)
			}
			if len(failed) == 1 {
				require.Equal(t, p, planner.Recover(r, asked, waiting), "the same on every run")
			}
		}
	})
}

func TestANeighbourCostsNoWaitingRequestItsContext(t *testing.T) {
	check(t, func(t *rapid.T, r planner.Request) {
		asked := planner.Decide(r)
		if asked.Verdict == planner.Refused || asked.LeftToFit {
			return
		}
		waiting := rapid.IntRange(0, asked.Footprint.SlotContext).Draw(t, "waiting")
		short := bytesize.Bytes(rapid.IntRange(1, 8192).Draw(t, "MiB short")) * mib
		if p := planner.Recover(shortBy(r, asked, short), asked, waiting); p.Verdict == planner.Refused {
			require.True(t, p.Shortfall.HeldByOthers)
		} else {
			require.GreaterOrEqual(t, p.Footprint.SlotContext, waiting)
		}
	})
}

func checkFloors(t *rapid.T, r planner.Request, asked, p planner.Plan) {
	was, now := asked.Launch.Spec, p.Launch.Spec
	before, after := asked.Footprint, p.Footprint

	floor := r.Policy.MinContext
	if floor == 0 && r.Launch.Spec.Typed.Has(llama.Context) {
		floor = before.Context / 2
	}
	assert.GreaterOrEqual(t, after.Context, min(floor, before.Context))
	if r.Launch.Spec.Typed.Has(llama.GPULayers) {
		assert.GreaterOrEqual(t, 2*after.GPULayers, before.GPULayers)
	}
	assert.GreaterOrEqual(t, now.UBatch, 128)
	assert.Contains(t, []string{was.CacheK, "q8_0"}, now.CacheK)
	assert.Equal(t, was.Model, now.Model)
	if r.Lessons.Memory[planner.HostDevice].RanOut {
		assert.Equal(t, before.GPULayers, after.GPULayers, "a host shortage moves nothing to the host")
		assert.Equal(t, was.CPUExperts, now.CPUExperts)
	}

	for steps, taken := range map[string]bool{
		"split":               !slices.Equal(was.TensorSplit, now.TensorSplit) && !now.HideCards,
		"ubatch small-ubatch": now.UBatch != was.UBatch,
		"small-ubatch":        now.UBatch < min(was.UBatch, 256),
		"cache":               now.CacheRAM != was.CacheRAM || now.Checkpoints != was.Checkpoints,
		"experts":             !slices.Equal(was.CPUExperts, now.CPUExperts),
		"context":             after.SlotContext < before.SlotContext,
		"layers":              after.GPULayers != before.GPULayers,
		"kv-q8":               now.CacheK != was.CacheK,
		"flash-attn":          now.FlashAttn != was.FlashAttn,
		"slots":               after.Slots != before.Slots && r.Launch.Spec.Typed.Has(llama.Slots),
	} {
		allowed := slices.ContainsFunc(r.Policy.Allow, func(s planner.Step) bool { return slices.Contains(strings.Fields(steps), string(s)) })
		assert.True(t, allowed || !taken, "%s was not allowed: %v", steps, p.Adjustments)
	}
}
